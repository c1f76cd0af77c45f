// The format version of a PostgreSQL store, kept in the table stepscope_format.
#ifndef STEPSCOPE_SERVICE_STORE_POSTGRES_MIGRATION_H_
#define STEPSCOPE_SERVICE_STORE_POSTGRES_MIGRATION_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

// Those of `migrations` that the database lacks. Refuses a newer format.
absl::StatusOr<Migrations> FindPendingMigrations(Transaction& transaction,
                                                 Migrations migrations);

// Waits for any other server that is migrating, then applies what is still
// pending.
absl::Status ApplyMigrations(Transaction& transaction, Migrations migrations);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_POSTGRES_MIGRATION_H_
