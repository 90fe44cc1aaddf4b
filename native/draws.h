#pragma once

#include <cmath>

#include "kernels/random.cuh"

namespace headrace {

// One sample's random numbers, for choices that take an unknown count of them.
class Draws {
 public:
  Draws(u64 key, u64 position) : key_(key), position_(position) {}

  // In [0, 1).
  double unit() {
    if (count_ % 2 == 0) bits_ = philox(key_, position_, count_ / 2);
    const u32* words = bits_.word + count_++ % 2 * 2;
    return unit_interval(words[0], words[1]);
  }

  double between(double a, double b) { return a + unit() * (b - a); }

  i64 below(i64 count) { return lesser<i64>(unit() * count, count - 1); }

  // Both ends are included, and either may be the lower.
  i64 whole_between(i64 a, i64 b) { return lesser(a, b) + below(std::abs(a - b) + 1); }

 private:
  u64 key_, position_, count_ = 0;
  RandomBits bits_{};
};

}  // namespace headrace
