#include "video_clips.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace headrace {
namespace {

// The bytes of a run. Adding a packet's offset to `origin` gives its address.
struct RunBytes {
  std::unique_ptr<char[]> bytes;
  i64 origin = 0;
};

RunBytes read_run(const File& file, i64 file_size, const PacketRun& run) {
  i64 first = file_size, end = 0;
  for (size_t i = 0; i < run.offsets.size(); ++i) {
    first = lesser(first, run.offsets[i]), end = greater(end, run.offsets[i] + run.sizes[i]);
  }
  if (first < 0 || end < first || end > file_size) throw BadData("the data is cut off");
  RunBytes read{std::unique_ptr<char[]>(new char[end - first])};
  file.read(first, read.bytes.get(), end - first);
  read.origin = reinterpret_cast<i64>(read.bytes.get()) - first;
  return read;
}

bool are_same(const FileStamp& a, const FileStamp& b) {
  return a.size == b.size && a.modified == b.modified && a.changed == b.changed;
}

i64 coded_size(const ClipJob& job) {
  i64 size = 0;
  for (const PacketRun& run : job.runs)
    size = std::reduce(run.sizes.begin(), run.sizes.end(), size);
  return size;
}

}  // namespace

// If PyAV's log is on, FFmpeg asks for the GIL, and an exiting Python then unwinds the thread. With
// `noexcept` it sleeps instead (see `let_late_threads_sleep`), where the pool would abort.
class ClipDecoders::Decoder {
 public:
  explicit Decoder(std::shared_ptr<const StreamSetup> setup)
      : setup_(std::move(setup)), av_(setup_->library) {}
  Decoder(const Decoder&) = delete;

  ~Decoder() {
    av_.av_frame_free(&frame_);
    av_.av_packet_free(&packet_);
    av_.avcodec_free_context(&context_);
  }

  const StreamSetup& setup() const { return *setup_; }

  bool open() noexcept {
    const libavcodec::Codec* codec = av_.avcodec_find_decoder_by_name(setup_->decoder.c_str());
    context_ = av_.avcodec_alloc_context3(codec);
    packet_ = av_.av_packet_alloc(), frame_ = av_.av_frame_alloc();
    if (!codec || !context_ || !packet_ || !frame_ || !set_extradata()) return false;
    for (const auto& [name, value] : setup_->options) {
      if (av_.av_opt_set(context_, name.c_str(), value.c_str(), 0) < 0) return false;
    }
    return av_.avcodec_open2(context_, codec, nullptr) >= 0;
  }

  // It is reset if it succeeds.
  bool decode(const PacketRun& run, i64 origin) noexcept {
    auto wanted = run.targets.begin();
    for (size_t i = 0; wanted != run.targets.end(); ++i) {
      if (i > run.ranks.size()) return false;
      const bool is_sent = i < run.ranks.size()
                               ? send(origin + run.offsets[i], run.sizes[i], run.ranks[i])
                               : av_.avcodec_send_packet(context_, nullptr) >= 0;
      if (!is_sent) return false;
      int status;
      while ((status = av_.avcodec_receive_frame(context_, frame_)) >= 0) {
        if (frame_->pts < run.first_rank || wanted == run.targets.end()) continue;
        if (frame_->decode_error_flags || frame_->flags & libavcodec::kCorruptFlag) return false;
        if (frame_->pts == wanted->first && !write((wanted++)->second)) return false;
      }
      if (status != libavcodec::kWantsInput && status != libavcodec::kEnd) return false;
    }
    av_.avcodec_flush_buffers(context_);
    return true;
  }

 private:
  // No option sets it, and a context's own layout changes too often.
  bool set_extradata() {
    const std::string& bytes = setup_->extradata;
    if (bytes.empty()) return true;
    libavcodec::Parameters* parameters = av_.avcodec_parameters_alloc();
    bool is_set = false;
    if (parameters && av_.avcodec_parameters_from_context(parameters, context_) >= 0) {
      if (void* room = av_.av_mallocz(bytes.size() + libavcodec::kPadding)) {
        parameters->extradata = static_cast<u8*>(std::memcpy(room, bytes.data(), bytes.size()));
        parameters->extradata_size = bytes.size();
        is_set = av_.avcodec_parameters_to_context(context_, parameters) >= 0;
      }
    }
    av_.avcodec_parameters_free(&parameters);
    return is_set;
  }

  bool send(i64 address, i64 size, i64 rank) {
    if (av_.av_new_packet(packet_, size) < 0) return false;
    std::memcpy(packet_->data, reinterpret_cast<const void*>(address), size);
    packet_->pts = rank;
    const int status = av_.avcodec_send_packet(context_, packet_);
    av_.av_packet_unref(packet_);
    return status >= 0;
  }

  bool write(const std::vector<u64>& targets) const {
    const libavcodec::Frame& frame = *frame_;
    const StreamSetup& expected = *setup_;
    if (frame.height != expected.format.height || frame.width != expected.format.width ||
        frame.format != expected.pixel_format || frame.colorspace != expected.color_space ||
        (frame.color_range == libavcodec::kFullRange) != expected.is_full_range) {
      return false;
    }
    const FramePlanes planes{u64(frame.data[0]), u64(frame.data[1]), u64(frame.data[2]),
                             frame.linesize[0], frame.linesize[1]};
    for (const u64 target : targets) convert_frame({expected.format, planes, target});
    return true;
  }

  const std::shared_ptr<const StreamSetup> setup_;
  const libavcodec::Library& av_;
  libavcodec::Context* context_ = nullptr;
  libavcodec::Packet* packet_ = nullptr;
  libavcodec::Frame* frame_ = nullptr;
};

ClipDecoders::ClipDecoders(size_t most_idle, i64 most_pixels)
    : most_idle_(most_idle), most_pixels_(most_pixels) {}

ClipDecoders::~ClipDecoders() = default;

std::vector<size_t> ClipDecoders::decode(Lane& lane, const std::vector<ClipJob>& jobs) {
  // The largest go first, so that the batch does not wait for one of them at its end.
  std::vector<std::pair<i64, size_t>> order;
  for (const ClipJob& job : jobs) order.emplace_back(-coded_size(job), order.size());
  std::sort(order.begin(), order.end());
  std::vector<u8> is_done(jobs.size());
  lane.for_each_read(jobs.size(), [&](size_t turn) {
    const size_t job = order[turn].second;
    is_done[job] = do_job(jobs[job], lane.resources().threads.size());
  });
  std::vector<size_t> left;
  for (size_t job = 0; job < jobs.size(); ++job) {
    if (!is_done[job]) left.push_back(job);
  }
  return left;
}

bool ClipDecoders::do_job(const ClipJob& job, size_t threads) {
  // All reads go first, since far more threads may wait for storage than there should be decoders.
  std::vector<RunBytes> read(job.runs.size());
  if (!job.path.empty()) {
    try {
      const auto file = files_.get(job.path);
      if (!are_same(file->stamp(), job.stamp)) {
        files_.close();  // the one that is kept may have been replaced
        return false;
      }
      for (size_t i = 0; i < read.size(); ++i)
        read[i] = read_run(*file, job.stamp.size, job.runs[i]);
    } catch (const std::runtime_error&) {
      return false;
    }
  }
  Decoders decoder = take(*job.setup);
  if (decoder.empty() && !decoder.emplace_back(job.setup).open()) return false;
  for (size_t i = 0; i < read.size(); ++i) {
    if (!decoder.front().decode(job.runs[i], read[i].origin)) return false;
  }
  keep(std::move(decoder), threads);
  return true;
}

ClipDecoders::Decoders ClipDecoders::take(const StreamSetup& setup) {
  Decoders taken;
  const std::lock_guard lock(mutex_);
  const auto fits = [&](const Decoder& each) { return &each.setup() == &setup; };
  if (const auto found = std::find_if(idle_.begin(), idle_.end(), fits); found != idle_.end()) {
    taken.splice(taken.end(), idle_, found);
  }
  return taken;
}

void ClipDecoders::keep(Decoders decoder, size_t threads) {
  Decoders surplus;  // they are freed outside the lock
  const std::lock_guard lock(mutex_);
  idle_.splice(idle_.begin(), decoder);
  size_t count = 0;
  i64 pixels = 0;
  const auto is_beyond = [&](const Decoder& each) {
    pixels += i64(each.setup().format.height) * each.setup().format.width;
    return ++count > threads && (count > most_idle_ || pixels > most_pixels_);
  };
  surplus.splice(surplus.end(), idle_, std::find_if(idle_.begin(), idle_.end(), is_beyond),
                 idle_.end());
}

void ClipDecoders::close() {
  files_.close();
  Decoders all;
  const std::lock_guard lock(mutex_);
  all.swap(idle_);
}

size_t ClipDecoders::idle_count() {
  const std::lock_guard lock(mutex_);
  return idle_.size();
}

}  // namespace headrace
