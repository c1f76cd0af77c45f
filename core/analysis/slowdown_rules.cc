#include "core/analysis/slowdown_rules.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/collective_table.h"
#include "core/record/kept_steps.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"
#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

using google::protobuf::util::TimeUtil;

// A machine's own pace swings by a tenth or so, for some seconds at a time.
bool MayBeASwing(const v1::Shift& shift, const StepSummary& steps) {
  constexpr double kMostSwing = 0.2;
  constexpr double kLongestSwingUs = 30e6;
  const double since_us = static_cast<double>(steps.last_time_us) -
                          1e6 * static_cast<double>(shift.time().seconds());
  return steps.timed_steps() > steps.traced_steps() &&
         shift.lost_us() < kMostSwing * shift.before_us() &&
         std::max(since_us,
                  shift.after_us() * static_cast<double>(shift.steps_after())) <
             kLongestSwingUs;
}

void PointToShift(const v1::Selector& asked, const v1::Shift& shift,
                  v1::Finding& finding) {
  *finding.mutable_shift_time() = shift.time();
  if (shift.has_layer() && !finding.has_layer())
    *finding.mutable_layer() = shift.layer();
  if (!shift.has_kept_step_after()) return;
  finding.set_kept_step(shift.kept_step_after());
  if (!shift.has_kept_step_before()) return;
  finding.set_kept_step_before(shift.kept_step_before());
  absl::StrAppend(
      finding.mutable_action(), " ",
      Suggest("step", asked,
              absl::StrCat(" --base-step ", shift.kept_step_before()),
              absl::StrCat(shift.kept_step_after())),
      " compares one step of each.");
}

// If a straggler made the shift, its finding takes what the shift knows.
bool JoinStraggler(const v1::Selector& asked, const v1::Shift& shift,
                   const v1::FindStragglersResponse& stragglers,
                   Findings& findings) {
  for (const v1::Straggler& straggler : stragglers.stragglers()) {
    if (!straggler.has_since_time() || straggler.since_time() != shift.time())
      continue;
    for (v1::Finding& finding : findings) {
      if (finding.kind() != v1::FINDING_KIND_STRAGGLER ||
          finding.worker() != straggler.worker())
        continue;
      // An average over workers would divide the change. But a large job may
      // not have kept this one's earlier step.
      const bool keeps_all = std::cmp_less_equal(stragglers.workers_size(),
                                                 KeptStepLimits::kWorkers);
      PointToShift(keeps_all ? OfWorker(asked, straggler.worker()) : asked,
                   shift, finding);
      return true;
    }
  }
  return false;
}

// Says so if the same collectives take longer to transfer since the shift.
void BlameNetwork(const v1::Shift& shift, std::span<const MatchedStep> matched,
                  v1::Finding& finding) {
  constexpr double kMostGrowth = 1.1;
  const auto first_after = std::ranges::lower_bound(
      matched, TimeUtil::TimestampToMicroseconds(shift.time()), {},
      &MatchedStep::time_us);
  const auto before = CollectiveSplit::Of({matched.begin(), first_after});
  const auto after = CollectiveSplit::Of({first_after, matched.end()});
  if (!before || !after || after->lacks_ranks ||
      after->bytes > kMostGrowth * before->bytes ||
      2 * (after->transfer_us - before->transfer_us) <
          shift.after_us() - shift.before_us())
    return;
  absl::StrAppendFormat(
      finding.mutable_message(),
      " The network is slower: once all workers have joined them, "
      "collectives take %s a step instead of %s.",
      FormatMicros(after->transfer_us), FormatMicros(before->transfer_us));
  finding.set_action(
      "Check the links between the job's hosts for faults and other traffic.");
}

}  // namespace

bool AddSlowdownFindings(const v1::Selector& asked, const StepSummary& steps,
                         const v1::FindShiftsResponse& reply,
                         const v1::FindStragglersResponse& stragglers,
                         std::span<const MatchedStep> matched,
                         Findings& findings) {
  if (reply.shifts().empty()) return false;
  bool has_swing = false;
  const double now_us = reply.shifts().rbegin()->after_us();
  std::vector<const v1::Shift*> ongoing;
  for (const v1::Shift& shift : reply.shifts() | std::views::reverse) {
    if (!shift.is_ongoing_slowdown() ||
        JoinStraggler(asked, shift, stragglers, findings))
      continue;
    if (MayBeASwing(shift, steps)) {
      has_swing = true;
    } else {
      ongoing.push_back(&shift);
    }
  }
  std::ranges::stable_sort(ongoing, std::greater(), &v1::Shift::lost_us);
  for (const v1::Shift* shift : ongoing | std::views::take(kMostOfAKind)) {
    v1::Finding& finding = AddFinding(
        v1::FINDING_KIND_SLOWDOWN,
        absl::StrCat("There is a slowdown. ", shift->message()),
        absl::StrCat("Find what changed then in the code, the data "
                     "or the machines; ",
                     Suggest("shifts", asked), " compares before with after."),
        findings);
    if (now_us != shift->after_us()) {
      absl::StrAppend(finding.mutable_message(), " A step now takes ",
                      FormatMicros(now_us), ".");
    }
    SetStake(shift->lost_us(), now_us, finding);
    NameOps(shift->ops(), finding);
    finding.set_run(shift->run());
    BlameNetwork(*shift, matched, finding);
    PointToShift(asked, *shift, finding);
  }
  return has_swing;
}

}  // namespace stepscope
