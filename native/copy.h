#pragma once

#include "lane.h"

namespace headrace {

struct Copy {
  u64 target, source, size;
};

// With `on_gpu`, either end of each copy may be device memory.
void copy_ranges(Lane& lane, bool on_gpu, const Copy* copies, size_t count);

}  // namespace headrace
