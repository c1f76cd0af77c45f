// When a step's lanes are busy, and with what. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_

#include <span>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope {

// Gives a step its `busy`.
class BusyTimes {
 public:
  explicit BusyTimes(Step& step) : step_(step) {}

  // Call it in order of start, the longest first.
  [[gnu::always_inline]] void Add(const BusyTime& time, OpRole role) {
    const Lane& lane = step_.lanes[time.lane];
    if (role == OpRole::kBackground ||
        (role == OpRole::kAnnotation && lane.side != Side::kHost)) {
      return;
    }
    if (!lane.nests) return step_.busy.push_back(time);
    const bool is_compute = time.kind == OpKind::kCompute;
    if (is_compute && role == OpRole::kAnnotation)
      return annotations_.push_back(time);
    if (time.lane >= lanes_.size()) lanes_.resize(time.lane + 1);
    auto& [compute, waits] = lanes_[time.lane];
    std::vector<BusyTime>& outermost = is_compute ? compute : waits;
    if (outermost.empty() || EndOf(time) > EndOf(outermost.back()))
      outermost.push_back(time);
  }

  void Finish();

 private:
  // The outermost spans of a lane that nests. A wait is any but compute.
  struct Outermost {
    std::vector<BusyTime> compute;
    std::vector<BusyTime> waits;
  };

  static absl::int128 EndOf(const BusyTime& time) {
    return time.start_ps + time.duration_ps;
  }
  void Subtract(std::span<const BusyTime> times,
                std::span<const BusyTime> holes);

  Step& step_;
  std::vector<Outermost> lanes_;
  std::vector<BusyTime> annotations_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_
