// Decompression under a cap.
#ifndef STEPSCOPE_SERVICE_INGEST_DECOMPRESS_H_
#define STEPSCOPE_SERVICE_INGEST_DECOMPRESS_H_

#include <cstddef>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/import/compression.h"  // IWYU pragma: export

namespace stepscope {

// Only a guess: the size that data states can be wrong, and covers one gzip
// member or zstd frame only.
size_t GuessDecompressedBytes(std::string_view compressed);

// Unpacks gzip, zstd, or else zlib data, to where `make_room(bytes)` last said,
// and returns its size. That is never asked for more than `max_bytes`, nor to
// keep its contents. The errors, for the caller to word, are RESOURCE_EXHAUSTED
// for more than that, and INVALID_ARGUMENT for damage.
absl::StatusOr<size_t> Decompress(std::string_view compressed, size_t max_bytes,
                                  absl::FunctionRef<char*(size_t)> make_room);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_DECOMPRESS_H_
