// Second JPEG step: finds where each block of the region starts, and its DC coefficient.
//
// Huffman codes resynchronise by themselves, so a thread that starts anywhere soon falls into step
// with the true decoder (Weissenberger and Schmidt, arXiv 2111.09219).
#include "block_scan.cuh"
#include "huffman.cuh"

namespace headrace {

// Three sums modulo 2^16, each with room for a carry above it.
constexpr u64 kDcMask = 0xFFFFull | 0xFFFFull << 20 | 0xFFFFull << 40;
constexpr u64 kDcBorrow = 1ull << 16 | 1ull << 36 | 1ull << 56;

HR_INLINE u64 add_dc(u64 a, u64 b) { return (a + b) & kDcMask; }
HR_INLINE u64 subtract_dc(u64 a, u64 b) { return ((a | kDcBorrow) - b) & kDcMask; }

struct alignas(16) WalkMemory {
  u16 lookup[kHuffmanTables * kLookupSize];
  u32 words[kStagedWords][kPieceThreads];  // a thread's column stays in one bank
};

// A decoder that skips the AC values.
struct Walker {
  u32 position;
  u32 coefficient;
  u32 slot;  // four times the block's index in its MCU
  u32 blocks;
  u64 dc;
  bool invalid;

  HR_INLINE Walker(u32 begin, u32 state)
      : position(begin + (state & 31)),
        coefficient(state >> 5 & 63),
        slot(state >> 11),
        blocks(0),
        dc(0),
        invalid(false) {}

  // The state for the piece that begins at `end`. A symbol overshoots by at most 30 bits.
  HR_INLINE u32 state(u32 end) const { return (position - end) | coefficient << 5 | slot << 11; }

  // Decodes the symbols that start before the bit `end`, until `block_limit` blocks have ended.
  // Calls on_block(component) after each DC coefficient.
  template <class OnBlock>
  HR_INLINE void walk(const JpegImage& image, WalkMemory& memory, u32 end, u32 block_limit,
                      OnBlock on_block) {
    const u32 block_info = image.block_info, slots = 4 * image.blocks_in_mcu;
    while (position < end && blocks < block_limit) {
      const u32 first_word = position / 128 * 4;
      HR_UNROLL
      for (u32 i = 0; i < kStagedWords; i += 4) {
        const uint4 loaded = *reinterpret_cast<const uint4*>(image.words + first_word + i);
        memory.words[i][threadIdx.x] = loaded.x, memory.words[i + 1][threadIdx.x] = loaded.y;
        memory.words[i + 2][threadIdx.x] = loaded.z, memory.words[i + 3][threadIdx.x] = loaded.w;
      }
      const u32 stop = lesser(end, (first_word + kStagedWords - 1) * 32);
      while (position < stop && blocks < block_limit) {
        const u32 word = position / 32 - first_word;
        const u32 window = __funnelshift_l(memory.words[word + 1][threadIdx.x],
                                           memory.words[word][threadIdx.x], position);
        const u32 info = block_info >> slot;
        const u32 table = coefficient ? 2 + (info >> 3 & 1) : info >> 2 & 1;
        const Symbol symbol =
            next_symbol(image, memory.lookup + table * kLookupSize, table, window);
        invalid |= symbol.packed == Symbol::kInvalid;
        position += symbol.bits();
        if (coefficient == 0) {
          dc = add_dc(dc, u64(symbol.value(window) & 0xFFFF) << 20 * (info & 3));
          on_block(info & 3);
        }
        coefficient += symbol.advance();
        if (coefficient >= 64) {
          coefficient = 0;
          ++blocks;
          slot = slot + 4 == slots ? 0 : slot + 4;
        }
      }
    }
  }

  HR_INLINE void walk(const JpegImage& image, WalkMemory& memory, u32 end) {
    walk(image, memory, end, ~0u, [](u32) {});
  }
};

HR_INLINE bool starts_interval(const JpegImage& image, u32 index) {
  return index == 0 || image.pieces[index - 1].interval != image.pieces[index].interval;
}

HR_INLINE bool ends_interval(const JpegImage& image, u32 index, u32 pieces) {
  return index + 1 == pieces || starts_interval(image, index + 1);
}

// Decodes a piece from its entry state, and records what that gives.
HR_INLINE void count_piece(const JpegImage& image, WalkMemory& memory, Piece& piece) {
  Walker walker(piece.begin, piece.entry);
  walker.walk(image, memory, piece.end);
  piece.exit = walker.state(piece.end);
  piece.blocks = walker.blocks;
  piece.dc = walker.dc;
}

HR_INLINE void stage_tables(const JpegImage& image, WalkMemory& memory) {
  stage_lookup<kPieceThreads>(memory.lookup, image.lookup, kHuffmanTables);
  __syncthreads();
}

// Finds this thread's piece, and stages its image's tables. The launch has threads to spare.
HR_INLINE bool claim_piece(const JpegParams& params, WalkMemory& memory, u32& item, u32& index,
                           u32& pieces) {
  u32 tile = blockIdx.x;
  item = params.tiles.locate(tile);
  pieces = params.status[item].pieces;
  if (tile * kPieceThreads >= pieces) return false;
  stage_tables(params.images[item], memory);
  index = tile * kPieceThreads + threadIdx.x;
  return index < pieces;
}

// One thread for each piece: takes a run-up through the piece before, then counts its own.
HR_KERNEL(jpeg_guess, kPieceThreads, JpegParams) {
  __shared__ WalkMemory memory;
  u32 item, index, pieces;
  if (!claim_piece(params, memory, item, index, pieces)) return;
  const JpegImage& image = params.images[item];
  Piece& piece = image.pieces[index];
  if (!starts_interval(image, index)) {
    Walker walker(piece.begin - image.piece_bits, 0);
    walker.walk(image, memory, piece.begin);
    piece.entry = walker.state(piece.begin);
  }
  if (!ends_interval(image, index, pieces)) count_piece(image, memory, piece);
}

// A scan that is still out of step after this many rounds is quicker to decode on the CPU.
constexpr u32 kMaxRounds = 1024;

// One block for each image: redoes the pieces whose guess was wrong until every piece starts where
// its predecessor ends. The correct prefix grows each round.
HR_KERNEL(jpeg_settle, kPieceThreads, JpegParams) {
  __shared__ WalkMemory memory;
  __shared__ u32 waiting;
  const JpegImage& image = params.images[blockIdx.x];
  const u32 pieces = params.status[blockIdx.x].pieces;
  if (threadIdx.x == 0) waiting = 0;
  stage_tables(image, memory);

  // Each round looks at the successors of the last round's pieces, and the first at all.
  u32 candidates = pieces;
  for (u32 round = 0; candidates; ++round) {
    if (round == kMaxRounds) {
      if (threadIdx.x == 0) params.status[blockIdx.x] = {1, 0};
      return;
    }
    for (u32 base = 0; base < candidates; base += kPieceThreads) {
      const u32 i = base + threadIdx.x;
      const u32 index = i >= candidates ? 0 : round == 0 ? i : image.worklist[i] + 1;
      __syncthreads();  // the list shrinks in place
      if (starts_interval(image, index)) continue;
      const u32 entry = image.pieces[index - 1].exit;
      if (image.pieces[index].entry == entry) continue;
      image.pieces[index].entry = entry;
      if (!ends_interval(image, index, pieces)) image.worklist[atomicAdd(&waiting, 1u)] = index;
    }
    __syncthreads();
    candidates = waiting;
    for (u32 i = threadIdx.x; i < candidates; i += kPieceThreads) {
      count_piece(image, memory, image.pieces[image.worklist[i]]);
    }
    __syncthreads();
    if (threadIdx.x == 0) waiting = 0;
  }

  u32 blocks = 0;
  u64 dc = 0;
  for (u32 base = 0; base < pieces; base += kPieceThreads) {
    Piece* piece = base + threadIdx.x < pieces ? image.pieces + base + threadIdx.x : nullptr;
    u32 round_blocks;
    u64 round_dc;
    const u32 earlier_blocks =
        exclusive_sum<kPieceThreads>(piece ? piece->blocks : 0, round_blocks);
    const u64 earlier_dc = exclusive_scan<kPieceThreads>(piece ? piece->dc : 0, round_dc,
                                                         [](u64 a, u64 b) { return add_dc(a, b); });
    if (piece) piece->blocks = blocks + earlier_blocks, piece->dc = add_dc(dc, earlier_dc);
    blocks += round_blocks;
    dc = add_dc(dc, round_dc);
  }
}

// One thread for each piece: notes where the region's blocks start, and checks the scan.
HR_KERNEL(jpeg_index, kPieceThreads, JpegParams) {
  __shared__ WalkMemory memory;
  u32 item, index, pieces;
  if (!claim_piece(params, memory, item, index, pieces)) return;
  const JpegImage& image = params.images[item];
  const Piece piece = image.pieces[index];
  const Piece& head = image.pieces[image.interval_table[piece.interval].first_piece];
  const u32 interval_start = piece.interval * image.blocks_in_interval;
  const u32 limit = lesser(interval_start + image.blocks_in_interval, image.blocks_to_check);
  Walker walker(piece.begin, piece.entry);
  walker.blocks = interval_start + (piece.blocks - head.blocks);
  walker.dc = subtract_dc(piece.dc, head.dc);
  if (walker.blocks >= limit) return;

  // Counted from the window's corner; what lies above or to the left wraps to a large number.
  const u32 blocks_in_mcu = image.blocks_in_mcu, blocks_in_row = image.mcus_in_row * blocks_in_mcu;
  const u32 left = image.mcu_left * blocks_in_mcu, width = image.mcu_width * blocks_in_mcu;
  const u32 height = image.mcu_height;
  BlockStart* const starts = image.block_starts;
  u32 row = walker.blocks / blocks_in_row - image.mcu_top;
  u32 row_start = walker.blocks - walker.blocks % blocks_in_row;
  walker.walk(image, memory, piece.end, limit, [&](u32 component) {
    if (walker.blocks - row_start >= blocks_in_row) row_start += blocks_in_row, ++row;
    const u32 column = walker.blocks - row_start - left;
    if (row < height && column < width) {
      starts[row * width + column] = {walker.position, i16(walker.dc >> 20 * component)};
    }
  });

  const bool overran = walker.position > 8 * image.interval_table[piece.interval + 1].begin;
  const bool fell_short = walker.blocks < limit && ends_interval(image, index, pieces);
  if (walker.invalid || overran || fell_short) params.status[item].failed = 1;
}

}  // namespace headrace
