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
#include "core/analysis/evidence.h"
#include "core/analysis/step_series.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// The steps of a plateau. Those of one pushed file all have the same time, so a
// side on which the neighbouring plateau shares a time also has a step number.
struct Stretch {
  int64_t start_us = 0;
  int64_t end_us = 0;  // Not included.
  std::optional<int64_t> first_number;
  std::optional<int64_t> last_number;
};

class ShiftSearch {
 public:
  // Gives traced steps, not necessarily all, from the first time up to but not
  // including the second.
  using ProfileBetween =
      absl::FunctionRef<absl::StatusOr<Profile>(int64_t, int64_t)>;
  using ProfileOf = absl::FunctionRef<absl::StatusOr<Profile>(const Stretch&)>;

  // The request's selector is not read.
  static absl::StatusOr<ShiftSearch> For(const v1::FindShiftsRequest& request);

  // Empty if there are too few steps.
  std::vector<Plateau> PlateausOf(std::span<const SeriesStep> steps) const;

  // `plateaus` are those of `steps`. Add the runs that matter most first: only
  // a few shifts have their ops compared. Fails only if `profile_between` does.
  absl::Status AddRun(std::string_view run, std::span<const SeriesStep> steps,
                      std::span<const Plateau> plateaus,
                      ProfileBetween profile_between);
  // The same, for a caller that can tell steps apart by number. If the run
  // `has_traces`, a note counts the shifts that they could not explain.
  absl::Status AddRun(std::string_view run, std::span<const SeriesStep> steps,
                      std::span<const Plateau> plateaus, bool has_traces,
                      ProfileOf profile_of);

  size_t shift_count() const { return shifts_.size(); }

  // Call once. Leaves the range unset.
  v1::FindShiftsResponse Finish();

 private:
  explicit ShiftSearch(double min_shift) : min_shift_(min_shift) {}

  double min_shift_;
  std::vector<v1::Shift> shifts_;
  uint64_t steps_ = 0;
  uint64_t short_runs_ = 0;
  size_t explained_ = 0;
  uint64_t unexplained_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SHIFTS_H_
