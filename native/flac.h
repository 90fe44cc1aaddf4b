// Decodes the usual FLAC files (RFC 9639). Speech pipelines spend most of their time on this.
#pragma once

#include <string>

#include "kernels/common.cuh"

namespace headrace {

struct FlacStream {
  i64 length = 0;  // in each channel
  i32 channels = 0, rate = 0, bits = 0;
  size_t first_frame = 0;
};

// Gives no channels for what is not FLAC, has over 24 bits or does not state its length.
FlacStream read_flac_header(const u8* file, size_t size);

// Writes the first `length` values of each channel, interleaved, as kI16, kI32 or kF32. Gives what
// is wrong with the file, if anything is.
std::string decode_flac(const u8* file, size_t size, i64 length, i32 type, void* output);

}  // namespace headrace
