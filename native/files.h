// Reading a batch's bytes from whole files, or from parts of archives.
#pragma once

#include <string_view>

#include "file.h"
#include "lane.h"

namespace headrace {

// Names back to back. Name i ends at ends[i].
struct Names {
  const char* text;
  const i64* ends;

  std::string_view operator[](size_t i) const {
    const i64 begin = i ? ends[i - 1] : 0;
    return {text + begin, size_t(ends[i] - begin)};
  }
};

// Goes over a batch in several passes. A sample that has thrown BadData sits out the later ones.
class SamplePasses {
 public:
  SamplePasses(Lane& lane, size_t count) : lane_(lane), problems_(count) {}
  void run(const std::function<void(size_t)>& body);
  std::vector<Failure> failures() { return failures_among(std::move(problems_)); }

 private:
  Lane& lane_;
  std::vector<std::string> problems_;
};

// One output of a reader, with the samples back to back.
class Output {
 public:
  Output(Lane& lane, Memory memory, const i64* counts, size_t samples, i64 item_size = 1);
  char* sample(size_t i) const { return buffer.data() + offsets_[i]; }

 private:
  std::vector<i64> offsets_;

 public:
  Buffer buffer;
  const bool for_gpu;
};

struct ReadBatch {
  std::vector<Output> outputs;
  std::vector<Failure> failures;
};

// Writes the files' lengths to `sizes`.
ReadBatch read_files(Lane& lane, Memory memory, size_t count,
                     const std::function<std::string(size_t)>& path_of, i64* sizes);

// A file that was indexed, as it was then.
struct Archive {
  std::string path;
  Stamp stamp;
};

struct Extent {
  i64 archive, offset, size;
  u64 fetched;  // where the bytes are, if they came from an object store
};

struct Extents {
  const std::vector<Archive>& archives;
  const Extent* items;
  size_t count;
};

// The reason for a sample whose bytes are not what the index says.
inline constexpr char kNotAsIndexed[] = "the data there is not what the index says";

// An extent's bytes. Offsets count from its start.
class OpenExtent {
 public:
  OpenExtent(Lane& lane, const Extents& extents, size_t i);

  i64 size() const { return extent_.size; }
  void read(i64 offset, char* target, i64 size, bool for_gpu = false) const;
  Window window(i64 chunk) const;

  // Call it after reading, so that a change meanwhile shows too.
  void check_unchanged() const;

 private:
  const Extent& extent_;
  const Archive& archive_;
  std::shared_ptr<const File> file_;
};

// What a walk through an archive has found.
struct Listing {
  std::vector<i64> offsets, sizes;
  std::string problem;  // why it ended early, if it did

  void add(i64 offset, i64 size) { offsets.push_back(offset), sizes.push_back(size); }
};

}  // namespace headrace
