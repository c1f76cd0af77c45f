// Finds when a run's step time shifted, and what changed then.
#ifndef STEPSCOPE_CORE_ANALYSIS_SHIFTS_H_
#define STEPSCOPE_CORE_ANALYSIS_SHIFTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/change_points.h"
#include "core/analysis/step_series.h"
#include "core/analysis/stretch.h"
#include "core/views/aggregate.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// A level is still on a shift's side if it is within this share of the shift
// of the level next to it.
inline constexpr double kSameSideShare = 1.0 / 3;

class ShiftSearch {
 public:
  // A run's traced steps.
  struct Traces {
    bool are_the_series = false;
    // Gives some of each stretch, and none from outside it.
    absl::FunctionRef<absl::StatusOr<Sides<Aggregate>>(const Sides<Stretch>&)>
        read;
  };

  // The request's selector is not read.
  static absl::StatusOr<ShiftSearch> For(const v1::FindShiftsRequest& request);

  // Empty if there are too few steps.
  std::vector<Plateau> PlateausOf(std::span<const SeriesStep> steps) const;

  // `plateaus` are those of `steps`. Add the runs that matter most first: only
  // a few shifts have their ops compared. Fails only if reading `traces` does.
  absl::Status AddRun(std::string_view run, std::span<const SeriesStep> steps,
                      std::span<const Plateau> plateaus,
                      std::optional<Traces> traces);

  // Says of one run that only some of its steps were added.
  void CountSampledRun() { ++sampled_runs_; }

  double min_shift() const { return min_shift_; }
  size_t shift_count() const { return shifts_.size(); }

  // Call once. Leaves the range unset.
  v1::FindShiftsResponse Finish();

 private:
  explicit ShiftSearch(double min_shift) : min_shift_(min_shift) {}

  double min_shift_;
  std::vector<v1::Shift> shifts_;
  uint64_t steps_ = 0;
  uint64_t short_runs_ = 0;
  uint64_t sampled_runs_ = 0;
  size_t explained_ = 0;
  uint64_t unexplained_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SHIFTS_H_
