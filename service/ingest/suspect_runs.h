#ifndef STEPSCOPE_SERVICE_INGEST_SUSPECT_RUNS_H_
#define STEPSCOPE_SERVICE_INGEST_SUSPECT_RUNS_H_

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "service/ingest/push.h"
#include "service/tables/runs.h"

namespace stepscope {

// A broken page fails a whole transaction, and does not say whose it is. So
// each run of that transaction commits alone for a while. For one thread.
class SuspectRuns {
 public:
  // A run that failed alone has the page, though only some pushes may touch it.
  void NoteFailure(int64_t lock, bool alone) {
    commits_left_[lock] = alone ? 1000 : 4;
  }

  void NoteSuccess(int64_t lock) {
    const auto found = commits_left_.find(lock);
    if (found != commits_left_.end() && --found->second == 0)
      commits_left_.erase(found);
  }

  bool MayShareACommit(const Push& a, const Push& b) const {
    if (commits_left_.empty()) return true;
    const int64_t lock_a = RunLock(a.model, a.run);
    const int64_t lock_b = RunLock(b.model, b.run);
    return lock_a == lock_b ||
           (!commits_left_.contains(lock_a) && !commits_left_.contains(lock_b));
  }

 private:
  absl::flat_hash_map<int64_t, int> commits_left_;  // By lock.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_SUSPECT_RUNS_H_
