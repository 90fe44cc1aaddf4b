// Reads, decodes and converts a batch's clips on the CPU, without Python.
//
// It only tells whether all went as the index said. Python decodes any other clip again, and
// judges.
#pragma once

#include <list>
#include <map>

#include "io/open_files.h"
#include "libavcodec.h"
#include "video.h"

namespace headrace {

// How to open a decoder for a stream, and what its pictures must be like.
struct StreamSetup {
  libavcodec::Library library;
  std::string decoder, extradata;
  std::map<std::string, std::string> options;
  int pixel_format, color_space;
  bool is_full_range;
  FrameFormat format;
};

// Packets to decode after a reset.
struct PacketRun {
  // Pictures of a lower rank do not count.
  i64 first_rank;
  // Without a file, the offsets are addresses.
  std::vector<i64> ranks, offsets, sizes;
  // For each wanted rank, the addresses to write its frame to.
  std::map<i64, std::vector<u64>> targets;
};

struct ClipJob {
  std::shared_ptr<const StreamSetup> setup;
  std::string path;
  FileStamp stamp;
  std::vector<PacketRun> runs;
};

// Keeps files open, and decoders for the jobs that share a setup.
class ClipDecoders {
 public:
  // The pixels are those of one frame of each. They do not limit it to less than one for a thread.
  ClipDecoders(size_t most_idle, i64 most_pixels);
  ~ClipDecoders();

  // Gives the numbers of the jobs that are not done.
  std::vector<size_t> decode(Lane& lane, const std::vector<ClipJob>& jobs);
  void close();
  size_t idle_count();

 private:
  class Decoder;
  using Decoders = std::list<Decoder>;

  bool do_job(const ClipJob& job, size_t threads);
  // It is empty if none is idle.
  Decoders take(const StreamSetup& setup);
  void keep(Decoders decoder, size_t threads);

  const size_t most_idle_;
  const i64 most_pixels_;
  OpenFiles files_;
  std::mutex mutex_;
  Decoders idle_;  // the longest unused is last
};

}  // namespace headrace
