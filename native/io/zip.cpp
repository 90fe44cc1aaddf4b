#include "zip.h"

#include <algorithm>

#include "codecs/host_codec.h"
#include "crc32.h"

// The offsets of fields are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
namespace headrace {
namespace {

constexpr u32 kHeaderMark = 0x04034B50, kEntryMark = 0x02014B50, kEndMark = 0x06054B50;
constexpr u32 kEnd64Mark = 0x06064B50, kLocatorMark = 0x07064B50;
constexpr i64 kHeader = 30, kEntry = 46, kEnd = 22, kEnd64 = 56, kLocator = 20;
constexpr u32 kStored = 0, kDeflated = 8;
constexpr u32 kInExtraField = 0xFFFFFFFF;
// Two bits of a stream make at most 258 bytes.
constexpr u64 kMostExpansion = 1032;

struct Unsupported : BadData {
  using BadData::BadData;
};

void require(bool holds,
             const char* problem = "the archive is damaged: its directory is not sound") {
  if (!holds) throw BadData(problem);
}

struct Directory {
  i64 begin, end;
  // What stands in front of the archive, such as a program that unpacks it.
  i64 shift;
};

Directory find_directory(ChunkedBytes& archive) {
  // A comment may follow the end record.
  const i64 first = greater<i64>(archive.size() - kEnd - 0xFFFF, 0);
  archive.at(first, archive.size() - first);
  i64 end = archive.size() - kEnd;
  while (end >= first && archive.get<u32>(end) != kEndMark) --end;
  require(end >= first, "the archive is cut off, or is no ZIP file: it has no directory");
  u64 size = archive.get<u32>(end + 12), offset = archive.get<u32>(end + 16);
  if (archive.get<u16>(end + 4) % 0xFFFF) throw Unsupported("it is one of several volumes");
  if (end >= kLocator + kEnd64 && archive.get<u32>(end - kLocator) == kLocatorMark) {
    end -= kLocator + kEnd64;
    require(archive.get<u32>(end) == kEnd64Mark);
    size = archive.get<u64>(end + 40), offset = archive.get<u64>(end + 48);
  }
  require(size <= u64(end) && offset <= end - size);
  return {end - i64(size), end, end - i64(size + offset)};
}

// The numbers that do not fit 32 bits follow each other in an extra field.
void widen(ChunkedBytes& archive, i64 extra, i64 end, std::initializer_list<u64*> numbers) {
  while (extra + 4 <= end && archive.get<u16>(extra) != 1) extra += 4 + archive.get<u16>(extra + 2);
  extra += 4;
  for (u64* number : numbers) {
    if (*number != kInExtraField) continue;
    require(extra + 8 <= end);
    *number = archive.get<u64>(extra);
    extra += 8;
  }
}

void refuse_unsupported(ChunkedBytes& archive, i64 entry, const std::string& name) {
  const u32 method = archive.get<u16>(entry + 10), mode = archive.get<u16>(entry + 40);
  const bool is_link = archive.get<u8>(entry + 5) == 3 && mode >> 12 == 0xA;  // made on Unix
  const char* what = archive.get<u16>(entry + 8) & 1            ? " is encrypted"
                     : method != kStored && method != kDeflated ? " is neither stored nor deflated"
                     : is_link                                  ? " is a link"
                                                                : nullptr;
  if (what) throw Unsupported("its member " + name + what);
}

void list_members(ChunkedBytes& archive, ZipListing& listing) {
  const Directory directory = find_directory(archive);
  std::vector<i64> starts = {directory.begin};
  for (i64 entry = directory.begin, next; entry < directory.end; entry = next) {
    require(entry + kEntry <= directory.end && archive.get<u32>(entry) == kEntryMark);
    const i64 extra = entry + kEntry + archive.get<u16>(entry + 28);
    const i64 comment = extra + archive.get<u16>(entry + 30);
    require((next = comment + archive.get<u16>(entry + 32)) <= directory.end);
    u64 packed_size = archive.get<u32>(entry + 20), size = archive.get<u32>(entry + 24);
    u64 offset = archive.get<u32>(entry + 42);
    const u32 checksum = archive.get<u32>(entry + 16), method = archive.get<u16>(entry + 10);
    std::string name(archive.at(entry, extra - entry) + kEntry, extra - entry - kEntry);
    // Some writers on Windows use backslashes. Beside a slash, that byte is part of a name, such as
    // half of a letter in Shift JIS.
    if (name.find('/') == name.npos) std::replace(name.begin(), name.end(), '\\', '/');
    const bool is_file = !name.empty() && name.back() != '/';
    if (is_file) refuse_unsupported(archive, entry, name);
    widen(archive, extra, comment, {&size, &packed_size, &offset});
    require(offset < u64(directory.begin - directory.shift));
    starts.push_back(offset + directory.shift);
    if (!is_file) {
      listing.folders += name + '\0';
      continue;
    }
    require(packed_size < u64(directory.begin) &&
            (method == kStored ? size == packed_size : size <= packed_size * kMostExpansion));
    listing.offsets.push_back(starts.back());
    listing.members.push_back({i64(size), i64(packed_size), checksum, method});
    listing.name_ends.push_back((listing.names += name).size());
  }
  std::sort(starts.begin(), starts.end());
  require(std::adjacent_find(starts.begin(), starts.end()) == starts.end());
  for (const i64 offset : listing.offsets) {
    listing.sizes.push_back(*std::upper_bound(starts.begin(), starts.end(), offset) - offset);
    require(listing.members[listing.sizes.size() - 1].packed_size <=
            listing.sizes.back() - kHeader);
  }
}

void inflate(const char* stream, const ZipMember& member, char* target) {
  static const auto decompress =
      libdeflate<int(void*, const void*, size_t, void*, size_t, size_t*)>(
          "libdeflate_deflate_decompress");
  const auto state = new_libdeflate_decompressor();
  require(decompress(state.get(), stream, member.packed_size, target, member.size, nullptr) == 0,
          "it is damaged: it cannot be inflated");
}

// `extent` holds the member's header and its data.
void unpack(ChunkedBytes extent, const ZipMember& member, char* target, bool for_gpu) {
  const i64 start = kHeader + extent.get<u16>(26) + extent.get<u16>(28);
  require(extent.get<u32>(0) == kHeaderMark && extent.holds(start, member.packed_size),
          "it is damaged: its header is not where the archive's directory says");
  const char* data = extent.at(start, member.packed_size);
  if (member.method == kStored) {
    deliver(target, data, member.size, for_gpu);
  } else {
    inflate(data, member, target);
    data = target;
  }
  require(crc32(reinterpret_cast<const u8*>(data), member.size) == member.checksum,
          "it is damaged: it does not match its checksum");
}

}  // namespace

ZipListing scan_zip(ChunkedBytes& archive) {
  ZipListing listing;
  try {
    list_members(archive, listing);
  } catch (const Unsupported&) {
    throw;
  } catch (const BadData& problem) {
    listing = {};
    listing.problem = problem.what();
  }
  return listing;
}

ReadBatch read_zip_members(Lane& lane, const Extents& extents, const ZipMember* members,
                           const std::vector<Memory>& memories, i64* sizes) {
  const auto member = [&](size_t i, size_t part) -> const ZipMember& {
    return members[extents.at(i, part).check];
  };
  ReadBatch batch;
  for (size_t part = 0; part < extents.parts; ++part, sizes += extents.count) {
    for (size_t i = 0; i < extents.count; ++i) sizes[i] = member(i, part).size;
    batch.outputs.emplace_back(lane, memories.at(part), sizes, extents.count);
  }
  SamplePasses passes(lane, extents.count);
  passes.run([&](size_t i) {
    OpenExtent extent(lane, extents, i);
    for (size_t part = 0; part < extents.parts; ++part) {
      extent.choose_part(part);
      if (!extent.size()) continue;
      const WholeExtent bytes(extent);
      const Output& output = batch.outputs[part];
      unpack({bytes.data, extent.size()}, member(i, part), output.sample(i), output.for_gpu);
    }
  });
  batch.failures = passes.failures();
  return batch;
}

std::unique_ptr<char[]> extract_npy(const char* npz, i64 npz_size, std::string_view key,
                                    i64& size) {
  ChunkedBytes archive(npz, npz_size);
  ZipListing listing;
  list_members(archive, listing);
  const PackedNames names{listing.names.data(), listing.name_ends.data()};
  std::string keys;
  for (size_t i = 0; i < listing.members.size(); ++i) {
    std::string_view own = names[i];
    if (own.size() > 4 && own.substr(own.size() - 4) == ".npy") own.remove_suffix(4);
    if (key.empty() ? listing.members.size() == 1 : own == key) {
      std::unique_ptr<char[]> npy(new char[size = listing.members[i].size]);
      unpack({npz + listing.offsets[i], listing.sizes[i]}, listing.members[i], npy.get(), false);
      return npy;
    }
    if (i < 8) keys.append(i ? ", '" : "'").append(own).append("'");
  }
  throw BadData("it has the arrays [" + keys + "], and `key` names none of them");
}

}  // namespace headrace
