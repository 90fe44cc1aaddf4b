#include "memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "cuda/fence.h"
#include "thread_pool.h"

namespace headrace {
namespace {

// Branches ask for ever new sizes, and freeing a block waits for the whole GPU. So smaller blocks
// than this are never exchanged for larger ones, and serve a wide range of sizes.
constexpr size_t kLargeBlock = 64 << 20;

// Freeing is slow, so a short capture should not lead to it. But each miss costs a batch's memory.
constexpr int kMostMissedFences = 2;

using cuda::driver;

// Smaller host blocks come from malloc. Larger ones are mapped, so that freeing really returns
// them.
constexpr size_t kMappedSize = 256 << 10;

// While the driver allocates page-locked memory, no thread can launch a kernel, and 128 MiB take it
// 70 ms. It locks huge pages that are already there in 6 ms, so we map larger blocks ourselves.
constexpr size_t kOwnPagesSize = 8 << 20;

// No machine has as much, and rounding up would overflow.
constexpr size_t kImpossibleSize = size_t(1) << 56;

std::atomic<size_t> held[3];
thread_local bool has_dropped_blocks = false;

// The pools that have kept a block. Never destroyed: buffers may be released during the exit.
struct Pools {
  std::mutex mutex;
  std::vector<std::weak_ptr<MemoryPool>> listed;
};
Pools* pools = new Pools;

// How many forks lie between the first process and this one.
unsigned forks = 0;
[[maybe_unused]] const int counting_forks = pthread_atfork(nullptr, nullptr, [] {
  ++forks;
  pools = new Pools;
});

void add_to_list(std::weak_ptr<MemoryPool> pool) {
  std::lock_guard lock(pools->mutex);
  auto& listed = pools->listed;
  listed.erase(std::remove_if(listed.begin(), listed.end(), [](auto& p) { return p.expired(); }),
               listed.end());
  listed.push_back(std::move(pool));
}

std::vector<std::shared_ptr<MemoryPool>> listed_pools() {
  std::vector<std::shared_ptr<MemoryPool>> alive;
  std::lock_guard lock(pools->mutex);
  for (const auto& entry : pools->listed) {
    if (auto pool = entry.lock()) alive.push_back(std::move(pool));
  }
  return alive;
}

bool any_block(const Block&) { return true; }

std::string amount(size_t bytes) {
  const bool large = bytes >> 30;
  char text[40];
  std::snprintf(text, sizeof(text), "%.1f %s", bytes / double(1 << (large ? 30 : 20)),
                large ? "GiB" : "MiB");
  return text;
}

// Only for a message, so a driver without the call will do.
bool ask_free_memory(const Gpu& gpu, size_t& free, size_t& total) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* ask = library ? dlsym(library, "cuMemGetInfo_v2") : nullptr;
  const Gpu::Scope scope(gpu);
  return ask &&
         reinterpret_cast<cuda::Result (*)(size_t*, size_t*)>(ask)(&free, &total) == cuda::kSuccess;
}

char* map_pages(size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(data, size, MADV_HUGEPAGE);
#endif
  return static_cast<char*>(data);
}

char* map_locked_pages(size_t size) {
  char* const data = map_pages(size);
  if (!data) return nullptr;
#ifdef MADV_DONTFORK
  madvise(data, size, MADV_DONTFORK);  // or a fork would copy them, or part us from the GPU's
#endif
  for (size_t at = 0; at < size; at += 4096) data[at] = 0;
  if (driver().lock_pages(data, size, 0) == cuda::kSuccess) return data;
  munmap(data, size);
  return nullptr;
}

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// Eight sizes for each doubling.
size_t round_capacity(size_t size) {
  size_t step = 4096;
  while (16 * step <= size) step *= 2;
  return round_up(size, step);
}

}  // namespace

bool exact_allocations() {
  static const bool exact = [] {
    const char* value = std::getenv("HEADRACE_EXACT_ALLOCATIONS");
    return value && std::strcmp(value, "1") == 0;
  }();
  return exact;
}

size_t bytes_held(Memory memory) { return held[int(memory)]; }

void release_idle_memory() {
  for (const auto& pool : listed_pools()) pool->free_idle(any_block);
}

void fence_dropped_blocks(int gpu, bool is_safe) {
  for (const auto& pool : listed_pools()) {
    if (pool->gpu_ && pool->gpu_->id() == gpu) pool->fence_dropped(is_safe);
  }
  if (is_safe) has_dropped_blocks = false;
}

bool this_thread_has_dropped_blocks() { return has_dropped_blocks; }

Buffer::~Buffer() {
  if (pool_) pool_->take_back(std::move(block_));
}

MemoryPool::MemoryPool(Memory memory, std::shared_ptr<Gpu> gpu)
    : memory_(memory), gpu_(std::move(gpu)), forks_(forks) {}

MemoryPool::~MemoryPool() {
  if (!is_inherited()) close();
}

// A forked child must touch neither the parent's GPU nor a lock that another thread held.
bool MemoryPool::is_inherited() const { return forks_ != forks; }

OutOfMemory MemoryPool::no_room(size_t size) const {
  const char* names[] = {"host", "page-locked host", "GPU"};
  std::string text = "there is no room for " + amount(size) + " in " + names[int(memory_)] +
                     " memory, of which Headrace holds " + amount(held[int(memory_)]);
  if (size_t free, total; memory_ == Memory::kDevice && ask_free_memory(*gpu_, free, total)) {
    text += ". GPU " + std::to_string(gpu_->id()) + " has " + amount(free) + " free of " +
            amount(total);
  }
  return OutOfMemory(text);
}

bool MemoryPool::caches(size_t size) const {
  return !exact_allocations() && (memory_ != Memory::kHost || size >= kMappedSize);
}

// A size that comes again is that of a batch of fixed shape, which needs no room to grow. Locking
// pages is so slow that a large block of them gets room for the batches that will be larger.
size_t MemoryPool::choose_capacity(size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (size < kLargeBlock) return round_capacity(size);
  if (last_large_size_.exchange(size) == size) return round_up(size, kHugePage);
  return round_capacity(memory_ == Memory::kPinned ? size + size / 8 : size);
}

std::unique_ptr<Buffer> MemoryPool::reuse(size_t size) {
  if (size >= kImpossibleSize) return nullptr;
  if (memory_ == Memory::kHost && size < kMappedSize) {
    return std::make_unique<Buffer>(allocate(size));
  }
  Block block;
  if (!take_idle(size, false, block)) return nullptr;
  return std::make_unique<Buffer>(shared_from_this(), block, size);
}

Buffer MemoryPool::allocate(size_t size) {
  Buffer buffer = reserve(size);
  if (const auto fence = buffer.take_last_use()) fence->wait();
  return buffer;
}

Buffer MemoryPool::reserve(size_t size) {
  if (size >= kImpossibleSize) throw no_room(size);
  Block block;
  std::unique_lock lock(mutex_);
  const bool is_pooled = caches(size) && !closed_;
  lock.unlock();
  if (is_pooled && take_idle(size, true, block)) return {shared_from_this(), block, size};
  block.capacity = std::max<size_t>(size, 1);
  if (is_pooled) {
    block.capacity = choose_capacity(block.capacity);
    // The new block takes the place of these, so the pool stops growing.
    const size_t smallest = std::max(block.capacity * 2 / 3, kLargeBlock);
    free_idle([&](const Block& idle) {
      const bool is_outgrown = smallest <= idle.capacity && idle.capacity < block.capacity;
      return is_outgrown || idle.missed_fences > kMostMissedFences;
    });
  }
  system_allocate(block);
  if (!block.data) {
    release_idle_memory();  // that of other pipelines too
    system_allocate(block);
  }
  if (!block.data) throw no_room(size);
  held[int(memory_)] += block.capacity;
  return {shared_from_this(), block, size};
}

bool MemoryPool::take_idle(size_t size, bool may_be_busy, Block& block) {
  const size_t largest =
      std::max(round_capacity(size + size / 2 + 1), std::min(4 * size, kLargeBlock));
  std::lock_guard lock(mutex_);
  auto best = idle_.end(), oldest_busy = idle_.end();
  int busy = 0;
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
    if (idle->needs_fence || idle->capacity < size || idle->capacity > largest) continue;
    if (idle->last_use && !idle->last_use->is_reached()) {
      if (busy++ == 0) oldest_busy = idle;
      continue;
    }
    idle->last_use.reset();
    if (best == idle_.end() || idle->capacity <= best->capacity) best = idle;
  }
  // A consumer that lags is waited for, rather than given more memory. A few blocks are busy with
  // no lag at all, since a fence also covers our own batches, so small ones get some slack.
  const int most_busy = size >= kLargeBlock ? 0 : 3;
  if (best == idle_.end() && may_be_busy && busy > most_busy) best = oldest_busy;
  if (best == idle_.end()) return false;
  block = *best;
  idle_.erase(best);
  return true;
}

// It may be called on any thread and in the middle of a capture, so it makes no fence.
void MemoryPool::take_back(Block block) noexcept {
  if (is_inherited()) return memory_ == Memory::kHost ? system_free(block) : void();
  block.needs_fence &= memory_ != Memory::kHost;
  has_dropped_blocks |= block.needs_fence;
  if (caches(block.capacity)) {
    std::lock_guard lock(mutex_);
    if (!closed_) {
      if (!std::exchange(is_listed_, true)) add_to_list(weak_from_this());
      return idle_.push_back(std::move(block));
    }
  }
  block.needs_fence ? ThreadPool::wait_long([&] { system_free(block); }) : system_free(block);
}

void MemoryPool::fence_dropped(bool is_safe) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<Fence> fence;
  for (Block& block : idle_) {
    if (!block.needs_fence) continue;
    try {
      if (is_safe && !fence) fence = std::make_shared<Fence>(gpu_);
    } catch (const std::runtime_error&) {
      is_safe = false;  // the batch that is asked for does not depend on it
    }
    if (fence) {
      block.needs_fence = false, block.missed_fences = 0, block.last_use = fence;
    } else {
      ++block.missed_fences;
    }
  }
}

void MemoryPool::close() {
  {
    std::lock_guard lock(mutex_);
    closed_ = true;
  }
  free_idle(any_block);
}

template <class IsUnwanted>
void MemoryPool::free_idle(IsUnwanted is_unwanted) {
  std::vector<Block> unwanted;
  {
    std::lock_guard lock(mutex_);
    const auto kept_end =
        std::stable_partition(idle_.begin(), idle_.end(), std::not_fn(is_unwanted));
    unwanted.assign(kept_end, idle_.end());
    idle_.erase(kept_end, idle_.end());
  }
  for (const Block& block : unwanted) system_free(block);
}

// It leaves the block without data if there is no room.
void MemoryPool::system_allocate(Block& block) {
  void* data = nullptr;
  if (memory_ == Memory::kHost) {
    if (caches(block.capacity)) {
      block.data = map_pages(block.capacity);
    } else if (posix_memalign(&data, 64, block.capacity) == 0) {
      block.data = static_cast<char*>(data);
    }
    return;
  }
  const Gpu::Scope scope(*gpu_);
  if (memory_ == Memory::kPinned && block.capacity >= kOwnPagesSize && !exact_allocations() &&
      gpu_->reaches_locked_pages() && (block.data = map_locked_pages(block.capacity))) {
    block.has_own_pages = true;
    return;
  }
  cuda::Address address = 0;
  const cuda::Result result = memory_ == Memory::kDevice
                                  ? driver().memory_allocate(&address, block.capacity)
                                  : driver().pinned_allocate(&data, block.capacity, 0);
  if (result == cuda::kOutOfMemory) return;
  cuda::check(result, "allocate memory");
  block.data = address ? reinterpret_cast<char*>(address) : static_cast<char*>(data);
}

void MemoryPool::system_free(const Block& block) noexcept {
  held[int(memory_)] -= block.capacity;
  if (memory_ == Memory::kHost) {
    caches(block.capacity) ? void(munmap(block.data, block.capacity)) : std::free(block.data);
    return;
  }
  // Without a fence, it is the driver that waits for the work on the block. That ends no capture.
  if (block.last_use) block.last_use->wait();
  const Gpu::Scope scope(*gpu_);
  if (memory_ == Memory::kDevice) {
    driver().memory_free(reinterpret_cast<cuda::Address>(block.data));
  } else if (block.has_own_pages) {
    driver().unlock_pages(block.data);
    munmap(block.data, block.capacity);
  } else {
    driver().pinned_free(block.data);
  }
}

}  // namespace headrace
