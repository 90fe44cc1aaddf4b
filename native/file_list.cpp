#include "file_list.h"

#include <algorithm>

namespace headrace {
namespace {

bool is_plain_name(std::string_view name, char separator) {
  if (name.empty() || name.front() == ' ' || name.back() == ' ') return false;
  u8 previous = 0;
  for (const u8 byte : name) {
    if (byte < ' ' || byte == separator || byte == '"' || byte == '\\') return false;
    // Unicode's other spaces begin like this.
    if (previous == 0xC2 || (previous >= 0xE1 && previous <= 0xE3 && (byte < 0x82 || byte == 0x9A)))
      return false;
    previous = byte;
  }
  return true;
}

bool is_letter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

bool has_extension(std::string_view name) {
  const size_t dot = name.rfind('.');
  if (dot == name.npos || dot == 0 || name[dot - 1] == '/' || name[dot - 1] == '.') return false;
  const std::string_view ending = name.substr(dot + 1);
  return !ending.empty() && is_letter(ending[0]) &&
         std::all_of(ending.begin(), ending.end(),
                     [](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

// With up to 15 digits, the division is the only rounding.
bool take_number(std::string_view text, double& number, bool& is_whole) {
  const bool is_negative = text.substr(0, 1) == "-";
  i64 digits = 0, count = 0;
  double scale = 0;
  for (const char letter : text.substr(is_negative)) {
    if (letter == '.' && scale == 0) {
      scale = 1;
      continue;
    }
    if (letter < '0' || letter > '9' || ++count > 15) return false;
    digits = digits * 10 + (letter - '0');
    scale *= 10;
  }
  number = scale ? digits / scale : digits;
  is_whole &= scale == 0;
  const bool fits = count > 0 && number < 0x1p31;
  if (is_negative) number = -number;
  return fits;
}

}  // namespace

void ListEntries::add(std::string_view name, const std::vector<double>& its_labels,
                      bool are_whole) {
  names += name;
  name_lengths.push_back(name.size());
  labels.insert(labels.end(), its_labels.begin(), its_labels.end());
  label_counts.push_back(its_labels.size());
  labels_are_whole &= are_whole;
}

bool ListEntries::add_if_plain(std::string_view line, char separator) {
  const bool is_quoted = line.substr(0, 1) == "\"";
  size_t end = is_quoted ? line.find('"', 1) : line.find(separator);
  if (end == line.npos) return false;
  const std::string_view name = line.substr(is_quoted, end - is_quoted);
  if (!is_plain_name(name, is_quoted ? 0 : separator)) return false;
  numbers_.clear();
  bool are_whole = true;
  for (line.remove_prefix(end + is_quoted); !line.empty(); line.remove_prefix(end)) {
    end = lesser(line.find(separator, 1), line.size());
    if (line[0] != separator ||
        !take_number(line.substr(1, end - 1), numbers_.emplace_back(), are_whole)) {
      return false;
    }
  }
  // Between spaces, a name without an extension may end in a number.
  if (numbers_.empty() ||
      (numbers_.size() > 1 && separator == ' ' && !is_quoted && !has_extension(name))) {
    return false;
  }
  add(name, numbers_, are_whole);
  return true;
}

}  // namespace headrace
