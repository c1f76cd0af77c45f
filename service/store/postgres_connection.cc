#include "service/store/postgres_connection.h"

#include <endian.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "service/store/postgres_result.h"

namespace stepscope {
namespace {

constexpr int kBinaryFormat = 1;
constexpr int kRowsPerChunk = 32;
constexpr size_t kFlushBytes = 1 << 20;

// Commits can be lost only across one of two events. A failover, a crash of the
// host or a physical restore leads to a server with another start time; one
// that is promoted keeps its own, but was of no use to us before. A logical
// restore makes new files for the tables, and waits for the lock that reading
// this one takes.
constexpr char kIdentify[] =
    "SELECT pg_is_in_recovery(), pg_backend_pid(), pg_postmaster_start_time(), "
    "pg_relation_filepath(tableoid), version "
    "FROM stepscope_format ORDER BY version DESC LIMIT 1";

// Parameters in the parallel arrays that libpq takes.
class BinaryParams {
 public:
  explicit BinaryParams(Transaction::Params params)
      : formats_(params.size(), kBinaryFormat) {
    numbers_.reserve(params.size());  // values_ points into it.
    for (const SqlValue& value : params) {
      if (const auto* number = std::get_if<int64_t>(&value)) {
        numbers_.push_back(htobe64(*number));
        Add(kBigintType, {reinterpret_cast<const char*>(&numbers_.back()),
                          sizeof(uint64_t)});
      } else {
        Add(kByteaType, std::get<std::string_view>(value));
      }
    }
  }

  bool Prepare(PGconn* connection, const std::string& name,
               const char* sql) const {
    return PQsendPrepare(connection, name.c_str(), sql, count(),
                         types_.data()) == 1;
  }

  bool Execute(PGconn* connection, const std::string& name) const {
    return PQsendQueryPrepared(connection, name.c_str(), count(),
                               values_.data(), lengths_.data(), formats_.data(),
                               kBinaryFormat) == 1;
  }

  bool ExecuteOnce(PGconn* connection, const char* sql) const {
    return PQsendQueryParams(connection, sql, count(), types_.data(),
                             values_.data(), lengths_.data(), formats_.data(),
                             kBinaryFormat) == 1;
  }

  size_t total_bytes() const { return total_bytes_; }

 private:
  int count() const { return static_cast<int>(types_.size()); }

  void Add(Oid type, std::string_view bytes) {
    types_.push_back(type);
    // A null pointer would send NULL.
    values_.push_back(bytes.empty() ? "" : bytes.data());
    lengths_.push_back(static_cast<int>(bytes.size()));
    total_bytes_ += bytes.size();
  }

  std::vector<int> formats_;
  std::vector<uint64_t> numbers_;
  std::vector<Oid> types_;
  std::vector<const char*> values_;
  std::vector<int> lengths_;
  size_t total_bytes_ = 0;
};

absl::Status IgnoreRow(const SqlRow& /*row*/) { return absl::OkStatus(); }

PGconn* ConnectTo(const char* kind, const std::string& url,
                  absl::Duration timeout) {
  const std::string timeout_s =
      absl::StrCat(absl::ToInt64Seconds(absl::Ceil(timeout, absl::Seconds(1))));
  // The URL comes last, so that its own settings win.
  const std::array<std::array<const char*, 2>, 8> settings = {{
      {"connect_timeout", timeout_s.c_str()},
      {"keepalives_idle", "10"},
      {"keepalives_interval", "5"},
      {"tcp_user_timeout", "20000"},
      {"target_session_attrs", kind},
      {"fallback_application_name", "stepscoped"},
      {"dbname", url.c_str()},
      {nullptr, nullptr},
  }};
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : settings) {
    keywords.push_back(keyword);
    values.push_back(value);
  }
  return PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1);
}

bool GreetsWith(const PGconn* connection, const char* setting) {
  return absl::NullSafeStringView(PQparameterStatus(connection, setting)) ==
         "on";
}

// To the first host that takes writes. Failing that, one that greets as a
// standby will do, and is left to Identify: a pooler goes on greeting so after
// its server has been promoted.
PGconn* Connect(const std::string& url, absl::Duration timeout) {
  PGconn* const first = ConnectTo("any", url, timeout);
  const bool standby = GreetsWith(first, "in_hot_standby");
  if (!standby && !GreetsWith(first, "default_transaction_read_only"))
    return first;
  PGconn* const writable = ConnectTo("read-write", url, timeout);
  const bool keep_first = standby && PQstatus(writable) != CONNECTION_OK;
  PQfinish(keep_first ? writable : first);
  return keep_first ? first : writable;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PostgresConnection>> PostgresConnection::Open(
    const std::string& url, absl::Duration timeout) {
  auto connection =
      absl::WrapUnique(new PostgresConnection(Connect(url, timeout)));
  PGconn* const handle = connection->handle();
  if (PQstatus(handle) != CONNECTION_OK || PQsetnonblocking(handle, 1) != 0 ||
      PQenterPipelineMode(handle) != 1) {
    return connection->ConnectionError();
  }
  // The first with transaction_timeout.
  if (const int major = PQserverVersion(handle) / 10000; major < 17) {
    return absl::FailedPreconditionError(absl::StrCat(
        "PostgreSQL ", major, " is too old: 17 or later is needed"));
  }
  PQsetNoticeProcessor(handle, [](void*, const char*) {}, nullptr);
  connection->SetTimeout(timeout);
  return connection;
}

void PostgresConnection::Execute(const char* sql, Params params) {
  if (status_.ok()) status_ = Send(sql, params);
}

absl::Status PostgresConnection::Query(
    const char* sql, Params params,
    absl::FunctionRef<absl::Status(const SqlRow&)> on_row) {
  Execute(sql, params);
  if (status_.ok()) status_ = ReceiveAll(on_row);
  return status_;
}

void PostgresConnection::Lock(int64_t key) {
  Execute("SELECT pg_advisory_xact_lock($1)", {key});
}

absl::Status PostgresConnection::Identify(int64_t format) {
  int64_t found_format = 0;
  const absl::Status status = Query(kIdentify, {}, [&](const SqlRow& row) {
    if (row.Int(0) != 0) {
      return absl::UnavailableError(
          "PostgreSQL is a standby, which may lack commits: a primary is "
          "needed");
    }
    // A pooler makes up the process id that it greets a client with.
    direct_ = row.Int(1) == PQbackendPID(handle());
    incarnation_ =
        HashMix(HashBytes(row.Bytes(2)), HashBytes(row.Bytes(3))) | 1;
    found_format = row.Int(4);
    return absl::OkStatus();
  });
  // In the middle of a restore, the table may be missing.
  if (!status.ok()) return absl::UnavailableError(status.message());
  if (found_format == format) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "the store's format is now version ", found_format,
      ", and this server's is ", format, ": ",
      found_format < format ? "finish the restore, and restart" : "upgrade",
      " the server"));
}

absl::Status PostgresConnection::Await() {
  if (status_.ok()) status_ = ReceiveAll(IgnoreRow);
  return status_;
}

absl::Status PostgresConnection::Commit() {
  RETURN_IF_ERROR(status_);
  Execute("COMMIT", {});
  if (Await().ok() || refused_) return status_;
  if (unanswered_ == 0) return absl::OkStatus();  // It broke after the answer.
  return absl::UnknownError(
      absl::StrCat("the commit may have been stored: ", status_.message()));
}

void PostgresConnection::SetTimeout(absl::Duration timeout) {
  deadline_us_ = PQgetCurrentTimeUSec() + absl::ToInt64Microseconds(timeout);
}

absl::Status PostgresConnection::Send(const char* sql, Params params) {
  const BinaryParams binary(params);
  ++unanswered_;
  if (direct_) {
    auto [entry, is_new] = statement_names_.try_emplace(sql);
    std::string& name = entry->second;
    if (is_new) {
      ++unanswered_;
      name = absl::StrCat("s", statement_names_.size());
      if (!binary.Prepare(handle(), name, sql)) return ConnectionError();
    }
    if (!binary.Execute(handle(), name)) return ConnectionError();
  } else if (!binary.ExecuteOnce(handle(), sql)) {
    return ConnectionError();
  }
  // Or libpq would hold a copy of all that the server is not ready for.
  unflushed_bytes_ += binary.total_bytes();
  return unflushed_bytes_ < kFlushBytes ? absl::OkStatus() : Flush();
}

absl::Status PostgresConnection::Flush() {
  unflushed_bytes_ = 0;
  while (true) {
    const int left = PQflush(handle());
    if (left == 0) return absl::OkStatus();
    if (left < 0) return ConnectionError();
    RETURN_IF_ERROR(WaitForSocket(/*to_write=*/true));
  }
}

// Reads even while it waits to write: the server may be stuck on its answers.
absl::Status PostgresConnection::WaitForSocket(bool to_write) {
  const int ready = PQsocketPoll(PQsocket(handle()), /*forRead=*/1,
                                 to_write ? 1 : 0, deadline_us_);
  if (ready == 0) {
    return absl::UnavailableError("PostgreSQL did not answer in time");
  }
  if (ready < 0 && errno != EINTR) return ConnectionError();
  return PQconsumeInput(handle()) == 1 ? absl::OkStatus() : ConnectionError();
}

absl::StatusOr<PostgresConnection::Result> PostgresConnection::NextResult() {
  while (PQisBusy(handle()) == 1) {
    RETURN_IF_ERROR(WaitForSocket(/*to_write=*/false));
  }
  return Result(PQgetResult(handle()));
}

// `on_row` gets the rows of the last statement.
absl::Status PostgresConnection::ReceiveAll(
    absl::FunctionRef<absl::Status(const SqlRow&)> on_row) {
  if (PQsendPipelineSync(handle()) != 1) return ConnectionError();
  RETURN_IF_ERROR(Flush());
  while (unanswered_ > 1) RETURN_IF_ERROR(ReceiveOne(IgnoreRow));
  PQsetChunkedRowsMode(handle(), kRowsPerChunk);
  RETURN_IF_ERROR(ReceiveOne(on_row));
  ASSIGN_OR_RETURN(const Result sync, NextResult());
  if (PQresultStatus(sync.get()) != PGRES_PIPELINE_SYNC) {
    return ConnectionError();
  }
  return absl::OkStatus();
}

absl::Status PostgresConnection::ReceiveOne(
    absl::FunctionRef<absl::Status(const SqlRow&)> on_row) {
  bool complete = false;
  while (true) {
    ASSIGN_OR_RETURN(const Result result, NextResult());
    if (result == nullptr) break;
    const ExecStatusType kind = PQresultStatus(result.get());
    complete = kind == PGRES_COMMAND_OK || kind == PGRES_TUPLES_OK;
    if (!complete && kind != PGRES_TUPLES_CHUNK) {
      // The server skips whatever follows an error. One that ends the session,
      // though, may come after the statement took effect.
      const ErrorKind error = KindOfError(result.get());
      refused_ = error == ErrorKind::kStatement ||
                 (error == ErrorKind::kSession && unanswered_ > 1);
      return ErrorStatus(result.get());
    }
    RETURN_IF_ERROR(ForEachRow(result.get(), on_row));
  }
  if (!complete) return ConnectionError();
  --unanswered_;
  return absl::OkStatus();
}

absl::Status PostgresConnection::ConnectionError() const {
  return ConnectionStatus(PQerrorMessage(handle()));
}

}  // namespace stepscope
