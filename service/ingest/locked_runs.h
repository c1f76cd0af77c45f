#ifndef STEPSCOPE_SERVICE_INGEST_LOCKED_RUNS_H_
#define STEPSCOPE_SERVICE_INGEST_LOCKED_RUNS_H_

#include <chrono>
#include <cstdint>

#include "absl/container/flat_hash_map.h"

namespace stepscope {

// The runs that a commit found in another writer's hands, by RunLock: when to
// try each again, and when to give up. For one thread.
class LockedRuns {
 public:
  using Clock = std::chrono::steady_clock;

  // Notes a try that failed. False if the run's pushes should wait no longer,
  // which is sooner if they are `in_the_way` of other runs'. From then on each
  // gets one try, until one succeeds.
  bool KeepWaiting(int64_t lock, bool in_the_way, Clock::time_point now);
  void Forget(int64_t lock) { runs_.erase(lock); }

  bool empty() const { return runs_.empty(); }
  // Long past for a run that is not here.
  Clock::time_point NextTry(int64_t lock) const;
  // Drops the runs that nothing has waited for lately.
  void ForgetOld(Clock::time_point now);

 private:
  struct Run {
    Clock::time_point since;
    Clock::time_point next_try;
    bool given_up = false;
  };

  absl::flat_hash_map<int64_t, Run> runs_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_LOCKED_RUNS_H_
