#ifndef STEPSCOPE_SERVICE_STORE_POSTGRES_STORE_H_
#define STEPSCOPE_SERVICE_STORE_POSTGRES_STORE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/store/store.h"

namespace stepscope {

struct PostgresTimeouts {
  // For a connection or a BEGIN. Also how long the client outwaits the limits
  // below, which the server enforces.
  absl::Duration answer = absl::Seconds(3);
  absl::Duration lock = absl::Seconds(5);
  // The longest that a frozen replica can keep its locks.
  absl::Duration write = absl::Seconds(10);
  absl::Duration read = absl::Seconds(60);
  absl::Duration migration = absl::Minutes(10);
};

// PostgreSQL 17 or later at `url`, shared by any number of servers. Each opens
// up to 12 connections, which may lead through a pooler of transactions.
absl::StatusOr<std::unique_ptr<Store>> OpenPostgresStore(
    std::string_view url, Migrations migrations,
    PostgresTimeouts timeouts = {});

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_POSTGRES_STORE_H_
