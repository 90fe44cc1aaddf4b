#include "copy.h"

namespace headrace {

void copy_ranges(Lane& lane, bool on_gpu, const Copy* copies, size_t count) {
  const auto pointer = [](u64 address) { return reinterpret_cast<void*>(address); };
  if (on_gpu) {
    GpuCall call(lane);
    for (const Copy* copy = copies; copy != copies + count; ++copy) {
      call.copy(pointer(copy->target), pointer(copy->source), copy->size);
    }
    return call.finish();
  }
  i64 words = 0;
  for (size_t i = 0; i < count; ++i) words += copies[i].size / 16;
  lane.for_each(count, words, [&](size_t i) {
    if (copies[i].size == 0) return;
    std::memcpy(pointer(copies[i].target), pointer(copies[i].source), copies[i].size);
  });
}

}  // namespace headrace
