#include "thread_pool.h"

#include <unistd.h>

#include <algorithm>

namespace headrace {

ThreadPool::ThreadPool(int threads)
    : size_(threads), process_(getpid()), state_(std::make_unique<State>()) {
  try {
    for (int i = 0; i < threads; ++i) state_->threads.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() == process_) {
    stop();
  } else {
    // A forked child has none of the threads, and would wait for them forever.
    (void)state_.release();
  }
}

void ThreadPool::stop() {
  {
    std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->work.notify_all();
  for (auto& thread : state_->threads) thread.join();
}

void ThreadPool::for_each(size_t count, int64_t rank, const std::function<void(size_t)>& body) {
  if (count == 0 || size_ == 0) {
    for (size_t i = 0; i < count; ++i) body(i);
    return;
  }
  Loop loop{body, rank, count};
  std::unique_lock lock(state_->mutex);
  auto& loops = state_->loops;
  loops.insert(std::find_if(loops.begin(), loops.end(), [&](Loop* l) { return l->rank > rank; }),
               &loop);
  state_->work.notify_all();
  loop.done.wait(lock, [&] { return loop.finished == count; });
  if (loop.error) std::rethrow_exception(loop.error);
}

void ThreadPool::serve() {
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  while (true) {
    state.work.wait(lock, [&] { return state.stopping || !state.loops.empty(); });
    if (state.loops.empty()) return;
    Loop& loop = *state.loops.front();
    // Shares shrink towards the end: few turns at the lock, and the threads finish together.
    const size_t begin = loop.next;
    const size_t end = loop.next += std::max<size_t>(1, (loop.count - begin) / (4 * size_));
    if (end == loop.count) state.loops.erase(state.loops.begin());
    lock.unlock();
    std::exception_ptr error;
    try {
      for (size_t i = begin; i < end; ++i) loop.body(i);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!loop.error) loop.error = error;
    loop.finished += end - begin;
    if (loop.finished == loop.count) loop.done.notify_one();
  }
}

}  // namespace headrace
