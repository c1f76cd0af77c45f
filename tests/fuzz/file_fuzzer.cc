// The input is a file that is given to `stepscope push`, in any format.

#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/cli/files/profile_file.h"
#include "tests/fuzz/fuzzer.h"

namespace stepscope::fuzz {

void TestInput(std::string_view input) {
  static const int kFile = memfd_create("input", 0);
  CHECK_EQ(ftruncate(kFile, 0), 0);
  CHECK_EQ(pwrite(kFile, input.data(), input.size(), 0),
           static_cast<ssize_t>(input.size()));
  const std::string path = absl::StrCat("/proc/self/fd/", kFile);
  const absl::StatusOr<cli::ProfileFile> file =
      cli::ReadProfileFile(path, /*max_bytes=*/1 << 20);
  if (!file.ok()) {
    CHECK(file.status().message().starts_with(path));
  } else if (file->content == cli::Content::kUnknown) {
    CHECK(file->payload.empty());
  }
}

}  // namespace stepscope::fuzz
