// What native work runs on: a pipeline's resources, a batch's lane, and a call to the GPU.
#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpu_queue.h"
#include "io/open_files.h"
#include "thread_pool.h"

namespace headrace {

// Lets a few threads through at a time, in the order of their arrival.
class FairSemaphore {
 public:
  explicit FairSemaphore(u64 places) : admitted_(places) {}

  void lock() {
    std::unique_lock lock(mutex_);
    const u64 ticket = arrived_++;
    left_.wait(lock, [&] { return ticket < admitted_; });
  }

  void unlock() {
    std::lock_guard lock(mutex_);
    ++admitted_;
    left_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable left_;
  u64 arrived_ = 0, admitted_;
};

// What a pipeline's batches share.
struct Resources {
  Resources(int threads, std::shared_ptr<Gpu> gpu, u32 decodes);

  MemoryPool& pool(Memory memory) const { return *pools[int(memory)]; }
  void close();

  ThreadPool threads;
  const std::shared_ptr<Gpu> gpu;  // null on the CPU
  std::shared_ptr<MemoryPool> pools[3];
  OpenFiles open_files;
  // Bounds the scratch memory.
  FairSemaphore gpu_decodes;
};

class Recording;

// What stats() reports: a number for each kind of event and each cause.
using Counts = std::map<std::pair<std::string, std::string>, i64>;

// The native half of a lane: the shared resources and a stream of its own. A call on a lane returns
// when its work is done, on either device, unless the lane records or `queues_work`.
class Lane {
 public:
  explicit Lane(std::shared_ptr<Resources> resources);
  Lane(const Lane&) = delete;

  Resources& resources() const { return *resources_; }
  GpuQueue& queue() { return queue_.value(); }
  cuda::Handle stream() const { return queue_ ? queue_->stream() : nullptr; }

  // The pool to take a batch of this size from. On the host, that counts against the allowance.
  MemoryPool& pool_for(Memory memory, size_t size);

  void for_each(size_t count, const std::function<void(size_t)>& body) const {
    resources_->threads.for_each(count, batch_number, body);
  }

  void for_each_read(size_t count, const std::function<void(size_t)>& body,
                     bool feeds_gpu = false) const {
    resources_->threads.for_each_read(count, batch_number, body, feeds_gpu);
  }

  // Fewer elements than this are not worth waking the threads for.
  static constexpr i64 kLightWork = 16384;
  void for_each(size_t count, i64 elements, const std::function<void(size_t)>& body) const;

  // Makes this lane's next GPU work follow what is queued on another stream.
  void follow(cuda::Handle other);

  void wait();

  // If so, what that work reads and writes must stay.
  bool has_queued_work() const { return queue_ && queue_->has_work(); }

  int64_t batch_number = 0;
  Counts counts;
  Recording* recording = nullptr;
  size_t host_allowance = SIZE_MAX;
  // Set during a run, which waits once, at its end.
  bool queues_work = false;

 private:
  std::shared_ptr<Resources> resources_;
  std::optional<GpuQueue> queue_;
};

// A sample that could not be processed, and why.
using Failure = std::pair<size_t, std::string>;

// Collects the entries that are not empty.
std::vector<Failure> failures_among(std::vector<std::string> reasons);

// The GPU work of one call.
class GpuCall {
 public:
  explicit GpuCall(Lane& lane);
  ~GpuCall();

  Scratch& device() { return device_; }
  Scratch& pinned() { return pinned_; }

  // Starts at once, in either direction, and so before this call's launches that are not submitted.
  void copy(void* target, const void* source, size_t size) { queue_.copy(target, source, size); }

  // Gives the device address at which the values will be when the next launch runs.
  template <class T>
  const T* describe(const T* values, size_t count) {
    return reinterpret_cast<const T*>(queue_.describe(values, count * sizeof(T)));
  }

  template <class T>
  const T* describe(const std::vector<T>& values) {
    return describe(values.data(), values.size());
  }

  // Lays out a launch in which item i needs tiles_of(i) thread blocks, and gives their total.
  template <class TilesOf>
  u32 tile(Tiles& tiles, size_t items, TilesOf tiles_of) {
    std::vector<u32> first(items);
    u64 total = 0;
    for (size_t i = 0; i < items; ++i) {
      first[i] = total;
      total += tiles_of(i);
    }
    if (total >> 31) throw OutOfMemory("the batch is too large for one kernel launch");
    tiles = {describe(first), u32(items)};
    return total;
  }

  // Runs at the next submit().
  template <class Params>
  void launch(const char* module, const char* kernel, u32 blocks, u32 threads,
              const Params& params) {
    if (blocks == 0) return;
    const char* bytes = reinterpret_cast<const char*>(&params);
    launches_.push_back({module, kernel, blocks, threads, {bytes, bytes + sizeof(params)}});
  }

  // Says that the launches so far write to no batch, so they need not wait for its memory.
  void mark_as_preparing() {
    for (Launch& launch : launches_) launch.writes_only_scratch = true;
  }

  void submit();
  void wait();   // submits and waits
  void leave();  // leaves the waiting to the lane
  // Waits, unless the lane queues its work.
  void finish();

 private:
  void hand_over();

  Lane& lane_;
  GpuQueue& queue_;
  const Gpu::Scope scope_;
  Scratch device_, pinned_;
  std::vector<Launch> launches_;
  bool has_ended_ = false;
};

}  // namespace headrace
