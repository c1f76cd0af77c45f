#include "core/analysis/straggler_rules.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/views/notes.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// A command that compares the straggler with a typical worker of its group,
// or else of the run.
std::string DiffWithPeer(const v1::Selector& asked,
                         const v1::Straggler& straggler,
                         const v1::FindStragglersResponse& reply) {
  const auto& workers = reply.workers();
  const auto own =
      std::ranges::find(workers, straggler.worker(), &v1::WorkerScore::worker);
  // A reply that was cut may lack it.
  if (own == workers.end()) return Suggest("stragglers", asked);
  const auto peer =
      std::ranges::min_element(workers, {}, [&](const v1::WorkerScore& other) {
        const bool is_faster =
            other.time_us() <
            straggler.time_us() - straggler.lost_time_per_step_us() / 2;
        return std::tuple(&other == &*own, !is_faster,
                          other.peer_group() != own->peer_group(),
                          std::abs(other.time_us() - straggler.peer_time_us()));
      });
  v1::Selector side = OfWorker(asked, straggler.worker());
  // It may be of the newest attempt alone.
  if (reply.range().has_start_time())
    *side.mutable_start_time() = reply.range().start_time();
  if (straggler.has_since_time()) {
    side.mutable_start_time()->set_seconds(straggler.since_time().seconds() +
                                           1);
    side.mutable_start_time()->clear_nanos();
  }
  std::string base = ShellFlag("--base-worker", peer->worker());
  if (side.has_start_time())
    base += ShellFlag("--base-since", side.start_time());
  if (side.has_end_time()) base += ShellFlag("--base-until", side.end_time());
  return Suggest("diff", side, base);
}

std::string ActionFor(const v1::Selector& asked, const v1::Straggler& straggler,
                      const v1::FindStragglersResponse& reply) {
  switch (straggler.cause()) {
    case v1::STRAGGLER_CAUSE_MORE_WORK:
      return "Even out the work: give it fewer layers, or batches as large as "
             "its peers'.";
    case v1::STRAGGLER_CAUSE_HARDWARE:
      return "Check its machine for throttling, faults and other jobs, or "
             "replace it.";
    case v1::STRAGGLER_CAUSE_INPUT:
      return "Check its data shard, and its disk or network path to the data.";
    case v1::STRAGGLER_CAUSE_IDLE:
      return "Look for what only it does between ops, such as logging, "
             "checkpoints or garbage collection.";
    case v1::STRAGGLER_CAUSE_OPS:
      // An op that its peers run about as often need not be extra work.
      if (straggler.ops(0).new_occurrences_per_step() >=
          1.5 * straggler.ops(0).base_occurrences_per_step()) {
        return "Spread its extra work over all workers, or take it out of the "
               "step.";
      }
      [[fallthrough]];
    default:
      return absl::StrCat("Compare it with a peer: ",
                          DiffWithPeer(asked, straggler, reply), ".");
  }
}

}  // namespace

void AddStragglerFindings(const v1::GetFindingsRequest& request,
                          const v1::FindStragglersResponse& reply,
                          double step_us, Findings& findings) {
  int shown = 0;
  bool has_more_work = false;
  for (const v1::Straggler& straggler : reply.stragglers()) {
    if (shown == kMostOfAKind) break;
    // Uneven work is one fault, however many workers have too much.
    if (straggler.cause() == v1::STRAGGLER_CAUSE_MORE_WORK &&
        std::exchange(has_more_work, true))
      continue;
    ++shown;
    v1::Finding& finding =
        AddFinding(v1::FINDING_KIND_STRAGGLER,
                   absl::StrCat("There is a straggler. ", straggler.message()),
                   ActionFor(request.selector(), straggler, reply), findings);
    SetStake(
        straggler.lost_time_per_step_us(),
        std::max(straggler.has_since_time() ? straggler.step_us() : step_us,
                 straggler.time_us()),
        finding);
    finding.set_run(straggler.run());
    finding.set_worker(straggler.worker());
    NameOps(straggler.ops(), finding);
    if (straggler.has_layer()) *finding.mutable_layer() = straggler.layer();
  }
  if (const int more = reply.stragglers_size() - shown; more > 0) {
    const std::string& label = request.peer_label();
    absl::StrAppend(
        findings.back().mutable_message(), " ",
        Suggest("stragglers", request.selector(),
                label.empty() ? "" : ShellFlag("--peer-label", label)),
        " lists ", more, " more.");
  }
}

void AddStoppedFinding(const v1::FindStragglersResponse& reply,
                       Findings& findings) {
  // Those with heartbeats are incidents, which say more.
  const auto& stopped = reply.stopped_workers();
  const auto found = std::ranges::find(stopped, v1::RUN_STATE_UNSPECIFIED,
                                       &v1::StoppedWorker::state);
  if (found == stopped.end()) return;
  const v1::StoppedWorker& first = *found;
  std::string message = absl::StrFormat(
      "Worker %s of run %s stopped pushing %s before the run's newest step.",
      first.worker(), first.run(), FormatMicros(first.behind_us()));
  if (const int more = reply.stopped_workers_size() - 1; more > 0) {
    absl::StrAppend(&message, " ", Counted(more, "other has", "others have"),
                    " stopped too.");
  }
  v1::Finding& finding =
      AddFinding(v1::FINDING_KIND_STOPPED_WORKER, std::move(message),
                 "Check whether it has crashed, hangs or cannot reach the "
                 "server.",
                 findings);
  finding.set_run(first.run());
  finding.set_worker(first.worker());
}

}  // namespace stepscope
