#include "flac.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kernels/convert.cuh"
#include "simd.h"

namespace headrace {
namespace {

constexpr i32 kMostOrder = 32;

// Past the file's end lie zeros.
struct Bits {
  const u8* data;
  size_t size;
  u64 position = 0;

  bool has_overrun() const { return position > 8 * size; }

  HR_CALLED static u64 last_bytes(const u8* data, size_t size, size_t byte) {
    u64 word = 0;
    if (byte < size) std::memcpy(&word, data + byte, size - byte);
    return word;
  }

  // At least the first 57 bits are the file's.
  HR_INLINE u64 peek() const {
    u64 word;
    if (__builtin_expect(position / 8 + 8 <= size, true)) {
      std::memcpy(&word, data + position / 8, 8);
    } else {
      word = last_bytes(data, size, position / 8);
    }
    return __builtin_bswap64(word) << position % 8;
  }

  HR_INLINE u64 take(u32 count) {
    const u64 value = peek() >> 1 >> (63 - count);
    position += count;
    return value;
  }

  HR_INLINE i64 take_signed(u32 count) {
    return count ? i64(take(count) << (64 - count)) >> (64 - count) : 0;
  }

  HR_INLINE u64 take_unary() {
    u64 zeros = 0;
    while (!take(1) && !has_overrun()) ++zeros;
    return zeros;
  }
};

u16 crc16(const u8* data, size_t size) {
  static const auto tables = [] {
    std::array<std::array<u16, 256>, 8> made;
    for (u32 byte = 0; byte < 256; ++byte) {
      u16 crc = byte << 8;
      for (auto& table : made) {
        for (i32 bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc & 0x8000 ? 0x8005 : 0);
        table[byte] = crc;
      }
    }
    return made;
  }();
  u16 crc = 0;
  for (; size >= 8; size -= 8, data += 8) {
    u16 rest = 0;
    for (i32 i = 2; i < 8; ++i) rest ^= tables[7 - i][data[i]];
    crc = rest ^ tables[7][data[0] ^ crc >> 8] ^ tables[6][data[1] ^ (crc & 255)];
  }
  while (size--) crc = crc << 8 ^ tables[0][*data++ ^ crc >> 8];
  return crc;
}

// Values and sums are unsigned, so that a broken file makes them wrap. Its checksum then tells.
struct Predictor {
  u64 weights[kMostOrder] = {};
  u32 order = 0, shift = 0;

  template <i32 Order>
  HR_INLINE u64 predict(const u64* next, u64 latest) const {
    u64 sum = 0;
#pragma GCC unroll 12
    for (i32 i = Order - 1; i > 0; --i) sum += weights[i] * next[-1 - i];
    return i64(sum + weights[0] * latest) >> shift;
  }
};

// Reading Rice codes and predicting both wait for their own last result, so one loop does the two
// in about the time of one. `ahead` keeps the load from the file out of that wait.
template <i32 Order>
HR_INLINE void restore(Bits& file, const Predictor& predictor, u32 parameter, u64* next, u64* end) {
  constexpr u32 kLongestQuickCode = 28;
  Bits bits = file;
  const u64 unit = u64(1) << parameter;
  for (u64 ahead = bits.peek(), latest = next[-1]; next < end; ++next) {
    const u64 zeros = __builtin_clzll(ahead | 1), length = zeros + 1 + parameter;
    u64 code;
    if (__builtin_expect(length <= kLongestQuickCode, true)) {
      code = (zeros - 1) * unit + (ahead >> (64 - length));
      ahead = bits.peek() << length;
      bits.position += length;
    } else {
      code = bits.take_unary() * unit;
      code += bits.take(parameter);
      ahead = bits.peek();
    }
    *next = latest = (code >> 1 ^ -(code & 1)) + predictor.predict<Order>(next, latest);
  }
  file.position = bits.position;
}

HR_INLINE void restore_any(Bits& bits, const Predictor& predictor, u32 parameter, u64* next,
                           u64* end) {
  if (predictor.order <= 4) return restore<4>(bits, predictor, parameter, next, end);
  if (predictor.order <= 8) return restore<8>(bits, predictor, parameter, next, end);
  if (predictor.order <= 12) return restore<12>(bits, predictor, parameter, next, end);
  restore<kMostOrder>(bits, predictor, parameter, next, end);
}

#if defined(__x86_64__)
__attribute__((target("bmi2,lzcnt"))) void restore_with_bmi(Bits& bits, const Predictor& predictor,
                                                            u32 parameter, u64* next, u64* end) {
  restore_any(bits, predictor, parameter, next, end);
}
#endif

void restore_partition(Bits& bits, const Predictor& predictor, u32 parameter, u64* next, u64* end) {
#if defined(__x86_64__)
  if (use_avx2() && __builtin_cpu_supports("bmi2")) {
    return restore_with_bmi(bits, predictor, parameter, next, end);
  }
#endif
  restore_any(bits, predictor, parameter, next, end);
}

bool read_residual(Bits& bits, const Predictor& predictor, u64* values, u32 count) {
  const u32 method = bits.take(2), partition_bits = bits.take(4), each = count >> partition_bits;
  if (method > 1 || each << partition_bits != count || each < predictor.order) return false;
  u64* next = values + predictor.order;
  for (u32 done = each; done <= count && !bits.has_overrun(); done += each) {
    if (const u32 parameter = bits.take(4 + method); parameter != (16u << method) - 1) {
      restore_partition(bits, predictor, parameter, next, values + done);
      next = values + done;
      continue;
    }
    for (const u32 width = bits.take(5); next < values + done; ++next) {
      *next = bits.take_signed(width) + predictor.predict<kMostOrder>(next, next[-1]);
    }
  }
  return true;
}

// The kMostOrder values before `values` are read, though they do not count.
bool read_subframe(Bits& bits, u32 width, u64* values, u32 count) {
  const u32 kind = bits.take(7);
  const u64 wasted = bits.take(1) ? bits.take_unary() + 1 : 0;
  if (wasted >= width) return false;
  width -= wasted;
  if (kind == 0) {
    std::fill_n(values, count, bits.take_signed(width));
  } else if (kind == 1) {
    for (u32 i = 0; i < count; ++i) values[i] = bits.take_signed(width);
  } else {
    const bool is_fixed = kind >= 8 && kind <= 12;
    Predictor predictor;
    predictor.order = is_fixed ? kind - 8 : kind - 31;
    if ((!is_fixed && kind / 32 != 1) || predictor.order > count) return false;
    for (u32 i = 0; i < predictor.order; ++i) values[i] = bits.take_signed(width);
    if (is_fixed) {
      constexpr i32 kFixed[5][4] = {{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
      std::copy_n(kFixed[predictor.order], 4, predictor.weights);
    } else {
      const u32 precision = bits.take(4) + 1;
      predictor.shift = bits.take(5);
      if (precision > 15 || predictor.shift > 15) return false;
      for (u32 i = 0; i < predictor.order; ++i) predictor.weights[i] = bits.take_signed(precision);
    }
    if (!read_residual(bits, predictor, values, count)) return false;
  }
  for (u32 i = 0; wasted && i < count; ++i) values[i] <<= wasted;
  return true;
}

bool starts_frame(const Bits& bits) { return bits.peek() >> 49 == 0x7FFC; }

// It is coded as in UTF-8.
u64 read_number(Bits& bits) {
  const u32 ones = lesser(__builtin_clzll(~bits.peek() | 1), 7);
  u64 number = bits.take(8) & 0x7F >> ones;
  for (u32 i = 1; i < ones; ++i) number = number << 6 | (bits.take(8) & 0x3F);
  return number;
}

struct FlacFrame {
  enum Stereo : u32 { kLeftAndSide = 8, kSideAndRight, kMidAndSide };

  std::vector<u64> memory;
  u64 number = 0;
  u32 count = 0;

  u64* channel(i32 index) { return memory.data() + kMostOrder + size_t(index) * count; }

  bool read(Bits& bits, const FlacStream& stream) {
    constexpr i32 kWidths[8] = {0, 8, 12, -1, 16, 20, 24, 32};
    const size_t start = bits.position / 8;
    if (!starts_frame(bits)) return false;
    bits.position += 16;
    const u32 size_code = bits.take(4), rate_code = bits.take(4), mode = bits.take(4);
    const i32 width = kWidths[bits.take(4) / 2], channels = mode < kLeftAndSide ? mode + 1 : 2;
    if (!size_code || mode > kMidAndSide || channels != stream.channels) return false;
    if (width && width != stream.bits) return false;
    // Frames are numbered one by one, or by their first samples.
    const u64 previous = std::exchange(number, read_number(bits));
    if (count && number != previous + 1 && number != previous + count) return false;
    count = size_code == 1  ? 192
            : size_code < 6 ? 144 << size_code
            : size_code < 8 ? bits.take(8 * (size_code - 5)) + 1
                            : 1 << size_code;
    // The rate, and the header's checksum, which that of the frame covers.
    bits.position += (rate_code == 12 ? 8 : rate_code > 12 ? 16 : 0) + 8;
    memory.resize(kMostOrder + size_t(count) * channels);
    for (i32 i = 0; i < channels; ++i) {
      const bool is_side = mode >= kLeftAndSide && i == (mode != kSideAndRight);
      if (!read_subframe(bits, stream.bits + is_side, channel(i), count)) return false;
    }
    bits.position = ceil_div<u64>(bits.position, 8) * 8 + 16;
    if (bits.has_overrun() || crc16(bits.data + start, bits.position / 8 - start)) return false;
    if (mode >= kLeftAndSide) separate(mode, channel(0), channel(1));
    return true;
  }

  void separate(u32 mode, u64* left, u64* right) const {
    for (u32 i = 0; i < count; ++i) {
      if (mode == kMidAndSide) left[i] += (i64(right[i]) >> 1) + (right[i] & 1);
      if (mode == kSideAndRight) {
        left[i] += right[i];
      } else {
        right[i] = left[i] - right[i];
      }
    }
  }

  template <class T>
  void write(const FlacStream& stream, T* output, i64 length) {
    const i64 channels = stream.channels, shift = 32 - stream.bits;
    const auto scaled = [shift](u64 value) {
      const i32 full = u32(value) << shift;
      return kIsReal<T> ? T(full * 0x1p-31f) : T(full >> (32 - 8 * sizeof(T)));
    };
    if (channels == 1) {
      return vectorized([&] { std::transform(channel(0), channel(0) + length, output, scaled); });
    }
    for (i32 c = 0; c < channels; ++c) {
      const u64* values = channel(c);
      for (i64 i = 0; i < length; ++i) output[i * channels + c] = scaled(values[i]);
    }
  }
};

}  // namespace

FlacStream read_flac_header(const u8* file, size_t size) {
  Bits bits{file, size};
  if (bits.take(32) != 0x664C6143 || (bits.take(32) & 0x7FFFFFFF) != 34) return {};
  bits.position += 80;  // the sizes of blocks and frames
  FlacStream stream;
  stream.rate = bits.take(20);
  stream.channels = bits.take(3) + 1;
  stream.bits = bits.take(5) + 1;
  stream.length = bits.take(36);
  bits.position = 32;
  for (bool is_last = false; !is_last && !bits.has_overrun();) {
    const u32 block = bits.take(32);
    is_last = block >> 31;
    bits.position += 8 * (block & 0xFFFFFF);
  }
  stream.first_frame = bits.position / 8;
  return stream.rate && stream.length && stream.bits <= 24 ? stream : FlacStream{};
}

std::string decode_flac(const u8* file, size_t size, i64 length, i32 type, void* output) {
  const FlacStream stream = read_flac_header(file, size);
  Bits bits{file, size, 8 * stream.first_frame};
  FlacFrame frame;
  i64 done = 0;
  for (; done < length; done += frame.count) {
    if (!frame.read(bits, stream)) {
      return std::string(bits.position >= 8 * size ? "it is cut off" : "it is broken") + " after " +
             std::to_string(done) + " of its " + std::to_string(stream.length) + " samples";
    }
    const i64 first = done * stream.channels, count = lesser<i64>(frame.count, length - done);
    if (type == kF32) frame.write(stream, static_cast<float*>(output) + first, count);
    if (type == kI32) frame.write(stream, static_cast<i32*>(output) + first, count);
    if (type == kI16) frame.write(stream, static_cast<i16*>(output) + first, count);
  }
  if (done > stream.length || (done == stream.length && starts_frame(bits))) {
    return "it has more than the " + std::to_string(stream.length) +
           " samples that its header declares";
  }
  return "";
}

}  // namespace headrace
