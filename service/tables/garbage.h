// Deletes rows that no query can reach any more. That needs no lock, and each
// call deletes a bounded amount, so that commits never wait long behind it, and
// its log fits in the reserve of a small volume. Each returns whether it found
// anything: call it until it does not.
#ifndef STEPSCOPE_SERVICE_TABLES_GARBAGE_H_
#define STEPSCOPE_SERVICE_TABLES_GARBAGE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

struct RunName {
  std::string model;
  std::string name;
};
// For a complaint, so it works even if the run is damaged. Empty if it is gone.
absl::StatusOr<RunName> FindRunName(Transaction& transaction, int64_t id);

absl::StatusOr<std::vector<int64_t>> ListDeletedRuns(Transaction& transaction);
// Any `turn` will do. It picks the table to begin with, so that one that keeps
// failing need not hide the others.
absl::StatusOr<bool> PurgeDeletedRun(Transaction& transaction, int64_t run_id,
                                     size_t turn);

// Calculators older than `calendar` keeps, of all runs at once.
absl::StatusOr<bool> PurgeAged(Transaction& transaction,
                               const Calendar& calendar);
// A run's summaries and steps, likewise, and any calculators that another run's
// damage kept from the call above.
absl::StatusOr<bool> PurgeAged(Transaction& transaction,
                               const Calendar& calendar, int64_t run_id);
absl::StatusOr<bool> PurgeIdleStreams(Transaction& transaction,
                                      const Calendar& calendar);

// A small write, to learn whether writes work.
void Probe(Transaction& transaction);
// One like a push: a full disk often still takes a small one, and a broken page
// may be just where all new records go.
void ProbeForRoom(Transaction& transaction);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_GARBAGE_H_
