#pragma once

#include "geometry.h"

namespace headrace {

// In the order of the resize operator's `mode` names.
enum class ResizeMode : i32 { kDefault, kStretch, kNotLarger, kNotSmaller };

struct ResizeRule {
  ResizeMode mode;
  std::vector<double> max_size;  // one for each axis
  bool subpixel_scale;
};

// `stretches` has each axis's region and the size asked for: 0 leaves it open, and a negative one
// mirrors. Settles the sizes, and adjusts the regions to them.
void settle_sizes(const ResizeRule& rule, size_t sample, Stretch* stretches);

}  // namespace headrace
