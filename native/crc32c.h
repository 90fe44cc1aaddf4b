#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

// The Castagnoli checksum.
uint32_t crc32c(const char* data, size_t size);

}  // namespace headrace
