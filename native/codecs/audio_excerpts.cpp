#include "audio_excerpts.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "riff.h"
#include "wav.h"

namespace headrace {
namespace {

constexpr i64 kLeastRead = 1 << 12, kSmallFile = 1 << 16;
// Of the notes and pictures around the sound.
constexpr i64 kLongestTags = 1 << 20;
constexpr size_t kMostStrayBytes = 1024;  // as in framing.py

// A segment's samples: at least one, and none beyond the recording. decode_audio.py rounds alike.
struct SampleRange {
  i64 start, end;

  SampleRange(Segment segment, i64 rate, i64 length) {
    const double first = std::floor(segment.offset * rate);
    start = std::min<double>(first, length - 1);
    end = std::clamp<double>(first + std::floor(segment.duration * rate), start + 1, length);
  }
};

void append(std::string& file, const ChunkedBytes::Fetch& fetch, i64 offset, i64 count) {
  file.resize(file.size() + count);
  fetch(offset, file.data() + file.size() - count, count);
}

std::string text_at(ChunkedBytes& file, i64 offset, i64 count) {
  return count ? std::string(file.at(offset, count), count) : "";
}

void put_size(std::string& file, size_t at, i64 size) {
  const u32 value = std::clamp<i64>(size, 0, UINT32_MAX);
  std::memcpy(file.data() + at, &value, sizeof(value));
}

// Integers, floats, A-law and mu-law. It is 0 for the encodings that pack samples into blocks.
i64 bytes_for_each_sample(ChunkedBytes& file, i64 format, i64 size) {
  u32 encoding = file.get<u16>(format);
  if (encoding == 0xFFFE && size >= 40) encoding = file.get<u16>(format + 24);
  const i64 block = file.get<u16>(format + 2) * ceil_div<i64>(file.get<u16>(format + 14), 8);
  const bool is_plain = encoding == 1 || encoding == 3 || encoding == 6 || encoding == 7;
  return is_plain && block == file.get<u16>(format + 12) ? block : 0;
}

}  // namespace

std::optional<WavLayout> WavLayout::of(ChunkedBytes& file) {
  if (!file.holds(0, kSmallFile)) return std::nullopt;
  const std::string form = text_at(file, 0, 4);
  if ((form != "RIFF" && form != "RF64") || text_at(file, 8, 4) != "WAVE") return std::nullopt;
  WavLayout wav;
  i64 start = kRiffHeaderSize, size = 0, long_sizes = 0;
  for (;; start += size + size % 2) {
    if (start > kLongestTags || !file.holds(start, 8 + 40)) return std::nullopt;
    const std::string name = text_at(file, start, 4);
    size = file.get<u32>(start + 4), start += 8;
    if (name == "data") break;
    if (name == "ds64" && size >= 16 && form == "RF64") long_sizes = start;
    if (name == "fmt " && size >= 16) {
      wav.block_ = bytes_for_each_sample(file, start, size), wav.rate_ = file.get<i32>(start + 4);
    }
  }
  if (!wav.block_ || wav.rate_ <= 0 || holds_compressed_sound(file.at(start, 4), 4)) {
    return std::nullopt;
  }

  // wav.py has the same rules for sizes that are left open, or that count the header too.
  const i64 rest = file.size() - start;
  const i64 whole = long_sizes ? file.get<i64>(long_sizes) : file.get<u32>(4);
  if (long_sizes) size = file.get<i64>(long_sizes + 8);
  wav.states_size_ = size > 0 && (long_sizes || size <= rest || (-size & INT32_MAX) > 1 << 16);
  if (!wav.states_size_) {
    size = rest;
  } else if (size > rest || rest - size > kLongestTags || size == whole || size - 8 == whole) {
    return std::nullopt;
  }
  if (size < wav.block_) return std::nullopt;
  wav.sound_size_ = size;
  wav.head_ = text_at(file, 0, start);
  wav.trailer_ = text_at(file, start + size, rest - size);
  // An excerpt is short enough for plain WAV. `cut` adds its sound to the size of the whole.
  wav.head_.replace(0, 4, "RIFF");
  if (long_sizes) wav.head_.replace(long_sizes - 8, 4, "JUNK");
  put_size(wav.head_, 4, wav.states_size_ ? std::clamp<i64>(whole, 0, INT64_MAX) - size : start);
  return wav;
}

std::optional<Excerpt> WavLayout::cut(const ChunkedBytes::Fetch& fetch, Segment segment) const {
  const i64 length = sound_size_ / block_;
  SampleRange range(segment, rate_, length);
  // Without a size, the last bytes may be tags. The decoder finds them, if it gets all of these.
  const i64 surely_sound = states_size_ ? length : (sound_size_ - kSmallFile / 4) / block_;
  const bool stays_open = range.end > surely_sound;
  if (stays_open) range.start = std::clamp<i64>(range.start, 0, greater<i64>(surely_sound, 0));
  // Even numbers of samples are left out, so that a byte of padding stays as it is.
  const i64 skipped = range.start & ~1, dropped = stays_open ? 0 : (length - range.end) & ~1;
  const i64 size = sound_size_ - (skipped + dropped) * block_;
  if (size > INT32_MAX) return std::nullopt;
  // tails.py judges filling by its place in the file, and a few stray bytes by the sound's end.
  const size_t padding = sound_size_ % 2;
  const bool is_filled = trailer_.find_first_of("\0\xff", padding, 2) == padding;
  if (is_filled && !dropped) return std::nullopt;
  const bool is_left_out = dropped && (is_filled || trailer_.size() <= kMostStrayBytes);
  const std::string_view trailer = is_left_out ? std::string_view() : trailer_;

  Excerpt excerpt{head_, skipped};
  excerpt.file.reserve(head_.size() + size + trailer.size());
  put_size(excerpt.file, 4, little_endian(reinterpret_cast<const u8*>(&head_[4]), 4) + size);
  put_size(excerpt.file, head_.size() - 4, stays_open ? UINT32_MAX : size);
  append(excerpt.file, fetch, head_.size() + skipped * block_, size);
  excerpt.file += trailer;
  return excerpt;
}

// In files that were joined, a seek would find the wrong frame. Their last frame does not fit the
// header, unless they are equally long. Then they have too many bytes, or frames out of order.
std::optional<FlacLayout> FlacLayout::of(ChunkedBytes& file) {
  constexpr i64 kStretches = 3;
  FlacLayout flac(file);
  const FlacStream& stream = flac.stream_;
  if (!stream.channels || !stream.first.count) return std::nullopt;
  const i64 begin = stream.first.byte;
  const auto last = stream.find_last(file, greater(begin, file.size() - kLongestTags), file.size());
  if (!last || last->done + last->count != stream.length || !stream.could_reach(*last)) {
    return std::nullopt;
  }
  flac.landmarks_ = {stream.first};
  for (i64 i = 1; i < kStretches; ++i) {
    const i64 byte = begin + (last->byte - begin) * i / kStretches;
    const std::optional<FlacPlace> found = stream.find_first(file, byte, last->byte);
    if (!found || found->done <= flac.landmarks_.back().done || found->done >= last->done ||
        !stream.could_reach(*found)) {
      return std::nullopt;
    }
    flac.landmarks_.push_back(*found);
  }
  flac.landmarks_.push_back(*last);
  return flac;
}

std::optional<Excerpt> FlacLayout::cut(const ChunkedBytes::Fetch& fetch, Segment segment) const {
  const SampleRange range(segment, stream_.rate, stream_.length);
  const auto after = std::find_if(landmarks_.begin(), landmarks_.end(),
                                  [&](const FlacPlace& place) { return place.done > range.start; });
  const i64 near = greater(4 * stream_.first.count, (range.end - range.start) / 4);
  FlacPlace first = after[-1];
  if (after != landmarks_.end()) {
    ChunkedBytes file(fetch, size_, kLeastRead);
    bool is_ordered = true;
    first = stream_.seek(file, first, *after, range.start, near, is_ordered);
    if (!is_ordered) return std::nullopt;
  }

  // Reads a little more than the mean bit rate suggests, until a frame starts after the segment.
  Excerpt excerpt{stream_.header_after(first.done), first.done};
  const i64 header_size = excerpt.file.size();
  const double sample_bytes = double(landmarks_.back().byte) / landmarks_.back().done;
  for (i64 at = first.byte, reached = first.done; at < size_ && reached < range.end;) {
    // The search ends further away only where silence takes few bytes.
    const i64 missing = range.end - greater(reached, range.start - near);
    const double likely = 1.125 * sample_bytes * missing + stream_.window();
    const i64 count = std::min<double>(size_ - at, std::max(likely, (at - first.byte) / 4.0));
    append(excerpt.file, fetch, at, count);
    at += count;
    ChunkedBytes so_far(excerpt.file.data(), excerpt.file.size());
    if (const auto last = stream_.find_last(so_far, header_size, so_far.size())) {
      reached = last->done;
    }
  }
  return excerpt;
}

RecordingLayout::RecordingLayout(const ChunkedBytes::Fetch& fetch, i64 size) {
  ChunkedBytes file(fetch, size, kLeastRead);
  if (!(wav_ = WavLayout::of(file))) flac_ = FlacLayout::of(file);
}

std::optional<Excerpt> RecordingLayout::cut(const ChunkedBytes::Fetch& fetch,
                                            Segment segment) const {
  return wav_ ? wav_->cut(fetch, segment) : flac_ ? flac_->cut(fetch, segment) : std::nullopt;
}

bool is_worth_cutting(i64 size, Segment segment) {
  constexpr double kUsualBytesPerSecond = 48000;
  return size > kSmallFile + (segment.offset ? 0 : segment.duration * kUsualBytesPerSecond);
}

ReadBatch read_excerpts(Lane& lane, Memory memory, size_t count,
                        const std::function<std::string(size_t)>& path_of, const Segment* segments,
                        i64* sizes, i64* skipped) {
  std::vector<std::optional<Excerpt>> excerpts(count);
  const auto open = [&](size_t i) {
    auto file = std::make_unique<const File>(path_of(i));
    if (file->stamp().size != sizes[i]) throw BadData("the file changed while it was being read");
    return file;
  };
  SamplePasses passes(lane, count);
  std::fill_n(sizes, count, 0);
  std::fill_n(skipped, count, 0);
  passes.run([&](size_t i) {
    if (!is_worth_cutting(sizes[i] = measure_file(path_of(i)), segments[i])) return;
    const auto file = open(i);
    const auto fetch = [&](i64 offset, char* target, i64 size) {
      file->read(offset, target, size);
    };
    excerpts[i] = RecordingLayout(fetch, sizes[i]).cut(fetch, segments[i]);
    if (excerpts[i]) sizes[i] = excerpts[i]->file.size(), skipped[i] = excerpts[i]->skipped;
  });
  ReadBatch batch;
  const Output& output = batch.outputs.emplace_back(lane, memory, sizes, count);
  passes.run([&](size_t i) {
    if (!excerpts[i]) return open(i)->read(0, output.sample(i), sizes[i]);
    std::memcpy(output.sample(i), excerpts[i]->file.data(), sizes[i]);
  });
  batch.failures = passes.failures();
  return batch;
}

}  // namespace headrace
