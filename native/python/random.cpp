#include "ops/values/random.h"

#include <nanobind/stl/pair.h>

#include "call.h"
#include "ops/geometry/random_crop.h"

namespace headrace {
namespace {

// More take longer than getting the GIL back.
constexpr size_t kFewIndices = 1 << 16;

// `parameters` has a row (a, b) for each sample, or one for all.
void py_fill_random(Lane& lane, bool on_gpu, BatchArgument py_target, u64 key, Array py_positions,
                    DistributionKind distribution, Array py_parameters, Array py_choices) {
  Call call(lane, on_gpu, py_target);
  const Samples target = call.target;
  const Rows<double> shared = call.table<double>(py_parameters),
                     choices = call.table<double>(py_choices);
  const size_t stride = shared.count == 1 ? 0 : 2;
  const Rows<double> parameters = stride ? call.rows<double>(py_parameters) : shared;
  const Rows<i64> positions = call.rows<i64>(py_positions);
  call.run([=](Part& part) {
    const Samples own = part.packed(target);
    const double* pairs = stride ? part.rows(parameters) : parameters.data;
    const i64 *places = part.rows(positions), size = size_of(own.type);
    std::vector<Draw> draws(part.count);
    u64 address = own.address;
    for (size_t i = 0; i < draws.size(); ++i) {
      const double* pair = pairs + i * stride;
      draws[i] = {address, own.shapes.elements(i), u64(places[i]), pair[0], pair[1]};
      address += draws[i].count * size;
    }
    const RandomParams params{{}, draws.data(), choices.data, key, distribution, own.type};
    fill_random(part.lane, on_gpu, params, draws.size(), choices.size());
  });
}

// `windows` has four rows: top, left, height and width.
void py_random_crops(u64 key, Array py_positions, std::pair<double, double> area,
                     std::pair<double, double> aspect_ratio, i32 attempts, Array py_heights,
                     Array py_widths, Array py_windows) {
  const ArrayView<const i64> heights(py_heights), widths(py_widths, heights.size()),
      positions(py_positions, heights.size());
  const ArrayView<i64> windows(py_windows, 4);
  const size_t count = heights.size();
  for (size_t i = 0; i < count; ++i) {
    const auto window =
        random_crop({area, aspect_ratio, attempts}, key, positions[i], heights[i], widths[i]);
    for (size_t row = 0; row < 4; ++row) windows[row * count + i] = window[row];
  }
}

void bind(nb::module_& module) {
  nb::enum_<DistributionKind>(module, "DistributionKind", nb::is_arithmetic())
      .value("UNIFORM", kUniform)
      .value("NORMAL", kNormal)
      .value("BERNOULLI", kBernoulli)
      .value("CHOICE", kChoice)
      .value("BETA", kBeta)
      .value("INDEX", kIndex)
      .value("WEIGHTED_INDEX", kWeightedIndex);
  module.def("fill_random", py_fill_random,
             "(lane, on_gpu, target, key, positions, distribution, parameters, choices)");
  module.def("random_crops", py_random_crops,
             "(key, positions, area, aspect_ratio, attempts, heights, widths, windows)");
  module.def(
      "philox",
      [](u64 key, u64 position, u64 index) -> Tuple<u32, u32, u32, u32> {
        const RandomBits bits = philox(key, position, index);
        return nb::make_tuple(bits.word[0], bits.word[1], bits.word[2], bits.word[3]);
      },
      "(key, position, index)");
  module.def(
      "permute",
      [](u64 key, u64 size, Array py_indices, Array py_results) {
        const ArrayView<const i64> indices(py_indices);
        const ArrayView<i64> results(py_results);
        if (results.size() != indices.size()) throw nb::type_error("an array has the wrong length");
        const UnlockedIf unlocked(indices.size() > kFewIndices);
        std::copy_n(indices.data(), indices.size(), results.data());
        permute(key, size, results.data(), results.size());
      },
      "(key, size, indices, results)");
}

const Binding binding(bind);

}  // namespace
}  // namespace headrace
