// First JPEG step: strips stuffing and markers from the scan, and cuts it into pieces.
#include "block_scan.cuh"
#include "huffman.cuh"

namespace headrace {

// Bit i is set where byte i of the 16 equals the matching byte of `pattern`, under `mask`.
HR_INLINE u32 match_bytes(const u32 (&words)[4], u32 mask, u32 pattern) {
  u32 found = 0;
  HR_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    const u32 difference = (words[i] & mask) ^ pattern;
    const u32 zero = ~(((difference & 0x7F7F7F7F) + 0x7F7F7F7F) | difference) & 0x80808080;
    found |= (zero * 0x00204081 >> 28) << 4 * i;
  }
  return found;
}

// What 16 bytes of the stuffed scan hold, one bit for each byte.
struct ScanChunk {
  u32 words[4];
  u32 data, restarts, other_markers;  // a marker counts at its second byte

  HR_INLINE u8 byte(u32 i) const { return words[i / 4] >> 8 * (i % 4); }
};

// `at` is a multiple of 16; the scan lies from begin to end.
HR_INLINE ScanChunk read_chunk(const u8* base, u32 at, u32 begin, u32 end) {
  ScanChunk chunk{};
  if (at >= end) return chunk;
  const uint4 loaded = *reinterpret_cast<const uint4*>(base + at);
  chunk.words[0] = loaded.x, chunk.words[1] = loaded.y;
  chunk.words[2] = loaded.z, chunk.words[3] = loaded.w;
  const u32 inside = ((1u << lesser(end - at, 16u)) - 1) & (~0u << (at < begin ? begin : 0));
  const u32 ones = match_bytes(chunk.words, ~0u, ~0u) & inside;
  const u32 zeros = match_bytes(chunk.words, ~0u, 0) & inside;
  const u32 after_ones = (ones << 1 | (at > begin && base[at - 1] == 0xFF)) & inside;
  const u32 before_zeros = zeros >> 1 | (at + 16 < end && base[at + 16] == 0) << 15;
  const u32 markers = after_ones & ~ones & ~zeros;
  chunk.data = (inside & ~ones & ~after_ones) | (ones & before_zeros);
  chunk.restarts = markers ? markers & match_bytes(chunk.words, 0xF8F8F8F8, 0xD0D0D0D0) : 0;
  // Fill bytes before a stuffed zero are not legal, and decoders differ on them.
  chunk.other_markers = (markers & ~chunk.restarts) | (after_ones & ones & before_zeros);
  return chunk;
}

// Writes image.words, and notes where the restart intervals begin.
HR_INLINE void unstuff(const JpegImage& image, u32& failed) {
  constexpr u32 kRound = 16 * kUnstuffThreads;
  __shared__ u32 staged[kRound / 4 + 2];
  __shared__ u32 first_marker;
  u8* staged_bytes = reinterpret_cast<u8*>(staged);
  const u32 begin = reinterpret_cast<u64>(image.scan) % 16, end = begin + image.scan_bytes;
  const u8* base = image.scan - begin;
  if (threadIdx.x == 0) first_marker = ~0u;
  __syncthreads();

  u32 length = 0, restarts = 0;
  for (u32 round = 0; round < end; round += kRound) {
    const u32 at = round + 16 * threadIdx.x;
    ScanChunk chunk = read_chunk(base, at, begin, end);
    if (chunk.other_markers) atomicMin(&first_marker, at + __ffs(chunk.other_markers) - 1);
    __syncthreads();
    const u32 stop = first_marker;
    const u32 before_stop = (1u << (stop > at ? lesser(stop - at, 16u) : 0)) - 1;
    chunk.data &= before_stop;
    chunk.restarts &= before_stop;

    u32 totals;
    const u32 counts = __popc(chunk.data) | __popc(chunk.restarts) << 16;
    const u32 earlier = exclusive_sum<kUnstuffThreads>(counts, totals);
    u32 slot = length % 4 + (earlier & 0xFFFF), restart = restarts + (earlier >> 16);
    HR_UNROLL
    for (u32 i = 0; i < 16; ++i) {
      if (chunk.data >> i & 1) staged_bytes[slot++ ^ 3] = chunk.byte(i);
    }
    for (u32 left = chunk.restarts; left; left &= left - 1) {
      const u32 i = __ffs(left) - 1;
      if (++restart > image.intervals) break;
      if (restart < image.intervals && base[at + i] % 8 != (restart - 1) % 8) failed = 1;
      image.interval_table[restart].begin =
          length + (earlier & 0xFFFF) + __popc(chunk.data & ((1u << i) - 1));
    }
    __syncthreads();

    const u32 whole_words = (length % 4 + (totals & 0xFFFF)) / 4;
    for (u32 i = threadIdx.x; i < whole_words; i += kUnstuffThreads) {
      image.words[length / 4 + i] = staged[i];
    }
    if (threadIdx.x == 0) staged[0] = staged[whole_words];
    length += totals & 0xFFFF;
    restarts += totals >> 16;
    if (stop != ~0u) break;
  }

  if (threadIdx.x == 0) {
    image.words[length / 4] = length % 4 ? staged[0] & ~(~0u >> 8 * (length % 4)) : 0;
    image.interval_table[0].begin = 0;
    if (restarts < image.intervals) image.interval_table[image.intervals].begin = length;
    if (restarts + 1 < image.intervals) failed = 1;
  }
  for (u32 i = 1 + threadIdx.x; i < kScanPadding / 4; i += kUnstuffThreads) {
    image.words[length / 4 + i] = 0;
  }
}

// Returns the number of pieces. Every interval gets at least one, so that an empty one is noticed.
HR_INLINE u32 cut_pieces(const JpegImage& image) {
  Interval* table = image.interval_table;
  u32 pieces = 0;
  for (u32 base = 0; base < image.intervals; base += kUnstuffThreads) {
    const u32 i = base + threadIdx.x;
    u32 count = 0, total;
    if (i < image.intervals) {
      count = greater(1u, ceil_div(8 * (table[i + 1].begin - table[i].begin), image.piece_bits));
    }
    const u32 earlier = exclusive_sum<kUnstuffThreads>(count, total);
    if (i < image.intervals) table[i].first_piece = pieces + earlier;
    pieces += total;
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < pieces; i += kUnstuffThreads) {
    u32 low = 0, high = image.intervals;
    while (high - low > 1) {
      const u32 middle = (low + high) / 2;
      (table[middle].first_piece <= i ? low : high) = middle;
    }
    const u32 begin = 8 * table[low].begin + (i - table[low].first_piece) * image.piece_bits;
    const u32 end = lesser(begin + image.piece_bits, 8 * table[low + 1].begin);
    image.pieces[i] = {begin, end, low, 0, 0, 0, 0};
  }
  return pieces;
}

// One block for each image.
HR_KERNEL(jpeg_unstuff, kUnstuffThreads, JpegParams) {
  const JpegImage& image = params.images[blockIdx.x];
  __shared__ HuffmanSpec specs[kHuffmanTables];
  for (u32 i = threadIdx.x; i < sizeof(specs); i += kUnstuffThreads) {
    reinterpret_cast<u8*>(specs)[i] = reinterpret_cast<const u8*>(image.huffman)[i];
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < kHuffmanTables * kLookupSize; i += kUnstuffThreads) {
    image.lookup[i] = lookup_entry(specs[i / kLookupSize], i / kLookupSize < 2, i % kLookupSize);
  }

  u32 failed = 0;
  unstuff(image, failed);
  failed = __syncthreads_or(failed);
  const u32 pieces = failed ? 0 : cut_pieces(image);
  if (threadIdx.x == 0) params.status[blockIdx.x] = {failed, pieces};
}

}  // namespace headrace
