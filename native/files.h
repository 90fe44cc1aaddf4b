#pragma once

#include "lane.h"

namespace headrace {

struct FileBatch {
  Buffer buffer;  // the files, back to back
  std::vector<Failure> failures;
};

// Reads whole files, and writes their lengths to `sizes`.
FileBatch read_files(Lane& lane, Memory memory, size_t count,
                     const std::function<std::string(size_t)>& path_of, i64* sizes);

}  // namespace headrace
