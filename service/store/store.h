// Store: transactions in the SQL that SQLite and PostgreSQL share. All that
// differs between the two ends here.
#ifndef STEPSCOPE_SERVICE_STORE_STORE_H_
#define STEPSCOPE_SERVICE_STORE_STORE_H_

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"

namespace stepscope {

// A parameter: BIGINT or BYTEA, the only column types in use. Never NULL.
using SqlValue = std::variant<int64_t, std::string_view>;

// One row of a result, valid during the callback that receives it.
class SqlRow {
 public:
  virtual ~SqlRow() = default;
  // NULL reads as 0. Cast sums to BIGINT: PostgreSQL widens them.
  virtual int64_t Int(int column) const = 0;
  virtual std::string_view Bytes(int column) const = 0;
};

// Statements are few, and prepared once per connection, with parameters
// $1, $2 and so on. The first error sticks: later statements do nothing, and
// the transaction fails with it. For one thread.
class Transaction {
 public:
  using Params = absl::Span<const SqlValue>;

  virtual ~Transaction() = default;

  // Runs a statement that returns no rows. It may be sent later, with others,
  // so its error may show only at the next Query or at the commit.
  virtual void Execute(const char* sql, Params params) = 0;

  // Calls `on_row` for each row, as rows arrive; its error is the query's. It
  // must not use this transaction.
  virtual absl::Status Query(
      const char* sql, Params params,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) = 0;

  // In a write: waits for the lock `key`, held until the transaction ends.
  // Later statements see all that its former holders committed. Take locks
  // before anything else, in ascending order.
  virtual void Lock(int64_t key) = 0;

  // Which life of the database this reads, at no cost. Within one, commits only
  // add up. A failover or a restore starts another, which may lack some and
  // reuse their ids and counters: what was read in one is void in any other.
  // 0 for a store that lives in this process. A wrapper must pass it on.
  virtual uint64_t incarnation() const { return 0; }
};

struct StoreFigures {
  int64_t size_bytes = 0;
  // Of its volume, if that is in sight.
  std::optional<int64_t> free_bytes;
  int64_t reserve_bytes = 0;
  // Whether it is known to have a broken page.
  bool damaged = false;
};

// A database file, as the store was at one moment. For one thread at a time.
class StoreBackup {
 public:
  virtual ~StoreBackup() = default;
  virtual int64_t total_bytes() const = 0;
  // About a megabyte. Empty after the last.
  virtual absl::StatusOr<std::string> NextPiece() = 0;
};

// Thread-safe. Errors are UNAVAILABLE when trying again may help (a full disk,
// a lost connection, a lock timeout), and DATA_LOSS for damage. The store
// recovers by itself once the cause is gone. A body must not call the store.
class Store {
 public:
  using Body = absl::FunctionRef<absl::Status(Transaction&)>;
  // Asked now and then during long work.
  using KeepGoing = absl::FunctionRef<bool()>;

  virtual ~Store() = default;

  // Runs `body` once, on one snapshot. On disk, reads and writes do not wait
  // for each other.
  virtual absl::Status Read(Body body) = 0;

  // Runs `body` once and, if it returns OK, commits and syncs. After an error
  // nothing was stored, except after UNKNOWN: then the commit was sent and its
  // answer lost.
  virtual absl::Status Write(Body body) = 0;

  // Whether no other process can write, so that a cache needs no checking.
  virtual bool exclusive() const = 0;

  // Whether new data may be written. While this fails, what room is left is for
  // deletions. Cheap enough for every commit.
  virtual absl::Status CheckRoom() { return absl::OkStatus(); }

  virtual absl::StatusOr<StoreFigures> Measure() { return StoreFigures(); }

  // Gives the space of deleted rows back to the file system. Returns whether it
  // is done: if not, call it again later.
  virtual absl::StatusOr<bool> Shrink(KeepGoing /*keep_going*/) { return true; }

  // If broken pages were met, logs whose they are, and gets rid of them once no
  // run needs them. Otherwise it costs nothing.
  virtual absl::Status Repair(KeepGoing /*keep_going*/) {
    return absl::OkStatus();
  }

  // Stops no write. A run that cannot be read is left out, and the backup says
  // so. It must not outlive the store.
  virtual absl::StatusOr<std::unique_ptr<StoreBackup>> StartBackup() {
    return absl::FailedPreconditionError(
        "the store is in PostgreSQL: back it up with pg_dump");
  }

  // Where the data is, for logs: never a password.
  virtual std::string Describe() const = 0;
};

// Takes a store from one format version to the next, the first from nothing to
// version 1.
struct Migration {
  // Statements. Those of all pending migrations commit together, with the new
  // version, before any `convert` runs.
  const char* sql = "";
  // Rewrites rows, in as many transactions as it likes. It runs at each start
  // while the table `conversions` has this version, which `sql` puts there and
  // a result of true removes. So it must pass over the rows that it has done,
  // and those that another replica does meanwhile.
  absl::StatusOr<bool> (*convert)(Store&) = nullptr;
};
using Migrations = std::span<const Migration>;

// The migrations that a store of format `version` lacks. A format's version is
// the number of migrations applied.
inline absl::StatusOr<Migrations> PendingMigrations(int64_t version,
                                                    Migrations migrations) {
  if (version < 0) {
    return absl::DataLossError(
        absl::StrCat("the store is damaged: its format version is ", version));
  }
  if (version > std::ssize(migrations)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "its format, version ", version, ", is newer than this server's, ",
        migrations.size(), "; upgrade the server"));
  }
  return migrations.subspan(version);
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_STORE_H_
