// The conformance suite: what every Store must do.
#include "service/store/store.h"

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "gtest/gtest.h"
#include "service/store/open_store.h"
#include "service/store/test_items.h"
#include "service/store/test_postgres.h"

namespace stepscope {
namespace {

using enum absl::StatusCode;

std::string NewLocation(std::string_view kind) {
  if (kind == "memory") return "memory";
  return kind == "disk" ? NewFolder() : TestPostgres::Get().NewUrl();
}

class StoreTest : public testing::TestWithParam<const char*> {
 protected:
  const std::string location_ = NewLocation(GetParam());
  std::unique_ptr<Store> store_ = OpenItems(location_);
};

// The stores that outlive their process.
using DurableStoreTest = StoreTest;

std::string NameOf(const testing::TestParamInfo<const char*>& info) {
  return info.param;
}

INSTANTIATE_TEST_SUITE_P(, StoreTest,
                         testing::Values("memory", "disk", "postgres"), NameOf);
INSTANTIATE_TEST_SUITE_P(, DurableStoreTest,
                         testing::Values("disk", "postgres"), NameOf);

TEST_P(StoreTest, KeepsEveryValueExactly) {
  const Items items = {
      {std::numeric_limits<int64_t>::min(), std::string("\0\xff'\\x", 5)},
      {-1, "007"},
      {std::numeric_limits<int64_t>::max(), std::string(3 << 20, 'x') + "end"}};
  for (const auto& [id, data] : items) ASSERT_OK(PutItem(*store_, id, data));
  EXPECT_TRUE(ReadItems(*store_) == items);
}

TEST_P(StoreTest, EmptyBytesAreNotNull) {
  ASSERT_OK(PutItem(*store_, 7, std::string_view()));
  EXPECT_EQ(ReadItems(*store_), (Items{{7, ""}}));
}

TEST_P(StoreTest, NullReadsAsZeroOrEmpty) {
  int rows = 0;
  ASSERT_OK(store_->Read([&](Transaction& transaction) {
    return transaction.Query(
        "SELECT MAX(id), (SELECT data FROM items) FROM items", {},
        [&](const SqlRow& row) {
          EXPECT_EQ(row.Int(0), 0);
          EXPECT_EQ(row.Bytes(1), "");
          ++rows;
          return absl::OkStatus();
        });
  }));
  EXPECT_EQ(rows, 1);
}

TEST_P(StoreTest, SmallLiteralsKeepTheirSign) {
  ASSERT_OK(store_->Read([](Transaction& transaction) {
    EXPECT_EQ(LastInt(transaction, "SELECT -5").value(), -5);
    EXPECT_EQ(LastInt(transaction, "SELECT 2 > 1").value(), 1);
    return absl::OkStatus();
  }));
}

TEST_P(StoreTest, ParametersRepeatAndComeInAnyOrder) {
  ASSERT_OK(store_->Write([](Transaction& transaction) {
    transaction.Execute("INSERT INTO items VALUES ($3 - $1, $2), ($1, $2)",
                        {1, "a", 10});
    return absl::OkStatus();
  }));
  EXPECT_EQ(ReadItems(*store_), (Items{{1, "a"}, {9, "a"}}));
}

TEST_P(StoreTest, SupportsUpsertsReturningAndRowValues) {
  ASSERT_OK(store_->Write([](Transaction& transaction) {
    constexpr char kAdd[] =
        "INSERT INTO totals VALUES ($1, $2) ON CONFLICT (id) "
        "DO UPDATE SET total = totals.total + excluded.total RETURNING total";
    EXPECT_EQ(LastInt(transaction, kAdd, {2, 30}).value(), 30);
    EXPECT_EQ(LastInt(transaction, kAdd, {2, 12}).value(), 42);

    // Bytes compare as unsigned, whatever the locale.
    transaction.Execute(kInsertItem, {1, "a"});
    transaction.Execute(kInsertItem, {2, "\xe9"});
    transaction.Execute(kInsertItem, {4, "B"});
    EXPECT_EQ(LastInt(transaction,
                      "SELECT CAST(SUM(id) AS BIGINT) FROM items "
                      "WHERE (data, id) > ($1, $2)",
                      {"a", 0})
                  .value(),
              3);
    return absl::OkStatus();
  }));
}

TEST_P(StoreTest, ParametersNeedNotOutliveTheCall) {
  Items expected;
  ASSERT_OK(store_->Write([&](Transaction& transaction) {
    std::string data;
    for (int id = 0; id < 3000; ++id) {
      expected[id] = data.assign(1000, static_cast<char>(id));
      transaction.Execute(kInsertItem, {id, data});
    }
    return absl::OkStatus();
  }));
  EXPECT_TRUE(ReadItems(*store_) == expected);
}

TEST_P(StoreTest, AFailedBodyStoresNothing) {
  EXPECT_EQ(store_->Write([](Transaction& transaction) {
    transaction.Execute(kInsertItem, {1, "a"});
    EXPECT_EQ(ReadItems(transaction), (Items{{1, "a"}}));
    transaction.Execute("UPDATE items SET data = $1", {"b"});
    return absl::AbortedError("changed my mind");
  }),
            absl::AbortedError("changed my mind"));
  ASSERT_OK(PutItem(*store_, 2, "c"));
  EXPECT_EQ(ReadItems(*store_), (Items{{2, "c"}}));
}

TEST_P(StoreTest, TheFirstErrorSticks) {
  constexpr char kLater[] = "UPDATE items SET id = id + $1";
  for (const bool query : {false, true}) {
    EXPECT_TRUE(FailsWith(store_->Write([&](Transaction& transaction) {
      transaction.Execute(kInsertItem, {1, "a"});
      transaction.Execute(kInsertItem, {1, "again"});
      transaction.Execute(kLater, {1});
      if (query) EXPECT_FALSE(LastInt(transaction, "SELECT 1").ok());
      return absl::OkStatus();
    }),
                          kInternal, "constraint"));
  }
  EXPECT_EQ(ReadItems(*store_), Items());

  // Statements that were skipped are still usable.
  ASSERT_OK(store_->Write([&](Transaction& transaction) {
    transaction.Execute(kInsertItem, {1, "a"});
    transaction.Execute(kLater, {4});
    return absl::OkStatus();
  }));
  EXPECT_EQ(ReadItems(*store_), (Items{{5, "a"}}));
}

TEST_P(StoreTest, ARowsErrorEndsTheQueryAndTheTransaction) {
  int rows = 0;
  EXPECT_EQ(store_->Write([&](Transaction& transaction) {
    for (int id = 0; id < 500; ++id)
      transaction.Execute(kInsertItem, {id, "a"});
    transaction
        .Query("SELECT id FROM items", {},
               [&](const SqlRow&) {
                 ++rows;
                 return absl::DataLossError("bad row");
               })
        .IgnoreError();
    return absl::OkStatus();
  }),
            absl::DataLossError("bad row"));
  EXPECT_EQ(rows, 1);
  EXPECT_EQ(ReadItems(*store_), Items());
}

TEST_P(StoreTest, MistakesInStatementsAreErrors) {
  const auto run = [&](const char* sql, Transaction::Params params) {
    return store_->Read([&](Transaction& transaction) {
      return LastInt(transaction, sql, params).status();
    });
  };
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_TRUE(
        FailsWith(run("SELECT id FROM absent", {}), kInternal, "absent"));
    EXPECT_TRUE(FailsWith(run("SELECT $1 + $2", {1}), kInternal));
    EXPECT_FALSE(run(kInsertItem, {1, "written in a read"}).ok());
  }
  EXPECT_EQ(ReadItems(*store_), Items());
}

TEST_P(StoreTest, LocksSerialiseReadModifyWrite) {
  constexpr char kTotal[] = "SELECT total FROM totals";
  const auto increment = [&](Transaction& transaction) {
    transaction.Lock(-77);
    ASSIGN_OR_RETURN(const int64_t total, LastInt(transaction, kTotal));
    transaction.Execute("UPDATE totals SET total = $1", {total + 1});
    transaction.Execute(kInsertItem, {total, ""});
    return absl::OkStatus();
  };
  const auto check = [&](Transaction& transaction) {
    ASSIGN_OR_RETURN(const int64_t total, LastInt(transaction, kTotal));
    EXPECT_EQ(ReadItems(transaction).size(), total);
    return absl::OkStatus();
  };
  // More threads than any pool has connections.
  std::vector<std::thread> threads(24);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 5; ++i) {
        EXPECT_OK(store_->Write(increment));
        EXPECT_OK(store_->Read(check));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(ReadItems(*store_).size(), 24 * 5);
}

TEST_P(DurableStoreTest, AReadKeepsItsSnapshotWhileWritesGoOn) {
  ASSERT_OK(store_->Read([&](Transaction& transaction) {
    EXPECT_EQ(ReadItems(transaction), Items());
    std::thread([&] { EXPECT_OK(PutItem(*store_, 1, "a")); }).join();
    EXPECT_EQ(ReadItems(transaction), Items());
    return absl::OkStatus();
  }));
  EXPECT_EQ(ReadItems(*store_), (Items{{1, "a"}}));
}

TEST_P(DurableStoreTest, AReadNeitherWaitsForNorSeesAnOpenWrite) {
  ASSERT_OK(store_->Write([&](Transaction& transaction) {
    transaction.Execute(kInsertItem, {1, "a"});
    EXPECT_EQ(ReadItems(transaction).size(), 1);
    std::thread([&] { EXPECT_EQ(ReadItems(*store_), Items()); }).join();
    return absl::OkStatus();
  }));
}

TEST_P(DurableStoreTest, MigratesOnceAndAtomically) {
  ASSERT_OK(PutItem(*store_, 1, "a"));
  store_.reset();
  std::vector<Migration> migrations(ItemMigrations().begin(),
                                    ItemMigrations().end());
  migrations.push_back({"UPDATE items SET id = id + 10"});
  migrations.push_back({"DROP TABLE absent"});
  EXPECT_TRUE(FailsWith(OpenStore(location_, migrations).status(), kInternal,
                        "absent"));
  EXPECT_EQ(ReadItems(*OpenItems(location_)), (Items{{1, "a"}}));

  migrations.pop_back();
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(ReadItems(*OpenStore(location_, migrations).value()),
              (Items{{11, "a"}}));
  }
}

// Adds 10 to the lowest id below 10, and says whether that was the last.
absl::StatusOr<bool> ConvertOneItem(Store& store) {
  const int64_t id = ReadItems(store).begin()->first;
  RETURN_IF_ERROR(store.Write([&](Transaction& transaction) {
    transaction.Execute("UPDATE items SET id = id + 10 WHERE id = $1", {id});
    return absl::OkStatus();
  }));
  if (id == 1) return absl::UnavailableError("no room");
  return id == 3;
}

TEST_P(DurableStoreTest, RunsAMigrationsCodeAtEachStartUntilItIsDone) {
  for (const int64_t id : {1, 2, 3}) ASSERT_OK(PutItem(*store_, id, "a"));
  store_.reset();
  std::vector<Migration> migrations(ItemMigrations().begin(),
                                    ItemMigrations().end());
  migrations.push_back(
      {"CREATE TABLE conversions (format BIGINT PRIMARY KEY);"
       "INSERT INTO conversions VALUES (3)",
       ConvertOneItem});
  EXPECT_TRUE(FailsWith(OpenStore(location_, migrations).status(),
                        absl::StatusCode::kUnavailable, "no room"));
  // A server from before must not meet the rows that are done.
  EXPECT_TRUE(FailsWith(OpenStore(location_, ItemMigrations()).status(),
                        kFailedPrecondition, "version 3, is newer"));
  EXPECT_EQ(ReadItems(*OpenStore(location_, migrations).value()),
            (Items{{3, "a"}, {11, "a"}, {12, "a"}}));
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(ReadItems(*OpenStore(location_, migrations).value()),
              (Items{{11, "a"}, {12, "a"}, {13, "a"}}));
  }
}

TEST_P(DurableStoreTest, RefusesANewerFormat) {
  store_.reset();
  EXPECT_TRUE(FailsWith(OpenStore(location_, ItemMigrations(1)).status(),
                        kFailedPrecondition, "version 2, is newer"));
}

TEST(OpenStoreTest, RefusesAnUnknownUrlWithoutShowingIt) {
  const absl::Status status =
      OpenStore("postgresq://me:secret@127.0.0.1/db", ItemMigrations())
          .status();
  EXPECT_TRUE(FailsWith(status, kInvalidArgument, "postgresql://"));
  EXPECT_EQ(status.message().find("secret"), std::string_view::npos);
}

}  // namespace
}  // namespace stepscope
