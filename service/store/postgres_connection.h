#ifndef STEPSCOPE_SERVICE_STORE_POSTGRES_CONNECTION_H_
#define STEPSCOPE_SERVICE_STORE_POSTGRES_CONNECTION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "libpq-fe.h"
#include "service/store/store.h"

namespace stepscope {

// A pipelined connection to PostgreSQL on which no wait outlasts a deadline.
// The first error sticks and leaves it useless: destroying it then makes the
// server roll back, and nothing half-read needs untangling. For one thread at a
// time.
class PostgresConnection final : public Transaction {
 public:
  // `timeout`, for each of the URL's hosts, is rounded up to seconds.
  static absl::StatusOr<std::unique_ptr<PostgresConnection>> Open(
      const std::string& url, absl::Duration timeout);

  void Execute(const char* sql, Params params) override;
  absl::Status Query(
      const char* sql, Params params,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override;
  void Lock(int64_t key) override;
  uint64_t incarnation() const override { return incarnation_; }

  // Learns what the open transaction has reached, in the same round trip as the
  // statements that are still queued: behind a pooler, each may reach another
  // server. UNAVAILABLE unless that is a primary with a store of `format`.
  absl::Status Identify(int64_t format);

  // Waits for the outcome of everything executed so far.
  absl::Status Await();

  // Commits the open transaction, in the same round trip as the statements that
  // are still queued. UNKNOWN if the answer is lost.
  absl::Status Commit();

  // Waits that last beyond `timeout` from now fail with UNAVAILABLE.
  void SetTimeout(absl::Duration timeout);

  const absl::Status& status() const { return status_; }

 private:
  struct Closer {
    void operator()(PGconn* connection) const { PQfinish(connection); }
    void operator()(PGresult* result) const { PQclear(result); }
  };
  using Result = std::unique_ptr<PGresult, Closer>;

  explicit PostgresConnection(PGconn* connection) : connection_(connection) {}

  absl::Status Send(const char* sql, Params params);
  absl::Status Flush();
  absl::Status WaitForSocket(bool to_write);
  absl::StatusOr<Result> NextResult();
  absl::Status ReceiveAll(
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row);
  absl::Status ReceiveOne(
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row);
  absl::Status ConnectionError() const;

  PGconn* handle() const { return connection_.get(); }

  std::unique_ptr<PGconn, Closer> connection_;
  // Whether the session is known to be ours alone, and so keeps statements.
  bool direct_ = false;
  absl::flat_hash_map<std::string, std::string> statement_names_;
  uint64_t incarnation_ = 0;
  absl::Status status_;
  pg_usec_time_t deadline_us_ = 0;
  int unanswered_ = 0;
  size_t unflushed_bytes_ = 0;
  // Whether the server's own error proves that the last statement had no
  // effect.
  bool refused_ = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_POSTGRES_CONNECTION_H_
