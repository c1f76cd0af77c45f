#ifndef STEPSCOPE_CLIENT_CLI_FILES_STREAMED_FILE_H_
#define STEPSCOPE_CLIENT_CLI_FILES_STREAMED_FILE_H_

#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "client/cli/files/input_file.h"

namespace stepscope::cli {

// What follows the head of a file, for a reader that takes it piece by piece.
class StreamedFile {
 public:
  StreamedFile(InputFile file, size_t max_bytes);

  // As MoreText::read. A fault ends the text early.
  void Read(std::string& bytes, size_t size);
  // Reads whatever is left, and gives any fault.
  absl::Status Finish();
  // After that, the HashBytes of the whole file.
  uint64_t digest() const { return XXH3_64bits_digest(&hash_); }

 private:
  XXH3_state_t hash_{};
  InputFile file_;
  size_t max_bytes_;
  size_t bytes_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_STREAMED_FILE_H_
