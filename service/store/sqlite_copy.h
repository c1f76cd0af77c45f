// Copies a database run by run, so that a broken page costs only the runs that
// it holds. It goes by the schema's conventions: `runs` has `id`, `model` and
// `name`, and a row of another table is a run's by its `run_id`, or by its
// `model` and `run`.
#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_COPY_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_COPY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/sqlite_connection.h"
#include "service/store/store.h"

namespace stepscope {

// What could not be read.
struct Losses {
  struct Run {
    std::optional<int64_t> id;  // Unless its own row is what is broken.
    std::string model;
    std::string name;
  };

  // A phrase for each.
  std::vector<std::string> Describe() const;

  std::vector<Run> runs;
  // Tables of bookkeeping, which lack some rows.
  std::vector<std::string> tables;
};

// Copies one snapshot of `source` to the empty `target`, without deleted runs.
// With no target it only reads. DATA_LOSS if the damage leaves no way to tell
// what is lost.
absl::StatusOr<Losses> CopyReadable(SqliteConnection& source,
                                    SqliteConnection* target,
                                    Store::KeepGoing keep_going);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_COPY_H_
