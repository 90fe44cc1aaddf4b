// A CUDA stream, with the work that waits to go onto it and all that this work needs.
#pragma once

#include <functional>
#include <vector>

#include "scratch.h"
#include "shared/common.cuh"

namespace headrace {

struct Launch {
  const char *module, *kernel;
  u32 blocks, threads;
  std::vector<char> params;
  bool writes_only_scratch = false;
};

// Kernels' descriptions are gathered and cross the bus in one copy, since each further copy might
// queue behind another batch's files. It serves one thread at a time, inside a Gpu::Scope.
class GpuQueue {
 public:
  GpuQueue(Gpu& gpu, MemoryPool& device, MemoryPool& pinned);
  ~GpuQueue();
  GpuQueue(const GpuQueue&) = delete;

  cuda::Handle stream() const { return stream_; }
  StreamMemory& memory() { return memory_; }

  // Memory for a batch that leaves the pipeline. Its earlier user is waited for only when work that
  // may write to it is about to start, so a decoder's first kernels run meanwhile.
  Buffer allocate_output(size_t size);

  // Gives the device address at which the bytes will be when the next launch runs.
  char* describe(const void* bytes, size_t size);

  void add(Launch launch) { launches_.push_back(std::move(launch)); }

  // Starts at once, in either direction, behind the launches that have been added.
  void copy(void* target, const void* source, size_t size);

  // Makes the next work follow what is queued on another stream.
  void follow(cuda::Handle other);

  // Page-locked zeros for kernels to write to. `check` is given them after the next wait.
  i32* flags(size_t count, std::function<void(const i32*)> check);

  // Keeps memory that the host has written, or will read, until the next wait.
  void hold(Buffer buffer) { held_.push_back(std::move(buffer)); }

  void submit();
  void wait();  // submits first
  // Drops what has not been submitted, and waits for the rest.
  void abandon() noexcept;

  // If so, what that work reads and writes must stay.
  bool has_work() const { return is_busy_ || !launches_.empty(); }

  // So far.
  i64 waits() const { return waits_; }
  i64 launches() const { return launched_; }

 private:
  struct BusyOutput {
    const char *begin, *end;
    std::shared_ptr<Fence> last_use;
  };

  void wait_for_outputs();
  void start_copy(void* target, const void* source, size_t size);
  void send_descriptions();
  cuda::Result synchronize() noexcept;
  void release_memory() noexcept;

  Gpu& gpu_;
  cuda::Handle stream_ = nullptr, event_ = nullptr;
  StreamMemory memory_;
  MemoryPool& pinned_pool_;
  Scratch flags_;
  std::vector<Buffer> held_;
  char *host_mirror_ = nullptr, *device_mirror_ = nullptr;
  size_t mirror_size_ = 0, described_ = 0, sent_ = 0;
  std::vector<Launch> launches_;
  std::vector<BusyOutput> busy_outputs_;
  std::vector<std::function<void()>> checks_;
  bool is_busy_ = false;
  i64 waits_ = 0, launched_ = 0;
};

}  // namespace headrace
