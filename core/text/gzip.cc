#include "core/text/gzip.h"

#include <libdeflate.h>

#include <cstdint>
#include <cstring>

namespace stepscope {

std::string Gzip(std::string_view bytes) {
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(1);
  std::string compressed(
      libdeflate_gzip_compress_bound(compressor, bytes.size()), '\0');
  compressed.resize(libdeflate_gzip_compress(compressor, bytes.data(),
                                             bytes.size(), compressed.data(),
                                             compressed.size()));
  libdeflate_free_compressor(compressor);
  compressed.shrink_to_fit();
  return compressed;
}

std::optional<std::string> Gunzip(std::string_view compressed) {
  // A member ends with its size.
  uint32_t size = 0;
  if (compressed.size() < sizeof(size)) return std::nullopt;
  std::memcpy(&size, &compressed[compressed.size() - sizeof(size)],
              sizeof(size));
  std::string bytes(size, '\0');
  libdeflate_decompressor* decompressor = libdeflate_alloc_decompressor();
  const libdeflate_result result = libdeflate_gzip_decompress(
      decompressor, compressed.data(), compressed.size(), bytes.data(), size,
      nullptr);
  libdeflate_free_decompressor(decompressor);
  if (result != LIBDEFLATE_SUCCESS) return std::nullopt;
  return bytes;
}

}  // namespace stepscope
