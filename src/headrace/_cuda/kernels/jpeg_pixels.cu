// Last JPEG steps: from block starts to samples, and from samples to pixels. The integer arithmetic
// is that of libjpeg's accurate decoder, rounding included.
#include "huffman.cuh"

namespace headrace {

// The Loeffler-Ligtenberg-Moschytz inverse DCT with 13-bit constants, in place. Unsigned numbers
// let a damaged block wrap around without undefined behaviour.
template <int Shift, int Stride>
HR_INLINE void idct8(i32* v) {
  const u32 v0 = v[0], v1 = v[Stride], v2 = v[2 * Stride], v3 = v[3 * Stride];
  const u32 v4 = v[4 * Stride], v5 = v[5 * Stride], v6 = v[6 * Stride], v7 = v[7 * Stride];
  const u32 half = 1u << (Shift - 1);
  const u32 sum = (v0 + v4) * 8192 + half, difference = (v0 - v4) * 8192 + half;
  const u32 turned = (v2 + v6) * 4433, high = turned + v2 * 6270, low = turned - v6 * 15137;
  const u32 even[4] = {sum + high, difference + low, difference - low, sum - high};

  const u32 shared = (v1 + v3 + v5 + v7) * 9633;
  const u32 p17 = (v1 + v7) * 7373, p35 = (v3 + v5) * 20995;
  const u32 p37 = shared - (v3 + v7) * 16069, p15 = shared - (v1 + v5) * 3196;
  const u32 odd[4] = {v1 * 12299 - p17 + p15, v3 * 25172 - p35 + p37, v5 * 16819 - p35 + p15,
                      v7 * 2446 - p17 + p37};
  HR_UNROLL
  for (int i = 0; i < 4; ++i) {
    v[i * Stride] = i32(even[i] + odd[i]) >> Shift;
    v[(7 - i) * Stride] = i32(even[i] - odd[i]) >> Shift;
  }
}

// Where row y, column x of a block comes in the zigzag order.
HR_INLINE constexpr u32 zigzag_index(u32 y, u32 x) {
  const bool upper = y + x < 8;
  const u32 row = upper ? y : 7 - y, column = upper ? x : 7 - x, diagonal = row + column;
  const u32 index = diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? row : column);
  return upper ? index : 63 - index;
}

// libjpeg-turbo's vector code keeps 16 bits. No picture comes near that, but damaged data can.
HR_INLINE u32 too_large(const i32 (&values)[64]) {
  u32 excess = 0;
  HR_UNROLL
  for (u32 i = 0; i < 64; ++i) excess |= u32(values[i]) + 16384;
  return excess >> 15;
}

// One thread for each block of the MCU window, component by component.
HR_KERNEL(jpeg_blocks, kBlockThreads, JpegParams) {
  struct alignas(16) Memory {
    u16 lookup[2 * kLookupSize];
    i16 coefficients[32][kBlockThreads][2];  // a thread's pairs stay in one bank
    u16 quantization[3][64];
  };
  __shared__ Memory memory;
  u32 tile = blockIdx.x;
  const u32 item = params.tiles.locate(tile);
  const JpegImage& image = params.images[item];
  stage_lookup<kBlockThreads>(memory.lookup, image.lookup + 2 * kLookupSize, 2);
  if (threadIdx.x < 3 * 64) {
    memory.quantization[threadIdx.x / 64][threadIdx.x % 64] =
        image.component[threadIdx.x / 64].quantization[threadIdx.x % 64];
  }
  __syncthreads();
  if (params.status[item].failed) return;

  const u32 mcus = image.mcu_width * image.mcu_height, luma = mcus * image.luma_x * image.luma_y;
  u32 index = tile * kBlockThreads + threadIdx.x;
  const u32 c = index < luma ? 0 : 1 + (index - luma) / mcus;
  if (c >= image.components) return;
  if (c) index = (index - luma) % mcus;
  const JpegComponent& component = image.component[c];
  const u32 across = c ? 1 : image.luma_x, down = c ? 1 : image.luma_y;
  const u32 columns = image.mcu_width * across, x = index % columns, y = index / columns;
  const BlockStart start =
      image.block_starts[(y / down * image.mcu_width + x / across) * image.blocks_in_mcu +
                         component.first_block + y % down * across + x % across];

  const auto coefficient = [&](u32 k) -> i16& {
    return memory.coefficients[k / 2][threadIdx.x][k % 2];
  };
  HR_UNROLL
  for (u32 k = 0; k < 64; ++k) coefficient(k) = 0;
  coefficient(0) = start.dc;
  const u32 table = component.ac_table;
  const u16* lookup = memory.lookup + table * kLookupSize;
  const u32* words = image.words;
  // The index kernel has met no invalid symbol in this block, so each one moves k on.
  for (u32 k = 1, position = start.position; k < 64;) {
    const u32 window = __funnelshift_l(words[position / 32 + 1], words[position / 32], position);
    const Symbol symbol = next_symbol(image, lookup, 2 + table, window);
    position += symbol.bits();
    k += symbol.advance();
    if (symbol.value_bits()) coefficient(lesser(k - 1, 63u)) = symbol.value(window);
  }

  i32 values[64];
  HR_UNROLL
  for (u32 i = 0; i < 64; ++i) {
    const u32 k = zigzag_index(i / 8, i % 8);
    values[i] = coefficient(k) * i32(memory.quantization[c][k]);
  }
  u32 overflow = too_large(values);
  HR_UNROLL
  for (u32 column = 0; column < 8; ++column) idct8<11, 8>(values + column);
  overflow |= too_large(values);
  if (overflow) params.status[item].failed = 1;

  u8* samples = component.samples + (u64(y) * 8 * columns + x) * 8;
  HR_UNROLL
  for (u32 row = 0; row < 8; ++row) {
    idct8<18, 1>(values + 8 * row);
    u32 packed[2] = {};
    HR_UNROLL
    for (u32 i = 0; i < 8; ++i) {
      packed[i / 4] |= u32(clamp(values[8 * row + i] + 128, 0, 255)) << 8 * (i % 4);
    }
    *reinterpret_cast<uint2*>(samples + row * 8 * columns) = {packed[0], packed[1]};
  }
}

// Reads a chroma plane at full resolution, weighting the nearer sample 3 to 1.
struct ChromaReader {
  i32 left, top, stride;
  i32 last_x, last_y;
  bool halved_x, halved_y;

  HR_INLINE explicit ChromaReader(const JpegImage& image)
      : left(image.mcu_left * 8),
        top(image.mcu_top * 8),
        stride(image.mcu_width * 8),
        last_x((image.width - 1) / i32(image.luma_x)),
        last_y((image.height - 1) / i32(image.luma_y)),
        halved_x(image.luma_x == 2),
        halved_y(image.luma_y == 2) {}

  HR_INLINE i32 read(const u8* samples, i32 y, i32 x) const {
    const auto at = [&](i32 row, i32 column) -> i32 {
      return samples[u32(row - top) * u32(stride) + u32(column - left)];
    };
    const i32 row = y >> halved_y, column = x >> halved_x, near = at(row, column);
    // libjpeg does not smooth a plane of one or two columns.
    if (halved_x ? last_x < 2 : !halved_y) return near;
    const i32 far_row = clamp(row + (y & 1 ? 1 : -1), 0, last_y);
    const i32 far_column = clamp(column + (x & 1 ? 1 : -1), 0, last_x);
    if (!halved_y) return (3 * near + at(row, far_column) + 1 + (x & 1)) >> 2;
    const i32 blended = 3 * near + at(far_row, column);
    if (!halved_x) return (blended + 1 + (y & 1)) >> 2;
    return (3 * blended + 3 * at(row, far_column) + at(far_row, far_column) + 8 - (x & 1)) >> 4;
  }
};

template <class T>
HR_INLINE void write_pixels(const JpegImage& image, u32 tile, i32 color_space) {
  const ChromaReader chroma(image);
  const u32 luma_stride = chroma.stride * image.luma_x;
  const i32 luma_left = chroma.left * image.luma_x, luma_top = chroma.top * image.luma_y;
  const u8* planes[3] = {image.component[0].samples, image.component[1].samples,
                         image.component[2].samples};
  const i32 origin[2] = {image.origin[0], image.origin[1]};
  const i32 down[2] = {image.down[0], image.down[1]}, right[2] = {image.right[0], image.right[1]};
  const u32 width = image.target_width, channels = image.target_channels;
  const bool has_chroma = image.components == 3;
  T* const target = reinterpret_cast<T*>(image.target);
  const u32 end = lesser((tile + 1) * kColorTile, image.target_height * width);
  for (u32 i = tile * kColorTile + threadIdx.x; i < end; i += kColorThreads) {
    const i32 row = i / width, column = i % width;
    const i32 y = origin[0] + row * down[0] + column * right[0];
    const i32 x = origin[1] + row * down[1] + column * right[1];
    const i32 luma = planes[0][u32(y - luma_top) * luma_stride + u32(x - luma_left)];
    if (channels == 1) {
      target[i] = rescale<T>(u8(luma));
      continue;
    }
    const i32 cb = has_chroma ? chroma.read(planes[1], y, x) - 128 : 0;
    const i32 cr = has_chroma ? chroma.read(planes[2], y, x) - 128 : 0;
    const auto channel = [&](i32 scaled) {
      return u8(clamp(luma + ((scaled + 32768) >> 16), 0, 255));
    };
    store_color(target + u64(i) * 3, color_space, channel(91881 * cr),
                channel(-22554 * cb - 46802 * cr), channel(116130 * cb));
  }
}

// One thread for each few pixels of the upright region.
HR_KERNEL(jpeg_color, kColorThreads, JpegParams) {
  u32 tile = blockIdx.x;
  const u32 item = params.tiles.locate(tile);
  if (params.status[item].failed) return;
  with_narrow_type(params.type, [&](auto tag) {
    write_pixels<decltype(tag)>(params.images[item], tile, params.color_space);
  });
}

}  // namespace headrace
