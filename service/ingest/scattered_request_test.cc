#include "service/ingest/scattered_request.h"

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

// In octal: a source, a sequence of 300, step_stats, and a device.
constexpr std::string_view kHead = "\012\003\012\001m\030\254\002";
constexpr std::string_view kStepStats = "\062\005steps";
constexpr std::string_view kTail = "\142\002gp";

std::optional<ScatteredRequest> SplitAt(std::string_view bytes, size_t first,
                                        size_t second) {
  const std::vector pieces = {bytes.substr(0, first),
                              bytes.substr(first, second - first),
                              bytes.substr(second)};
  return ScatteredRequest::Split(pieces);
}

std::string Join(const std::vector<std::string_view>& parts) {
  return absl::StrJoin(parts, "");
}

TEST(ScatteredRequest, IsTheSameWhereverItIsCut) {
  const std::string bytes = Join({kHead, kStepStats, kTail});
  for (size_t first = 0; first <= bytes.size(); ++first) {
    for (size_t second = first; second <= bytes.size(); ++second) {
      const auto request = SplitAt(bytes, first, second);
      if (!request) FAIL() << first << ", " << second;
      EXPECT_EQ(request->rest, Join({kHead, {"\062\000", 2}, kTail}));
      EXPECT_EQ(Join(request->step_stats), "steps");
    }
  }
}

TEST(ScatteredRequest, LeavesAllElseToBeJoined) {
  for (const std::string& bytes : {
           Join({kHead}),
           Join({kHead, kStepStats.substr(0, 6)}),
           Join({kHead, kStepStats, kStepStats}),  // These would merge.
           Join({kStepStats, kHead}),
           Join({kHead, kStepStats, "\122\001t"}),  // Timings would replace it.
           Join({"\x78\x01", kStepStats}),          // Deflated data.
           Join({"\x1f\x8b", kStepStats}),
       }) {
    EXPECT_FALSE(SplitAt(bytes, 1, 3)) << bytes;
  }
}

}  // namespace
}  // namespace stepscope
