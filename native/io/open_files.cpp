#include "open_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "file_times.h"
#include "runtime/scheduler.h"
#include "runtime/simd.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace headrace {
namespace {

[[noreturn]] void fail(int code, const std::string& path) {
  if (is_machine_failure(code)) throw MachineFailure(code, path);
  if (code == ENOENT) throw BadData("the file does not exist");
  throw BadData("the file cannot be read: " + std::generic_category().message(code));
}

template <class Call>
auto ask_storage(FileCallKind kind, const std::string& path, Call call) {
  const WaitingForFile waiting(kind, path);
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();  // a signal must not cost a batch
  return result;
}

std::atomic<size_t> files_kept{0};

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

bool is_machine_failure(int code) {
  static constexpr int kCodes[] = {
      EMFILE,      ENFILE,    ENOMEM,      ENOBUFS,      ENOLCK,       EINTR,
      EAGAIN,      EBUSY,     EIO,         ENODEV,       ESTALE,       ETIMEDOUT,
      ENOTCONN,    ESHUTDOWN, ENOLINK,     EHOSTDOWN,    EHOSTUNREACH, ENETDOWN,
      ENETUNREACH, ENETRESET, ECONNRESET,  ECONNREFUSED, ECONNABORTED,
#if defined(__linux__)
      EREMOTEIO,   ECOMM,     EKEYEXPIRED,
#endif
  };
  return std::count(std::begin(kCodes), std::end(kCodes), code);
}

i64 measure_file(const std::string& path) {
  struct stat status;
  if (ask_storage(kLookUp, path, [&] { return stat(path.c_str(), &status); }) != 0) {
    const int code = errno;
    if (code == ENOENT && lstat(path.c_str(), &status) == 0) {
      throw BadData("it is a link to nothing");
    }
    fail(code, path);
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
  descriptor_ = ask_storage(kOpen, path_, [&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (descriptor_ < 0) fail_with(errno);
}

void File::fail_with(int code) const {
  has_failed_ = true;
  fail(code, path_);
}

File::~File() {
  const WaitingForFile waiting(kClose, path_);
  ::close(descriptor_);
}

FileStamp File::stamp() const {
  struct stat status;
  if (ask_storage(kStatus, path_, [&] { return fstat(descriptor_, &status); }) != 0)
    fail_with(errno);
  return {status.st_size, modified_at(status), status.st_nlink ? changed_at(status) : 0};
}

void File::read(i64 offset, char* target, i64 size, bool for_gpu) const {
  // The kernel fills memory that is not in the cache far more slowly than streaming stores do. So
  // bytes that only the GPU will read pass through a small buffer.
  while (size > 0) {
    char* landing = for_gpu ? passage_for(offset) : target;
    const i64 wanted = for_gpu ? lesser<i64>(size, 256 << 10) : size;
    const ssize_t count =
        ask_storage(kRead, path_, [&] { return pread(descriptor_, landing, wanted, offset); });
    if (count < 0) fail_with(errno);
    if (count == 0) throw BadData("the file changed while it was being read");
    if (for_gpu) deliver(target, landing, count, true);
    offset += count, target += count, size -= count;
  }
}

std::shared_ptr<const File> OpenFiles::get(const std::string& path) {
  // Files are closed outside the lock. A reader gives up its place for that, and the threads that
  // then wait for the lock may take all places.
  std::shared_ptr<const File> failed;
  {
    std::lock_guard lock(mutex_);
    if (const auto found = kept_.find(path); found != kept_.end()) {
      if (!found->second->has_failed()) return found->second;
      failed = std::move(found->second);
      kept_.erase(found), --files_kept;
    }
  }
  // More would push the descriptors of other libraries past what select() can take.
  static const size_t most = lesser<size_t>(descriptor_limit() / 4, 256);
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
  decltype(kept_) all;
  std::lock_guard lock(mutex_);
  files_kept -= kept_.size();
  all.swap(kept_);
}

void ChunkedBytes::load(i64 offset, i64 count) {
  if (offset < 0 || !holds(offset, count)) throw BadData("the data is cut off");
  const i64 length = lesser(greater(count, chunk_), size_ - offset);
  if (length > capacity_) buffer_.reset(new char[capacity_ = length]);
  begin_ = end_ = 0;
  fetch_(offset, buffer_.get(), length);
  data_ = buffer_.get(), begin_ = offset, end_ = offset + length;
}

}  // namespace headrace
