#pragma once

#include "decode.h"
#include "kernels/jpeg.cuh"

namespace headrace {

// Decodes baseline JPEG regions with the kernels, as part of one call.
class GpuJpegDecoder {
 public:
  GpuJpegDecoder(GpuCall& call, const DecodeBatch& batch) : call_(call), batch_(batch) {}

  // Reserves device memory for sample i, whose region goes to `target`.
  void add(size_t i, void* target);

  // Starts copying the files, and queues the kernels.
  void launch();

  // Queues the copy that handed_back() reads. It must follow the kernels' submission.
  void fetch_status();

  // The samples that did not decode cleanly, once the call has finished.
  std::vector<size_t> handed_back() const;

 private:
  void upload_scans();

  GpuCall& call_;
  const DecodeBatch& batch_;
  std::vector<size_t> samples_;
  std::vector<JpegImage> images_;
  JpegStatus *device_status_ = nullptr, *host_status_ = nullptr;
};

}  // namespace headrace
