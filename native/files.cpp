#include "files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace headrace {
namespace {

std::string describe_errno(int code) {
  if (code == ENOENT) return "the file does not exist";
  return "the file cannot be read: " + std::generic_category().message(code);
}

std::string measure(const std::string& path, i64& size) {
  struct stat status;
  size = 0;
  if (stat(path.c_str(), &status) != 0) {
    const int code = errno;
    if (code == ENOENT && lstat(path.c_str(), &status) == 0) return "it is a link to nothing";
    return describe_errno(code);
  }
  if (S_ISDIR(status.st_mode)) return "it is a folder, not a file";
  if (!S_ISREG(status.st_mode)) return "it is not a regular file";
  size = status.st_size;
  return {};
}

// Copies without drawing the target into the cache.
void stream_out(char* target, const char* source, size_t size) {
#ifdef __SSE2__
  const size_t head = lesser<size_t>(size, -reinterpret_cast<uintptr_t>(target) % 64);
  std::memcpy(target, source, head);
  for (target += head, source += head, size -= head; size >= 16;
       target += 16, source += 16, size -= 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
  }
  _mm_sfence();
#endif
  std::memcpy(target, source, size);
}

// The kernel fills memory that is not in the cache far more slowly than streaming stores do. So
// bytes that only the GPU will read pass through a small buffer.
ssize_t read_for_gpu(int file, char* target, size_t size) {
  thread_local std::vector<char> buffer(256 << 10);
  const ssize_t count = read(file, buffer.data(), lesser(size, buffer.size()));
  if (count > 0) stream_out(target, buffer.data(), count);
  return count;
}

std::string read_exactly(const std::string& path, char* target, i64 size, bool for_gpu) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return describe_errno(errno);
  std::string problem;
  struct stat status;
  bool changed = fstat(file, &status) == 0 && status.st_size != size;
  for (i64 done = 0; done < size && !changed && problem.empty();) {
    const ssize_t count = for_gpu ? read_for_gpu(file, target + done, size - done)
                                  : read(file, target + done, size - done);
    if (count < 0 && errno != EINTR) problem = describe_errno(errno);
    changed = count == 0;
    done += greater<i64>(count, 0);
  }
  close(file);
  return changed ? "the file changed while it was being read" : problem;
}

}  // namespace

FileBatch read_files(Lane& lane, Memory memory, size_t count,
                     const std::function<std::string(size_t)>& path_of, i64* sizes) {
  std::vector<std::string> problems(count);
  lane.for_each(count, [&](size_t i) { problems[i] = measure(path_of(i), sizes[i]); });
  std::vector<i64> offsets(count + 1);
  for (size_t i = 0; i < count; ++i) offsets[i + 1] = offsets[i] + sizes[i];
  Buffer buffer = lane.resources().pool(memory).allocate(offsets[count]);
  lane.for_each(count, [&](size_t i) {
    if (!problems[i].empty()) return;
    problems[i] =
        read_exactly(path_of(i), buffer.data() + offsets[i], sizes[i], memory == Memory::kPinned);
  });
  return {std::move(buffer), failures_among(std::move(problems))};
}

}  // namespace headrace
