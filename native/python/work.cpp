// The calls that do a stage's work. Each heavy one lets go of the GIL exactly once.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "../copy.h"
#include "../files.h"
#include "../host_decoder.h"
#include "../random.h"
#include "../random_crop.h"
#include "bindings.h"

namespace headrace {
namespace {

struct JpegHeaders {
  std::vector<JpegHeader> headers;
};

// `names` holds all the file names back to back; name i ends at ends[i].
nb::tuple py_read_files(Lane& lane, Memory memory, nb::bytes root, nb::bytes names,
                        nb::handle py_ends, nb::handle py_indices, nb::handle py_sizes) {
  const Records<const i64> ends(py_ends), indices(py_indices);
  const Records<i64> sizes(py_sizes);
  std::vector<std::string> paths(indices.size());
  for (size_t i = 0; i < paths.size(); ++i) {
    const i64 index = indices[i], begin = index ? ends[index - 1] : 0;
    const char* name = names.c_str() + begin;
    if (*name != '/') paths[i].assign(root.c_str(), root.size());
    paths[i].append(name, ends[index] - begin);
  }
  FileBatch files = [&] {
    const nb::gil_scoped_release unlocked;
    return read_files(lane, memory, paths, sizes.data());
  }();
  return nb::make_tuple(std::move(files.buffer), files.failures);
}

JpegHeaders py_read_jpeg_headers(Lane& lane, nb::handle py_addresses, nb::handle py_sizes,
                                 nb::handle py_summaries) {
  const Records<const i64> addresses(py_addresses), sizes(py_sizes);
  const Records<HeaderSummary> summaries(py_summaries);
  JpegHeaders result{std::vector<JpegHeader>(sizes.size())};
  const nb::gil_scoped_release unlocked;
  lane.for_each(sizes.size(), 512 * sizes.size(), [&](size_t i) {
    const JpegHeader& h = result.headers[i] =
        read_jpeg_header(reinterpret_cast<const u8*>(addresses[i]), sizes[i]);
    summaries[i] = {int(h.kind), h.height,      h.width,         h.components,
                    h.precision, h.orientation, h.has_end_marker};
  });
  return result;
}

std::vector<Failure> py_decode(Lane& lane, bool on_gpu, const JpegHeaders& headers,
                               nb::handle py_jobs, nb::handle planes, nb::handle recipe,
                               i32 color_space, bool only_crops) {
  const Records<DecodeJob> jobs(py_jobs);
  DecodeBatch batch{headers.headers,
                    jobs.data(),
                    Records<const Plane>(planes).copy(),
                    Records<const Recipe>(recipe)[0],
                    color_space,
                    only_crops};
  const nb::gil_scoped_release unlocked;
  return decode(lane, on_gpu, batch);
}

void py_transform(Lane& lane, bool on_gpu, nb::handle py_planes, nb::handle py_recipe) {
  const std::vector<Plane> planes = Records<const Plane>(py_planes).copy();
  const Recipe recipe = Records<const Recipe>(py_recipe)[0];
  const nb::gil_scoped_release unlocked;
  transform(lane, on_gpu, planes, recipe);
}

void py_copy(Lane& lane, bool on_gpu, nb::handle py_copies) {
  const Records<const Copy> copies(py_copies);
  const nb::gil_scoped_release unlocked;
  copy_ranges(lane, on_gpu, copies.data(), copies.size());
}

void py_fill_random(Lane& lane, bool on_gpu, u64 key, u64 first_position, i32 distribution,
                    i32 type, nb::handle py_draws, nb::handle py_choices) {
  const Records<const Draw> draws(py_draws);
  const Records<const double> choices(py_choices);
  const RandomParams params{{},           draws.data(), choices.data(), key, first_position,
                            distribution, type};
  i64 elements = 0;
  for (size_t i = 0; i < draws.size(); ++i) elements += draws[i].count;
  // A few numbers for each sample take less time than getting the GIL back.
  std::optional<nb::gil_scoped_release> unlocked;
  if (on_gpu || elements > Lane::kLightWork) unlocked.emplace();
  fill_random(lane, on_gpu, params, draws.size(), choices.size());
}

// `windows` has four rows: top, left, height and width.
void py_random_crops(u64 key, u64 first_position, std::pair<double, double> area,
                     std::pair<double, double> aspect_ratio, i32 attempts, nb::handle py_heights,
                     nb::handle py_widths, nb::handle py_windows) {
  const Records<const i64> heights(py_heights), widths(py_widths);
  const Records<i64> windows(py_windows);
  const size_t count = heights.size();
  for (size_t i = 0; i < count; ++i) {
    const auto window =
        random_crop({area, aspect_ratio, attempts}, key, first_position + i, heights[i], widths[i]);
    for (size_t row = 0; row < 4; ++row) windows[row * count + i] = window[row];
  }
}

}  // namespace

void bind_work(nb::module_& module) {
  module.def("read_files", py_read_files);
  module.def("copy", py_copy);
  module.def("transform", py_transform);
  module.def("simd_level", simd_level);

  nb::class_<JpegHeaders>(module, "JpegHeaders").def("note", [](JpegHeaders& self, size_t i) {
    return self.headers.at(i).note;
  });
  module.def("read_jpeg_headers", py_read_jpeg_headers);
  module.def("load_libjpeg", load_libjpeg);
  module.def("decode", py_decode);
  module.def("exif_orientation", [](nb::handle py_block) {
    const Records<const u8> block(py_block);
    return exif_orientation(block.data(), block.size());
  });

  module.def("fill_random", py_fill_random);
  module.def("random_crops", py_random_crops);
  module.def("philox", [](u64 key, u64 position, u64 index) {
    const RandomBits bits = philox(key, position, index);
    return nb::make_tuple(bits.word[0], bits.word[1], bits.word[2], bits.word[3]);
  });
  module.def("permute", [](u64 key, u64 size, nb::handle py_indices) {
    const Records<i64> indices(py_indices);
    permute(key, size, indices.data(), indices.size());
  });
}

}  // namespace headrace
