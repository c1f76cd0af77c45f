// Reads a file of any known format, compressed or not.
#ifndef STEPSCOPE_CLIENT_CLI_FILES_PROFILE_FILE_H_
#define STEPSCOPE_CLIENT_CLI_FILES_PROFILE_FILE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/files/format.h"
#include "client/cli/files/streamed_file.h"

namespace stepscope::cli {

inline constexpr size_t kDefaultMaxFileBytes = size_t{4} << 30;

struct ProfileFile {
  Content content = Content::kUnknown;
  // A message in binary, or a profiler's file unpacked. Empty if the content is
  // unknown or was not wanted.
  std::string payload;
  std::string_view profiler = {};  // The name of a kOtherProfiler.
  // If `payload` is only the head of a large trace of PyTorch.
  std::shared_ptr<StreamedFile> rest = {};
};

// Reads only the start of a file whose content is unknown or not `wanted`. A
// message that is read is checked too, and the error names the file.
absl::StatusOr<ProfileFile> ReadProfileFile(
    const std::string& path, size_t max_bytes = kDefaultMaxFileBytes,
    absl::FunctionRef<bool(Content)> wanted = [](Content) { return true; });

// `status`, with the path in front of its message.
absl::Status InFile(const std::string& path, const absl::Status& status);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_PROFILE_FILE_H_
