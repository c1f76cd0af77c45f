#ifndef STEPSCOPE_CORE_RECORD_STEP_LEVELS_H_
#define STEPSCOPE_CORE_RECORD_STEP_LEVELS_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/record/kept_steps.h"

namespace stepscope {

// Step times are compared by their ratios.
double LogOf(int64_t time_ps);

// Cuts a run into a few stretches of similar step time, one step at a time, by
// merging the neighbours that differ least. Each has one step to stand for it,
// which holds its `level_steps` and `level_ps`.
class StepLevels {
 public:
  // In order of time. The steps must stay where they are.
  explicit StepLevels(std::vector<TracedStep*> levels)
      : levels_(std::move(levels)) {}

  void Add(TracedStep& step);

 private:
  // Of merging the level at `index` with the next. Below 0 if they must merge.
  double CostOfMerging(size_t index) const;
  void Merge(size_t index);

  std::vector<TracedStep*> levels_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_LEVELS_H_
