#include "service/query/run_pulses.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/attempts.h"
#include "core/analysis/run_status.h"
#include "core/base/status_macros.h"
#include "service/tables/last_words.h"

namespace stepscope {

absl::StatusOr<RunPulses> RunPulses::Read(Context& context,
                                          Transaction& transaction,
                                          const RunRow& run,
                                          std::span<const WorkerRow> known) {
  RunPulses pulses;
  if (run.heard_us == 0) return pulses;
  pulses.run_id_ = run.id;
  pulses.now_us_ = context.time.Now().latest_us;
  if (run.has_false_start()) {
    pulses.false_start_us_ = run.false_start.time_us;
    if (!pulses.false_start_.emplace().ParseFromString(run.false_start.value))
      return absl::DataLossError("a run's false start is damaged");
  }
  pulses.workers_ = known;
  if (std::ssize(known) != run.workers) {
    ASSIGN_OR_RETURN(pulses.read_, ListWorkers(transaction, run.id));
    pulses.workers_ = pulses.read_;
  }
  std::vector<WorkerStints> stints;
  stints.reserve(pulses.workers_.size());
  for (const WorkerRow& worker : pulses.workers_) {
    const auto rank = worker.labels.find("rank");
    stints.push_back(
        {rank != worker.labels.end() ? rank->second.value : worker.name,
         worker.stints});
  }
  pulses.launches_ = LaunchesOf(stints);
  return pulses;
}

LaunchState RunPulses::NewestState() const {
  if (false_start_) return StateOfFalseStart(*false_start_);
  return launches_.empty() ? LaunchState() : StateOf(attempts());
}

Period RunPulses::Heard(size_t attempt) const {
  if (attempt > attempts()) return {false_start_us_, false_start_us_ + 1};
  Period heard = {INT64_MAX, 0};
  for (const Process& process : launch(attempt)) {
    heard.start_us = std::min(heard.start_us, process.pulse->first_heard_us);
    heard.end_us = std::max(heard.end_us, process.pulse->heard_us + 1);
  }
  return heard;
}

bool RunPulses::HasStepped(size_t attempt) const {
  return attempt <= attempts() &&
         std::ranges::any_of(launch(attempt), [&](const Process& process) {
           // Its steps may have come after its last heartbeat.
           const std::vector<Stint>& stints = WorkerOf(process).stints;
           return process.pulse->steps > 0 ||
                  std::ranges::find(stints, process.start_us, &Stint::start_us)
                      ->has_steps();
         });
}

absl::StatusOr<LaunchReport> RunPulses::Report(Transaction& transaction,
                                               size_t attempt) const {
  LaunchReport report = {
      .launch = launch(attempt), .state = StateOf(attempt), .now_us = now_us_};
  absl::flat_hash_map<std::pair<int64_t, int64_t>, size_t> indexes;
  for (const Process& process : report.launch) {
    const WorkerRow& worker = workers_[process.worker];
    indexes[{worker.id, process.start_us}] = report.names.size();
    report.names.push_back(worker.name);
  }
  report.stalls.resize(report.launch.size());
  report.endings.resize(report.launch.size());
  const auto [first, last] =
      std::ranges::minmax(report.launch, {}, &Process::start_us);
  RETURN_IF_ERROR(ForEachLastWords(
      transaction, run_id_, first.start_us, last.start_us,
      [&](const LastWordsOwner& owner, LastWords kind,
          std::string_view message) {
        const auto found = indexes.find({owner.worker_id, owner.start_us});
        const bool is_read =
            found == indexes.end() ||
            (kind == LastWords::kStall
                 ? report.stalls[found->second].ParseFromString(message)
                 : report.endings[found->second].ParseFromString(message));
        return is_read ? absl::OkStatus()
                       : absl::DataLossError("a worker's stacks are damaged");
      }));
  return report;
}

absl::StatusOr<v1::GetRunStatusResponse> RunPulses::Status(
    Transaction& transaction, size_t attempt) const {
  constexpr size_t kMostAttempts = 10;
  // Each takes some microseconds to read.
  constexpr size_t kMostProcesses = 4096;
  v1::GetRunStatusResponse reply;
  if (attempts_with_false_start() == 0) {
    reply.set_message(
        "The run has no state, since it sends no heartbeats. The hooks send "
        "them, and pushed files do not.");
    return reply;
  }
  if (attempt == 0) attempt = attempts_with_false_start();
  reply.set_attempt(attempt);
  reply.set_attempts(attempts_with_false_start());
  if (false_start_ && attempt > attempts())
    DescribeFalseStart(*false_start_, false_start_us_, reply);
  size_t processes = 0;
  for (size_t each = std::min(attempt, attempts());
       each > 0 && each + kMostAttempts > attempt &&
       (processes < kMostProcesses || each + 1 == attempt);
       --each) {
    processes += launch(each).size();
    ASSIGN_OR_RETURN(const LaunchReport report, Report(transaction, each));
    const std::vector<Incident> incidents = IncidentsOf(report);
    if (each == attempt) DescribeLaunch(report, incidents, reply);
    for (const Incident& incident : incidents) {
      constexpr size_t kMostBlamed = 100;
      v1::Incident& out = *reply.add_incidents() = incident.described;
      out.set_attempt(each);
      for (const size_t process :
           incident.blamed | std::views::take(kMostBlamed))
        out.add_workers(report.names[process]);
    }
  }
  return reply;
}

}  // namespace stepscope
