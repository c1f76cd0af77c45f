// Finds the workers that are slower than their peers.
#ifndef STEPSCOPE_CORE_ANALYSIS_STRAGGLERS_H_
#define STEPSCOPE_CORE_ANALYSIS_STRAGGLERS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/late_ranks.h"
#include "core/analysis/straggler_verdict.h"
#include "core/analysis/worker_steps.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

class StragglerSearch {
 public:
  // The request's selector is read only to suggest commands.
  static absl::StatusOr<StragglerSearch> For(
      const v1::FindStragglersRequest& request);

  std::string_view peer_label() const { return peer_label_; }
  double min_slowdown() const { return min_slowdown_; }

  // Fails only if `aggregate_of` does.
  absl::Status AddRun(std::string_view run,
                      std::span<const WorkerSteps> workers,
                      AggregateOfWorkers aggregate_of,
                      std::span<const LateRank> late_ranks = {});
  void AddStopped(std::span<const v1::StoppedWorker> stopped);

  // Call once. Leaves the range unset.
  v1::FindStragglersResponse Finish();

 private:
  class RunSearch;

  StragglerSearch() = default;

  v1::Selector asked_;
  std::string peer_label_;
  double min_slowdown_ = 0;

  std::vector<v1::Straggler> stragglers_;
  std::vector<v1::StoppedWorker> stopped_;
  std::vector<v1::WorkerScore> scores_;
  SearchRemarks remarks_;
  uint32_t groups_ = 0;
  // How many single workers, and how many whole roles, had their ops read.
  size_t explained_workers_ = 0;
  size_t explained_roles_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STRAGGLERS_H_
