#include "runs.h"

#include <algorithm>

namespace headrace {
namespace {

// Frameworks want this of the GPU memory that they adopt.
constexpr u64 kOutputAlignment = 64;
constexpr char kClosed[] = "the pipeline was closed";

}  // namespace

Run::Run(const Recording& recording, size_t index, i64 step, bool times_stages)
    : first_step(step),
      steps(lesser(recording.steps_in_run, recording.steps - index * recording.steps_in_run)),
      is_timed(times_stages),
      counts(steps),
      recording_(recording),
      index_(index) {}

void Run::wait_for_gpu(Lane& lane) {
  if (!lane.has_queued_work()) return;
  timeline.mark(Timeline::kWaitingForGpu);
  lane.wait();
}

void Run::do_entries(Lane& lane, RunMemory& memory) {
  i32 stage = Timeline::kBetweenStages;
  for (const Recording::Entry& entry : recording_.entries()) {
    const size_t* bounds = &entry.step_bounds[index_ * recording_.steps_in_run];
    if (bounds[steps] > bounds[0]) {
      if (entry.stage != stage) {
        if (is_timed) wait_for_gpu(lane);
        timeline.mark(stage = entry.stage);
      }
      Part part(lane, memory, bounds, counts);
      entry.work(part);
    }
    for (const size_t slab : entry.releases) memory.release(slab);
  }
}

void Run::take_outputs(Lane& lane, RunMemory& memory) {
  outputs.resize(steps);
  for (const Samples& whole : recording_.outputs()) {
    const size_t size = whole.shapes.samples / recording_.steps;
    for (i64 step = 0; step < steps; ++step) {
      const Samples own = whole.part((index_ * recording_.steps_in_run + step) * size, size);
      const u64 address = memory.resolve(own.address, own.bytes());
      Output& output = outputs[step].emplace_back(Output{memory.buffer_at(own.address), address});
      if (address % kOutputAlignment == 0) continue;
      output.buffer = std::make_shared<Buffer>(lane.queue().allocate_output(own.bytes()));
      output.address = reinterpret_cast<u64>(output.buffer->data());
      lane.queue().copy(output.buffer->data(), reinterpret_cast<void*>(address), own.bytes());
    }
  }
}

void Run::perform(Lane& lane) noexcept {
  const Gpu::Scope scope(*lane.resources().gpu);
  waits = -lane.queue().waits(), launches = -lane.queue().launches();
  lane.batch_number = first_step, lane.queues_work = true;
  stream = reinterpret_cast<u64>(lane.stream());
  {
    RunMemory memory(lane, recording_, index_);
    try {
      do_entries(lane, memory);
      take_outputs(lane, memory);
      wait_for_gpu(lane);
    } catch (const std::exception& error) {
      failure = std::string("the run failed: ") + error.what();
    }
    lane.queue().abandon();
  }
  if (!failure.empty()) outputs.clear();
  timeline.mark(Timeline::kBetweenStages);
  lane.queues_work = false;
  waits += lane.queue().waits(), launches += lane.queue().launches();
  end();
}

void Run::give_up(const std::string& reason) {
  failure = reason;
  end();
}

void Run::end() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  ended_.notify_all();
}

bool Run::wait(double seconds) {
  std::unique_lock lock(mutex_);
  return has_ended_ || (seconds > 0 && ended_.wait_for(lock, std::chrono::duration<double>(seconds),
                                                       [&] { return has_ended_; }));
}

void RunQueue::add_and_wait(const std::vector<std::shared_ptr<Run>>& runs) {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& run : runs) {
      const auto is_later = [&](auto& other) { return other->first_step > run->first_step; };
      if (is_stopped_) {
        run->give_up(kClosed);
      } else {
        waiting_.insert(std::find_if(waiting_.begin(), waiting_.end(), is_later), run);
      }
    }
    if (has_allowed_run()) changed_.notify_one();
  }
  constexpr double kHour = 3600;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    while (!(*run)->wait(kHour)) continue;
  }
}

bool RunQueue::has_allowed_run() const {
  return !waiting_.empty() && waiting_.front()->first_step <= allowed_;
}

std::shared_ptr<Run> RunQueue::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_stopped_ || has_allowed_run(); });
  if (is_stopped_) return nullptr;
  std::shared_ptr<Run> run = std::move(waiting_.front());
  waiting_.pop_front();
  if (has_allowed_run()) changed_.notify_one();
  return run;
}

void RunQueue::serve(Lane& lane) {
  while (const std::shared_ptr<Run> run = next()) {
    run->perform(lane);
    if (!run->failure.empty()) note_failure(run->first_step + run->steps);
  }
}

void RunQueue::note_failure(i64 end) {
  const std::lock_guard lock(mutex_);
  end_of_failures_ = greater<i64>(end_of_failures_, end);
}

void RunQueue::allow_until(i64 step) {
  const std::lock_guard lock(mutex_);
  allowed_ = greater(allowed_, step);
  if (has_allowed_run()) changed_.notify_one();
}

void RunQueue::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  for (const auto& run : std::exchange(waiting_, {})) run->give_up(kClosed);
  changed_.notify_all();
}

}  // namespace headrace
