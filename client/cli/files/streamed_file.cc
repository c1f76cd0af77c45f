#include "client/cli/files/streamed_file.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/base/status_macros.h"

namespace stepscope::cli {

StreamedFile::StreamedFile(InputFile file, size_t max_bytes)
    : file_(std::move(file)),
      max_bytes_(max_bytes),
      bytes_(file_.head().size()) {
  XXH3_64bits_reset(&hash_);
  XXH3_64bits_update(&hash_, file_.head().data(), bytes_);
}

void StreamedFile::Read(std::string& bytes, size_t size) {
  if (bytes_ > max_bytes_) return;
  const size_t start = bytes.size();
  // One byte more tells a file that is too large.
  file_.Fill(bytes,
             start + std::min(size - start - 1, max_bytes_ - bytes_) + 1);
  bytes_ += bytes.size() - start;
  XXH3_64bits_update(&hash_, bytes.data() + start, bytes.size() - start);
}

absl::Status StreamedFile::Finish() {
  constexpr size_t kPieceBytes = 1 << 20;
  std::string piece;
  do {
    piece.clear();
    Read(piece, kPieceBytes);
  } while (!piece.empty());
  RETURN_IF_ERROR(file_.status());
  return bytes_ > max_bytes_ ? FileTooLarge(max_bytes_) : absl::OkStatus();
}

}  // namespace stepscope::cli
