#include "../neighbourhood.h"
#include "grid.h"

namespace headrace {
namespace {

void py_reduce_boxes(Lane& lane, bool on_gpu, const GridTuple& py_source,
                     const GridTuple& py_target, AxesPair axes, nb::handle py_sizes,
                     nb::handle py_anchors, i32 reduction, i32 border, u64 weights, u64 fills) {
  const GridArgument source(py_source), target(py_target);
  const Records<const i64> sizes(py_sizes, source.shapes.samples),
      anchors(py_anchors, source.shapes.samples);
  const UnlockedIf unlocked(true);
  reduce_boxes(lane, on_gpu, source, target, spatial(axes),
               {sizes.data(), anchors.data(), reduction, border, weights, fills});
}

const Binding binding([](nb::module_& module) { module.def("reduce_boxes", py_reduce_boxes); });

}  // namespace
}  // namespace headrace
