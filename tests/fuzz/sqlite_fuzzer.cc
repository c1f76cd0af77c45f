// The input is a damaged SQLite database, or its log.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/sqlite_format.h"
#include "tests/fuzz/fuzzer.h"

namespace stepscope::fuzz {

void TestInput(std::string_view input) {
  static const int kFile = memfd_create("input", 0);
  CHECK_EQ(ftruncate(kFile, 0), 0);
  CHECK_EQ(pwrite(kFile, input.data(), input.size(), 0), std::ssize(input));

  CHECK_OK(ForEachFrame(kFile, [&](int64_t, int64_t, int64_t offset) {
    CHECK_LE(offset, std::ssize(input));
    return absl::OkStatus();
  }));
  CHECK_OK(LogContinues(kFile, /*commit_number=*/1));

  const absl::StatusOr<std::vector<bool>> unused =
      FindUnusedPages(kFile, /*pages=*/std::ssize(input) / 512);
  CHECK(unused.ok() || absl::IsDataLoss(unused.status())) << unused.status();
  // The first page holds the schema.
  if (unused.ok() && unused->size() > 1) CHECK(!(*unused)[1]);
}

}  // namespace stepscope::fuzz
