// Two ways to back up a database: a compact copy, which needs room for a file,
// and its pages as they are, which needs none but cannot leave damage out.
//
// A copy that lacks anything has the table `left_out`, with a phrase for each
// loss. The command line prints them.
#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_BACKUP_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_BACKUP_H_

#include <filesystem>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/sqlite_checkpointer.h"
#include "service/store/sqlite_connection.h"
#include "service/store/sqlite_files.h"
#include "service/store/store.h"

namespace stepscope {

// The file in `folder` has no name by the time that this returns.
absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpByCopy(
    SqliteConnection& source, const std::filesystem::path& folder);
absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpByTemporaryCopy(
    SqliteConnection& source);

// Holds a snapshot on `reader` for as long as it lives. Call it with the
// writer's lock.
absl::StatusOr<std::unique_ptr<StoreBackup>> BackUpPages(
    std::unique_ptr<SqliteConnection> reader, const SqliteFiles& files,
    Checkpointer& checkpointer);

// For a database that may be a restored backup: logs what it lacks, once.
absl::Status ReportLeftOut(SqliteConnection& writer);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_BACKUP_H_
