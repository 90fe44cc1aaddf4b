#include "pointwise_cpu.h"
#include "simd.h"

namespace headrace {
namespace {

// Each loop is wrapped by itself: around the whole machine, GCC would leave most of them out.
struct VectorLoops {
  template <class Loop>
  static void run(Loop loop) {
    vectorized(loop);
  }
};

}  // namespace

void run_narrow_strips(const PointwiseParams& params, u64* registers, u32 sample, i64 begin,
                       i64 end) {
  run_strips<u32, 1, VectorLoops>(params, reinterpret_cast<u32*>(registers), sample, begin, end, 0);
}

}  // namespace headrace
