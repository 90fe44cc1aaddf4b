// Pools of host, pinned and device memory, and the buffers that they lend.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/gpu.h"

namespace headrace {

enum class Memory { kHost, kPinned, kDevice };

struct OutOfMemory : std::runtime_error {
  using runtime_error::runtime_error;
};

// With HEADRACE_EXACT_ALLOCATIONS=1 every request is an allocation of its own, of just that size,
// so that a sanitizer sees each overrun.
bool exact_allocations();

// Bytes that all pools hold from the system, in use or idle.
size_t bytes_held(Memory memory);

// Has all pools return their idle blocks to the system.
void release_idle_memory();

// A block that another library has let go of may still have work queued on it, on any stream. It
// is reused only behind a fence, which this puts on all such blocks of the GPU. `is_safe` says that
// no CUDA graph is being captured. Blocks that have missed several such calls are freed instead.
void fence_dropped_blocks(int gpu, bool is_safe);

// Since it has last made a fence.
bool this_thread_has_dropped_blocks();

class Fence;
class MemoryPool;

struct Block {
  char* data = nullptr;
  size_t capacity = 0;
  bool needs_fence = false;         // another library may have queued work on it
  int missed_fences = 0;            // since it was dropped
  std::shared_ptr<Fence> last_use;  // after that work, until it is known to be done
  bool has_own_pages = false;       // if it is page-locked: we have mapped it, not the driver
};

// A block on loan from a pool.
class Buffer {
 public:
  Buffer(std::shared_ptr<MemoryPool> pool, Block block, size_t size)
      : pool_(std::move(pool)), block_(std::move(block)), size_(size) {}
  Buffer(Buffer&&) noexcept = default;
  ~Buffer();

  char* data() const { return block_.data; }
  size_t size() const { return size_; }
  size_t capacity() const { return block_.capacity; }

  // Says that another library may queue GPU work on it, which its next user must wait for.
  void mark_shared() { block_.needs_fence = true; }

  // Null, or what must be reached before it is written.
  std::shared_ptr<Fence> take_last_use() { return std::move(block_.last_use); }

 private:
  std::shared_ptr<MemoryPool> pool_;
  Block block_;
  size_t size_;
};

// Keeps released blocks for the next batch. Blocks are aligned to at least 64 bytes.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  MemoryPool(Memory memory, std::shared_ptr<Gpu> gpu);
  ~MemoryPool();

  Buffer allocate(size_t size);

  // Leaves it to the caller to wait for the buffer's last use.
  Buffer reserve(size_t size);

  // Never waits: gives null where allocate() would have to ask the system.
  std::unique_ptr<Buffer> reuse(size_t size);

  // Returns idle blocks to the system now, and each block on loan when it comes back.
  void close();

 private:
  friend class Buffer;
  friend void release_idle_memory();
  friend void fence_dropped_blocks(int gpu, bool is_safe);

  bool is_inherited() const;
  OutOfMemory no_room(size_t size) const;
  bool caches(size_t size) const;
  size_t choose_capacity(size_t size);
  bool take_idle(size_t size, bool may_be_busy, Block& block);
  void take_back(Block block) noexcept;
  void fence_dropped(bool is_safe);
  template <class IsUnwanted>
  void free_idle(IsUnwanted is_unwanted);
  void system_allocate(Block& block);
  void system_free(const Block& block) noexcept;

  const Memory memory_;
  const std::shared_ptr<Gpu> gpu_;
  const unsigned forks_;
  std::mutex mutex_;
  bool is_listed_ = false;
  std::vector<Block> idle_;  // oldest first
  std::atomic<size_t> last_large_size_ = 0;
  bool closed_ = false;
};

}  // namespace headrace
