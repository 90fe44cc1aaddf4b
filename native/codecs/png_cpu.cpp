#include "png_cpu.h"

#include "host_codec.h"
#include "png.h"
#include "png_filters.h"
#include "runtime/simd.h"
#include "thread_buffer.h"

namespace headrace {
namespace {

// Some encoders compress more than the image needs. This much is read to get to the checksum.
constexpr size_t kMostSurplus = 1 << 20;
// One thread block undoes the filters, in a step for each row and each few columns.
constexpr u32 kLongestSideForGpu = 1 << 16;
// The GPU takes twice this, whatever the crop, and shares its memory with the model.
constexpr u64 kMostBytesForGpu = 128 << 20;
static_assert(kMostBytesForGpu <= kMostInflatedBytes);
// Two bits of a stream make at most 258 bytes.
constexpr double kMostExpansion = 1032;

thread_local ThreadBuffer joined_stream, inflated_rows, unpacked_samples, looked_up_pixels;

u8* room(ThreadBuffer& buffer, size_t size) {
  if (u8* data = buffer.take(size)) return data;
  throw OutOfMemory("a PNG file could not be decoded");
}

// Gives whether the stream is whole and matches its checksum, and what it has made in `made`.
bool inflate(const u8* stream, size_t bytes, u8* target, size_t capacity, size_t& made) {
  static const auto decompress =
      libdeflate<int(void*, const void*, size_t, void*, size_t, size_t*)>(
          "libdeflate_zlib_decompress");
  const auto state = new_libdeflate_decompressor();
  return decompress(state.get(), stream, bytes, target, capacity, &made) == 0;
}

// Only as many rows as are needed, unless the file is interlaced.
bool unfilter(const PngLayout& layout, u8* rows, size_t needed_rows) {
  for (const PngPass& pass : passes_of(layout)) {
    const size_t height = layout.is_interlaced ? pass.height : needed_rows;
    if (!unfilter_png(rows, height, pass.row_size, layout.pixel_size())) return false;
    for (size_t y = height; y < pass.height; ++y) {
      if (rows[y * (1 + pass.row_size)] > 4) return false;
    }
    rows += pass.height * (1 + pass.row_size);
  }
  return true;
}

// Writes the rows of the region, at the image's whole width, with a Sample for each number.
template <u32 Depth, class Sample>
void spread(const PngLayout& layout, const u8* rows, Region region, u32 scale, Sample* samples) {
  const size_t count = layout.samples;
  for (const PngPass& pass : passes_of(layout)) {
    const size_t width = pass.width, step = pass.across * count;
    for (size_t n = 0; n < pass.height; ++n, rows += 1 + pass.row_size) {
      const size_t y = pass.top + n * pass.down - region.top;
      if (y >= size_t(region.height)) continue;
      Sample* out = samples + (y * layout.width + pass.left) * count;
      vectorized([=, row = rows + 1] {
        if (step == count) {
          for (size_t i = 0; i < width * count; ++i) out[i] = png_sample(row, i, Depth) * scale;
          return;
        }
        for (size_t c = 0; c < count; ++c) {
          for (size_t x = 0; x < width; ++x)
            out[x * step + c] = png_sample(row, x * count + c, Depth) * scale;
        }
      });
    }
  }
}

PixelView samples_of(const PngLayout& layout, const u8* rows, Region region, u32 scale) {
  const i64 count = layout.samples;
  if (layout.depth == 8 && !layout.is_interlaced) {
    const i64 stride = 1 + layout.row_size(layout.width);
    const u8* first = rows + region.top * stride + 1 + region.left * count;
    return {reinterpret_cast<u64>(first), {stride, count, 1}, kU8, i32(count)};
  }
  const i32 type = layout.depth == 16 ? kU16 : kU8;
  const i64 stride = layout.width * count;
  u8* const samples = room(unpacked_samples, region.height * stride * size_of(type));
  if (layout.depth == 1) spread<1>(layout, rows, region, scale, samples);
  if (layout.depth == 2) spread<2>(layout, rows, region, scale, samples);
  if (layout.depth == 4) spread<4>(layout, rows, region, scale, samples);
  if (layout.depth == 8) spread<8>(layout, rows, region, 1, samples);
  if (layout.depth == 16) spread<16>(layout, rows, region, 1, reinterpret_cast<u16*>(samples));
  const u8* first = samples + region.left * count * size_of(type);
  return {reinterpret_cast<u64>(first), {stride, count, 1}, type, i32(count)};
}

// Calls convert(from, to) for each pixel of the region. It may write one number too many.
template <class Sample, class Convert>
PixelView converted(const PixelView& samples, Region region, i32 channels, Convert convert) {
  const i64 stride = i64(region.width) * channels, step = samples.stride[1];
  auto* const pixels = reinterpret_cast<Sample*>(
      room(looked_up_pixels, (region.height * stride + 1) * sizeof(Sample)));
  for (i64 y = 0; y < region.height; ++y) {
    const Sample* from = reinterpret_cast<const Sample*>(samples.address) + y * samples.stride[0];
    Sample* to = pixels + y * stride;
    for (i32 x = 0; x < region.width; ++x, from += step, to += channels) convert(from, to);
  }
  return {reinterpret_cast<u64>(pixels), {stride, channels, 1}, samples.type, channels};
}

template <class Sample>
PixelView with_alpha(const PngLayout& layout, const PixelView& samples, Region region, u32 scale) {
  return converted<Sample>(samples, region, layout.channels, [=](const Sample* from, Sample* to) {
    bool is_clear = true;
    for (u32 c = 0; c < layout.samples; ++c) {
      is_clear &= (to[c] = from[c]) == layout.clear_color[c] * scale;
    }
    to[layout.samples] = is_clear ? 0 : layout.white() * scale;
  });
}

PixelView pixels_of(const PngFile& file, const u8* rows, Region region, const PixelRules& rules) {
  const PngLayout& layout = file.layout;
  const bool is_stretched = layout.depth < 8 && !layout.has_palette && rules.stretches();
  const u32 scale = is_stretched ? 255 / layout.white() : 1;
  const PixelView samples = samples_of(layout, rows, region, scale);
  if (layout.has_palette) {
    const auto colors = file.colors();
    return converted<u8>(samples, region, layout.channels, [&](const u8* index, u8* color) {
      std::memcpy(color, &colors[*index], sizeof(PngColor));
    });
  }
  if (!layout.has_clear_color) return samples;
  return (layout.depth == 16 ? with_alpha<u16> : with_alpha<u8>)(layout, samples, region, scale);
}

// Then it must not get the memory that its header asks for.
bool is_far_too_short(const PngFile& file) {
  const PngLayout& layout = file.layout;
  return double(layout.height) * layout.row_size(layout.width) > kMostExpansion * file.stream_size;
}

// The whole stream is inflated whatever the region, since its checksum stands at its end.
std::string decode(const JpegHeader& header, Region region, const PixelRules& rules,
                   PixelView& pixels) {
  constexpr char kTooShort[] = "the PNG data is cut off: it ends before the image does";
  const PngFile file = read_png(header.data, header.size, rules);
  if (is_far_too_short(file)) return kTooShort;
  if (file.layout.is_plain()) unpacked_samples.trim(), looked_up_pixels.trim();
  u8* const stream = room(joined_stream, file.stream_size);
  if (!file.join_stream(stream)) {
    return "the PNG data is damaged: an IDAT chunk does not match its checksum";
  }
  const size_t size = inflated_size(file.layout);
  size_t made = 0;
  u8* const rows = room(inflated_rows, size + kMostSurplus + kPngPadding);
  if (!inflate(stream, file.stream_size, rows, size + kMostSurplus, made)) {
    return "the PNG data is cut off or damaged: it does not inflate to the image and its checksum";
  }
  if (made < size) return kTooShort;
  if (!unfilter(file.layout, rows, region.top + region.height)) {
    return "the PNG data is damaged: a row has an unknown filter";
  }
  pixels = pixels_of(file, rows, region, rules);
  return {};
}

bool read_header(JpegHeader& header) {
  if (!has_png_signature(header.data, header.size)) return false;
  const PngFile file = read_png(header.data, header.size);
  if (!file.problem.empty()) return false;
  const PngLayout& layout = file.layout;
  header.height = layout.height, header.width = layout.width, header.components = layout.channels;
  header.orientation =
      exif_orientation(reinterpret_cast<const u8*>(file.exif.data()), file.exif.size());
  const double size = layout.height * (1.0 + layout.row_size(layout.width));
  const bool is_large = greater(layout.height, layout.width) > kLongestSideForGpu ||
                        size > kMostBytesForGpu || file.stream_size > kMostDeflatedBytes;
  header.note = layout.is_interlaced ? "interlaced PNG" : is_large ? "very large PNG" : "";
  if (is_far_too_short(file)) header.note = "irregular PNG";
  return true;
}

const HostCodec codec{"PNG", read_header, decode};
const HostCodecEntry entry(codec);

}  // namespace

bool is_png_for_gpu(const EncodedImage& image) {
  return image.codec == &codec && !*image.header.note;
}

}  // namespace headrace
