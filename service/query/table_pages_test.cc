#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/views/joined_pages.h"
#include "gtest/gtest.h"
#include "service/query/aggregate_queries.h"
#include "service/registry/open_tables.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"

namespace stepscope {
namespace {

// Two replicas, and a table of the ops a to d of which the first has given "a"
// and "b".
class TablePagesTest : public testing::Test {
 protected:
  void SetUp() override {
    server_.Push(Trace({{"a", 40}, {"b", 30}, {"c", 20}, {"d", 10}}));
    request_.set_page_token(
        GetOpTable(server_.context, request_).value().next_page_token());
  }

  // The next page's names, or the code of its refusal.
  std::string NextOn(Replica& replica) {
    const auto page = GetOpTable(replica.context, request_);
    if (!page.ok()) return absl::StatusCodeToString(page.status().code());
    std::string names;
    for (const v1::OpRow& row : page->rows()) names += row.name();
    return names;
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ = OpenTestStore();
  Replica server_{*store_, clock_.Drive()};
  Replica other_{*store_, clock_.Drive()};
  v1::GetOpTableRequest request_ = FromText<v1::GetOpTableRequest>(
      "selector { model: 'm' } exclude_idle: true page_size: 2");
};

TEST_F(TablePagesTest, OnlyTheSnapshotGoesOnAfterARowHasPassedTheCursor) {
  server_.Push(Trace({{"d", 100}}));
  EXPECT_EQ(NextOn(other_), "ABORTED");
  EXPECT_EQ(NextOn(server_), "cd");
}

TEST_F(TablePagesTest, RowsMayChangePlacesOnEitherSideOfTheCursor) {
  server_.Push(Trace({{"b", 100}, {"d", 15}}));
  EXPECT_EQ(NextOn(other_), "dc");
}

TEST_F(TablePagesTest, ASnapshotAnswersNoOtherQuestion) {
  request_.set_name_filter("[bcd]");
  EXPECT_EQ(NextOn(server_), "ABORTED");
}

TEST_F(TablePagesTest, ASnapshotGoesAfterTwoIdleMinutes) {
  server_.Push(Trace({{"d", 100}}));
  request_.set_page_size(1);
  for (int i = 0; i < 3; ++i) {
    clock_.Advance(119 * kUsPerSecond);
    server_.Settle();
    EXPECT_EQ(NextOn(server_), "c");
  }
  clock_.Advance(121 * kUsPerSecond);
  server_.Settle();
  EXPECT_EQ(server_.context.open_tables.held_bytes(), 0U);
  EXPECT_EQ(NextOn(server_), "ABORTED");
}

TEST_F(TablePagesTest, AJoinStartsAgainIfItsTableIsLost) {
  int tries = 0;
  const absl::StatusOr<std::string> names =
      ReadPagesOfOneTable([&]() -> absl::StatusOr<std::string> {
        request_.clear_page_token();
        ASSIGN_OR_RETURN(const auto first,
                         GetOpTable(server_.context, request_));
        if (++tries == 1) server_.Push(Trace({{"d", 100}}));
        request_.set_page_token(first.next_page_token());
        ASSIGN_OR_RETURN(const auto last, GetOpTable(other_.context, request_));
        return absl::StrCat(first.rows(0).name(), first.rows(1).name(),
                            last.rows(0).name(), last.rows(1).name());
      });
  EXPECT_EQ(names.value(), "dabc");
}

constexpr size_t kRoomBytes = 1 << 20;
constexpr size_t kRowBytes = 10'000;

// As many rows as it gets room for.
std::shared_ptr<OpenTable> Largest(OpenTables& tables) {
  std::shared_ptr<OpenTable> table = tables.Start();
  while (tables.Add({.message = std::string(kRowBytes, 'x')}, *table)) {
  }
  return table;
}

TEST(OpenTablesTest, TablesThatAreStillReadCountTowardsTheLimit) {
  OpenTables tables(kRoomBytes);
  std::vector<std::shared_ptr<OpenTable>> in_use;
  size_t rows = 0;
  for (int i = 0; i < 5; ++i) {
    rows += in_use.emplace_back(Largest(tables))->rows.size();
    tables.Keep(in_use.back(), 0);
  }
  EXPECT_LE(in_use[0]->rows.size() * kRowBytes, kRoomBytes / 2);
  EXPECT_LE(rows * kRowBytes, kRoomBytes);
  EXPECT_GE(rows * kRowBytes, kRoomBytes * 3 / 4);
  in_use.clear();
  EXPECT_EQ(tables.held_bytes(), 0U);
}

TEST(OpenTablesTest, TheLongestUnusedTableMakesRoom) {
  OpenTables tables(kRoomBytes);
  const auto keep = [&] {
    const std::shared_ptr<OpenTable> table = tables.Start();
    EXPECT_TRUE(
        tables.Add({.message = std::string(kRoomBytes / 3, 'x')}, *table));
    return tables.Keep(table, 0);
  };
  const auto first = keep();
  const auto second = keep();
  EXPECT_NE(tables.Find(first, "", 1), nullptr);
  keep();
  EXPECT_NE(tables.Find(first, "", 2), nullptr);
  EXPECT_EQ(tables.Find(second, "", 2), nullptr);
}

}  // namespace
}  // namespace stepscope
