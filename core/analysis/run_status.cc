#include "core/analysis/run_status.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

std::string DetailOf(const LaunchReport& report, size_t process) {
  const RunState state = report.state.states[process];
  if (state == RunState::kFinished) return "";
  if (state != RunState::kRunning && state != RunState::kHung)
    return EndingInWords(report, process);
  if (!report.pulse(process).stall) return "";
  std::string detail = "held up" + report.PlaceOf(process);
  if (const v1::PendingCollective* oldest = report.OldestOf(process))
    absl::StrAppend(&detail, ", waiting in ", CollectiveInWords(*oldest));
  if (report.stalls[process].holds_gil()) detail += ", holding the GIL";
  return detail;
}

// Of a launch that runs: the one whose step is overdue, if there is one.
std::string DelaySentence(const LaunchReport& report) {
  constexpr int64_t kMovingUs = 2'000'000;
  std::optional<size_t> late = report.state.awaited;
  size_t waiting = 0;
  for (size_t i = 0; i < report.launch.size(); ++i) {
    const std::optional<Pulse::Stall>& stall = report.pulse(i).stall;
    if (!stall || report.state.states[i] != RunState::kRunning) continue;
    waiting += stall->waits ? 1 : 0;
    if (!late && !stall->waits) late = i;
  }
  if (!late)
    return waiting > 0 ? " Its step is overdue, but not yet by enough to call "
                         "it a hang."
                       : "";
  const Pulse& pulse = report.pulse(*late);
  const std::string place = report.PlaceOf(*late);
  return absl::StrCat(
      " ", report.names[*late], " has ended no step for ",
      AgeInWords(report.now_us - pulse.stepped_us),
      pulse.phase.empty() ? "" : " (phase " + pulse.phase + ")",
      place.empty() ? "" : ", and is", place,
      waiting > 0
          ? absl::StrCat("; ", Counted(waiting, "other waits", "others wait"))
          : "",
      pulse.stall && pulse.stall->still_us < kMovingUs
          ? ". It is still getting on."
          : ". That is not long enough to call it a hang.");
}

std::string StepClause(const LaunchReport& report) {
  const Pulse& newest =
      *std::ranges::max(report.launch, {}, [](const Process& process) {
         return process.pulse->heard_us;
       }).pulse;
  if (newest.steps == 0) return ", in its first step";
  return newest.step ? absl::StrCat(", at step ", *newest.step) : "";
}

std::string StackKey(const LaunchReport& report, size_t process) {
  std::string key;
  for (const v1::StackFrame& frame : report.FramesOf(process))
    absl::StrAppend(&key, frame.function(), "\n", frame.file(), "\n",
                    frame.line(), "\n");
  const v1::PendingCollective* oldest = report.OldestOf(process);
  return oldest != nullptr ? key + CollectiveInWords(*oldest) : key;
}

void FillStack(const LaunchReport& report, std::span<const size_t> processes,
               v1::StackGroup& out) {
  const size_t first = processes[0];
  for (const size_t process : processes) out.add_workers(report.names[process]);
  out.set_location(report.LocationOf(first));
  if (const auto& frames = report.FramesOf(first);
      &frames != &report.endings[first].frames()) {
    *out.mutable_threads() = report.stalls[first].threads();
  } else if (!frames.empty()) {
    *out.add_threads()->mutable_frames() = frames;
  }
  if (const v1::PendingCollective* oldest = report.OldestOf(first))
    *out.mutable_waits_in() = *oldest;
}

void FillWorker(const LaunchReport& report, size_t process,
                v1::WorkerStatus& out) {
  const Pulse& pulse = report.pulse(process);
  out.set_worker(report.names[process]);
  out.set_state(static_cast<v1::RunState>(report.state.states[process]));
  if (pulse.step) out.set_step(*pulse.step);
  out.set_phase(pulse.phase);
  out.set_age_us(static_cast<double>(pulse.heard_us - pulse.stepped_us));
  *out.mutable_heartbeat_time() = ToTimestamp(pulse.heard_us);
  out.set_detail(DetailOf(report, process));
  out.set_exception(report.endings[process].exception());
}

Pulse LastPulse(const v1::Ending& ending) {
  return {.ending = {{.state = static_cast<RunState>(ending.state()),
                      .signal = ending.signal()}}};
}

}  // namespace

std::vector<Incident> IncidentsOf(const LaunchReport& report) {
  constexpr size_t kMostDeaths = 5;
  std::vector<Incident> incidents;
  if (!report.state.stuck.empty()) incidents.push_back(DescribeHang(report));
  for (const LaunchState::Death& death : report.state.deaths |
                                             std::views::reverse |
                                             std::views::take(kMostDeaths))
    incidents.push_back(DescribeDeath(report, death));
  return incidents;
}

std::string StateInWords(const LaunchReport& report,
                         std::span<const Incident> incidents) {
  const LaunchState& state = report.state;
  const std::string cause =
      incidents.empty() ? "" : " " + incidents[0].described.message();
  const std::string_view lead_in =
      state.stuck.empty() ? "." : " after it hung.";
  switch (state.state) {
    case RunState::kHung:
      return "The run is hung." + cause;
    case RunState::kFailed:
      return absl::StrCat("The run failed", lead_in, cause);
    case RunState::kSilent:
      return absl::StrCat("The run fell silent", lead_in, cause);
    case RunState::kKilled:
      return state.was_cancelled
                 ? "The run was told to stop, by Ctrl-C, a scheduler or its "
                   "launcher. No "
                   "worker that was heard had died first."
                 : absl::StrCat("The run was killed", lead_in, cause);
    case RunState::kFinished:
      return "The run has finished." + cause;
    default:
      return absl::StrCat("The run is running", StepClause(report), ".", cause,
                          DelaySentence(report));
  }
}

void DescribeLaunch(const LaunchReport& report,
                    std::span<const Incident> incidents,
                    v1::GetRunStatusResponse& reply) {
  reply.set_state(static_cast<v1::RunState>(report.state.state));
  reply.set_message(StateInWords(report, incidents));
  const size_t size = report.launch.size();
  std::vector<bool> is_blamed(size);
  for (const Incident& incident : incidents) {
    for (const size_t process : incident.blamed) is_blamed[process] = true;
  }
  std::vector<size_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  // So that rank-2 comes before rank-10.
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    return std::tuple(!is_blamed[i],
                      report.state.states[i] == report.state.state,
                      report.names[i].size());
  });

  std::vector<std::vector<size_t>> stacks;
  absl::flat_hash_map<std::string, size_t> indexes;
  for (const size_t process : order) {
    const std::string key = StackKey(report, process);
    if (key.empty()) continue;
    const auto [index, is_new] = indexes.try_emplace(key, stacks.size());
    if (is_new) stacks.emplace_back();
    stacks[index->second].push_back(process);
  }
  std::ranges::stable_sort(stacks, {}, [&](const std::vector<size_t>& stack) {
    return std::pair(!is_blamed[stack[0]], stack.size());
  });
  std::vector<uint32_t> stack_of(size);
  Notes& notes = *reply.mutable_notes();
  const size_t shown = ReplyBudget(kReplyListBytes / 2)
                           .Append(stacks.size(), *reply.mutable_stacks(),
                                   [&](size_t i, v1::StackGroup& out) {
                                     FillStack(report, stacks[i], out);
                                   });
  AddReplyCutNote(stacks.size() - shown, "stack", "stacks", notes);
  for (size_t i = 0; i < shown; ++i) {
    for (const size_t process : stacks[i]) stack_of[process] = i + 1;
  }
  const size_t listed = ReplyBudget(kReplyListBytes / 2)
                            .Append(size, *reply.mutable_workers(),
                                    [&](size_t i, v1::WorkerStatus& out) {
                                      FillWorker(report, order[i], out);
                                      out.set_is_blamed(is_blamed[order[i]]);
                                      out.set_stack(stack_of[order[i]]);
                                    });
  AddReplyCutNote(size - listed, "worker", "workers", notes);
}

LaunchState StateOfFalseStart(const v1::Ending& ending) {
  const Pulse pulse = LastPulse(ending);
  return LaunchState::Of({{.pulse = &pulse}}, /*now_us=*/0);
}

void DescribeFalseStart(const v1::Ending& ending, int64_t time_us,
                        v1::GetRunStatusResponse& reply) {
  const Pulse pulse = LastPulse(ending);
  const LaunchReport report = {.launch = {{.pulse = &pulse}},
                               .state = StateOfFalseStart(ending),
                               .stalls = {{}},
                               .endings = {ending}};
  const std::string words = EndingInWords(report, /*process=*/0);
  reply.set_state(ending.state());
  reply.set_message(absl::StrCat(
      "The newest launch ended before it sent a step, so the run's figures are "
      "of earlier ones. It ",
      words, "."));
  if (report.state.deaths.empty()) return;
  v1::Incident& incident = *reply.add_incidents();
  incident.set_attempt(reply.attempt());
  incident.set_kind(v1::FINDING_KIND_STOPPED_WORKER);
  *incident.mutable_time() = ToTimestamp(time_us);
  incident.set_message(
      absl::StrCat("Before its first step, the job ", words, "."));
  incident.set_action(
      "Find the cause in the job's own output, and start it again.");
}

}  // namespace stepscope
