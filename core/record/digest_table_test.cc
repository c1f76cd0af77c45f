#include "core/record/digest_table.h"

#include <cstdint>
#include <map>
#include <random>

#include "core/model/step.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

// Free slots hold the digest 0.
TEST(DigestTableTest, ZeroIsADigestLikeAnyOther) {
  DigestTable table;
  EXPECT_EQ(table.Find(0), kNoIndex);
  table.Set(0, 7);
  EXPECT_EQ(table.Find(0), 7);
  EXPECT_EQ(table.size(), 1);
}

TEST(DigestTableTest, AgreesWithAMapWhileItGrowsAndEntriesAreReplaced) {
  constexpr uint64_t kDigests = 20'000;
  std::mt19937_64 random(1);
  DigestTable table;
  std::map<uint64_t, uint32_t> expected;
  for (uint32_t index = 0; index < kDigests; ++index) {
    const uint64_t digest = random() % kDigests;
    table.Set(digest, index);
    expected[digest] = index;
    ASSERT_EQ(table.size(), expected.size());
  }
  for (uint64_t digest = 0; digest < kDigests; ++digest) {
    const auto it = expected.find(digest);
    ASSERT_EQ(table.Find(digest), it == expected.end() ? kNoIndex : it->second);
  }
}

}  // namespace
}  // namespace stepscope
