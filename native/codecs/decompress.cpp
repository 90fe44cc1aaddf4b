#include "decompress.h"

#include <climits>

#include "host_codec.h"

namespace headrace {
namespace {

template <class Function>
Function* codec(const char* module, const char* name) {
  if (void* found = codec_function(module, name)) return reinterpret_cast<Function*>(found);
  throw std::runtime_error(std::string("the package imagecodecs lacks ") + name);
}

Decompressed from_lz4(const u8* data, size_t bytes, u8* target, size_t capacity) {
  static const auto run = codec<int(const u8*, u8*, int, int)>("_lz4", "LZ4_decompress_safe");
  const int made =
      bytes > INT_MAX ? -1 : run(data, target, bytes, lesser<size_t>(capacity, INT_MAX));
  return {made < 0 ? Decompressed::kDamaged : Decompressed::kWhole, size_t(greater(made, 0))};
}

Decompressed from_snappy(const u8* data, size_t bytes, u8* target, size_t capacity) {
  static const auto run =
      codec<int(const u8*, size_t, u8*, size_t*)>("_snappy", "snappy_uncompress");
  if (run(data, bytes, target, &capacity)) return {Decompressed::kDamaged, 0};
  return {Decompressed::kWhole, capacity};
}

Decompressed from_zstd(const u8* data, size_t bytes, u8* target, size_t capacity) {
  static const auto run = codec<size_t(u8*, size_t, const u8*, size_t)>("_zstd", "ZSTD_decompress");
  static const auto is_error = codec<unsigned(size_t)>("_zstd", "ZSTD_isError");
  const size_t made = run(target, capacity, data, bytes);
  if (is_error(made)) return {Decompressed::kDamaged, 0};
  return {Decompressed::kWhole, made};
}

// zlib's z_stream. Unlike libdeflate, zlib can stop before the end.
struct ZlibStream {
  const u8* next_in;
  unsigned avail_in;
  unsigned long total_in;
  u8* next_out;
  unsigned avail_out;
  unsigned long total_out;
  void *message, *state, *allocate, *free, *opaque;
  int data_type;
  unsigned long adler, reserved;
};

}  // namespace

Decompressed decompress(Compression compression, const u8* data, size_t bytes, u8* target,
                        size_t capacity) {
  if (compression == Compression::kLz4) return from_lz4(data, bytes, target, capacity);
  if (compression == Compression::kSnappy) return from_snappy(data, bytes, target, capacity);
  if (compression == Compression::kZstd) return from_zstd(data, bytes, target, capacity);
  using Run = int(void*, const void*, size_t, void*, size_t, size_t*, size_t*);
  static const auto zlib = codec<Run>("_deflate", "libdeflate_zlib_decompress_ex");
  static const auto gzip = codec<Run>("_deflate", "libdeflate_gzip_decompress_ex");
  constexpr int kInsufficientSpace = 3;
  const auto state = new_libdeflate_decompressor();
  const bool has_members = compression == Compression::kGzip;
  size_t size = 0;
  do {
    size_t used, made;
    if (const int result = (has_members ? gzip : zlib)(state.get(), data, bytes, target + size,
                                                       capacity - size, &used, &made)) {
      return {result == kInsufficientSpace ? Decompressed::kTooLong : Decompressed::kDamaged, size};
    }
    data += used, bytes -= used, size += made;
  } while (has_members && is_gzip(data, bytes));
  return {Decompressed::kWhole, size};
}

Decompressed gzip_start(const u8* data, size_t bytes, u8* target, size_t capacity) {
  static const auto begin =
      codec<int(ZlibStream*, int, const char*, int)>("_zlib", "inflateInit2_");
  static const auto inflate = codec<int(ZlibStream*, int)>("_zlib", "inflate");
  static const auto reset = codec<int(ZlibStream*)>("_zlib", "inflateReset");
  static const auto end = codec<int(ZlibStream*)>("_zlib", "inflateEnd");
  constexpr int kGzipWindow = 16 + 15, kStreamEnd = 1, kMemoryError = -4;
  ZlibStream stream{};
  stream.next_in = data, stream.avail_in = lesser<size_t>(bytes, UINT_MAX);
  stream.next_out = target, stream.avail_out = capacity;
  if (begin(&stream, kGzipWindow, "1", sizeof(stream))) throw std::bad_alloc();
  int result;
  while ((result = inflate(&stream, 0)) == kStreamEnd && stream.avail_out &&
         is_gzip(stream.next_in, stream.avail_in)) {
    reset(&stream);
  }
  end(&stream);
  if (result == kMemoryError) throw std::bad_alloc();
  const bool is_whole = result == kStreamEnd || !stream.avail_out;
  return {is_whole ? Decompressed::kWhole : Decompressed::kDamaged, capacity - stream.avail_out};
}

std::optional<GzipMember> as_one_member(const u8* data, size_t bytes) {
  constexpr size_t kHeader = 10, kTrailer = 8;
  constexpr u8 kDeflate = 8, kHasName = 8;
  // Writers of whole files set no other flag.
  if (bytes <= kHeader + kTrailer || data[2] != kDeflate || data[3] & ~kHasName) return {};
  const u8 *blocks = data + kHeader, *const trailer = data + bytes - kTrailer;
  if (data[3]) {
    blocks = static_cast<const u8*>(std::memchr(blocks, 0, trailer - blocks));
    if (!blocks) return {};
    ++blocks;
  }
  GzipMember member{blocks, size_t(trailer - blocks), 0, 0};
  std::memcpy(&member.crc, trailer, 4);
  std::memcpy(&member.size, trailer + 4, 4);
  return member;
}

}  // namespace headrace
