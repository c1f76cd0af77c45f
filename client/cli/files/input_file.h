// The bytes of a file or pipe, compressed with gzip or zstd or not.
#ifndef STEPSCOPE_CLIENT_CLI_FILES_INPUT_FILE_H_
#define STEPSCOPE_CLIENT_CLI_FILES_INPUT_FILE_H_

#include <zlib.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/files/zstd_stream.h"

namespace stepscope::cli {

// The error for a file that passes --max-file-bytes.
absl::Status FileTooLarge(size_t max_bytes);

class InputFile {
 public:
  // Reads up to `head_bytes` at once. `path` may be kStandardInput.
  InputFile(const std::string& path, size_t head_bytes);

  // As much as could be read, so that a broken file can still be recognised.
  std::string_view head() const { return head_; }
  const absl::Status& status() const { return status_; }
  size_t size_on_disk() const { return size_on_disk_; }

  // All of it, in little more memory than its size. RESOURCE_EXHAUSTED if that
  // is over `max_bytes`.
  absl::StatusOr<std::string> ReadAll(size_t max_bytes) &&;

  // Appends what comes next, until `bytes` has that `size` or the file ends.
  void Fill(std::string& bytes, size_t size);

 private:
  // Through zlib, which passes on what is not gzip as it is.
  size_t ReadFile(std::span<char> out);

  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
  std::optional<ZstdStream> zstd_;
  size_t size_on_disk_ = 0;  // 0 for a pipe.
  std::string head_;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_INPUT_FILE_H_
