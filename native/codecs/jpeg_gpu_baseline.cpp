#include <numeric>

#include "jpeg_gpu.h"

namespace headrace {
namespace {

u32 piece_capacity(const JpegImage& image) {
  return first_piece(image, image.intervals, image.scan_bytes);
}

void copy_tables(const JpegHeader& header, JpegImage& image) {
  u32 block = 0;
  for (i32 c = 0; c < header.components; ++c) {
    const JpegHeader::Component& source = header.component[c];
    JpegComponent& component = image.component[c];
    component.first_block = block;
    component.ac_table = source.ac_table;
    for (u32 count = c ? 1 : image.luma_x * image.luma_y; count > 0; --count) {
      image.block_info |= (c | source.dc_table << 2 | source.ac_table << 3) << 4 * block++;
    }
    for (const int is_ac : {0, 1}) {
      const i32 index = is_ac ? source.ac_table : source.dc_table;
      const u8* table = header.huffman[is_ac][index];
      std::memcpy(&image.huffman[2 * is_ac + index], table, std::accumulate(table, table + 16, 16));
    }
  }
  image.blocks_in_mcu = block;
}

void describe_scan(const JpegHeader& header, u32 piece_bits, JpegImage& image) {
  image.scan = header.data + header.scan_offset;
  image.scan_bytes = header.size - header.scan_offset;
  image.mcus_in_row = ceil_div<u32>(header.width, 8 * image.luma_x);
  const u32 mcu_rows = ceil_div<u32>(header.height, 8 * image.luma_y);
  const u32 mcus = image.mcus_in_row * mcu_rows;
  const u32 interval = header.restart_interval ? header.restart_interval : mcus;
  image.intervals = ceil_div(mcus, interval);
  image.blocks_in_interval = interval * image.blocks_in_mcu;
  // libjpeg reads up to a row of MCUs past the region, and all of a file without an end marker.
  const u32 rows = header.has_end_marker ? image.mcu_top + image.mcu_height + 1 : mcu_rows;
  image.blocks_to_check = lesser(rows, mcu_rows) * image.mcus_in_row * image.blocks_in_mcu;
  // A wrong guess takes a few MCUs to fall into step.
  const u64 mcu_bits = 8 * image.scan_bytes / mcus;
  image.run_up_bits = clamp<u64>(4 * mcu_bits / 128 * 128, 512, 4096);
  image.piece_bits = greater(image.run_up_bits, piece_bits);
}

// What is no longer needed once the blocks' starts are known.
void reserve_for_search(JpegImage& image, Arena& arena) {
  image.sections = arena.take<Section>((image.scan_bytes + 15) / kSectionBytes);
  image.interval_begins = arena.take<u32>(image.intervals + 1);
  image.pieces = arena.take<Piece>(piece_capacity(image));
  image.worklist = arena.take<u32>(piece_capacity(image));
  image.walk_tables = arena.take<WalkTables>(1);
}

}  // namespace

// Long pieces spend less on their run-ups, and short ones fill the GPU when there is little data.
BaselineDecoder::BaselineDecoder(GpuCall& call, DecodeBatch& batch) : GpuJpegDecoder(call, batch) {
  constexpr u64 kThreadsToFill = 100'000;
  u64 bytes = 0;
  for (size_t i = 0; i < batch.planes.size(); ++i) {
    if (batch.images[i].route == kGpuJpeg) bytes += batch.images[i].header.size;
  }
  images_.reserve(batch.planes.size());
  piece_bits_ = clamp<u64>(8 * bytes / kThreadsToFill / 1024 * 1024, 1024, 4096);
}

void BaselineDecoder::add(size_t i) {
  const JpegHeader& header = batch_.images[i].header;
  JpegImage& image = add_image(i);
  copy_tables(header, image);
  describe_scan(header, piece_bits_, image);
  scan_bytes_ += image.scan_bytes;

  Scratch& scratch = call_.device();
  const size_t window = size_t(image.mcu_width) * image.mcu_height;
  image.words = scratch.take<u32>((image.scan_bytes + kScanPadding) / 4);
  image.value_tables = scratch.take<ValueTables>(1);
  image.block_starts = scratch.take<BlockStart>(window * image.blocks_in_mcu);
}

// The files lie in one buffer, so runs of neighbours go in one copy each.
void BaselineDecoder::upload_scans(Arena& arena) {
  const i64 largest_gap = exact_allocations() ? -1 : 256 << 10;
  constexpr i64 kLongestRun = 4 << 20;
  for (size_t first = 0, last; first < images_.size(); first = last) {
    const u8 *begin = images_[first].scan, *end = begin + images_[first].scan_bytes;
    for (last = first + 1; last < images_.size(); ++last) {
      const u8 *next = images_[last].scan, *next_end = next + images_[last].scan_bytes;
      if (next < end || next - end > largest_gap || next_end - begin > kLongestRun) break;
      end = next_end;
    }
    // The kernel reads whole groups of 16 bytes.
    u8* run = arena.take<u8>(ceil_div<size_t>(end - begin, 16) * 16);
    call_.copy(run, begin, end - begin);
    for (size_t i = first; i < last; ++i) images_[i].scan = run + (images_[i].scan - begin);
  }
}

void BaselineDecoder::launch() {
  if (images_.empty()) return;
  Arena arena = reserve_arena();
  upload_scans(arena);
  for (JpegImage& image : images_) reserve_for_search(image, arena);
  describe_images(arena);
  const Slice all{0, images_.size()};
  const auto inner_sections = [](const JpegImage& image) { return section_count(image) - 1; };
  call_.launch("jpeg_tables", "jpeg_tables", 2 * images_.size(), kTableThreads, params_);
  launch_over(all, "jpeg_unstuff", "jpeg_measure", kUnstuffThreads, inner_sections, 1);
  launch_over(all, "jpeg_unstuff", "jpeg_unstuff", kUnstuffThreads, section_count, 1);
  launch_over(all, "jpeg_entropy", "jpeg_guess", kPieceThreads, piece_capacity, kPieceThreads);
  call_.launch("jpeg_entropy", "jpeg_settle", images_.size(), kPieceThreads, params_);
  launch_over(all, "jpeg_entropy", "jpeg_index", kPieceThreads, piece_capacity, kPieceThreads);
  call_.mark_as_preparing();
  launch_pixels("jpeg_blocks");
}

}  // namespace headrace
