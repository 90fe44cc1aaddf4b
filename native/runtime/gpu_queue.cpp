#include "gpu_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/fence.h"

namespace headrace {

using cuda::check;
using cuda::driver;

GpuQueue::GpuQueue(Gpu& gpu, MemoryPool& device, MemoryPool& pinned)
    : gpu_(gpu), memory_(device), pinned_pool_(pinned), flags_(pinned, 64 << 10) {
  const Gpu::Scope scope(gpu_);
  // Our kernels are short, and a trainer that keeps the GPU full must not starve its own input.
  constexpr int kNonBlocking = 1, kHighPriority = -1;
  check(driver().stream_create(&stream_, kNonBlocking, kHighPriority), "create a stream");
  event_ = create_event();
}

GpuQueue::~GpuQueue() {
  const Gpu::Scope scope(gpu_);
  abandon();
  driver().event_destroy(event_);
  driver().stream_destroy(stream_);
}

Buffer GpuQueue::allocate_output(size_t size) {
  // It may be kept for long, so it must not be a spare block of far too large a size.
  Buffer output = memory_.pool().reserve(size);
  if (auto fence = output.take_last_use()) {
    busy_outputs_.push_back({output.data(), output.data() + size, std::move(fence)});
  }
  return output;
}

void GpuQueue::wait_for_outputs() {
  for (const BusyOutput& output : std::exchange(busy_outputs_, {})) output.last_use->wait();
}

char* GpuQueue::describe(const void* bytes, size_t size) {
  described_ = (described_ + 15) / 16 * 16;
  if (!host_mirror_ || described_ + size > mirror_size_) {
    submit();
    // Not from `memory_`, since the copy goes ahead of launches that may still use what is there.
    const size_t room = exact_allocations() ? size : greater<size_t>(size, 1 << 20);
    char* const host = held_.emplace_back(pinned_pool_.allocate(room)).data();
    device_mirror_ = held_.emplace_back(memory_.pool().allocate(room)).data();
    host_mirror_ = host, mirror_size_ = room, described_ = sent_ = 0;
  }
  if (size) std::memcpy(host_mirror_ + described_, bytes, size);
  return device_mirror_ + std::exchange(described_, described_ + size);
}

void GpuQueue::start_copy(void* target, const void* source, size_t size) {
  is_busy_ = true;
  check(driver().copy(reinterpret_cast<cuda::Address>(target),
                      reinterpret_cast<cuda::Address>(source), size, stream_),
        "copy a batch");
}

void GpuQueue::copy(void* target, const void* source, size_t size) {
  if (size == 0) return;
  if (!launches_.empty()) submit();
  const auto holds_target = [&](const BusyOutput& output) {
    return output.begin <= target && target < output.end;
  };
  if (std::any_of(busy_outputs_.begin(), busy_outputs_.end(), holds_target)) wait_for_outputs();
  start_copy(target, source, size);
}

void GpuQueue::follow(cuda::Handle other) {
  check(driver().event_record(event_, other), "record an event on the given stream");
  check(driver().stream_wait_event(stream_, event_, 0), "wait for the given stream");
}

i32* GpuQueue::flags(size_t count, std::function<void(const i32*)> inspect) {
  i32* const flags = flags_.take<i32>(count);
  std::fill_n(flags, count, 0);
  checks_.push_back([=, inspect = std::move(inspect)] { inspect(flags); });
  return flags;
}

void GpuQueue::send_descriptions() {
  const size_t end = lesser(described_, mirror_size_);
  if (end > sent_) start_copy(device_mirror_ + sent_, host_mirror_ + sent_, end - sent_);
  sent_ = end;
}

void GpuQueue::submit() {
  send_descriptions();
  for (Launch& launch : std::exchange(launches_, {})) {
    if (!launch.writes_only_scratch) wait_for_outputs();
    void* arguments[] = {launch.params.data()};
    is_busy_ = true, ++launched_;
    check(driver().launch(gpu_.kernel(launch.module, launch.kernel), launch.blocks, 1, 1,
                          launch.threads, 1, 1, 0, stream_, arguments, nullptr),
          "launch a kernel");
  }
}

cuda::Result GpuQueue::synchronize() noexcept {
  ++waits_, is_busy_ = false;
  const cuda::Result result = driver().event_record(event_, stream_);
  return result == cuda::kSuccess ? driver().event_synchronize(event_) : result;
}

void GpuQueue::release_memory() noexcept {
  host_mirror_ = device_mirror_ = nullptr, mirror_size_ = described_ = sent_ = 0;
  held_.clear(), memory_.clear();
}

void GpuQueue::wait() {
  submit();
  const cuda::Result result = synchronize();
  release_memory();
  const std::vector<Buffer> flags = flags_.release();
  const auto checks = std::exchange(checks_, {});
  check(result, "finish its work");
  for (const auto& inspect : checks) inspect();
}

void GpuQueue::abandon() noexcept {
  launches_.clear(), checks_.clear();
  wait_for_outputs();  // since their memory may go back to the pool
  if (is_busy_) synchronize();
  release_memory();
  flags_.release();
}

}  // namespace headrace
