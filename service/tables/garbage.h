// Deletes rows that no query can reach any more. That needs no lock, and each
// call deletes a bounded amount, so that commits never wait long behind it, and
// its log fits in the reserve of a small volume. Each returns whether it found
// anything: call it until it does not.
#ifndef STEPSCOPE_SERVICE_TABLES_GARBAGE_H_
#define STEPSCOPE_SERVICE_TABLES_GARBAGE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/store/store.h"

namespace stepscope {

absl::StatusOr<std::vector<int64_t>> ListDeletedRuns(Transaction& transaction);
// Any `turn` will do. It picks the table to begin with, so that one that keeps
// failing need not hide the others.
absl::StatusOr<bool> PurgeDeletedRun(Transaction& transaction, int64_t run_id,
                                     size_t turn);

// Calculators older than the calendar keeps, of all runs at once.
absl::StatusOr<bool> PurgeAgedWindows(Transaction& transaction);
// A run's summaries and steps, likewise, and any calculators that another run's
// damage kept from the call above.
absl::StatusOr<bool> PurgeAgedOfRun(Transaction& transaction, int64_t run_id,
                                    absl::Duration kept_steps_age);
absl::StatusOr<bool> PurgeIdleStreams(Transaction& transaction);

// A small write, to learn whether writes work.
absl::Status Probe(Transaction& transaction);
// One like a push: a full disk often still takes a small one, and a broken page
// may be just where all new records go.
absl::Status ProbeForRoom(Transaction& transaction);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_GARBAGE_H_
