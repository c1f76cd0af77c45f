// Which time windows are kept, and which of them cover a range. Times are
// microseconds since the epoch, and days are UTC's.
#ifndef STEPSCOPE_SERVICE_TABLES_CALENDAR_H_
#define STEPSCOPE_SERVICE_TABLES_CALENDAR_H_

#include <array>
#include <cstdint>
#include <vector>

namespace stepscope {

inline constexpr int64_t kUsPerSecond = 1'000'000;
inline constexpr int64_t kUsPerMinute = 60 * kUsPerSecond;
inline constexpr int64_t kUsPerHour = 60 * kUsPerMinute;
inline constexpr int64_t kUsPerDay = 24 * kUsPerHour;

// After every time that a Timestamp can hold, and on a boundary of every level.
inline constexpr int64_t kEndOfTimeUs = 10'000'000 * kUsPerDay;

// The length of a window. The numbers are stored. A step is folded into its
// window at every level, so coarsening is only the deletion of finer windows,
// and cannot change a total.
enum class Level : uint8_t { kLifetime = 0, kDay = 1, kHour = 2, kMinute = 3 };
inline constexpr std::array kLevels = {Level::kLifetime, Level::kDay,
                                       Level::kHour, Level::kMinute};

// Whose windows. Workers' calculators are many, so they coarsen sooner; their
// small summaries are kept as long as the run's windows.
enum class Owner : uint8_t { kRun, kWorker };

int64_t LengthUs(Level level);
// The start of the window that holds `time_us`, which is not negative.
int64_t WindowStart(Level level, int64_t time_us);
// The first start of a window at or after `time_us`.
int64_t WindowCeiling(Level level, int64_t time_us);

// From `start_us`, up to but not including `end_us`.
struct Range {
  bool Contains(int64_t time_us) const {
    return start_us <= time_us && time_us < end_us;
  }
  bool empty() const { return start_us >= end_us; }
  friend bool operator==(const Range&, const Range&) = default;

  int64_t start_us = 0;
  int64_t end_us = kEndOfTimeUs;
};

// All windows of one level that start in a range.
struct WindowSpan {
  friend bool operator==(const WindowSpan&, const WindowSpan&) = default;

  Level level = Level::kLifetime;
  Range range;
};

// How far the store has aged. It is stored, so that every replica agrees on
// what is kept, whatever its clock says. See upkeep/ageing.h.
struct Calendar {
  // The start of the oldest window that is kept; kEndOfTimeUs if none is.
  int64_t KeptFromUs(Level level, Owner owner) const;
  int64_t StepsKeptFromUs() const {
    return KeptFromUs(Level::kHour, Owner::kRun);
  }

  // The smallest range of whole, kept windows around what is kept of `range`.
  Range Widen(Range range, Owner owner) const;

  int64_t aged_us = 0;     // The time of the last ageing.
  int64_t expired_us = 0;  // Days before this have passed the retention.
  // Once it has been set back: where what it had already deleted ends.
  int64_t minutes_from_us = 0;
  int64_t hours_from_us = 0;
  int64_t worker_hours_from_us = 0;
};

// The fewest windows that make up `range`, which Widen gave.
std::vector<WindowSpan> Cover(Range range);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_CALENDAR_H_
