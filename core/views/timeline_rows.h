// Lays a step's events out in rows, within each of which they nest.
#ifndef STEPSCOPE_CORE_VIEWS_TIMELINE_ROWS_H_
#define STEPSCOPE_CORE_VIEWS_TIMELINE_ROWS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"

namespace stepscope {

struct TimelineRows {
  static constexpr uint32_t kNone = UINT32_MAX;

  // Trace viewers go by nanoseconds, from 0.
  struct Event {
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    uint32_t sample = 0;
    uint32_t row = 0;
    uint32_t launcher = kNone;  // In `events`.
  };
  struct Row {
    uint32_t lane = 0;
    // From 1 for the rows of a lane's events that overlap without nesting.
    uint32_t overflow = 0;
  };

  static absl::StatusOr<TimelineRows> Of(const StepRecord& record,
                                         const Catalog& catalog);

  // Of the events' time 0, from the start of the step. Never above 0.
  int64_t origin_ns = 0;
  // The host's first, and then each device's.
  std::vector<Row> rows;
  std::vector<Event> events;  // By lane and start, parents first.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_TIMELINE_ROWS_H_
