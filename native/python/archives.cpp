#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../recordio.h"
#include "../tar.h"
#include "../tfrecord.h"
#include "reading.h"

namespace headrace {
namespace {

struct Archives {
  std::vector<Archive> items;
};

struct Features {
  std::vector<WantedFeature> items;
};

std::string string_of(nb::bytes bytes) { return {bytes.c_str(), bytes.size()}; }

// An int64 array with a row (archive, offset, size, fetched) for each sample.
class ExtentsArgument : Records<const i64>, public Extents {
 public:
  ExtentsArgument(const Archives& archives, nb::handle array)
      : Records(array), Extents{archives.items, reinterpret_cast<const Extent*>(data()), rows()} {
    if (columns() * sizeof(i64) != sizeof(Extent)) throw nb::type_error("these are no extents");
  }
};

// `source` is a path, or a function that gives the bytes at (offset, size).
template <class Scan>
auto scan_source(Scan scan, nb::handle source, i64 size, i64 start) {
  if (nb::isinstance<nb::bytes>(source)) {
    const std::string path = string_of(nb::borrow<nb::bytes>(source));
    const nb::gil_scoped_release unlocked;
    const File file(path);
    // A page costs the kernel hardly more than a header, and often holds the next one too.
    Window window([&](i64 offset, char* target, i64 count) { file.read(offset, target, count); },
                  size, 4096);
    return scan(window, start);
  }
  const auto fetch = [&](i64 offset, char* target, i64 count) {
    const nb::gil_scoped_acquire locked;
    const Records<const char> bytes(source(offset, count), count);
    std::memcpy(target, bytes.data(), count);
  };
  const nb::gil_scoped_release unlocked;
  // A request takes as long as some megabytes do.
  Window window(fetch, size, 4 << 20);
  return scan(window, start);
}

template <Listing (*kScan)(Window&, i64)>
nb::tuple py_scan(nb::handle source, i64 size, i64 start) {
  const Listing listing = scan_source(kScan, source, size, start);
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem));
}

nb::tuple py_scan_tar(nb::handle source, i64 size, i64 start) {
  const TarListing listing = scan_source(scan_tar, source, size, start);
  nb::list links;
  for (const TarLink& link : listing.links) {
    links.append(nb::make_tuple(link.member, link.is_symbolic, text_of(link.target)));
  }
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem), bytes_of(listing.names),
                        bytes_of(listing.name_ends), links);
}

nb::list py_split_names(nb::handle py_text, nb::handle py_ends, nb::handle py_keys,
                        nb::handle py_extensions) {
  const Records<const char> text(py_text);
  const Records<const i64> ends(py_ends);
  const Records<i32> keys(py_keys, ends.size()), extensions(py_extensions, ends.size());
  nb::list found;
  for (const std::string_view extension :
       split_names({text.data(), ends.data()}, ends.size(), keys.data(), extensions.data())) {
    found.append(text_of(extension));
  }
  return found;
}

void py_header_checks(nb::handle py_text, nb::handle py_ends, nb::handle py_checks) {
  const Records<const char> text(py_text);
  const Records<const i64> ends(py_ends);
  const Records<u32> checks(py_checks, ends.size());
  const Names names{text.data(), ends.data()};
  for (size_t i = 0; i < checks.size(); ++i) checks[i] = header_check(names[i]);
}

nb::tuple py_read_members(Lane& lane, const Archives& archives, nb::handle py_extents,
                          nb::handle py_sizes, Memory memory, nb::handle py_checks) {
  const ExtentsArgument extents(archives, py_extents);
  const Records<const u32> checks(py_checks, extents.count);
  const Records<i64> sizes(py_sizes, 1);
  return read_unlocked(
      [&] { return read_members(lane, memory, extents, checks.data(), sizes.data()); });
}

nb::tuple py_read_examples(Lane& lane, const Archives& archives, nb::handle py_extents,
                           nb::handle py_counts, const Features& features,
                           const std::vector<Memory>& memories) {
  const ExtentsArgument extents(archives, py_extents);
  const Records<i64> counts(py_counts, features.items.size());
  return read_unlocked(
      [&] { return read_examples(lane, extents, features.items, memories, counts.data()); });
}

nb::tuple py_read_recordio(Lane& lane, const Archives& archives, nb::handle py_extents,
                           nb::handle py_counts, Memory memory) {
  const ExtentsArgument extents(archives, py_extents);
  const Records<i64> counts(py_counts, 2);
  return read_unlocked([&] { return read_recordio(lane, memory, extents, counts.data()); });
}

nb::dict py_list_features(nb::bytes record) {
  nb::dict features;
  for (const auto& [name, count] : list_features(record.c_str(), record.size())) {
    features[text_of(name)] = count;
  }
  return features;
}

}  // namespace

void bind_archives(nb::module_& module) {
  using ArchiveTuples = std::vector<std::tuple<nb::bytes, i64, i64>>;
  nb::class_<Archives>(module, "Archives")
      .def("__init__", [](Archives* self, const ArchiveTuples& archives) {
        auto& items = (new (self) Archives)->items;
        for (const auto& [path, size, modified] : archives) {
          items.push_back({string_of(path), {size, modified}});
        }
      });
  using FeatureTuples = std::vector<std::tuple<nb::bytes, int, std::optional<nb::bytes>>>;
  nb::class_<Features>(module, "Features")
      .def("__init__", [](Features* self, const FeatureTuples& features) {
        auto& items = (new (self) Features)->items;
        for (const auto& [name, kind, fallback] : features) {
          items.push_back({string_of(name), FeatureKind(kind), {}});
          if (fallback) items.back().fallback = string_of(*fallback);
        }
      });
  module.attr("NOT_AS_INDEXED") = kNotAsIndexed;
  module.def("scan_tar", py_scan_tar);
  module.def("scan_tfrecord", py_scan<scan_tfrecord>);
  module.def("scan_recordio", py_scan<scan_recordio>);
  module.def("split_names", py_split_names);
  module.def("header_checks", py_header_checks);
  module.def("read_members", py_read_members);
  module.def("read_examples", py_read_examples);
  module.def("read_recordio", py_read_recordio);
  module.def("list_features", py_list_features);
}

}  // namespace headrace
