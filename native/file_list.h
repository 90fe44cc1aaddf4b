// The plain lines of a file list. What the others mean is for the caller to say.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/common.cuh"

namespace headrace {

struct ListEntries {
  std::string names;
  std::vector<i64> name_lengths;
  std::vector<double> labels;
  std::vector<i32> label_counts;
  bool labels_are_whole = true;

  void add(std::string_view name, const std::vector<double>& its_labels, bool are_whole);

  // Takes a name, perhaps in quotes, and decimal numbers, each after one separator.
  bool add_if_plain(std::string_view line, char separator);

 private:
  std::vector<double> numbers_;
};

}  // namespace headrace
