#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace headrace {

// The threads that do a pipeline's CPU work. Several batches may use them at once.
class ThreadPool {
 public:
  // With no threads, loops run on their caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  size_t size() const { return size_; }

  // Runs body(0) to body(count - 1) and waits. Loops with a lower `rank` go first, so the batch
  // that is due next is not held up by later ones. Rethrows the first exception.
  void for_each(size_t count, int64_t rank, const std::function<void(size_t)>& body);

 private:
  struct Loop {
    const std::function<void(size_t)>& body;
    int64_t rank;
    size_t count, next = 0, finished = 0;
    std::exception_ptr error = nullptr;
    std::condition_variable done = {};
  };

  struct State {
    std::mutex mutex;
    std::condition_variable work;
    std::vector<Loop*> loops;  // by rank
    std::vector<std::thread> threads;
    bool stopping = false;
  };

  void serve();
  void stop();

  const size_t size_;
  const pid_t process_;
  std::unique_ptr<State> state_;
};

}  // namespace headrace
