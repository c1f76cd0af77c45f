// Reads enough of a run's single steps to follow its step time, in a bounded
// time however large the run: those of a few workers, in some of the minutes.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_SAMPLER_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_SAMPLER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/step_series.h"
#include "service/query/item_room.h"
#include "service/query/selection.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/step_blocks.h"

namespace stepscope {

// Warm-up is left out. The run's workers must have been read.
class StepSampler {
 public:
  // What a step takes here, and while its series is made and cut.
  static constexpr size_t kBytesPerStep = 320;

  // The references must outlive the sampler. `range` is exact, and `room`
  // counts steps.
  StepSampler(Transaction& transaction, const SelectedRun& run, Range range,
              ItemRoom& room);

  // Call once, first. Reads all minutes, or else about `most_minutes` evenly
  // spread and some in which the pace changes by the fraction `least_change`.
  absl::Status ReadOverview(size_t most_minutes, double least_change);
  bool skips_minutes() const { return skips_minutes_; }
  // Reads more of the minutes in `range`. False if there were none left.
  absl::StatusOr<bool> ReadCloser(Range range);

  // Whether more traces than timings have been read.
  bool is_traced() const { return traced_steps_ > timed_steps_; }
  // What has been read, of the kind that is more.
  std::vector<SeriesStep> Series() const;

 private:
  struct Worker {
    const WorkerRow* row = nullptr;
    std::vector<SeriesStep> traced;
    std::vector<SeriesStep> timed;
  };

  struct Spread {
    size_t new_minutes = 0;
    bool is_whole = false;
  };

  void ChooseWorkers();
  absl::StatusOr<Spread> ReadSpread(Range range, size_t most_minutes);
  absl::Status ReadMinute(int64_t minute_us);
  absl::Status Add(const StepEntry& entry, Worker& worker);

  Transaction& transaction_;
  const SelectedRun& run_;
  const WorkerIds ids_;
  ItemRoom& room_;
  Range range_;
  bool skips_minutes_ = false;
  size_t traced_steps_ = 0;
  size_t timed_steps_ = 0;
  std::vector<Worker> workers_;
  absl::flat_hash_set<int64_t> read_minutes_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_SAMPLER_H_
