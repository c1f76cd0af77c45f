#include "service/tables/calendar.h"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace stepscope {
namespace {

void CoverFrom(Level level, Range range, std::vector<WindowSpan>& spans) {
  if (range.empty()) return;
  const Range whole{WindowCeiling(level, range.start_us),
                    WindowStart(level, range.end_us)};
  if (!whole.empty()) spans.push_back({level, whole});
  if (level == Level::kMinute) return;
  const Level finer = level == Level::kDay ? Level::kHour : Level::kMinute;
  if (whole.empty()) {
    CoverFrom(finer, range, spans);
  } else {
    CoverFrom(finer, {range.start_us, whole.start_us}, spans);
    CoverFrom(finer, {whole.end_us, range.end_us}, spans);
  }
}

}  // namespace

int64_t LengthUs(Level level) {
  switch (level) {
    case Level::kMinute:
      return kUsPerMinute;
    case Level::kHour:
      return kUsPerHour;
    case Level::kDay:
      return kUsPerDay;
    case Level::kLifetime:
      break;
  }
  return kEndOfTimeUs;
}

int64_t WindowStart(Level level, int64_t time_us) {
  return time_us - time_us % LengthUs(level);
}

int64_t WindowCeiling(Level level, int64_t time_us) {
  return WindowStart(level, time_us + LengthUs(level) - 1);
}

int64_t Calendar::KeptFromUs(Level level, Owner owner) const {
  // A level ends on a boundary of the next coarser one, so that each coarse
  // window is either all there in detail or not at all.
  const auto horizon = [&](Level coarser, int64_t kept_us) {
    return std::max(
        expired_us,
        WindowStart(coarser, std::max<int64_t>(aged_us - kept_us, 0)));
  };
  switch (level) {
    case Level::kMinute:
      if (owner == Owner::kWorker) return kEndOfTimeUs;
      return std::max({horizon(Level::kHour, 6 * kUsPerHour), minutes_from_us,
                       hours_from_us});
    case Level::kHour:
      return owner == Owner::kRun
                 ? std::max(horizon(Level::kDay, 14 * kUsPerDay), hours_from_us)
                 : std::max(horizon(Level::kDay, 2 * kUsPerDay),
                            worker_hours_from_us);
    case Level::kDay:
      return expired_us;
    case Level::kLifetime:
      break;
  }
  return 0;
}

Range Calendar::Widen(Range range, Owner owner) const {
  range.start_us = std::max(range.start_us, expired_us);
  if (range.empty()) return {range.start_us, range.start_us};
  const auto finest = [&](int64_t time_us) {
    if (time_us >= KeptFromUs(Level::kMinute, owner)) return Level::kMinute;
    return time_us >= KeptFromUs(Level::kHour, owner) ? Level::kHour
                                                      : Level::kDay;
  };
  return {WindowStart(finest(range.start_us), range.start_us),
          WindowCeiling(finest(range.end_us - 1), range.end_us)};
}

std::vector<WindowSpan> Cover(Range range) {
  std::vector<WindowSpan> spans;
  CoverFrom(Level::kDay, range, spans);
  return spans;
}

}  // namespace stepscope
