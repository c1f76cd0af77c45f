#include "service/store/sqlite_format.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "service/store/file_descriptor.h"

namespace stepscope {
namespace {

// Of a file with four pages of 512 bytes, whose list of free ones is page 2.
absl::StatusOr<std::vector<bool>> UnusedPages(uint8_t listed) {
  std::vector<uint8_t> bytes(1024);
  bytes[16] = 2;  // The page size's high byte.
  bytes[35] = 2;  // The list's first page.
  bytes[39] = 2;  // How many are free, with the list's own.
  bytes[512 + 7] = 1;
  bytes[512 + 11] = listed;
  const FileDescriptor file(memfd_create("database", 0));
  EXPECT_EQ(write(file.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  return FindUnusedPages(file.get(), /*pages=*/4);
}

TEST(FindUnusedPagesTest, LeavesOutTheListItself) {
  const auto unused = UnusedPages(/*listed=*/3);
  ASSERT_TRUE(unused.ok()) << unused.status();
  EXPECT_EQ(*unused, std::vector({false, false, false, true, false}));
}

TEST(FindUnusedPagesTest, RefusesAListThatFreesWhatItCannot) {
  for (const uint8_t listed : {1, 2, 5})
    EXPECT_TRUE(absl::IsDataLoss(UnusedPages(listed).status()));
}

}  // namespace
}  // namespace stepscope
