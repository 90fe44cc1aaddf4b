// What the host tells the JPEG kernels. docs/architecture.md describes the method.
//
// The kernels trust the header fields, which the host has checked, and nothing in the scan. When a
// scan does not decode cleanly they mark the image, and the CPU decoder has the last word on it.
#pragma once

#include "color.cuh"

namespace headrace {

constexpr u32 kHuffmanTables = 4;  // DC 0, DC 1, AC 0, AC 1
constexpr u32 kMaxBlocksInMcu = 6;

// A lookup table is indexed by the next 10 bits, or, in the last 64th of the code space where the
// long codes live, by all 16.
constexpr u32 kLongCodesBegin = 0xFC00;
constexpr u32 kLookupSize = 2048;

// A thread stages this many words of the scan in shared memory at a time.
constexpr u32 kStagedWords = 20;
constexpr u32 kPieceUnitBits = 1024;
// Zeros after the unstuffed scan: more than a staged read or one runaway block can reach.
constexpr u32 kScanPadding = 512;

struct HuffmanSpec {
  u8 counts[16];  // codes of each length
  u8 symbols[256];
};

// A stretch of the unstuffed scan, within one restart interval, that one thread decodes.
struct Piece {
  u32 begin, end;  // bits
  u32 interval;
  u32 entry, exit;  // packed decoder states
  u32 blocks;       // blocks that end here; after the prefix sum, in all earlier pieces
  u64 dc;           // likewise, the three sums of DC differences
};

struct Interval {
  u32 begin;  // bytes
  u32 first_piece;
};

struct BlockStart {
  u32 position;  // the bit after the DC coefficient
  i32 dc;
};

struct JpegStatus {
  u32 failed;
  u32 pieces;
};

struct JpegComponent {
  u16 quantization[64];  // in zigzag order
  u8* samples;           // covers the MCU window
  u32 first_block;       // within an MCU
  u32 ac_table;
};

struct JpegImage {
  const u8* scan;  // the stuffed bytes, readable from the 16-byte boundaries around them
  u32 scan_bytes;
  u32 piece_bits;
  u32 intervals, blocks_in_interval;
  u32 blocks_to_check;  // entropy decoding may stop after these
  u32 blocks_in_mcu, mcus_in_row;
  u32 block_info;      // four bits for each block of an MCU: component (2), DC table, AC table
  u32 components;      // that the output needs: 1 or 3
  u32 luma_x, luma_y;  // blocks of an MCU; the chroma components have one each
  i32 width, height;

  u32 mcu_left, mcu_top, mcu_width, mcu_height;  // the MCU window that the region needs

  // Output pixel (y, x) is the stored pixel origin + y * down + x * right, each as (y, x).
  i32 origin[2], down[2], right[2];
  u32 target_height, target_width, target_channels;
  u64 target;

  u32* words;                // the unstuffed scan, big-endian
  Interval* interval_table;  // intervals + 1
  Piece* pieces;
  u32* worklist;  // one entry for each piece
  u16* lookup;    // kHuffmanTables * kLookupSize
  BlockStart* block_starts;

  JpegComponent component[3];
  HuffmanSpec huffman[kHuffmanTables];
};

constexpr u32 kUnstuffThreads = 512;
constexpr u32 kPieceThreads = 256;
constexpr u32 kBlockThreads = 256;
constexpr u32 kColorThreads = 256;
constexpr u32 kColorTile = 8 * kColorThreads;

struct JpegParams {
  Tiles tiles;
  const JpegImage* images;
  JpegStatus* status;
  i32 color_space, type;
};

}  // namespace headrace
