#include "client/cli/commands/commands.h"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands/admin.h"
#include "gtest/gtest.h"
#include "stepscope/v1/admin.pb.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;

// Has 30 ops on each side, which it gives in pages of at most 7, and a backup
// of `pieces` that claims to have 6 bytes.
class FakeServer : public Connection {
 public:
  absl::Status Call(std::string_view method, const Message& request,
                    Message& reply) override {
    EXPECT_EQ(method, "QueryService/GetOpTable");
    const auto& asked = static_cast<const v1::GetOpTableRequest&>(request);
    auto& page = static_cast<v1::GetOpTableResponse&>(reply);
    const int first = asked.side() == v1::SIDE_HOST ? 30 : 0;
    const int end = asked.side() == v1::SIDE_DEVICE ? 30 : 60;
    const int size =
        asked.page_size() == 0
            ? 7
            : std::min<int>(7, static_cast<int>(asked.page_size()));
    int next =
        asked.page_token().empty() ? first : std::stoi(asked.page_token());
    for (; next < end && page.rows_size() < size; ++next) {
      v1::OpRow& row = *page.add_rows();
      row.set_side(next < 30 ? v1::SIDE_DEVICE : v1::SIDE_HOST);
      row.set_name(absl::StrCat("op", next, "."));
      row.set_self_time_per_step_us(1500);
    }
    page.set_steps(3);
    page.set_total_rows(end - first);
    page.add_notes()->set_message("Odd \x1b[0m.");
    if (next < end) page.set_next_page_token(absl::StrCat(next));
    v1::Note& cut = *page.add_notes();
    cut.set_code(v1::NOTE_CODE_REPLY_CUT);
    cut.set_message("Cut.");
    return absl::OkStatus();
  }

  absl::Status Stream(std::string_view /*method*/, const Message& /*request*/,
                      Message& reply,
                      absl::FunctionRef<absl::Status()> on_reply) override {
    auto& response = static_cast<v1::BackupResponse&>(reply);
    for (const std::string& piece : pieces) {
      response.set_data(piece);
      response.set_total_bytes(6);
      RETURN_IF_ERROR(on_reply());
    }
    return absl::OkStatus();
  }

  absl::Status Reach() override { return absl::OkStatus(); }
  const ServerOptions& options() const override { return no_options; }

  ServerOptions no_options;
  std::vector<std::string> pieces;
};

Output RunTop(Format format, std::optional<int32_t> limit = std::nullopt) {
  FakeServer server;
  Query query{.server = server, .format = format, .limit = limit};
  query.selector.set_model("m");
  return Top(query, v1::GetOpTableRequest()).value();
}

size_t Count(std::string_view text, std::string_view part) {
  return std::vector<std::string_view>(absl::StrSplit(text, part)).size() - 1;
}

TEST(TopTest, ATableHasASelectionOfEachSideAndSaysWhatItHides) {
  const std::string text = RunTop(Format::kTable).text;
  EXPECT_TRUE(
      text.starts_with("m: 3 traced steps\n\n"
                       "SIDE    SELF/STEP  SELF%  NAME\n"
                       "device    1.50 ms      -  op0.\n"))
      << text;
  EXPECT_EQ(Count(text, "\ndevice "), 20U);
  EXPECT_EQ(Count(text, "\nhost "), 20U);
  EXPECT_TRUE(
      text.ends_with("op49.\n20 more rows hidden; --limit 0 shows all.\n\n"
                     "Note: Odd \\x1b[0m.\n"))
      << text;
}

TEST(TopTest, JsonMergesEveryPageIntoOneReply) {
  const std::string json = RunTop(Format::kJson).text;
  EXPECT_EQ(Count(json, "\"self_time_per_step_us\": 1500"), 60U);
  EXPECT_EQ(Count(json, "Odd"), 1U);
  EXPECT_EQ(Count(json, "Cut."), 0U);
  EXPECT_EQ(Count(json, "next_page_token"), 0U);
}

TEST(TopTest, CsvKeepsToALimitAndLeavesNotesToStandardError) {
  const Output output = RunTop(Format::kCsv, 10);
  EXPECT_EQ(Count(output.text, "\n"), 11U);
  EXPECT_TRUE(absl::StrContains(output.text, ",op9.,"));
  EXPECT_EQ(output.remarks, "Note: Odd \\x1b[0m.\nNote: Cut.\n");
}

TEST(BackupTest, ReplacesTheFileOnlyWithAWholeBackup) {
  const fs::path folder = fs::path(testing::TempDir()) / "backups";
  fs::create_directories(folder);
  const fs::path path = folder / "backup.db";
  FakeServer server;
  server.pieces = {"abc", "def"};
  ASSERT_TRUE(Backup(server, path).ok());
  server.pieces = {"xyz"};
  EXPECT_TRUE(absl::IsDataLoss(Backup(server, path).status()));

  std::string content;
  std::ifstream(path) >> content;
  EXPECT_EQ(content, "abcdef");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  EXPECT_FALSE(Backup(server, folder).ok());
}

}  // namespace
}  // namespace stepscope::cli
