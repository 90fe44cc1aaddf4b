// The commonest last step, eight pixels at a time: interleaved 8-bit RGB to planes of floats or
// halves. It rounds as the plain loops do, and is bound by memory where their lookups are not.
#pragma once

#include <cmath>

#include "kernels/transform.cuh"
#include "simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace headrace {

#if defined(__x86_64__)

inline bool can_normalize_rgb(const Plane& plane, const Recipe& recipe) {
  static const bool has_instructions = use_avx2() && __builtin_cpu_supports("f16c");
  const bool is_packed =
      recipe.resample || (plane.source_stride[1] == 3 && plane.source_stride[2] == 1);
  if (!has_instructions || !is_packed || recipe.types[0] != kU8 || recipe.steps != 1 ||
      !recipe.affine[0] || (recipe.types[1] != kF16 && recipe.types[1] != kF32) ||
      plane.channels != 3 || std::abs(plane.target_stride[1]) != 1 ||
      plane.x.valid_end - plane.x.valid_begin < 8) {
    return false;
  }
  // The instruction and to_half give a NaN different bits.
  const float *scale = recipe.scale(plane.sample, 0), *offset = recipe.offset(plane.sample, 0);
  return std::isfinite(scale[0] + scale[1] + scale[2] + offset[0] + offset[1] + offset[2]);
}

// `target` is where the first pixel's first channel goes.
template <class T>
__attribute__((target("avx2,f16c"))) void normalize_rgb(T* target, const char* row,
                                                        const Plane& plane, const Recipe& recipe) {
  const i64 width = plane.x.valid_end - plane.x.valid_begin, plane_size = plane.target_stride[2];
  const bool mirrored = plane.target_stride[1] < 0;
  // Of 24 bytes, one half of a register gets the first 16, and the other the last 16.
  const __m256i red = mirrored ? _mm256_setr_epi32(13, 10, 7, 4, 9, 6, 3, 0)
                               : _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13);
  const i64 low = mirrored ? 8 : 0, high = 8 - low;
  __m256i picks[3];
  __m256 scale[3], offset[3];
  for (i32 c = 0; c < 3; ++c) {
    picks[c] = _mm256_add_epi32(red, _mm256_set1_epi32(i32(0x80808000) + c));
    scale[c] = _mm256_set1_ps(recipe.scale(plane.sample, 0)[c]);
    offset[c] = _mm256_set1_ps(recipe.offset(plane.sample, 0)[c]);
  }
  for (i64 next = 0; next < width; next += 8) {
    const i64 x = lesser(next, width - 8);  // the last eight may overlap those before
    const __m256i bytes = _mm256_set_m128i(_mm_loadu_si128((const __m128i*)(row + 3 * x + high)),
                                           _mm_loadu_si128((const __m128i*)(row + 3 * x + low)));
    T* to = target + (mirrored ? -x - 7 : x);
    for (i32 c = 0; c < 3; ++c, to += plane_size) {
      const __m256 levels = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, picks[c]));
      const __m256 values = _mm256_add_ps(_mm256_mul_ps(levels, scale[c]), offset[c]);
      if constexpr (kSame<T, Half>) {
        _mm_storeu_si128((__m128i*)to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
      } else {
        _mm256_storeu_ps(to, values);
      }
    }
  }
}

#else

inline bool can_normalize_rgb(const Plane&, const Recipe&) { return false; }

template <class T>
void normalize_rgb(T*, const char*, const Plane&, const Recipe&) {}

#endif

}  // namespace headrace
