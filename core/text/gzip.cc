#include "core/text/gzip.h"

#include <libdeflate.h>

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

}  // namespace stepscope
