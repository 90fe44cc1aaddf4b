#include "pointwise_cpu.h"
#include "simd.h"

void headrace::run_narrow_strips(const PointwiseParams& params, u64* registers, u32 sample,
                                 i64 begin, i64 end) {
  vectorized([&] {
    run_strips<u32, 1>(params, reinterpret_cast<u32*>(registers), sample, begin, end, 0);
  });
}
