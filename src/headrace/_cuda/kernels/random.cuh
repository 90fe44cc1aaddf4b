// Counter-based random numbers. A value depends on the key, the sample's position in the stream
// and the element's index, and on nothing else.
#pragma once

#include "convert.cuh"

namespace headrace {

struct RandomBits {
  u32 word[4];
};

// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3").
HR_INLINE RandomBits philox(u64 key, u64 position, u64 index) {
  u32 a = u32(index), b = u32(index >> 32), c = u32(position), d = u32(position >> 32);
  u32 key_low = u32(key), key_high = u32(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64(0xD2511F53) * a, second = u64(0xCD9E8D57) * c;
    a = u32(second >> 32) ^ b ^ key_low;
    c = u32(first >> 32) ^ d ^ key_high;
    b = u32(second);
    d = u32(first);
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return {{a, b, c, d}};
}

// Uniform in [0, 1), with 53 random bits.
HR_INLINE double unit_interval(u32 high, u32 low) {
  return double((u64(high) << 32 | low) >> 11) * 0x1p-53;
}

enum Distribution : i32 { kUniform, kNormal, kBernoulli, kChoice };

// One sample's worth of numbers. a and b are the range, the mean and the standard deviation, the
// probability, or the offset and the length of the sample's choices.
struct Draw {
  u64 target;
  i64 count;
  u64 position;
  double a, b;
};

constexpr u32 kRandomThreads = 256;
constexpr u32 kRandomTile = 4 * kRandomThreads;

struct RandomParams {
  Tiles tiles;
  const Draw* draws;
  const double* choices;
  u64 key;
  i32 distribution, type;
};

// Rounding to a narrow floating-point type can reach the end of a half-open range.
template <class T>
HR_INLINE T keep_below(T value, double end) {
  if (convert<double>(value) < end) return value;
  if constexpr (kSame<T, Half>) {
    return {u16(end > 0 ? value.bits - 1 : (value.bits | 0x8000) + 1)};
  } else if constexpr (kSame<T, float>) {
    const u32 bits = bit_cast<u32>(value);
    return bit_cast<float>(end > 0 ? bits - 1 : (bits | 0x80000000) + 1);
  } else {
    return value;
  }
}

template <class T>
HR_INLINE T draw_value(const RandomParams& params, u32 sample, i64 index) {
  const Draw& draw = params.draws[sample];
  const RandomBits bits = philox(params.key, draw.position, index);
  const double unit = unit_interval(bits.word[0], bits.word[1]);
  if (params.distribution == kBernoulli) return convert<T>(unit < draw.a);
  if (params.distribution == kChoice) {
    return convert<T>(params.choices[i64(draw.a) + lesser(i64(unit * draw.b), i64(draw.b) - 1)]);
  }
  if (params.distribution == kUniform) {
    const T value = convert<T>(draw.a + unit * (draw.b - draw.a));
    return draw.a < draw.b ? keep_below(value, draw.b) : value;
  }
  const double angle = 6.283185307179586 * unit_interval(bits.word[2], bits.word[3]);
  return convert<T>(draw.a + draw.b * (sqrt(-2 * log(1 - unit)) * cos(angle)));
}

// Fills every stride-th element of a sample from begin to end.
HR_INLINE void draw_range(const RandomParams& params, u32 sample, i64 begin, i64 end, i64 stride) {
  with_type(params.type, [&](auto tag) {
    using T = decltype(tag);
    T* target = reinterpret_cast<T*>(params.draws[sample].target);
    for (i64 i = begin; i < end; i += stride) target[i] = draw_value<T>(params, sample, i);
  });
}

}  // namespace headrace
