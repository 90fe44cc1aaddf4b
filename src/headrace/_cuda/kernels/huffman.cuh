// Huffman symbols of a baseline JPEG scan.
#pragma once

#include "jpeg.cuh"

namespace headrace {

// A decoded symbol, packed as the lookup tables hold it. Zero stands for a code too long for them.
struct Symbol {
  u32 packed;

  static constexpr u32 kEndOfBlock = 64;
  // Skips one bit and moves no coefficient on, which no real symbol does.
  static constexpr u32 kInvalid = 1;

  HR_INLINE u32 bits() const { return packed & 31; }  // code and value together
  HR_INLINE u32 value_bits() const { return packed >> 5 & 15; }
  HR_INLINE u32 advance() const { return packed >> 9; }  // in coefficients

  // The coefficient, from the 32 bits that start with this symbol.
  HR_INLINE i32 value(u32 window) const {
    const u32 mask = (1u << value_bits()) - 1, raw = window >> (32 - bits()) & mask;
    return i32(raw > mask / 2 ? raw : raw - mask);
  }
};

HR_INLINE Symbol search_symbol(const HuffmanSpec& spec, bool is_dc, u32 next16, u32 longest) {
  u32 first_code = 0, first_symbol = 0;
  for (u32 length = 1; length <= longest; ++length) {
    const u32 count = spec.counts[length - 1], rank = (next16 >> (16 - length)) - first_code;
    if (rank < count) {
      const u32 symbol = spec.symbols[first_symbol + rank], size = symbol & 15, run = symbol >> 4;
      const u32 advance = is_dc ? 1 : size || run == 15 ? run + 1 : Symbol::kEndOfBlock;
      return {(length + size) | size << 5 | advance << 9};
    }
    first_code = (first_code + count) * 2;
    first_symbol += count;
  }
  return {longest == 16 ? Symbol::kInvalid : 0};
}

constexpr u32 kShortEntries = kLongCodesBegin >> 6;

HR_INLINE u16 lookup_entry(const HuffmanSpec& spec, bool is_dc, u32 index) {
  if (index < kShortEntries) return search_symbol(spec, is_dc, index << 6, 10).packed;
  return search_symbol(spec, is_dc, (index - kShortEntries + kLongCodesBegin) & 0xFFFF, 16).packed;
}

// `lookup` is the table of image.huffman[table].
HR_INLINE Symbol next_symbol(const JpegImage& image, const u16* lookup, u32 table, u32 window) {
  const i32 next16 = window >> 16;
  const u32 packed = lookup[greater(next16 >> 6, next16 - i32(kLongCodesBegin - kShortEntries))];
  return packed ? Symbol{packed} : search_symbol(image.huffman[table], table < 2, next16, 16);
}

// Copies lookup tables into shared memory. The caller synchronises.
template <u32 Threads>
HR_INLINE void stage_lookup(u16* shared, const u16* lookup, u32 tables) {
  for (u32 i = threadIdx.x; i < tables * kLookupSize / 8; i += Threads) {
    reinterpret_cast<uint4*>(shared)[i] = reinterpret_cast<const uint4*>(lookup)[i];
  }
}

}  // namespace headrace
