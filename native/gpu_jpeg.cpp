#include "gpu_jpeg.h"

namespace headrace {
namespace {

// The MCUs along one axis that hold the pixels from `begin` on, and the chroma samples next to
// them.
void cover(i32 begin, i32 count, i32 size, i32 luma_blocks, u32& first_mcu, u32& mcus) {
  const i32 margin = luma_blocks - 1, mcu_size = 8 * luma_blocks;
  first_mcu = greater(begin - margin, 0) / mcu_size;
  mcus = ceil_div(lesser(begin + count + margin, size), mcu_size) - first_mcu;
}

}  // namespace

// Rows of our own can be wider than the region, and so be aligned for the faster kernel.
PixelView GpuJpegDecoder::reserve_pixels(size_t i, JpegImage& image) {
  const bool is_plain = batch_.color_space == kRgb && batch_.recipe.source_type == kU8 &&
                        batch_.images[i].header.orientation == 1 && image.width > 4 &&
                        image.luma_x >= image.luma_y;
  PixelView pixels = batch_.packed(i, nullptr);
  u32 skipped = 0;
  if (is_plain) {
    skipped = image.origin[1] % kGroupPixels;
    image.groups_in_row = ceil_div(skipped + image.target_width, kGroupPixels);
    pixels.stride[0] = 3 * kGroupPixels * image.groups_in_row;
  }
  const size_t size = image.target_height * pixels.stride[0] * size_of(pixels.type);
  image.target = reinterpret_cast<u64>(call_.device().take<char>(size));
  pixels.address = image.target + 3 * skipped;
  return pixels;
}

PixelView GpuJpegDecoder::add_image(size_t i, void* target) {
  const JpegHeader& header = batch_.images[i].header;
  const Region region = batch_.region(i);
  samples_.push_back(i);
  statuses_.emplace_back();
  JpegImage& image = images_.emplace_back();
  image.width = header.width;
  image.height = header.height;
  image.luma_x = header.components == 1 ? 1 : header.component[0].across;
  image.luma_y = header.components == 1 ? 1 : header.component[0].down;
  image.components = lesser(header.components, batch_.planes[i].channels);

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

  const size_t mcus = size_t(image.mcu_width) * image.mcu_height;
  for (u32 c = 0; c < image.components; ++c) {
    JpegComponent& component = image.component[c];
    const auto [values, wide] = header.quantization[header.component[c].quantization];
    for (int k = 0; k < 64; ++k) {
      component.quantization[k] = wide ? big_endian(values + 2 * k) : values[k];
    }
    component.samples = call_.device().take<u8>(64 * mcus * (c ? 1 : image.luma_x * image.luma_y));
  }
  return target ? batch_.packed(i, target) : reserve_pixels(i, image);
}

void GpuJpegDecoder::describe_images() {
  params_ = {{},
             call_.describe(images_),
             const_cast<JpegStatus*>(call_.describe(statuses_)),
             batch_.color_space,
             batch_.recipe.source_type};
}

void GpuJpegDecoder::launch_pixels(const char* block_kernel) {
  const auto pixels = [](const JpegImage& image) {
    return image.groups_in_row ? 0 : image.target_height * image.target_width;
  };
  const auto groups = [](const JpegImage& image) {
    return image.target_height * image.groups_in_row;
  };
  launch_over("jpeg_blocks", block_kernel, kBlockThreads, window_blocks, kBlockThreads);
  launch_over("jpeg_color", "jpeg_color", kColorThreads, pixels, kColorTile);
  launch_over("jpeg_color", "jpeg_rgb8", kColorThreads, groups, kGroupTile);
}

void GpuJpegDecoder::fetch_status() {
  final_statuses_ = call_.pinned().take<JpegStatus>(images_.size());
  call_.copy(final_statuses_, params_.status, images_.size() * sizeof(JpegStatus));
}

std::vector<size_t> GpuJpegDecoder::handed_back() const {
  std::vector<size_t> samples;
  for (size_t i = 0; i < images_.size(); ++i) {
    if (final_statuses_[i].failed) samples.push_back(samples_[i]);
  }
  return samples;
}

}  // namespace headrace
