#include "histogram.h"

#include <memory>

#include "ragged.h"
#include "simd.h"

namespace headrace {
namespace {

HistogramImage lay_out(const HistogramParams& params, const Shapes& shapes, size_t sample,
                       bool is_planar) {
  HistogramImage image{};
  image.height = shapes.extent(sample, is_planar);
  image.width = shapes.extent(sample, is_planar + 1);
  image.channels = shapes.axes < 3 ? 1 : shapes.extent(sample, is_planar ? 0 : 2);
  image.pixel_stride = is_planar ? 1 : image.channels;
  image.channel_stride = is_planar ? image.height * image.width : 1;
  if (!shapes.elements(sample)) return image;
  // As in OpenCV, both axes grow if either is not a whole number of tiles.
  const bool grows = image.height % params.tiles_y || image.width % params.tiles_x;
  image.tile_height = image.height / params.tiles_y + grows;
  image.tile_width = image.width / params.tiles_x + grows;
  image.band_height = ceil_div(kBandPixels, image.tile_width);
  image.bands = ceil_div(image.tile_height, image.band_height);
  return image;
}

void count_band(const HistogramParams& params, const HistogramImage& image, i64 number) {
  // With several histograms, equal neighbours do not wait for each other.
  u32 counts[4][kLevels] = {};
  const Band band(params, image, number);
  const i64 stride = image.pixel_stride, right = band.left + image.tile_width;
  const i64 inside = lesser(right, image.width);
  for (i64 y = band.top; y < band.top + band.rows; ++y) {
    const u8* row = band.channel + mirrored(y, image.height) * image.width * stride;
    i64 x = band.left;
    for (; x + 4 <= inside; x += 4) {
      for (i32 k = 0; k < 4; ++k) ++counts[k][row[(x + k) * stride]];
    }
    for (; x < right; ++x) ++counts[0][row[mirrored(x, image.width) * stride]];
  }
  u32* sums = params.counts + (image.first_band + number) * kLevels;
  for (u32 i = 0; i < kLevels; ++i)
    sums[i] = counts[0][i] + counts[1][i] + counts[2][i] + counts[3][i];
}

void map_rows(const HistogramParams params, const HistogramImage image, i64 begin, i64 end) {
  if (!params.is_adaptive)
    return map_pixels(params, image, begin * image.width, end * image.width, 1);
  std::vector<TilePair> columns;
  for (i64 x = 0; x < image.width; ++x) columns.emplace_back(x, image.tile_width, params.tiles_x);
  vectorized([&] {
    for (i64 y = begin, pixel = begin * image.width; y < end; ++y) {
      const TilePair row(y, image.tile_height, params.tiles_y);
      for (const TilePair& column : columns) blend_pixel(params, image, pixel++, row, column);
    }
  });
}

}  // namespace

void level_histograms(Lane& lane, bool on_gpu, const u8* pixels, const Shapes& shapes,
                      bool is_planar, HistogramParams params) {
  const size_t count = shapes.samples;
  std::vector<HistogramImage> images(count);
  const auto tables_of = [&](size_t i) {
    return images[i].channels * params.tiles_y * params.tiles_x;
  };
  const auto bands_of = [&](size_t i) { return tables_of(i) * images[i].bands; };
  const auto rows_of = [&](size_t i) { return images[i].bands ? images[i].height : 0; };
  i64 elements = 0, tables = 0, bands = 0;
  for (size_t i = 0; i < count; ++i) {
    HistogramImage& image = images[i] = lay_out(params, shapes, i, is_planar);
    image.pixels = pixels + elements;
    image.first_element = elements, image.first_table = tables, image.first_band = bands;
    elements += shapes.elements(i), tables += tables_of(i), bands += bands_of(i);
  }
  if (on_gpu) {
    GpuCall call(lane);
    params.images = call.describe(images);
    params.counts = call.device().take<u32>(bands * kLevels + 1);
    params.tables = call.device().take<u8>(tables * kLevels + 1);
    const auto launch = [&](const char* kernel, auto tiles_of) {
      const u32 tiles = call.tile(params.tiles, count, tiles_of);
      call.launch("histogram", kernel, tiles, kLevels, params);
    };
    launch("histogram_count", bands_of);
    launch("histogram_tables", tables_of);
    launch("histogram_map",
           [&](size_t i) { return ceil_div(rows_of(i) * images[i].width, kMappingTile); });
    return call.finish();
  }
  const std::unique_ptr<u32[]> counts(new u32[bands * kLevels]);
  std::vector<u8> own_tables(tables * kLevels);
  params.counts = counts.get();
  params.tables = own_tables.data();
  for_each_piece(
      lane, count, bands_of, 8,
      [&](size_t i, i64 begin, i64 end) {
        for (i64 band = begin; band < end; ++band) count_band(params, images[i], band);
      },
      ceil_div<i64>(elements, bands + 1));
  for_each_piece(
      lane, count, tables_of, 64,
      [&](size_t i, i64 begin, i64 end) {
        for (i64 table = begin, sums[kLevels]; table < end; ++table) {
          for (u32 k = 0; k < kLevels; ++k) sums[k] = count_of_level(params, images[i], table, k);
          make_table(params, images[i], table, sums);
        }
      },
      kLevels);
  for_each_piece(
      lane, count, rows_of, 64,
      [&](size_t i, i64 begin, i64 end) { map_rows(params, images[i], begin, end); }, kLevels);
}

}  // namespace headrace
