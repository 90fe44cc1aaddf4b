#include "crc32c.h"

#include <array>

#include "simd.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#endif

namespace headrace {
namespace {

uint64_t word_at(const char* data) {
  uint64_t word;
  std::memcpy(&word, data, sizeof(word));
  return word;
}

uint32_t after_zero_bits(uint32_t state, size_t bits) {
  while (bits--) state = state >> 1 ^ (state & 1 ? 0x82F63B78 : 0);
  return state;
}

// The checksum is linear, so what a run of zeros does to each byte of its state is a table.
template <int kBytes>
class Advance {
 public:
  explicit Advance(size_t zeros) {
    for (int bit = 0; bit < 8 * kBytes; ++bit) {
      const uint32_t image = after_zero_bits(1u << bit % 32, 8 * zeros - bit / 32 * 32);
      auto& table = tables_[bit / 8];
      for (int low = 0, one = 1 << bit % 8; low < one; ++low) table[one | low] = image ^ table[low];
    }
  }

  uint32_t operator()(uint64_t state) const {
    uint32_t result = 0;
    for (int byte = 0; byte < kBytes; ++byte) result ^= tables_[byte][state >> 8 * byte & 255];
    return result;
  }

 private:
  std::array<std::array<uint32_t, 256>, kBytes> tables_{};
};

uint32_t with_tables(uint32_t state, const char* data, size_t size) {
  static const Advance<8> past_word(8);
  for (; size >= 8; data += 8, size -= 8) state = past_word(state ^ word_at(data));
  while (size--) state = after_zero_bits(state ^ uint8_t(*data++), 8);
  return state;
}

#if defined(__x86_64__)
// The instruction takes three cycles, so three stretches go side by side.
__attribute__((target("sse4.2"))) uint32_t with_instruction(uint64_t state, const char* data,
                                                            size_t size) {
  constexpr size_t kStretch = 1024;
  static const Advance<4> past_stretch(kStretch);
  for (; size >= 3 * kStretch; data += 3 * kStretch, size -= 3 * kStretch) {
    uint64_t second = 0, third = 0;
    for (size_t i = 0; i < kStretch; i += 8) {
      state = _mm_crc32_u64(state, word_at(data + i));
      second = _mm_crc32_u64(second, word_at(data + kStretch + i));
      third = _mm_crc32_u64(third, word_at(data + 2 * kStretch + i));
    }
    state = past_stretch(past_stretch(state) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) state = _mm_crc32_u64(state, word_at(data));
  while (size--) state = _mm_crc32_u8(state, *data++);
  return state;
}
#endif

}  // namespace

uint32_t crc32c(const char* data, size_t size) {
#if defined(__x86_64__)
  if (use_avx2()) return ~with_instruction(~0u, data, size);
#endif
  return ~with_tables(~0u, data, size);
}

}  // namespace headrace
