// Gathers the points of a GetTimeSeries reply.
#ifndef STEPSCOPE_SERVICE_QUERY_SERIES_SET_H_
#define STEPSCOPE_SERVICE_QUERY_SERIES_SET_H_

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/wide_int.h"
#include "core/record/catalog.h"
#include "core/stats/stats_calculator.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/history.pb.h"

namespace stepscope {

class SeriesSet {
 public:
  // Whose series: with `per_worker` a run and a worker, else both empty.
  struct Subject {
    friend auto operator<=>(const Subject&, const Subject&) = default;

    std::string run;
    std::string worker;
  };

  // `request` is valid, and outlives the set.
  explicit SeriesSet(const v1::GetTimeSeriesRequest& request);

  // At most how many series each subject has.
  size_t series_per_subject() const;

  // About what the set and its reply take, at most.
  size_t MemoryBytes(size_t subjects, size_t windows) const;

  // For the metrics of whole steps: all of one worker's steps in one window.
  // Add all of one run before the next. `share` is from Attempts::ShareOf.
  void Add(const Subject& subject, int64_t run_id, int64_t start_us,
           const StepSummary& summary, double share);
  // For METRIC_OP_TIME: any steps of one window.
  void Add(const Subject& subject, int64_t start_us,
           const StatsCalculator& calculator, const Catalog& catalog);

  // Returns how many series did not fit.
  size_t Render(v1::GetTimeSeriesResponse& response) const;

 private:
  // What a window's workers add up to.
  struct Sum {
    StepSummary summary;
    double examples_per_second = 0;
    int64_t runs = 0;  // Of those that count examples.
    int64_t last_run_id = 0;
  };
  // One value for each of the metric's names; they mean nothing with 0 steps.
  struct Values {
    uint64_t steps = 0;
    std::array<double, 6> values{};
  };
  struct Point {
    // A single worker's window is complete at once, and keeps only its values.
    std::unique_ptr<Sum> sum;
    Values values;
    std::map<std::pair<int, Side>, Int128>
        self_ps;  // By index in the request's ops.
  };
  using Points = std::map<int64_t, Point>;

  Values ValuesOf(const Sum& sum) const;
  std::vector<v1::Series> SeriesOf(const Points& points) const;
  std::vector<v1::Series> OpSeriesOf(const Points& points) const;

  const v1::GetTimeSeriesRequest& request_;
  absl::flat_hash_map<std::string_view, int> op_indexes_;
  std::map<Subject, Points> subjects_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SERIES_SET_H_
