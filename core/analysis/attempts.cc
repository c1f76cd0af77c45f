#include "core/analysis/attempts.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace stepscope {
namespace {

using Member = Attempt::Member;

std::vector<Member> ByFirstStep(std::span<const WorkerStints> workers) {
  std::vector<Member> members;
  for (size_t i = 0; i < workers.size(); ++i) {
    for (const Stint& stint : workers[i].stints) {
      if (stint.has_steps()) members.push_back({i, stint});
    }
  }
  std::ranges::stable_sort(members, {}, [](const Member& member) {
    return member.stint.first_step_us;
  });
  return members;
}

// The attempt that is being put together.
class OpenAttempt {
 public:
  void Add(std::string_view rank, const Member& member) {
    ranks_.insert(rank);
    const double steps = static_cast<double>(member.stint.timed_steps) + 1;
    running_.emplace(member.stint.last_step_us, steps);
    lead_ -= steps;
    members_.push_back(member);
  }

  // Whether a process of `rank` that begins then is of a new launch. One that
  // comes and goes beside the job, as an evaluator may, is not.
  bool IsOverFor(std::string_view rank, int64_t time_us) {
    for (; !running_.empty() && running_.top().first < time_us;
         running_.pop()) {
      end_us_ = std::max(end_us_, running_.top().first);
      lead_ += 2 * running_.top().second;
    }
    return lead_ > 0 && (rank.empty() || ranks_.contains(rank));
  }

  // Takes the members that have ended. Those that began after them are
  // `next`'s, and the rest span several attempts.
  Attempt Close(std::vector<Member>& next, std::vector<Member>& spanning) {
    Attempt attempt{.steps = {INT64_MAX, end_us_ + 1}};
    for (const Member& member : members_) {
      const Stint& stint = member.stint;
      if (stint.last_step_us > end_us_) {
        (stint.first_step_us > end_us_ ? next : spanning).push_back(member);
        continue;
      }
      attempt.steps.start_us =
          std::min(attempt.steps.start_us, stint.first_step_us);
      attempt.members.push_back(member);
    }
    return attempt;
  }

 private:
  using End = std::pair<int64_t, double>;  // With the member's steps.

  std::vector<Member> members_;
  absl::flat_hash_set<std::string_view> ranks_;
  std::priority_queue<End, std::vector<End>, std::greater<>> running_;
  int64_t end_us_ = INT64_MIN;  // Of those that have ended.
  double lead_ = 0;             // Their steps, less those of the others.
};

}  // namespace

int64_t Period::SharedUs(Period other) const {
  return std::max<int64_t>(
      0, std::min(end_us, other.end_us) - std::max(start_us, other.start_us));
}

bool RunSideBySide(std::span<const Stint> stints, Period period) {
  // Less is a helper that comes and goes, or the skew of two hosts' clocks.
  constexpr double kLeastShare = 0.1;
  std::vector<std::pair<int64_t, int>> changes;  // In the number that run.
  for (const Stint& stint : stints) {
    if (stint.timed_steps < 2) continue;
    changes.emplace_back(stint.first_step_us, 1);
    changes.emplace_back(stint.last_step_us, -1);
  }
  std::ranges::sort(changes);
  double any_us = 0;
  double several_us = 0;
  int running = 0;
  for (size_t i = 0; i + 1 < changes.size(); ++i) {
    running += changes[i].second;
    const auto time_us = static_cast<double>(
        period.SharedUs({changes[i].first, changes[i + 1].first}));
    any_us += running > 0 ? time_us : 0;
    several_us += running > 1 ? time_us : 0;
  }
  return several_us > kLeastShare * any_us;
}

Attempts::Attempts(std::span<const WorkerStints> workers) {
  const std::vector<Member> members = ByFirstStep(workers);
  if (members.empty()) return;
  std::vector<Member> spanning;
  std::vector<Member> next;
  OpenAttempt open;
  for (const Member& member : members) {
    const std::string_view rank = workers[member.worker].rank;
    if (open.IsOverFor(rank, member.stint.first_step_us)) {
      attempts_.push_back(std::exchange(open, {}).Close(next, spanning));
      for (const Member& early : std::exchange(next, {}))
        open.Add(workers[early.worker].rank, early);
    }
    open.Add(rank, member);
  }
  open.IsOverFor("", INT64_MAX);
  attempts_.push_back(open.Close(next, spanning));

  attempts_of_worker_.resize(workers.size());
  for (size_t i = 0; i < attempts_.size(); ++i) {
    for (const Member& member : attempts_[i].members)
      attempts_of_worker_[member.worker].insert(i);
  }
  for (const auto& [worker, stint] : spanning) {
    for (const Attempt& attempt :
         In({stint.first_step_us, stint.last_step_us + 1}))
      attempts_of_worker_[worker].insert(&attempt - attempts_.data());
  }
}

std::span<const Attempt> Attempts::In(Period period) const {
  const auto first =
      std::ranges::partition_point(attempts_, [&](const Attempt& attempt) {
        return attempt.steps.end_us <= period.start_us;
      });
  return {first, std::partition_point(
                     first, attempts_.end(), [&](const Attempt& attempt) {
                       return attempt.steps.start_us < period.end_us;
                     })};
}

double Attempts::ShareOf(size_t worker, Period period) const {
  if (attempts_.size() < 2 || attempts_of_worker_[worker].empty()) return 1;
  double all_us = 0;
  double own_us = 0;
  for (const Attempt& attempt : In(period))
    all_us += static_cast<double>(attempt.steps.SharedUs(period));
  for (const size_t index : attempts_of_worker_[worker])
    own_us += static_cast<double>(attempts_[index].steps.SharedUs(period));
  return all_us > 0 ? own_us / all_us : 1;
}

bool Attempts::ReusesNames(Period period) const {
  const std::span<const Attempt> in = In(period);
  if (in.size() < 2 || in.back().members.size() < 2) return false;
  const size_t first = in.data() - attempts_.data();
  return std::ranges::any_of(in.back().members, [&](const Member& member) {
    return *attempts_of_worker_[member.worker].lower_bound(first) <
           first + in.size() - 1;
  });
}

bool Attempts::IsReplaced(size_t worker, int64_t time_us) const {
  const size_t begun = In({0, time_us}).size();
  return begun > 0 && !attempts_of_worker_[worker].empty() &&
         !attempts_of_worker_[worker].contains(begun - 1);
}

}  // namespace stepscope
