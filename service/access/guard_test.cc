#include "service/access/guard.h"

#include <fstream>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "service/access/token.h"

namespace stepscope {
namespace {

// Of "abc", from FIPS 180.
constexpr std::string_view kHash =
    "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

std::string Line(std::string_view start) {
  return absl::StrCat(start, " ", kHash, "\n");
}

TEST(TokensTest, ReadsAFileAsEditorsSaveIt) {
  const auto tokens = ParseTokens(absl::StrCat(
      "\xEF\xBB\xBF# Jobs\r\n\r\n  ci\tpush,admin   a*,b ", kHash, " \r\n"));
  ASSERT_TRUE(tokens.ok()) << tokens.status();
  ASSERT_EQ(tokens->size(), 1U);
  EXPECT_EQ(tokens->front().digest, DigestOf("abc"));
  EXPECT_EQ(*FormatToken(tokens->front()) + "\n", Line("ci push,admin a*,b"));
}

TEST(TokensTest, NamesTheBadLineWithoutQuotingIt) {
  for (const std::string& line :
       {std::string("hunter2"), std::string("x read * hunter2"),
        std::string("x read * sha256:00"), Line("x hunter2 *"),
        Line("x read a,,hunter2"), Line("hunter2! read *"),
        Line("hunter2 read *")}) {
    const absl::Status status = ParseTokens(Line("ok read *") + line).status();
    EXPECT_TRUE(status.message().starts_with("line 2: ")) << line << status;
    EXPECT_FALSE(absl::StrContains(status.message(), "hunter2")) << status;
  }
}

TEST(TokensTest, PatternsMatchWholeNames) {
  const Token token = {.model_patterns = {"team/*", "bert-?", "exact"}};
  for (const char* model : {"team/", "team/a/b", "bert-2", "exact"})
    EXPECT_TRUE(token.Covers(model)) << model;
  for (const char* model : {"", "team", "my-team/a", "bert-22", "Exact", "*"})
    EXPECT_FALSE(token.Covers(model)) << model;
  EXPECT_FALSE(token.Covers(std::string("exact\0more", 10)));
  EXPECT_FALSE(token.CoversEveryModel());
}

TEST(GuardTest, ACallerFollowsTheFile) {
  const std::string path = testing::TempDir() + "/tokens";
  Guard guard(path);
  EXPECT_FALSE(guard.Authenticate("Bearer abc").ok());
  std::ofstream(path) << Line("job push a");
  ASSERT_TRUE(guard.Reload().value());
  EXPECT_FALSE(guard.Reload().value());
  for (const std::string& header : {std::string("abc"), std::string("Bearer "),
                                    absl::StrCat("Bearer ", kHash)})
    EXPECT_TRUE(absl::IsUnauthenticated(guard.Authenticate(header).status()));
  Caller caller = guard.Authenticate("bearer abc").value();
  EXPECT_FALSE(caller.MaySee("b"));

  std::ofstream(path) << Line("job push a,b");
  ASSERT_TRUE(guard.Reload().value());
  EXPECT_TRUE(caller.Renew().ok());
  EXPECT_TRUE(caller.MaySee("b"));

  std::ofstream(path) << "";
  ASSERT_TRUE(guard.Reload().value());
  EXPECT_TRUE(absl::IsUnauthenticated(caller.Renew()));
  EXPECT_TRUE(absl::IsUnauthenticated(caller.Renew()));
  EXPECT_FALSE(caller.MaySee("a"));
  EXPECT_FALSE(caller.Permit(AccessScope::kPush).ok());
}

}  // namespace
}  // namespace stepscope
