#ifndef STEPSCOPE_SERVICE_UPKEEP_SETBACKS_H_
#define STEPSCOPE_SERVICE_UPKEEP_SETBACKS_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "service/tables/calendar.h"

namespace stepscope {

// A piece of upkeep that can fail without the others.
struct Chore {
  std::string_view name;  // A literal.
  int64_t run_id = 0;     // 0 if it is no one run's.
};

// The chores that failed last time, and when to try each again, so that they
// take little time from the rest. Times are the steady clock's. For one thread.
class Setbacks {
 public:
  bool IsDue(Chore chore, int64_t now_us) const {
    const auto found = setbacks_.find(KeyOf(chore));
    return found == setbacks_.end() ||
           now_us >= found->second.failed_us + found->second.pause_us;
  }

  // Returns whether the cause is news.
  bool NoteFailure(Chore chore, std::string_view cause, int64_t started_us,
                   int64_t now_us) {
    const auto [entry, first] = setbacks_.try_emplace(KeyOf(chore));
    Setback& setback = entry->second;
    const int64_t doubled_us =
        first ? 0 : std::max(2 * setback.pause_us, kUsPerSecond);
    setback.pause_us = std::min(
        std::max(doubled_us, 10 * (now_us - started_us)), kLongestPauseUs);
    setback.failed_us = now_us;
    return std::exchange(setback.cause, cause) != cause;
  }

  void NoteSuccess(Chore chore) { setbacks_.erase(KeyOf(chore)); }

  // Those that nobody has tried again: their runs are gone.
  void ForgetOld(int64_t now_us) {
    absl::erase_if(setbacks_, [&](const auto& entry) {
      return entry.second.failed_us < now_us - kUsPerHour;
    });
  }

 private:
  static constexpr int64_t kLongestPauseUs = 5 * kUsPerMinute;

  using Key = std::pair<std::string_view, int64_t>;
  struct Setback {
    int64_t failed_us = 0;
    int64_t pause_us = 0;
    std::string cause;
  };

  static Key KeyOf(Chore chore) { return {chore.name, chore.run_id}; }

  absl::flat_hash_map<Key, Setback> setbacks_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_SETBACKS_H_
