#include "service/ingest/locked_runs.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace stepscope {
namespace {

using Duration = LockedRuns::Clock::duration;

constexpr Duration kPatience = std::chrono::seconds(5);
constexpr Duration kPatienceInTheWay = std::chrono::seconds(1);
// Most locks are another replica's commit, and come free in milliseconds.
constexpr Duration kShortestPause = std::chrono::milliseconds(1);
constexpr Duration kLongestPause = std::chrono::milliseconds(20);

}  // namespace

bool LockedRuns::KeepWaiting(int64_t lock, bool in_the_way,
                             Clock::time_point now) {
  Run& run = runs_.try_emplace(lock, Run{.since = now}).first->second;
  const Duration waited = now - run.since;
  run.next_try = now + std::clamp(waited / 8, kShortestPause, kLongestPause);
  run.given_up |= waited >= (in_the_way ? kPatienceInTheWay : kPatience);
  return !run.given_up;
}

LockedRuns::Clock::time_point LockedRuns::NextTry(int64_t lock) const {
  const auto run = runs_.find(lock);
  return run == runs_.end() ? Clock::time_point::min() : run->second.next_try;
}

void LockedRuns::ForgetOld(Clock::time_point now) {
  absl::erase_if(runs_, [&](const auto& run) {
    return run.second.next_try + kPatience < now;
  });
}

}  // namespace stepscope
