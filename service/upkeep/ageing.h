// Moves the store's calendar. Ageing deletes detail for good, so the calendar
// goes by time that has really passed, and takes no leap on the clock's word:
// see "The calendar" in docs/storage.md. For one thread.
#ifndef STEPSCOPE_SERVICE_UPKEEP_AGEING_H_
#define STEPSCOPE_SERVICE_UPKEEP_AGEING_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "service/tables/calendar.h"

namespace stepscope {

class Ageing {
 public:
  explicit Ageing(Context& context) : context_(context) {}

  // Moves the calendar, if that is due. Returns whether there may now be more
  // to purge.
  absl::StatusOr<bool> Advance();

  // A run with no step and no push since then has passed the retention.
  int64_t IdleRunsExpireUs() const;

 private:
  absl::Status Move(int64_t clock_us, int64_t passed_us);
  void ReportDoubt();

  Context& context_;
  Calendar calendar_;
  // The two clocks at the last move.
  int64_t steady_us_ = 0;
  std::optional<int64_t> clock_us_;
  bool doubts_clock_ = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_AGEING_H_
