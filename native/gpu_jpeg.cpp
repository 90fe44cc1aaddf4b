#include "gpu_jpeg.h"

#include <numeric>

namespace headrace {
namespace {

u32 piece_capacity(const JpegImage& image) {
  return 8 * image.scan_bytes / image.piece_bits + image.intervals;
}

u32 window_blocks(const JpegImage& image) {
  return image.mcu_width * image.mcu_height * (image.luma_x * image.luma_y + image.components - 1);
}

void copy_tables(const JpegHeader& header, JpegImage& image) {
  u32 block = 0;
  for (i32 c = 0; c < header.components; ++c) {
    const JpegHeader::Component& source = header.component[c];
    JpegComponent& component = image.component[c];
    const auto [values, wide] = header.quantization[source.quantization];
    for (int k = 0; k < 64; ++k) {
      component.quantization[k] = wide ? values[2 * k] << 8 | values[2 * k + 1] : values[k];
    }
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

// The MCUs along one axis that hold the pixels from `begin` on, and the chroma samples next to
// them.
void cover(i32 begin, i32 count, i32 size, i32 luma_blocks, u32& first_mcu, u32& mcus) {
  const i32 margin = luma_blocks - 1, mcu_size = 8 * luma_blocks;
  first_mcu = greater(begin - margin, 0) / mcu_size;
  mcus = ceil_div(lesser(begin + count + margin, size), mcu_size) - first_mcu;
}

void describe_scan(const JpegHeader& header, JpegImage& image) {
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
  // A wrong guess takes a few MCUs to fall into step, so dense scans get longer pieces.
  const u32 mcu_bits = 8 * image.scan_bytes / mcus;
  image.piece_bits = kPieceUnitBits * clamp<u32>(u64(mcu_bits) * 3 / kPieceUnitBits, 1, 4);
}

}  // namespace

void GpuJpegDecoder::add(size_t i, void* target) {
  const JpegHeader& header = batch_.images[i].header;
  const Region region = batch_.region(i);
  samples_.push_back(i);
  JpegImage& image = images_.emplace_back();
  image.width = header.width;
  image.height = header.height;
  image.luma_x = header.components == 1 ? 1 : header.component[0].across;
  image.luma_y = header.components == 1 ? 1 : header.component[0].down;
  image.components = lesser(header.components, batch_.planes[i].channels);
  copy_tables(header, image);

  const Placement at = place(region, header.orientation, header.height, header.width);
  for (int axis = 0; axis < 2; ++axis) {
    image.origin[axis] = at.origin[axis];
    image.down[axis] = at.down[axis];
    image.right[axis] = at.right[axis];
  }
  image.target_height = region.height;
  image.target_width = region.width;
  image.target_channels = batch_.planes[i].channels;
  image.target = reinterpret_cast<u64>(target);
  cover(at.stored.left, at.stored.width, header.width, image.luma_x, image.mcu_left,
        image.mcu_width);
  cover(at.stored.top, at.stored.height, header.height, image.luma_y, image.mcu_top,
        image.mcu_height);
  describe_scan(header, image);

  Scratch& scratch = call_.device();
  const size_t window = size_t(image.mcu_width) * image.mcu_height;
  image.words = scratch.take<u32>((image.scan_bytes + kScanPadding) / 4);
  image.interval_table = scratch.take<Interval>(image.intervals + 1);
  image.pieces = scratch.take<Piece>(piece_capacity(image));
  image.worklist = scratch.take<u32>(piece_capacity(image));
  image.lookup = scratch.take<u16>(kHuffmanTables * kLookupSize);
  image.block_starts = scratch.take<BlockStart>(window * image.blocks_in_mcu);
  for (u32 c = 0; c < image.components; ++c) {
    image.component[c].samples =
        scratch.take<u8>(64 * window * (c ? 1 : image.luma_x * image.luma_y));
  }
}

// The files lie in one buffer, so runs of neighbours go in one copy each.
void GpuJpegDecoder::upload_scans() {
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
    u8* run = call_.device().take<u8>(ceil_div<size_t>(end - begin, 16) * 16);
    call_.copy(run, begin, end - begin);
    for (size_t i = first; i < last; ++i) images_[i].scan = run + (images_[i].scan - begin);
  }
}

void GpuJpegDecoder::launch() {
  if (images_.empty()) return;
  upload_scans();
  const size_t count = images_.size();
  device_status_ = call_.device().take<JpegStatus>(count);
  JpegParams params{
      {}, call_.describe(images_), device_status_, batch_.color_space, batch_.recipe.source_type};
  const auto tile = [&](auto work, u32 tile_size) {
    return call_.tile(params.tiles, count,
                      [&](size_t i) { return ceil_div<u64>(work(images_[i]), tile_size); });
  };
  const auto pixels = [](const JpegImage& image) {
    return image.target_height * image.target_width;
  };

  call_.launch("jpeg_unstuff", "jpeg_unstuff", count, kUnstuffThreads, params);
  const u32 piece_tiles = tile(piece_capacity, kPieceThreads);
  call_.launch("jpeg_entropy", "jpeg_guess", piece_tiles, kPieceThreads, params);
  call_.launch("jpeg_entropy", "jpeg_settle", count, kPieceThreads, params);
  call_.launch("jpeg_entropy", "jpeg_index", piece_tiles, kPieceThreads, params);
  const u32 block_tiles = tile(window_blocks, kBlockThreads);
  call_.launch("jpeg_pixels", "jpeg_blocks", block_tiles, kBlockThreads, params);
  const u32 color_tiles = tile(pixels, kColorTile);
  call_.launch("jpeg_pixels", "jpeg_color", color_tiles, kColorThreads, params);
}

void GpuJpegDecoder::fetch_status() {
  host_status_ = call_.pinned().take<JpegStatus>(images_.size());
  call_.copy(host_status_, device_status_, images_.size() * sizeof(JpegStatus));
}

std::vector<size_t> GpuJpegDecoder::handed_back() const {
  std::vector<size_t> samples;
  for (size_t i = 0; i < images_.size(); ++i) {
    if (host_status_[i].failed) samples.push_back(samples_[i]);
  }
  return samples;
}

}  // namespace headrace
