// Tells a run's launches apart.
#ifndef STEPSCOPE_CORE_ANALYSIS_ATTEMPTS_H_
#define STEPSCOPE_CORE_ANALYSIS_ATTEMPTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/btree_set.h"
#include "core/record/stint.h"

namespace stepscope {

// From `start_us`, up to but not including `end_us`.
struct Period {
  bool Contains(int64_t time_us) const {
    return start_us <= time_us && time_us < end_us;
  }
  // How much it has in common with `other`.
  int64_t SharedUs(Period other) const;

  int64_t start_us = 0;
  int64_t end_us = INT64_MAX;
};

// One launch of a run.
struct Attempt {
  struct Member {
    size_t worker = 0;
    Stint stint;
  };

  Period steps;                 // From its first step's time to its last's.
  std::vector<Member> members;  // Without those that outlive it.
};

struct WorkerStints {
  std::string_view rank;  // Its label; empty without one.
  std::span<const Stint> stints;
};

// Whether several processes took many of one worker's steps in `period` side by
// side. They are then of different jobs, or of ranks that share a name.
bool RunSideBySide(std::span<const Stint> stints, Period period);

// A new attempt begins when a rank comes again, once the processes that took
// most of the last one's steps have ended. So no launcher need give them a
// common id. Workers go by their index, and one without stints counts as part
// of every attempt.
class Attempts {
 public:
  Attempts() = default;
  explicit Attempts(std::span<const WorkerStints> workers);

  // Oldest first.
  std::span<const Attempt> all() const { return attempts_; }
  // Those with steps in `period`.
  std::span<const Attempt> In(Period period) const;

  // The share of the running time in `period` for which the worker was part of
  // the job. Rates that are weighted by it add up to the job's.
  double ShareOf(size_t worker, Period period) const;
  // Whether it has no part in the newest attempt that began before `time_us`.
  bool IsReplaced(size_t worker, int64_t time_us) const;
  // Whether the newest in `period` has peers, one of whose names may have been
  // another machine's in an earlier one. Workers that merely push one after
  // another are an attempt each.
  bool ReusesNames(Period period) const;

 private:
  std::vector<Attempt> attempts_;
  std::vector<absl::btree_set<size_t>> attempts_of_worker_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_ATTEMPTS_H_
