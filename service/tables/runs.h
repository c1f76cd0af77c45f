// The runs table. Every change to a run happens under its lock, and rewrites
// its row.
#ifndef STEPSCOPE_SERVICE_TABLES_RUNS_H_
#define STEPSCOPE_SERVICE_TABLES_RUNS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/store.h"
#include "service/tables/capture.h"

namespace stepscope {

// What a run or a worker has pushed in its lifetime.
struct Activity {
  bool has_steps() const { return traced_steps > 0 || timed_steps > 0; }
  void Merge(const Activity& other);

  uint64_t traced_steps = 0;
  uint64_t timed_steps = 0;
  int64_t first_time_us = INT64_MAX;  // These two are of steps.
  int64_t last_time_us = INT64_MIN;
  int64_t last_push_us = 0;
};

// A value of which the newest wins, by the time of the request that brought it.
struct Newest {
  void Offer(std::string_view offered, int64_t offered_us) {
    if (offered_us < time_us) return;
    value = offered;
    time_us = offered_us;
  }
  bool has_value() const { return time_us >= 0; }

  std::string value;
  int64_t time_us = -1;
};

// What a cache must know a run by. Two rows' versions can be compared only if
// this is equal.
struct RunIdentity {
  bool operator==(const RunIdentity&) const = default;

  uint64_t incarnation = 0;
  int64_t id = 0;
};

struct RunRow {
  RunIdentity identity() const { return {incarnation, id}; }
  // Whether its newest launch ended before it sent a step.
  bool has_false_start() const {
    return false_start.time_us > activity.last_push_us;
  }
  // When its last push or false start came.
  int64_t last_news_us() const {
    return has_false_start() ? false_start.time_us : activity.last_push_us;
  }

  int64_t id = 0;  // Never reused within an incarnation.
  std::string model;
  std::string name;
  uint64_t incarnation = 0;  // Of the transaction that read or made this.

  // Together, the run's version. Serials are assigned under the run's lock, so
  // they are in the order of commits, unlike a database's own ids.
  int64_t next_serial = 0;
  int64_t chunks = 0;
  int64_t folds = 0;
  // Totals that end before this serial cannot be brought up to date from the
  // records: some that they lack are folded, or a warm-up step has changed.
  int64_t reload_below_serial = 0;
  // The run's own windows have every record below this serial, warm-up aside,
  // though its worker's may not. The other records weigh `unfolded_weight`.
  int64_t folded_below_serial = 0;
  int64_t unfolded_weight = 0;

  int64_t workers = 0;  // Their ids run from 1 to this.
  Activity activity;
  Newest device;  // A serialized DeviceProperties.
  // Whether descriptions ever differed. If so, ask the workers whether they do.
  bool device_changed = false;
  Newest plan;  // A serialized TracePlan.
  Capture capture;
  Newest false_start;  // A serialized Ending.
  // About when its last heartbeat or false start came, or 0. It grows with
  // each.
  int64_t heard_us = 0;
};

// For Transaction::Lock. It exists before the run does, and after.
int64_t RunLock(std::string_view model, std::string_view run);
// A claim changes a run's row without that lock, and all new runs share a
// counter. If these return true, PutRun and AllocateRunId will not wait.
absl::StatusOr<bool> TryLockRunRow(Transaction& transaction, int64_t id);
absl::StatusOr<bool> TryLockRunCounter(Transaction& transaction);

// With kAsEmpty, a run whose state cannot be read has only its id and names.
enum class IfDamaged : bool { kFail, kAsEmpty };
absl::StatusOr<std::optional<RunRow>> FindRun(
    Transaction& transaction, std::string_view model, std::string_view name,
    IfDamaged if_damaged = IfDamaged::kFail);
absl::StatusOr<std::optional<RunRow>> FindRun(
    Transaction& transaction, int64_t id,
    IfDamaged if_damaged = IfDamaged::kFail);
// These two sort by model and name.
absl::StatusOr<std::vector<RunRow>> ListRuns(Transaction& transaction,
                                             std::string_view model);
absl::StatusOr<std::vector<RunRow>> ListAllRuns(Transaction& transaction);
// These work even if a run is damaged.
absl::StatusOr<std::vector<std::string>> ListRunNames(Transaction& transaction,
                                                      std::string_view model);
absl::StatusOr<std::vector<int64_t>> ListRunIds(Transaction& transaction);
absl::StatusOr<std::vector<std::string>> ListModelNames(
    Transaction& transaction);

// The id for a new run of `model`, or nothing if that would make more than
// `max_models`. Other creations wait for this transaction.
absl::StatusOr<std::optional<int64_t>> AllocateRunId(Transaction& transaction,
                                                     std::string_view model,
                                                     int64_t max_models);
void PutRun(Transaction& transaction, const RunRow& run);

// Hides a run at once. Its other rows go later, a few at a time: see garbage.h.
void DeleteRun(Transaction& transaction, int64_t id);

// Spares replicas from folding one run at the same time; nothing depends on it.
// True if the run was unclaimed at `now_us`, and is now claimed.
absl::StatusOr<bool> ClaimRun(Transaction& transaction, int64_t id,
                              int64_t now_us, int64_t until_us);
void ReleaseRun(Transaction& transaction, int64_t id);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_RUNS_H_
