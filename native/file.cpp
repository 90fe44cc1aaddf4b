#include "file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "simd.h"
#include "thread_pool.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace headrace {
namespace {

[[noreturn]] void fail(int code) {
  const std::string message = std::generic_category().message(code);
  if (code == EMFILE || code == ENFILE) throw OutOfFiles(message);
  throw BadData(code == ENOENT ? "the file does not exist" : "the file cannot be read: " + message);
}

std::atomic<size_t> files_kept{0};

size_t most_files_kept() {
  rlimit limit;
  // More would push the descriptors of other libraries past what select() can take.
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? lesser<rlim_t>(limit.rlim_cur / 4, 256) : 0;
}

#if defined(__x86_64__)
void stream_lines(char* target, const char* source, size_t size) {
#pragma GCC unroll 4
  for (size_t at = 0; at < size; at += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
  }
}

__attribute__((target("avx512f"))) void stream_lines_at_once(char* target, const char* source,
                                                             size_t size) {
  for (size_t at = 0; at < size; at += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(target + at), _mm512_loadu_si512(source + at));
  }
}
#endif

}  // namespace

i64 measure_file(const std::string& path) {
  const WaitingForFile waiting(path);
  struct stat status;
  if (stat(path.c_str(), &status) != 0) {
    const int code = errno;
    if (code == ENOENT && lstat(path.c_str(), &status) == 0) {
      throw BadData("it is a link to nothing");
    }
    fail(code);
  }
  if (S_ISDIR(status.st_mode)) throw BadData("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw BadData("it is not a regular file");
  return status.st_size;
}

RowStream::~RowStream() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

void RowStream::deliver(char* target, const char* source, size_t size) const {
#if defined(__x86_64__)
  // Only whole cache lines, since a part of one would have to be fetched all the same.
  const size_t head = lesser<size_t>(size, -reinterpret_cast<uintptr_t>(target) % 64);
  if (head) std::memcpy(target, source, head);
  const size_t lines = (size - head) / 64 * 64;
  target += head, source += head;
  use_avx512() ? stream_lines_at_once(target, source, lines) : stream_lines(target, source, lines);
  target += lines, source += lines, size -= head + lines;
#endif
  if (size) std::memcpy(target, source, size);
}

void deliver(char* target, const char* source, size_t size, bool for_gpu) {
  if (for_gpu) return RowStream().deliver(target, source, size);
  if (size) std::memcpy(target, source, size);
}

char* passage_for(i64 offset) {
  thread_local const std::unique_ptr<char[]> room(new char[kPassageSize + 64]);
  return room.get() + (offset - reinterpret_cast<uintptr_t>(room.get())) % 64;
}

File::File(const std::string& path) : path_(path) {
  const WaitingForFile waiting(path_);
  do {
    descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  } while (descriptor_ < 0 && errno == EINTR);  // a signal must not make it a bad sample
  if (descriptor_ < 0) fail(errno);
}

File::~File() { ::close(descriptor_); }

Stamp File::stamp() const {
  const WaitingForFile waiting(path_);
  struct stat status;
  if (fstat(descriptor_, &status) != 0) fail(errno);
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void File::read(i64 offset, char* target, i64 size, bool for_gpu) const {
  // The kernel fills memory that is not in the cache far more slowly than streaming stores do. So
  // bytes that only the GPU will read pass through a small buffer.
  while (size > 0) {
    const WaitingForFile waiting(path_);
    char* landing = for_gpu ? passage_for(offset) : target;
    const ssize_t count =
        pread(descriptor_, landing, for_gpu ? lesser<i64>(size, 256 << 10) : size, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(errno);
    if (count == 0) throw BadData("the file changed while it was being read");
    if (for_gpu) deliver(target, landing, count, true);
    offset += count, target += count, size -= count;
  }
}

std::shared_ptr<const File> OpenFiles::get(const std::string& path) {
  {
    std::lock_guard lock(mutex_);
    if (const auto found = kept_.find(path); found != kept_.end()) return found->second;
  }
  static const size_t most = most_files_kept();
  auto file = std::make_shared<const File>(path);
  if (files_kept < most) {
    std::lock_guard lock(mutex_);
    files_kept += kept_.emplace(path, file).second;
  }
  return file;
}

// Without the lock, which a forked child may find taken for ever.
OpenFiles::~OpenFiles() { files_kept -= kept_.size(); }

void OpenFiles::close() {
  std::lock_guard lock(mutex_);
  files_kept -= kept_.size();
  kept_.clear();
}

void Window::load(i64 offset, i64 count) {
  if (offset < 0 || !holds(offset, count)) throw BadData("the data is cut off");
  const i64 length = lesser(greater(count, chunk_), size_ - offset);
  if (length > capacity_) buffer_.reset(new char[capacity_ = length]);
  begin_ = end_ = 0;
  fetch_(offset, buffer_.get(), length);
  data_ = buffer_.get(), begin_ = offset, end_ = offset + length;
}

}  // namespace headrace
