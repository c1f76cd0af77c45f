#include "core/text/gzip.h"

#include <libdeflate.h>

namespace stepscope {

std::string Gzip(std::string_view bytes) {
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(1);
  std::string packed(libdeflate_gzip_compress_bound(compressor, bytes.size()),
                     '\0');
  packed.resize(libdeflate_gzip_compress(compressor, bytes.data(), bytes.size(),
                                         packed.data(), packed.size()));
  libdeflate_free_compressor(compressor);
  packed.shrink_to_fit();
  return packed;
}

}  // namespace stepscope
