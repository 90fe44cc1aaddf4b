#pragma once

#include "decode.h"
#include "kernels/jpeg.cuh"

namespace headrace {

// Decodes JPEG regions with the kernels, as part of one call. A subclass supplies the blocks.
class GpuJpegDecoder {
 public:
  // Queues the copy that handed_back() reads. It must follow the kernels' submission.
  void fetch_status();

  // The samples that did not decode cleanly, once the call has finished.
  std::vector<size_t> handed_back() const;

 protected:
  GpuJpegDecoder(GpuCall& call, const DecodeBatch& batch) : call_(call), batch_(batch) {}

  // Appends to images_, and reserves device memory for sample i. Its region goes to `target`, or
  // else to scratch memory.
  PixelView add_image(size_t i, void* target);

  // Call it when images_ and statuses_ are complete.
  void describe_images();

  // A thread block for each `tile_size` of an image's work.
  template <class Work>
  void launch_over(const char* module, const char* kernel, u32 threads, Work work, u32 tile_size) {
    const u32 tiles = call_.tile(params_.tiles, images_.size(), [&](size_t i) {
      return ceil_div<u64>(work(images_[i]), tile_size);
    });
    call_.launch(module, kernel, tiles, threads, params_);
  }

  void launch_pixels(const char* block_kernel);

  GpuCall& call_;
  const DecodeBatch& batch_;
  std::vector<size_t> samples_;
  std::vector<JpegImage> images_;
  std::vector<JpegStatus> statuses_;
  JpegParams params_{};

 private:
  PixelView reserve_pixels(size_t i, JpegImage& image);

  JpegStatus* final_statuses_ = nullptr;
};

class BaselineDecoder : public GpuJpegDecoder {
 public:
  BaselineDecoder(GpuCall& call, const DecodeBatch& batch);

  PixelView add(size_t i, void* target);

  // Starts copying the files, and queues the kernels.
  void launch();

 private:
  void upload_scans();

  u32 piece_bits_;
};

class ProgressiveDecoder : public GpuJpegDecoder {
 public:
  ProgressiveDecoder(GpuCall& call, const DecodeBatch& batch) : GpuJpegDecoder(call, batch) {}

  PixelView add(size_t i, void* target);
  size_t size() const { return images_.size(); }

  // Reads the coefficients of the image that was added in this place, on any thread.
  void read(size_t index);

  // Starts copying them, and queues the kernels.
  void launch();

 private:
  std::vector<i16*> staging_;
};

}  // namespace headrace
