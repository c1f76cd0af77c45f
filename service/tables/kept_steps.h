// The steps whose events outlast their fold. A list names them, and a fold
// moves a listed record to the table `kept_steps` instead of just deleting it.
#ifndef STEPSCOPE_SERVICE_TABLES_KEPT_STEPS_H_
#define STEPSCOPE_SERVICE_TABLES_KEPT_STEPS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/record/kept_steps.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/runs.h"

namespace stepscope {

// The time of the oldest step that may be kept, given the most `age`.
int64_t KeptStepsFromUs(const Calendar& calendar, absl::Duration age);

// The stored list, brought up to date with the records that came since. One
// that is damaged starts afresh, since no figure depends on it.
class KeptStepList {
 public:
  static absl::StatusOr<KeptStepList> Read(Transaction& transaction,
                                           const RunRow& run,
                                           const KeptStepLimits& limits);

  // Oldest first, with those that will go when they are folded.
  std::vector<TracedStep> steps() && { return std::move(steps_); }

  // These two are for a fold, if no other has come since Read.
  void Write(Transaction& transaction) const;
  // Call it before a record is deleted.
  void RescueRecord(Transaction& transaction, int64_t worker_id,
                    int64_t serial) const;

 private:
  using Records = absl::flat_hash_set<std::pair<int64_t, int64_t>>;

  int64_t run_id_ = 0;
  int64_t next_serial_ = 0;
  bool has_traces_ = false;
  bool is_damaged_ = false;
  DurationCounts durations_;
  std::vector<TracedStep> steps_;
  Records listed_;  // By worker and serial, as stored.
  Records kept_;    // Likewise, from now on.
};

// Applies `limits` to a run that holds more bytes, as after they were lowered.
// A fold would do so too, but the run may have ended.
absl::Status TrimKeptSteps(Transaction& transaction, int64_t run_id,
                           const KeptStepLimits& limits);

absl::StatusOr<uint64_t> KeptStepBytes(Transaction& transaction,
                                       int64_t run_id);

// The first traces of the run's attempts, which are never folded.
absl::StatusOr<std::vector<TracedStep>> ReadWarmupSteps(
    Transaction& transaction, int64_t run_id, int64_t from_us);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_KEPT_STEPS_H_
