#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "io/caffe.h"
#include "io/crc32c.h"
#include "io/lmdb.h"
#include "io/parquet.h"
#include "io/recordio.h"
#include "io/tar.h"
#include "io/tar_names.h"
#include "io/tfrecord.h"
#include "io/zip.h"
#include "reading.h"

namespace headrace {
namespace {

struct Archives {
  std::vector<Archive> items;
};

struct Features {
  std::vector<WantedFeature> items;
};

// Calls read(extents, counts) without the GIL. `table` is [sample, part] Extents, and `fetched` is
// empty or has an address for each part of the batch.
template <class Read>
BuffersAndFailures read_extents(const Archives& archives, Array py_table, Array py_indices,
                                Array py_fetched, Array py_counts, size_t outputs, Read read) {
  const ArrayView<const Extent> table(py_table);
  const ArrayView<const i64> indices(py_indices);
  const ArrayView<const u64> fetched(py_fetched);
  const ArrayView<i64> counts(py_counts, outputs);
  const Extents extents{archives.items, table.data(),   table.columns(),
                        indices.data(), indices.size(), fetched.size() ? fetched.data() : nullptr};
  return read_unlocked([&] { return read(extents, counts.data()); });
}

// A path, the bytes from the walk's start on, or a function that gives those at (offset, size).
constexpr char kSourceType[] =
    "bytes | memoryview | collections.abc.Callable[[int, int], memoryview]";
using SourceArgument = nb::typed<nb::handle, StubType<kSourceType>>;

// Gives the listing, and a checksum of all that was read for it.
template <class Scan>
auto scan_source(Scan scan, SourceArgument source, i64 size, i64 start) {
  const auto walk = [&](auto fetch, i64 chunk) {
    u32 checksum = 0;
    const auto fetch_and_sum = [&](i64 offset, char* target, i64 count) {
      fetch(offset, target, count);
      checksum = crc32c(target, count, checksum);
    };
    ChunkedBytes window(fetch_and_sum, size, chunk);
    auto listing = scan(window, start);
    return std::pair(std::move(listing), checksum);
  };
  if (nb::isinstance<nb::bytes>(source)) {
    const std::string path = string_of(nb::borrow<nb::bytes>(source));
    const nb::gil_scoped_release unlocked;
    const File file(path);
    // A page costs the kernel hardly more than a header, and often holds the next one too.
    return walk([&](i64 offset, char* target, i64 count) { file.read(offset, target, count); },
                4096);
  }
  if (PyMemoryView_Check(source.ptr())) {
    const ArrayView<const char> bytes(source, size - start);
    const nb::gil_scoped_release unlocked;
    return walk(
        [&](i64 offset, char* target, i64 count) {
          // A walk may look back for its checksum's sake.
          const i64 before = clamp<i64>(start - offset, 0, count);
          std::memset(target, 0, before);
          std::copy_n(bytes.data() + greater<i64>(offset - start, 0), count - before,
                      target + before);
        },
        16);
  }
  const auto fetch = [&](i64 offset, char* target, i64 count) {
    const nb::gil_scoped_acquire locked;
    const ArrayView<const char> bytes(source(offset, count), count);
    std::memcpy(target, bytes.data(), count);
  };
  const nb::gil_scoped_release unlocked;
  // A request takes as long as some megabytes do.
  return walk(fetch, 4 << 20);
}

Tuple<nb::bytes, nb::bytes, nb::str, u32> as_tuple(const std::pair<Listing, u32>& scanned) {
  const auto& [listing, checksum] = scanned;
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem), checksum);
}

template <Listing (*kScan)(ChunkedBytes&, i64)>
Tuple<nb::bytes, nb::bytes, nb::str, u32> py_scan(SourceArgument source, i64 size, i64 start) {
  return as_tuple(scan_source(kScan, source, size, start));
}

nb::bytes py_list_column_chunks(nb::bytes footer, size_t columns) {
  return bytes_of(list_column_chunks(footer.c_str(), footer.size(), columns));
}

Tuple<nb::bytes, nb::bytes, nb::str, u32> py_scan_parquet(SourceArgument source, i64 size,
                                                          Array py_chunks, int present_level) {
  const ArrayView<const ColumnChunk> view(py_chunks);
  const std::vector<ColumnChunk> chunks(view.data(), view.data() + view.size());
  const auto scan = [&](ChunkedBytes& file, i64) {
    return scan_byte_arrays(file, chunks, present_level);
  };
  return as_tuple(scan_source(scan, source, size, 0));
}

// Gives the offsets, the sizes and the problem. Without compression the target is not used.
// Given a path, it first reads the stored bytes, which spares many threads their turns at the GIL.
Tuple<nb::bytes, nb::bytes, nb::str> py_unpack_parquet(Array py_stored, Array py_chunk,
                                                       int present_level, u32 value_bytes,
                                                       Array py_target, nb::bytes py_path) {
  const std::string path = string_of(py_path);
  const ColumnChunk chunk = ArrayView<const ColumnChunk>(py_chunk, 1)[0];
  const ArrayView<const u8> stored(py_stored, chunk.size);
  const ArrayView<char> landing(path.empty() ? py_target : py_stored);
  const ArrayView<u8> target(py_target, chunk.codec ? chunk.inflated_size : 0);
  const Listing listing = [&] {
    const nb::gil_scoped_release unlocked;
    try {
      if (!path.empty()) File(path).read(chunk.offset, landing.data(), chunk.size);
    } catch (const std::runtime_error& failure) {
      Listing unread;
      unread.problem = failure.what();
      return unread;
    }
    return unpack_values(stored.data(), chunk, {present_level, value_bytes, true}, target.data());
  }();
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem));
}

Tuple<nb::bytes, nb::bytes, nb::str, u32, nb::bytes, nb::bytes, List<Tuple<i64, bool, nb::str>>,
      nb::bytes>
py_scan_tar(SourceArgument source, i64 size, i64 start) {
  const auto [listing, checksum] = scan_source(scan_tar, source, size, start);
  nb::list links;
  for (const TarLink& link : listing.links) {
    links.append(nb::make_tuple(link.member, link.is_symbolic, text_of(link.target)));
  }
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem), checksum, bytes_of(listing.names),
                        bytes_of(listing.name_ends), links, bytes_of(listing.ends));
}

Tuple<nb::bytes, nb::bytes, nb::str, u32, nb::bytes, nb::bytes, nb::bytes, nb::bytes> py_scan_zip(
    SourceArgument source, i64 size) {
  const auto scan = [](ChunkedBytes& archive, i64) { return scan_zip(archive); };
  const auto [listing, checksum] = scan_source(scan, source, size, 0);
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem), checksum, bytes_of(listing.names),
                        bytes_of(listing.name_ends), bytes_of(listing.members),
                        bytes_of(listing.folders));
}

Tuple<nb::bytes, nb::bytes, nb::str, u32, nb::bytes, nb::bytes> py_scan_lmdb(SourceArgument source,
                                                                             i64 size) {
  const auto scan = [](ChunkedBytes& file, i64) { return scan_lmdb(file); };
  const auto [listing, checksum] = scan_source(scan, source, size, 0);
  return nb::make_tuple(bytes_of(listing.offsets), bytes_of(listing.sizes),
                        text_of(listing.problem), checksum, bytes_of(listing.keys),
                        bytes_of(listing.key_ends));
}

List<nb::str> py_split_names(BytesLike py_text, Array py_ends,
                             const std::optional<std::vector<std::vector<nb::bytes>>>& outputs,
                             bool ignores_case, Array py_keys, Array py_extensions) {
  const ArrayView<const char> text(py_text);
  const ArrayView<const i64> ends(py_ends);
  const ArrayView<i32> keys(py_keys, ends.size()), extensions(py_extensions, ends.size());
  std::optional<WantedExtensions> wanted;
  if (outputs) {
    wanted = {{}, ignores_case};
    for (const auto& choices : *outputs) {
      auto& own = wanted->outputs.emplace_back();
      for (const nb::bytes& choice : choices) own.push_back(string_of(choice));
    }
  }
  nb::list found;
  for (const std::string_view extension : split_names({text.data(), ends.data()}, ends.size(),
                                                      wanted, keys.data(), extensions.data())) {
    found.append(text_of(extension));
  }
  return found;
}

void py_header_checks(BytesLike py_text, Array py_ends, Array py_checks) {
  const ArrayView<const char> text(py_text);
  const ArrayView<const i64> ends(py_ends);
  const ArrayView<u32> checks(py_checks, ends.size());
  const PackedNames names{text.data(), ends.data()};
  for (size_t i = 0; i < checks.size(); ++i) checks[i] = header_check(names[i]);
}

using Memories = std::vector<Memory>;

template <ReadBatch (*kRead)(Lane&, const Extents&, const Memories&, i64*)>
BuffersAndFailures py_read(Lane& lane, const Archives& archives, Array table, Array indices,
                           Array fetched, const Memories& memories, Array counts) {
  return read_extents(
      archives, table, indices, fetched, counts, memories.size(),
      [&](const Extents& extents, i64* found) { return kRead(lane, extents, memories, found); });
}

BuffersAndFailures py_read_examples(const Features& features, Lane& lane, const Archives& archives,
                                    Array table, Array indices, Array fetched,
                                    const Memories& memories, Array counts) {
  return read_extents(archives, table, indices, fetched, counts, features.items.size(),
                      [&](const Extents& extents, i64* found) {
                        return read_examples(lane, extents, features.items, memories, found);
                      });
}

BuffersAndFailures py_read_zip_members(Array py_members, Lane& lane, const Archives& archives,
                                       Array table, Array indices, Array fetched,
                                       const Memories& memories, Array counts) {
  const ArrayView<const ZipMember> members(py_members);
  return read_extents(archives, table, indices, fetched, counts, memories.size(),
                      [&](const Extents& extents, i64* found) {
                        return read_zip_members(lane, extents, members.data(), memories, found);
                      });
}

// `py_wanted` has WantedTensors.
BuffersAndFailures py_read_caffe(CaffeMessage message, Array py_wanted, Lane& lane,
                                 const Archives& archives, Array table, Array indices,
                                 Array fetched, const Memories& memories, Array counts) {
  const ArrayView<const WantedTensor> wanted(py_wanted, memories.size() - 1);
  return read_extents(archives, table, indices, fetched, counts, memories.size(),
                      [&](const Extents& extents, i64* found) {
                        return read_caffe(lane, extents, message, wanted.data(), memories, found);
                      });
}

std::vector<TensorForm> py_list_tensors(CaffeMessage message, nb::bytes record) {
  return list_tensors(message, record.c_str(), record.size());
}

nb::typed<nb::dict, nb::str, i64> py_list_features(nb::bytes record) {
  nb::dict features;
  for (const auto& [name, count] : list_features(record.c_str(), record.size())) {
    features[text_of(name)] = count;
  }
  return features;
}

void bind(nb::module_& module) {
  using ArchiveTuples = std::vector<std::tuple<nb::bytes, i64, i64, i64>>;
  nb::class_<Archives>(module, "Archives")
      .def(
          "__init__",
          [](Archives* self, const ArchiveTuples& archives) {
            auto& items = (new (self) Archives)->items;
            for (const auto& [path, size, modified, changed] : archives) {
              items.push_back({string_of(path), {size, modified, changed}});
            }
          },
          "(archives)");
  using FeatureTuples = std::vector<std::tuple<nb::bytes, int, std::optional<nb::bytes>, i64>>;
  nb::class_<Features>(module, "Features")
      .def(
          "__init__",
          [](Features* self, const FeatureTuples& features) {
            auto& items = (new (self) Features)->items;
            for (const auto& [name, kind, fallback, row_size] : features) {
              items.push_back({string_of(name), FeatureKind(kind), {}, row_size});
              if (fallback) items.back().fallback = string_of(*fallback);
            }
          },
          "(features)");
  module.attr("TAR_BLOCK") = kTarBlock;
  module.attr("TAR_LINK") = kTarLink;
  module.attr("TAR_SPARSE") = kTarSparse;
  module.attr("NOT_AS_INDEXED") = kNotAsIndexed;
  module.def("scan_tar", py_scan_tar, "(source, size, start)");
  module.def("scan_tfrecord", py_scan<scan_tfrecord>, "(source, size, start)");
  module.def("scan_recordio", py_scan<scan_recordio>, "(source, size, start)");
  module.def("list_column_chunks", py_list_column_chunks, "(footer, columns)");
  module.def("scan_parquet", py_scan_parquet, "(source, size, chunks, present_level)");
  module.def("unpack_parquet", py_unpack_parquet,
             "(stored, chunk, present_level, value_bytes, target, path)");
  module.def("scan_zip", py_scan_zip, "(source, size)");
  module.def("split_names", py_split_names, "names"_a, "ends"_a, "outputs"_a.none(),
             "ignores_case"_a, "keys"_a, "extensions"_a);
  module.def("close_archives", [](Lane& lane) { lane.resources().open_files.close(); }, "(lane)");
  module.def("header_checks", py_header_checks, "(names, ends, checks)");
  module.def("read_members", py_read<read_members>,
             "(lane, archives, table, indices, fetched, memories, counts)");
  module.def("read_zip_members", py_read_zip_members,
             "(members, lane, archives, table, indices, fetched, memories, counts)");
  module.def("read_examples", py_read_examples,
             "(features, lane, archives, table, indices, fetched, memories, counts)");
  module.def("read_recordio", py_read<read_recordio>,
             "(lane, archives, table, indices, fetched, memories, counts)");
  module.def("list_features", py_list_features, "(record)");
  nb::enum_<CaffeMessage>(module, "CaffeMessage")
      .value("DATUM", CaffeMessage::kDatum)
      .value("TENSOR_PROTOS", CaffeMessage::kTensorProtos);
  nb::enum_<TensorForm>(module, "TensorForm", nb::is_arithmetic())
      .value("ABSENT", TensorForm::kAbsent)
      .value("FILE", TensorForm::kFile)
      .value("PIXELS", TensorForm::kPixels)
      .value("FLOAT_PIXELS", TensorForm::kFloatPixels)
      .value("FLOATS", TensorForm::kFloats)
      .value("INT32", TensorForm::kInt32)
      .value("INT64", TensorForm::kInt64)
      .value("OTHER", TensorForm::kOther);
  module.def("scan_lmdb", py_scan_lmdb, "(source, size)");
  module.def("list_tensors", py_list_tensors, "(message, record)");
  module.def("read_caffe", py_read_caffe,
             "(message, wanted, lane, archives, table, indices, fetched, memories, counts)");
}

const Binding binding(bind);

}  // namespace
}  // namespace headrace
