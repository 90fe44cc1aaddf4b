#include "part.h"

#include <algorithm>

#include "copy.h"

namespace headrace {

u64 RunMemory::resolve(u64 address, u64 size) {
  if (!is_planned(address)) return address;
  const auto [index, offset] = recording_.locate(address);
  const Recording::Slab& slab = recording_.slabs()[index];
  const u64 begin = slab.bounds[run_], end = slab.bounds[run_ + 1];
  if (offset < begin || offset + size > end) throw NotRecordable("a sample is another run's");
  std::shared_ptr<Buffer>& buffer = buffers_[index];
  if (!buffer) {
    GpuQueue& queue = lane_.queue();
    buffer = std::make_shared<Buffer>(slab.is_output ? queue.allocate_output(end - begin)
                                                     : queue.memory().allocate(end - begin));
    if (slab.is_picked()) gather(slab, reinterpret_cast<u64>(buffer->data()));
  }
  return reinterpret_cast<u64>(buffer->data()) + (offset - begin);
}

void RunMemory::gather(const Recording::Slab& slab, u64 target) {
  const std::vector<u64>& offsets = slab.pick_offsets;
  const u64 begin = slab.bounds[run_], end = slab.bounds[run_ + 1];
  std::vector<Copy> copies;
  size_t i = std::lower_bound(offsets.begin(), offsets.end(), begin) - offsets.begin();
  for (; offsets[i] < end; ++i) {
    if (const u64 size = offsets[i + 1] - offsets[i]) {
      copies.push_back({target + (offsets[i] - begin), resolve(slab.picks[i], size), size});
    }
  }
  gather_on_gpu(lane_, copies.data(), copies.size());
}

u64 RunMemory::resolve_in_place(u64 address, u64 size) {
  const auto [index, offset] = recording_.locate(address);
  return resolve(recording_.slabs()[index].find_pick(offset, size), size);
}

const std::shared_ptr<Buffer>& RunMemory::buffer_at(u64 address) const {
  return buffers_[recording_.locate(address).slab];
}

void RunMemory::release(size_t slab) {
  const std::shared_ptr<Buffer> buffer = std::move(buffers_[slab]);
  if (buffer && lane_.has_queued_work()) lane_.queue().memory().release(std::move(*buffer));
}

Counts& Part::counts(size_t i) {
  if (!step_counts_) return lane.counts;
  size_t step = 0;
  while (step_bounds_[step + 1] <= first + i) ++step;
  return step_counts_[step];
}

Samples Part::packed(const Samples& batch) {
  if (batch.scattered) throw std::logic_error("the samples do not lie back to back");
  Samples own = batch.part(first, count);
  if (is_planned(own.address)) own.address = resolve(own.address, own.bytes());
  return own;
}

Samples Part::in_place(const Samples& batch) {
  if (batch.scattered) {
    return {0, batch.shapes.part(first, count), batch.type, false, batch.scattered + first};
  }
  if (!is_planned(batch.address)) return packed(batch);
  Samples own = batch.part(first, count);
  std::vector<u64>& starts = starts_.emplace_back(own.starts());
  const u64 itemsize = size_of(own.type);
  for (size_t i = 0; i < count; ++i) {
    starts[i] = memory_->resolve_in_place(starts[i], own.shapes.elements(i) * itemsize);
    if (!starts[i] || starts[i] % itemsize) return packed(batch);
  }
  own.address = starts.front(), own.scattered = starts.data();
  return own;
}

}  // namespace headrace
