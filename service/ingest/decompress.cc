#include "service/ingest/decompress.h"

#include <libdeflate.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace stepscope {
namespace {

// In one call, the output is the window: a frame cannot ask for more memory.
libdeflate_result DecompressZstd(std::string_view compressed, char* data,
                                 size_t room, size_t& size) {
  size = ZSTD_decompress(data, room, compressed.data(), compressed.size());
  if (ZSTD_isError(size) == 0) return LIBDEFLATE_SUCCESS;
  return ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall
             ? LIBDEFLATE_INSUFFICIENT_SPACE
             : LIBDEFLATE_BAD_DATA;
}

libdeflate_result DecompressInto(std::string_view compressed, char* data,
                                 size_t room, size_t& size) {
  if (IsZstd(compressed)) return DecompressZstd(compressed, data, room, size);
  thread_local const std::unique_ptr<libdeflate_decompressor,
                                     decltype(&libdeflate_free_decompressor)>
      decompressor(libdeflate_alloc_decompressor(),
                   &libdeflate_free_decompressor);
  if (!IsGzip(compressed)) {
    return libdeflate_zlib_decompress(decompressor.get(), compressed.data(),
                                      compressed.size(), data, room, &size);
  }
  // As gzip does, this ignores what follows the last member.
  while (IsGzip(compressed)) {
    size_t read = 0;
    size_t written = 0;
    const libdeflate_result result = libdeflate_gzip_decompress_ex(
        decompressor.get(), compressed.data(), compressed.size(), data + size,
        room - size, &read, &written);
    if (result != LIBDEFLATE_SUCCESS) return result;
    compressed.remove_prefix(read);
    size += written;
  }
  return LIBDEFLATE_SUCCESS;
}

}  // namespace

size_t GuessDecompressedBytes(std::string_view compressed) {
  // Of gzip. Holding zstd to it too keeps a false claim as cheap.
  constexpr size_t kBestRatio = 1032;
  constexpr size_t kUsualRatio = 16;
  uint64_t stated = 0;
  if (IsZstd(compressed)) {
    stated = ZSTD_getFrameContentSize(compressed.data(), compressed.size());
  } else if (uint32_t trailer = 0;
             IsGzip(compressed) && compressed.size() >= sizeof(trailer)) {
    std::memcpy(&trailer,
                compressed.data() + compressed.size() - sizeof(trailer),
                sizeof(trailer));
    stated = trailer;
  }
  const bool plausible =
      stated >= compressed.size() && stated <= kBestRatio * compressed.size();
  return plausible ? stated : kUsualRatio * compressed.size();
}

absl::StatusOr<size_t> Decompress(std::string_view compressed, size_t max_bytes,
                                  absl::FunctionRef<char*(size_t)> make_room) {
  for (size_t room = std::max<size_t>(GuessDecompressedBytes(compressed), 1);;
       room *= 4) {
    room = std::min(room, max_bytes);
    size_t size = 0;
    const libdeflate_result result =
        DecompressInto(compressed, make_room(room), room, size);
    if (result == LIBDEFLATE_SUCCESS) return size;
    if (result != LIBDEFLATE_INSUFFICIENT_SPACE)
      return absl::InvalidArgumentError("damaged");
    if (room == max_bytes) return absl::ResourceExhaustedError("too large");
  }
}

}  // namespace stepscope
