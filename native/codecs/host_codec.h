// The image formats, other than JPEG, that are read and decoded without Python.
#pragma once

#include <memory>
#include <string>

#include "decode_images.h"

namespace headrace {

struct HostCodec {
  const char* name;

  // `header` has the file's data and size. It fills in the height, the width, the components and
  // the orientation, and clears the note if the GPU can take the file. With false, the format's
  // reader in Python gets the file, or says what is wrong.
  // It may narrow the data to the part that `decode` needs.
  bool (*read_header)(JpegHeader& header);

  // Decodes at least this region of the stored image, and points `pixels` at the region's start.
  // They are kU8 or kU16 with the header's components, unless they are a mask's, and last until the
  // thread's next image. Gives what is wrong with the file, if anything.
  std::string (*decode)(const JpegHeader& header, Region region, const PixelRules& rules,
                        PixelView& pixels);
};

// A file's static HostCodecEntry makes its codec known.
struct HostCodecEntry {
  explicit HostCodecEntry(const HostCodec& codec);
};

// The codec that takes the file, or null.
const HostCodec* read_host_header(JpegHeader& header);

// The folder of the package imagecodecs, whose modules bring the libraries that we call.
void set_codec_folder(const std::string& folder);

// A function of a library that this module of imagecodecs, such as "_webp", is linked to, or null.
void* codec_function(const char* module, const char* name);

template <class Function>
Function* libdeflate(const char* name) {
  if (void* found = codec_function("_deflate", name)) return reinterpret_cast<Function*>(found);
  throw std::runtime_error("PNG and ZIP files need the package imagecodecs, with its libdeflate");
}

inline std::unique_ptr<void, void (*)(void*)> new_libdeflate_decompressor() {
  static const auto create = libdeflate<void*()>("libdeflate_alloc_decompressor");
  static const auto destroy = libdeflate<void(void*)>("libdeflate_free_decompressor");
  if (void* state = create()) return {state, destroy};
  throw std::bad_alloc();
}

}  // namespace headrace
