#include "../files.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace headrace {
namespace {

// `names` holds all the file names back to back; name i ends at ends[i].
nb::tuple py_read_files(Lane& lane, Memory memory, nb::bytes py_root, nb::bytes py_names,
                        nb::handle py_ends, nb::handle py_indices, nb::handle py_sizes) {
  const Records<const i64> ends(py_ends), indices(py_indices);
  const Records<i64> sizes(py_sizes, indices.size());
  const std::string root(py_root.c_str(), py_root.size());
  const char* names = py_names.c_str();
  const auto path_of = [&](size_t i) {
    const i64 index = indices[i], begin = index ? ends[index - 1] : 0;
    return std::string(names[begin] == '/' ? "" : root).append(names + begin, ends[index] - begin);
  };
  FileBatch files = [&] {
    const nb::gil_scoped_release unlocked;
    return read_files(lane, memory, indices.size(), path_of, sizes.data());
  }();
  return nb::make_tuple(std::move(files.buffer), files.failures);
}

}  // namespace

void bind_files(nb::module_& module) { module.def("read_files", py_read_files); }

}  // namespace headrace
