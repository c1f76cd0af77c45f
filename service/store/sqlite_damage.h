#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_DAMAGE_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_DAMAGE_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/sqlite_connection.h"
#include "service/store/sqlite_copy.h"

namespace stepscope {

// Reads the whole database. DATA_LOSS if SQLite finds a broken page.
absl::Status CheckPages(SqliteConnection& connection);

// Whether a run of `losses` is still there.
absl::StatusOr<bool> HasAnyRun(SqliteConnection& connection,
                               const Losses& losses);

// Says what is damaged, and what to do. `rebuilds` is whether the store is
// small enough to be rewritten while it serves.
void LogDamage(const Losses& losses, bool rebuilds);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_DAMAGE_H_
