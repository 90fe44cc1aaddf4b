#pragma once

#include "kernels/pointwise.cuh"

namespace headrace {

constexpr i32 kHostStrip = 512;

// Each has a source file of its own, since it takes long to compile.
void run_narrow_strips(const PointwiseParams& params, u64* registers, u32 sample, i64 begin,
                       i64 end);
void run_wide_strips(const PointwiseParams& params, u64* registers, u32 sample, i64 begin, i64 end);

}  // namespace headrace
