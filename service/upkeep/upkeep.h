// The background work: folding, ageing, purging, trimming the registry and
// watching the store. Any number of replicas may do it at once, and a crash may
// interrupt it anywhere. For one thread.
#ifndef STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_
#define STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"
#include "service/upkeep/ageing.h"

namespace stepscope {

class Upkeep {
 public:
  // Asked between transactions.
  using KeepGoing = absl::FunctionRef<bool()>;

  explicit Upkeep(Context& context) : context_(context) {}

  // Does a round of what is due, and logs what fails. Returns whether more is
  // due at once.
  bool RunOnce(KeepGoing keep_going);

  // Folds every record, due or not.
  absl::Status FoldAll(KeepGoing keep_going);

  // Moves the calendar to the present, if that is due.
  absl::Status AdvanceCalendar();

 private:
  enum class Which : bool { kDue, kAll };

  // These return whether they found anything to do.
  absl::StatusOr<bool> FoldBacklogs(Which which, KeepGoing keep_going);
  absl::StatusOr<bool> FoldRun(int64_t run_id,
                               std::span<const int64_t> worker_ids, bool ahead,
                               KeepGoing keep_going);
  absl::StatusOr<bool> Purge(KeepGoing keep_going);
  absl::StatusOr<bool> PurgeRun(int64_t run_id);
  absl::Status RemoveIfExpired(int64_t run_id);

  std::vector<int64_t> DueWorkers(std::span<Backlog> run, Which which) const;
  // Whether many of a run's steps will not be folded soon.
  bool WaitsLong(std::span<const Backlog> run) const;
  void Complain(const absl::Status& status);

  Context& context_;
  Ageing ageing_{context_};
  // What the last ageing has still to purge.
  bool purge_shared_ = false;
  std::vector<int64_t> runs_to_purge_;
  std::string last_complaint_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_
