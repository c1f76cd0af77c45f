#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/incident.h"
#include "core/views/conversions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

using Processes = std::vector<size_t>;
using Pending = v1::PendingCollective;

// Splits them by `key_of`, the largest part first.
std::vector<Processes> Parts(std::span<const size_t> processes,
                             const auto& key_of) {
  absl::btree_map<std::string, Processes> by_key;
  for (const size_t process : processes)
    by_key[key_of(process)].push_back(process);
  std::vector<Processes> parts;
  parts.reserve(by_key.size());
  for (auto& [key, part] : by_key) parts.push_back(std::move(part));
  std::ranges::stable_sort(parts, std::greater(), &Processes::size);
  return parts;
}

// Those outside the largest part, if that is larger than all of them together.
Processes Minority(const std::vector<Processes>& parts) {
  Processes rest;
  for (const Processes& part : parts | std::views::drop(1))
    rest.insert(rest.end(), part.begin(), part.end());
  if (parts.empty() || rest.size() >= parts[0].size()) return {};
  std::ranges::sort(rest);
  return rest;
}

// Tries the kinds of evidence in turn, the surest first.
class HangSearch {
 public:
  explicit HangSearch(const LaunchReport& report)
      : report_(report), stuck_(report.state.stuck) {
    for (size_t i = 0; i < report.launch.size(); ++i) {
      if (Waits(report.pulse(i))) waiting_.push_back(i);
    }
    is_over_ = std::ranges::count(report.state.states, RunState::kHung) == 0;
  }

  Incident Run() && {
    if (!FindMismatch() && !FindAbsentees() && !FindOddStack()) ListPlaces();
    const size_t first = std::ranges::min(
        stuck_, {}, [&](size_t i) { return report_.pulse(i).stepped_us; });
    uint64_t steps = UINT64_MAX;
    for (const Processes* some : {&stuck_, &std::as_const(waiting_)}) {
      for (const size_t i : *some)
        steps = std::min(steps, report_.pulse(i).steps);
    }
    incident_.event = absl::StrCat(
        "hang/",
        std::ranges::min(report_.launch, {}, &Process::start_us).start_us, "/",
        steps);
    incident_.described.set_kind(v1::FINDING_KIND_HANG);
    *incident_.described.mutable_time() =
        ToTimestamp(report_.pulse(first).stepped_us);
    return std::move(incident_);
  }

 private:
  bool IsWaiting(size_t process) const {
    return std::ranges::binary_search(waiting_, process);
  }
  void Say(const auto&... words) {
    absl::StrAppend(incident_.described.mutable_message(), words...);
  }
  void Advise(std::string_view action) {
    incident_.described.set_action(action);
  }
  std::string_view Tense(size_t count, std::string_view one,
                         std::string_view many, std::string_view past) const {
    if (is_over_) return past;
    return count == 1 ? one : many;
  }

  // A rank's collectives of one group run in order, so only its oldest counts.
  absl::btree_map<std::string_view,
                  std::vector<std::pair<size_t, const Pending*>>>
  OldestByGroup() const {
    absl::btree_map<std::string_view,
                    std::vector<std::pair<size_t, const Pending*>>>
        groups;
    for (const size_t process : waiting_) {
      for (const Pending& pending :
           report_.stalls[process].recorder().pending()) {
        if (!pending.is_point_to_point())
          groups[pending.group_id()].emplace_back(process, &pending);
      }
    }
    return groups;
  }

  bool FindMismatch() {
    for (const auto& [group, members] : OldestByGroup()) {
      const uint64_t sequence =
          std::ranges::min(members, {}, [](const auto& member) {
            return member.second->sequence();
          }).second->sequence();
      absl::btree_map<size_t, const Pending*> calls;
      Processes callers;
      for (const auto& [process, pending] : members) {
        if (pending->sequence() != sequence) continue;
        calls[process] = pending;
        callers.push_back(process);
      }
      const auto call_of = [&](size_t i) {
        const Pending& call = *calls[i];
        return absl::StrCat(call.name(), call.inputs().empty() ? "" : " of ",
                            call.inputs());
      };
      const std::vector<Processes> parts = Parts(callers, call_of);
      if (parts.size() < 2) continue;
      incident_.blamed = Minority(parts);
      Say("The ranks disagree on collective ", FormatCount(sequence),
          " of group ", calls[callers[0]]->group(), ": ");
      for (const Processes& part : {parts[1], parts[0]}) {
        Say(report_.NamesOf(part), " called ", call_of(part[0]),
            report_.PlaceOf(part[0]), part == parts[0] ? "." : ", and ");
      }
      Advise(
          "Make every rank call the same collectives, in the same order and "
          "with the same shapes. Look for a branch or a size that depends on "
          "the rank or its data.");
      return true;
    }
    return false;
  }

  // Those whose oldest collective a fellow member has finished.
  Processes Laggards() const {
    absl::flat_hash_map<std::string_view, uint64_t> furthest;
    for (const auto& [group, members] : OldestByGroup()) {
      for (const auto& [process, pending] : members)
        furthest[group] = std::max(furthest[group], pending->sequence());
    }
    Processes laggards;
    for (const size_t process : waiting_) {
      const Pending* oldest = report_.OldestOf(process);
      if (oldest != nullptr && !oldest->is_point_to_point() &&
          oldest->sequence() < furthest[oldest->group_id()])
        laggards.push_back(process);
    }
    return laggards;
  }

  // Those that are not in any collective, while others are.
  bool FindAbsentees() {
    if (waiting_.empty()) return false;
    Processes& blamed = incident_.blamed;
    std::ranges::copy_if(stuck_, std::back_inserter(blamed),
                         [&](size_t i) { return !IsWaiting(i); });
    // Without a recorder, a rank may wait in a way that its stack does not
    // show.
    const auto is_sure = [&](size_t i) {
      return report_.stalls[i].has_recorder() || report_.stalls[i].holds_gil();
    };
    if (!std::ranges::all_of(blamed, is_sure) &&
        blamed.size() > waiting_.size()) {
      blamed.clear();
      return false;
    }
    if (!blamed.empty()) {
      SayWhereStuck();
    } else if (blamed = Laggards(); !blamed.empty()) {
      Say(report_.NamesOf(blamed), " ",
          Tense(blamed.size(), "has not finished", "have not finished",
                "never finished"),
          blamed.size() == 1
              ? " " + CollectiveInWords(*report_.OldestOf(blamed[0]))
              : " a collective",
          " that ", blamed.size() == 1 ? "its" : "their",
          " peers are done with");
      Advise(
          "That points to a stuck accelerator or link. Check the machine's "
          "kernel log and NCCL's, and restart the job without it.");
    } else {
      for (size_t i = 0; i < report_.launch.size(); ++i) {
        if (report_.state.states[i] == RunState::kFinished) blamed.push_back(i);
      }
      if (blamed.empty()) return false;
      Say(report_.NamesOf(blamed), " finished after ",
          CountOf(report_.pulse(blamed[0]).steps, "step"));
      Advise(
          "Give every rank the same number of batches, or let those that run "
          "out keep joining the collectives.");
    }
    SayWhoWaits();
    return true;
  }

  bool FindOddStack() {
    // The rest go on without them.
    if (waiting_.empty() &&
        (stuck_.size() == 1 || 2 * stuck_.size() <= report_.launch.size())) {
      incident_.blamed = stuck_;
      SayWhereStuck();
      Say(".");
      return true;
    }
    const std::vector<Processes> parts =
        Parts(stuck_, [&](size_t i) { return WhereIs(i); });
    incident_.blamed = Minority(parts);
    if (incident_.blamed.empty()) return false;
    SayWhereStuck();
    Say("; ", CountOf(parts[0].size(), "other"), " ",
        Tense(parts[0].size(), "is", "are", "stood"), WhereIs(parts[0][0]),
        ".");
    if (IsWaiting(incident_.blamed[0])) AdviseOnDeadlock();
    return true;
  }

  void ListPlaces() {
    constexpr size_t kMostPlaces = 3;
    const std::vector<Processes> parts =
        Parts(stuck_, [&](size_t i) { return WhereIs(i); });
    for (const Processes& part : parts | std::views::take(kMostPlaces)) {
      Say(part == parts[0] ? "" : "; ", report_.NamesOf(part), " ",
          HasBeen(part.size()), WhereIs(part[0]), " for ", StillFor(part[0]));
    }
    Say(". No worker stands out as the cause.");
    if (waiting_.empty()) {
      Advise(
          "Check what they all depend on there, such as storage or a service.");
    } else if (parts.size() > 1) {
      AdviseOnDeadlock();
    } else {
      Advise(
          "Check their accelerators and the links between them. If a rank of "
          "the group is not listed, it has no hook, and may be the cause.");
    }
  }

  void AdviseOnDeadlock() {
    Advise(
        "They wait for each other in different places. Make every rank call "
        "its collectives, sends and receives in the same order.");
  }

  std::string WhereIs(size_t process) const {
    std::string where = report_.PlaceOf(process);
    if (const Pending* oldest = report_.OldestOf(process))
      absl::StrAppend(&where, where.empty() ? " in " : " at ",
                      CollectiveInWords(*oldest));
    return where.empty() ? " still" : where;
  }
  std::string_view HasBeen(size_t count) const {
    return Tense(count, "has been", "have been", "had been");
  }
  std::string StillFor(size_t process) const {
    const Pulse& pulse = report_.pulse(process);
    const bool is_live = report_.state.states[process] == RunState::kHung;
    const int64_t until_us = is_live ? report_.now_us : pulse.heard_us;
    // A process that ended keeps the stall of an earlier heartbeat.
    if (pulse.ending || !pulse.stall)
      return AgeInWords(until_us - pulse.stepped_us);
    return AgeInWords(pulse.stall->still_us + until_us - pulse.heard_us);
  }

  void SayWhereStuck() {
    constexpr size_t kMostPlaces = 3;
    const std::vector<Processes> parts =
        Parts(incident_.blamed, [&](size_t i) { return WhereIs(i); });
    for (const Processes& part : parts | std::views::take(kMostPlaces)) {
      Say(part == parts[0] ? "" : ", and ", report_.NamesOf(part), " ",
          HasBeen(part.size()), WhereIs(part[0]), " for ", StillFor(part[0]),
          report_.stalls[part[0]].holds_gil() ? ", holding the GIL" : "");
    }
    Advise(report_.stalls[parts[0][0]].holds_gil()
               ? "A call into native code does not return there. Look at its "
                 "input, or attach a debugger to the process."
               : "Look at what it waits for there, such as a file, a lock or "
                 "another process.");
  }

  void SayWhoWaits() {
    Processes others;
    std::ranges::set_difference(waiting_, incident_.blamed,
                                std::back_inserter(others));
    if (others.empty()) return Say(".");
    Say("; ", CountOf(others.size(), "rank"), " ",
        Tense(others.size(), "waits", "wait", "waited"), " for ",
        incident_.blamed.size() == 1 ? "it" : "them");
    const auto wait_of = [&](size_t i) {
      const Pending* oldest = report_.OldestOf(i);
      return oldest != nullptr ? " in " + CollectiveInWords(*oldest)
                               : report_.PlaceOf(i);
    };
    const std::vector<Processes> parts = Parts(others, wait_of);
    if (parts.size() > 1 && !wait_of(parts[0][0]).empty())
      Say(", ", FormatCount(parts[0].size()), " of them");
    Say(wait_of(parts[0][0]), ".");
  }

  const LaunchReport& report_;
  const Processes& stuck_;
  Processes waiting_;
  bool is_over_ = false;
  Incident incident_;
};

}  // namespace

Incident DescribeHang(const LaunchReport& report) {
  return HangSearch(report).Run();
}

}  // namespace stepscope
