#include "service/store/postgres_store.h"

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "gtest/gtest.h"
#include "service/store/test_items.h"
#include "service/store/test_postgres.h"
#include "service/store/try_lock.h"

namespace stepscope {
namespace {

using enum absl::StatusCode;

constexpr absl::Duration kBriefly = absl::Milliseconds(300);

absl::StatusOr<int64_t> ReadInt(Store& store, const char* sql) {
  int64_t value = 0;
  RETURN_IF_ERROR(store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(value, LastInt(transaction, sql));
    return absl::OkStatus();
  }));
  return value;
}

absl::Status TakeLock(Store& store, int64_t key) {
  return store.Write([&](Transaction& transaction) {
    transaction.Lock(key);
    return absl::OkStatus();
  });
}

uint64_t IncarnationOf(Store& store) {
  uint64_t incarnation = 0;
  EXPECT_OK(store.Read([&](Transaction& transaction) {
    incarnation = transaction.incarnation();
    return absl::OkStatus();
  }));
  return incarnation;
}

// Also waits for the statements before it.
pid_t BackendOf(Transaction& transaction) {
  return LastInt(transaction, "SELECT pg_backend_pid()").value();
}

class PostgresStoreTest : public testing::Test {
 protected:
  std::unique_ptr<Store> Open(PostgresTimeouts timeouts = {}) {
    return OpenPostgresStore(url_, ItemMigrations(), timeouts).value();
  }

  TestPostgres& server_ = TestPostgres::Get();
  const std::string url_ = server_.NewUrl();
};

TEST_F(PostgresStoreTest, ReplicasThatStartTogetherMigrateOnce) {
  std::vector<std::thread> replicas(6);
  for (std::thread& replica : replicas) {
    replica = std::thread(
        [&] { EXPECT_OK(OpenPostgresStore(url_, ItemMigrations()).status()); });
  }
  for (std::thread& replica : replicas) replica.join();
  const auto store = Open();
  EXPECT_FALSE(store->exclusive());
  EXPECT_EQ(ReadInt(*store, "SELECT COUNT(*) FROM stepscope_format").value(),
            1);
}

TEST_F(PostgresStoreTest, RefusesAnotherProgramsTablesAndAddsNone) {
  TestPostgres::Run(url_, "CREATE TABLE totals (theirs TEXT)");
  EXPECT_TRUE(FailsWith(OpenPostgresStore(url_, ItemMigrations()).status(),
                        kInternal, "\"totals\" already exists"));
  EXPECT_EQ(TestPostgres::Run(url_,
                              "SELECT COUNT(*) FROM pg_tables "
                              "WHERE schemaname = current_schema()"),
            "1");
}

TEST_F(PostgresStoreTest, ARestartOrARestoreStartsAnotherIncarnation) {
  const auto store = Open();
  const uint64_t first = IncarnationOf(*store);
  ASSERT_OK(PutItem(*store, 1, "a"));
  EXPECT_EQ(IncarnationOf(*store), first);
  EXPECT_EQ(IncarnationOf(*Open()), first);

  server_.Stop();
  server_.Start();
  const uint64_t second = IncarnationOf(*store);
  EXPECT_NE(second, first);

  TestPostgres::Run(url_, "DROP TABLE items, totals, stepscope_format");
  EXPECT_TRUE(FailsWith(ReadInt(*store, "SELECT 1").status(), kUnavailable));
  Open();
  EXPECT_NE(IncarnationOf(*store), second);
}

TEST_F(PostgresStoreTest, LeavesAStoreAloneOnceItsFormatHasChanged) {
  const auto older = OpenItems(url_, 1);
  ASSERT_OK(PutItem(*older, 1, "a"));
  const auto newer = Open();
  EXPECT_TRUE(FailsWith(PutItem(*older, 2, "b"), kUnavailable, "upgrade"));
  EXPECT_EQ(ReadItems(*newer), (Items{{1, "a"}}));
}

TEST_F(PostgresStoreTest, ADirectConnectionKeepsStatementsButNoSettings) {
  const auto store = Open();
  EXPECT_GT(
      ReadInt(*store, "SELECT COUNT(*) FROM pg_prepared_statements").value(),
      0);
  EXPECT_OK(store->Write([](Transaction& transaction) {
    const char* const is_set = "SELECT current_setting('lock_timeout') <> '0'";
    EXPECT_EQ(LastInt(transaction, is_set).value(), 1);
    transaction.Execute("COMMIT AND CHAIN", {});
    EXPECT_EQ(LastInt(transaction, is_set).value(), 0);
    return absl::OkStatus();
  }));
}

TEST_F(PostgresStoreTest, ATriedLockIsTakenOnlyIfItIsFree) {
  const auto store = Open();
  ASSERT_OK(PutItem(*store, 1, "a"));
  ASSERT_OK(PutItem(*store, 2, "b"));
  constexpr char kItem[] = "SELECT id FROM items WHERE id = $1";
  EXPECT_OK(Open()->Write([&](Transaction& holder) {
    holder.Lock(INT64_MIN);
    EXPECT_TRUE(TryLocks(holder, std::vector<int64_t>{7}).value().empty());
    EXPECT_TRUE(TryLockRow(holder, kItem, {1}).value());
    return store->Write([&](Transaction& transaction) {
      EXPECT_EQ(
          TryLocks(transaction, std::vector<int64_t>{7, 8, INT64_MIN}).value(),
          (absl::flat_hash_set<int64_t>{7, INT64_MIN}));
      EXPECT_FALSE(TryLockRow(transaction, kItem, {1}).value());
      EXPECT_TRUE(TryLockRow(transaction, kItem, {2}).value());
      return absl::OkStatus();
    });
  }));
}

TEST_F(PostgresStoreTest, ResumesAfterARestart) {
  const auto idle = Open();
  const auto busy = Open();
  ASSERT_OK(PutItem(*idle, 1, "a"));
  ASSERT_EQ(ReadItems(*idle).size(), 1);

  // No COMMIT is sent, so the outcome is known.
  EXPECT_TRUE(FailsWith(busy->Write([&](Transaction& transaction) {
    transaction.Execute(kInsertItem, {2, "lost"});
    server_.Stop();
    return LastInt(transaction, "SELECT 1").status();
  }),
                        kUnavailable));
  EXPECT_TRUE(FailsWith(PutItem(*busy, 2, "lost"), kUnavailable, "refused"));
  const absl::Status refusal =
      OpenPostgresStore(url_, ItemMigrations()).status();
  EXPECT_TRUE(FailsWith(refusal, kUnavailable, "postgresql://127.0.0.1:"));
  EXPECT_FALSE(absl::StrContains(refusal.message(), "secret"));

  server_.Start();
  EXPECT_OK(PutItem(*busy, 3, "b"));
  EXPECT_OK(PutItem(*idle, 4, "c"));
  EXPECT_EQ(ReadItems(*idle), (Items{{1, "a"}, {3, "b"}, {4, "c"}}));
}

TEST_F(PostgresStoreTest, WaitingForALockTimesOut) {
  const auto waiter = Open({.lock = kBriefly});
  ASSERT_OK(Open()->Write([&](Transaction& transaction) {
    transaction.Lock(1);
    BackendOf(transaction);
    EXPECT_TRUE(FailsWith(TakeLock(*waiter, 1), kUnavailable, "lock timeout"));
    EXPECT_OK(TakeLock(*waiter, 2));
    return absl::OkStatus();
  }));
  EXPECT_OK(TakeLock(*waiter, 1));
}

TEST_F(PostgresStoreTest, AFrozenReplicaLosesItsLockAndItsWrites) {
  const auto other = Open();
  const absl::Status status =
      Open({.write = absl::Seconds(1)})->Write([&](Transaction& transaction) {
        transaction.Lock(1);
        transaction.Execute(kInsertItem, {1, "frozen"});
        RETURN_IF_ERROR(LastInt(transaction, "SELECT 1").status());
        EXPECT_OK(TakeLock(*other, 1));
        return absl::OkStatus();
      });
  EXPECT_FALSE(status.ok());
  EXPECT_EQ(ReadItems(*other), Items());
}

TEST_F(PostgresStoreTest, AFrozenDatabaseIsUnavailableUnlessCommitWasSent) {
  const auto store =
      Open({.answer = absl::Seconds(1), .write = absl::Seconds(1)});
  for (const bool commit : {false, true}) {
    pid_t backend = 0;
    const absl::Status status = store->Write([&](Transaction& transaction) {
      backend = BackendOf(transaction);
      kill(backend, SIGSTOP);
      return commit ? absl::OkStatus()
                    : LastInt(transaction, "SELECT 1").status();
    });
    ASSERT_NE(backend, 0) << status;
    kill(backend, SIGCONT);
    EXPECT_TRUE(
        FailsWith(status, commit ? kUnknown : kUnavailable, "did not answer"));
  }
  EXPECT_OK(PutItem(*store, 1, "a"));
}

TEST_F(PostgresStoreTest, CommitsAreSyncedWhateverTheDefault) {
  const auto store = OpenItems(url_ + "%20-csynchronous_commit%3Doff");
  EXPECT_EQ(
      ReadInt(*store, "SELECT current_setting('synchronous_commit') = 'on'")
          .value(),
      1);
}

TEST_F(PostgresStoreTest, BlobsAreNotCompressed) {
  const auto store = Open();
  ASSERT_OK(PutItem(*store, 1, std::string(100'000, 'x')));
  EXPECT_EQ(ReadInt(*store, "SELECT pg_column_size(data) FROM items").value(),
            100'000);
}

TEST_F(PostgresStoreTest, ASumWithoutACastIsAnErrorNotAWrongNumber) {
  EXPECT_TRUE(
      FailsWith(ReadInt(*Open(), "SELECT SUM(total) FROM totals").status(),
                kInternal, "BIGINT"));
}

TEST_F(PostgresStoreTest, BackupPointsToPgDump) {
  EXPECT_TRUE(FailsWith(Open()->StartBackup().status(), kFailedPrecondition,
                        "pg_dump"));
}

TEST_F(PostgresStoreTest, NeverShowsAPassword) {
  const std::string description =
      OpenItems(url_ + "&password=secret")->Describe();
  EXPECT_TRUE(description.starts_with("postgresql://127.0.0.1:"))
      << description;
  EXPECT_FALSE(absl::StrContains(description, "secret"));

  for (const char* url : {"postgres:/me:secret@127.0.0.1/db",
                          "postgresql://me:secret%zz@127.0.0.1/db",
                          "postgresql://me:top@secret@127.0.0.1/db",
                          "postgresql://me:top/secret@127.0.0.1/db",
                          "postgresql://me:secret@[::1/db"}) {
    const absl::Status status = OpenPostgresStore(url, {}).status();
    EXPECT_TRUE(FailsWith(status, kInvalidArgument, "malformed"));
    EXPECT_FALSE(absl::StrContains(status.message(), "secret"));
  }
}

}  // namespace
}  // namespace stepscope
