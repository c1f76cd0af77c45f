// The background work: folding, ageing, purging, trimming the registry and
// watching the store. Any number of replicas may do it at once, and a crash may
// interrupt it anywhere. For one thread.
#ifndef STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_
#define STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/records.h"
#include "service/upkeep/ageing.h"
#include "service/upkeep/setbacks.h"

namespace stepscope {

class Upkeep {
 public:
  using KeepGoing = Store::KeepGoing;

  explicit Upkeep(Context& context) : context_(context) {}

  // Does a round of what is due. What fails is logged and put off, and holds up
  // nothing else. Returns whether more is due at once.
  bool RunOnce(KeepGoing keep_going);

  // Folds every record, due or not.
  absl::Status FoldAll(KeepGoing keep_going);

  // Moves the calendar to the present, if that is due.
  absl::Status AdvanceCalendar();

 private:
  enum class Which : bool { kDue, kAll };

  // Does `work`, unless the chore has been put off. Returns whether it was
  // done.
  bool Attempt(Chore chore, absl::FunctionRef<absl::Status()> work);
  void Complain(Chore chore, const absl::Status& failure);
  // Keeps health and the store's figures current. Returns whether it has room.
  bool WatchStore(KeepGoing keep_going);
  void Shrink(KeepGoing keep_going);

  // These return whether they found anything to do.
  absl::StatusOr<bool> FoldBacklogs(Which which, KeepGoing keep_going);
  absl::StatusOr<bool> FoldRun(int64_t run_id,
                               std::span<const int64_t> worker_ids, bool ahead,
                               KeepGoing keep_going);
  bool Purge(KeepGoing keep_going);
  absl::StatusOr<bool> PurgeRun(int64_t run_id);
  absl::Status RemoveIfExpired(int64_t run_id);

  std::vector<int64_t> DueWorkers(std::span<Backlog> run, Which which) const;
  // Whether many of a run's steps will not be folded soon.
  bool WaitsLong(std::span<const Backlog> run) const;

  Context& context_;
  Ageing ageing_{context_};
  // What the last ageing has still to purge.
  bool purge_windows_ = false;
  bool purge_streams_ = false;
  std::vector<int64_t> runs_to_purge_;

  Setbacks setbacks_;
  size_t purge_turn_ = 0;
  // Whether this round has found that the store takes no write at all.
  bool store_is_down_ = false;
  bool shrink_due_ = true;
  int64_t measure_at_us_ = INT64_MIN;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_UPKEEP_H_
