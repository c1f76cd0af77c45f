#include "service/store/postgres_store.h"

#include <atomic>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "libpq-fe.h"
#include "service/store/pool.h"
#include "service/store/postgres_connection.h"
#include "service/store/postgres_migration.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

// Two pools, so that slow reads cannot hold up commits.
constexpr int kReaders = 8;
constexpr int kWriters = 4;

std::string SetTimeout(std::string_view setting, absl::Duration timeout) {
  return absl::StrCat("SET LOCAL ", setting, " = ",
                      absl::ToInt64Milliseconds(timeout));
}

// What a store's sessions share.
struct Database {
  const std::string url;
  const PostgresTimeouts timeouts;
  // Unset while it is being migrated.
  const std::optional<int64_t> format;
  // What the newest connection reached. Older ones follow, so that none stays
  // with a deposed primary that still answers.
  std::atomic<uint64_t> incarnation = 0;
};

// Runs transactions, on a new connection whenever the last one has failed. It
// sets nothing that outlasts a transaction, since a pooler may give the next to
// another session, and this session to another client.
class Session {
 public:
  explicit Session(Database& database) : database_(database) {}

  absl::Status Read(Store::Body body, absl::Duration limit) {
    RETURN_IF_ERROR(
        Begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", limit));
    return RollBack(body(*connection_));
  }

  absl::Status Write(Store::Body body, absl::Duration limit) {
    // Each statement has a new snapshot, and so sees what a lock waited for.
    RETURN_IF_ERROR(Begin("BEGIN ISOLATION LEVEL READ COMMITTED", limit));
    absl::Status status = body(*connection_);
    if (!status.ok()) return RollBack(std::move(status));
    status = connection_->Commit();
    if (!connection_->status().ok()) connection_.reset();
    return status;
  }

 private:
  // Waits for the answer, so that a connection that died while idle is replaced
  // before the body, which may run only once, has started.
  absl::Status Begin(const char* begin, absl::Duration limit) {
    if (connection_ != nullptr && TryBegin(begin, limit).ok() &&
        connection_->incarnation() == database_.incarnation) {
      return absl::OkStatus();
    }
    connection_.reset();
    ASSIGN_OR_RETURN(
        connection_,
        PostgresConnection::Open(database_.url, database_.timeouts.answer));
    RETURN_IF_ERROR(TryBegin(begin, limit));
    database_.incarnation = connection_->incarnation();
    return absl::OkStatus();
  }

  absl::Status TryBegin(const char* begin, absl::Duration limit) {
    const PostgresTimeouts& timeouts = database_.timeouts;
    connection_->SetTimeout(timeouts.answer);
    connection_->Execute(begin, {});
    connection_->Execute(SetTimeout("lock_timeout", timeouts.lock).c_str(), {});
    // A transaction can set its own limit only if no timer is running.
    connection_->Execute("SET LOCAL transaction_timeout = 0", {});
    connection_->Execute(SetTimeout("transaction_timeout", limit).c_str(), {});
    // Any other value waits for the disk, and is the operator's choice.
    connection_->Execute(
        "SELECT set_config('synchronous_commit', 'on', /*is_local=*/true) "
        "WHERE current_setting('synchronous_commit') = 'off'",
        {});
    absl::Status status = database_.format
                              ? connection_->Identify(*database_.format)
                              : connection_->Await();
    connection_->SetTimeout(limit + timeouts.answer);
    if (!status.ok()) connection_.reset();
    return status;
  }

  // Returns the first error of a statement, or else `outcome`.
  absl::Status RollBack(absl::Status outcome) {
    connection_->Execute("ROLLBACK", {});
    absl::Status status = connection_->Await();
    if (status.ok()) return outcome;
    connection_.reset();
    return status;
  }

  Database& database_;
  std::unique_ptr<PostgresConnection> connection_;
};

class PostgresStore final : public Store {
 public:
  PostgresStore(const std::string& url, std::string description,
                const PostgresTimeouts& timeouts, int64_t format)
      : description_(std::move(description)),
        database_{url, timeouts, format},
        readers_(kReaders, timeouts.write, Opener()),
        writers_(kWriters, timeouts.write, Opener()) {}

  absl::Status Read(Body body) override {
    ASSIGN_OR_RETURN(const auto session, readers_.Borrow());
    return session->Read(body, database_.timeouts.read);
  }

  absl::Status Write(Body body) override {
    ASSIGN_OR_RETURN(const auto session, writers_.Borrow());
    return session->Write(body, database_.timeouts.write);
  }

  bool exclusive() const override { return false; }

  absl::StatusOr<StoreFigures> Measure() override {
    ASSIGN_OR_RETURN(const std::optional<int64_t> bytes,
                     ReadValue(*this, QueryInt,
                               "SELECT pg_database_size(current_database())",
                               Transaction::Params()));
    return StoreFigures{.size_bytes = bytes.value_or(0)};
  }

  std::string Describe() const override { return description_; }

 private:
  Pool<Session>::Opener Opener() {
    return [this] { return std::make_unique<Session>(database_); };
  }

  const std::string description_;
  Database database_;
  Pool<Session> readers_;
  Pool<Session> writers_;
};

// The URL, rebuilt from the parts that are no secret.
absl::StatusOr<std::string> DescribeUrl(const std::string& url) {
  // libpq's own message would quote the URL.
  absl::Status malformed = absl::InvalidArgumentError(
      "the store's postgresql:// URL is malformed; percent-encode any @, / or "
      "% "
      "in its password");
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(
      PQconninfoParse(url.c_str(), nullptr), &PQconninfoFree);
  if (options == nullptr) return malformed;

  absl::flat_hash_map<std::string_view, std::string_view> parts;
  for (const auto* option = options.get(); option->keyword != nullptr;
       ++option) {
    if (option->val != nullptr) parts[option->keyword] = option->val;
  }
  std::string place(parts["host"]);
  if (parts.contains("port")) absl::StrAppend(&place, ":", parts["port"]);
  absl::StrAppend(&place, "/", parts["dbname"]);
  // Part of a password, which an unencoded character has pushed along.
  if (absl::StrContains(place, '@')) return malformed;
  return absl::StrCat("postgresql://", place);
}

// A server that finds the format current takes no lock and writes nothing.
absl::Status Migrate(const std::string& url, Migrations migrations,
                     PostgresTimeouts timeouts) {
  timeouts.lock = timeouts.migration;
  Database database{url, timeouts, std::nullopt};
  Session session(database);
  Migrations pending;
  RETURN_IF_ERROR(session.Read(
      [&](Transaction& transaction) {
        ASSIGN_OR_RETURN(pending,
                         FindPendingMigrations(transaction, migrations));
        return absl::OkStatus();
      },
      timeouts.read));
  if (pending.empty()) return absl::OkStatus();
  return session.Write(
      [&](Transaction& transaction) {
        return ApplyMigrations(transaction, migrations);
      },
      timeouts.migration);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenPostgresStore(
    std::string_view url, Migrations migrations, PostgresTimeouts timeouts) {
  const std::string url_text(url);
  ASSIGN_OR_RETURN(const std::string description, DescribeUrl(url_text));
  auto store = std::make_unique<PostgresStore>(url_text, description, timeouts,
                                               std::ssize(migrations));
  absl::Status status = Migrate(url_text, migrations, timeouts);
  // Refuses a standby now, and not at the first request.
  if (status.ok())
    status = store->Read([](Transaction&) { return absl::OkStatus(); });
  if (status.ok()) return store;
  return absl::Status(status.code(), absl::StrCat("cannot open ", description,
                                                  ": ", status.message()));
}

}  // namespace stepscope
