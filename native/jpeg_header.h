#pragma once

#include <cstddef>

#include "kernels/common.cuh"

namespace headrace {

enum class JpegKind : i32 {
  kOtherFormat,
  kBroken,
  kBaseline,  // the GPU decoder takes it
  kEightBit,  // libjpeg takes it
  kExotic,    // 12-bit or lossless
};

// What lies before a JPEG file's first scan. The pointers lead into the file.
struct JpegHeader {
  struct Component {
    i32 id, across, down;
    i32 quantization, dc_table, ac_table;
  };

  struct Quantization {
    const u8* values = nullptr;
    bool wide = false;
  };

  JpegKind kind = JpegKind::kOtherFormat;
  const char* note = "";  // what is broken, or what keeps the file off the GPU

  const u8* data = nullptr;
  size_t size = 0;  // without what follows the image
  size_t scan_offset = 0;
  bool has_end_marker = false;

  i32 height = 0, width = 0, components = 0, precision = 0;
  i32 orientation = 1;
  i32 restart_interval = 0;
  Component component[4] = {};
  Quantization quantization[4];
  const u8* huffman[2][4] = {};  // DC and AC: 16 counts, then the symbols
};

JpegHeader read_jpeg_header(const u8* data, size_t size);

}  // namespace headrace
