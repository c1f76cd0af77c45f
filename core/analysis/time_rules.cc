#include "core/analysis/time_rules.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/peers.h"
#include "core/analysis/student.h"
#include "core/base/words.h"
#include "core/cost/kernel_names.h"
#include "core/cost/op_types.h"
#include "core/model/op.h"
#include "core/record/timing.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/rows.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// The share of a step from which each is a finding.
constexpr double kInputShare = 0.1;
constexpr double kAcceleratorIdleShare = 0.2;
// A host also runs the framework and the interpreter between ops.
constexpr double kHostIdleShare = 0.35;
constexpr double kCommunicationShare = 0.2;
constexpr double kCopyShare = 0.1;
constexpr double kTensorCoreShare = 0.1;
// From which a host op is named.
constexpr double kLeadingOpShare = 0.4;

// A kernel that ends sooner than the next can be launched.
constexpr int64_t kSmallKernelPs = 10 * kPsPerUs;
constexpr double kLeastSmallKernels = 20;

class Rules {
 public:
  Rules(const v1::Selector& asked, const Evidence& evidence,
        const TraceFit& fit, Findings& findings)
      : asked_(asked),
        aggregate_(evidence.aggregate),
        summary_(evidence.summary()),
        fit_(fit),
        samples_(static_cast<double>(evidence.traced_samples)),
        step_us_(fit.step_us),
        findings_(findings),
        skips_warmup_(!evidence.is_warmup) {
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      has_accelerator_ |= op.side == Side::kDevice && InTables(op.shown_in);
      has_kernels_ |= op.shown_in == ShownIn::kKernels;
    }
  }

  void Input() {
    if (summary_.times_input() && fit_.has_timings) {
      // The timings have judged that, and do not know the ops.
      for (v1::Finding& finding : findings_) {
        if (finding.kind() == v1::FINDING_KIND_INPUT_BOUND)
          NameOps(OpsOf(OpKind::kInput), finding);
      }
      return;
    }
    const double input_us = BusyUs(OpKind::kInput);
    if (!Shows(input_us, kInputShare * step_us_, Busy(OpKind::kInput),
               "the job waits for data"))
      return;
    Add(v1::FINDING_KIND_INPUT_BOUND, input_us,
        absl::StrFormat("The job is input-bound: it waits for data for %s.",
                        OfStep(input_us)),
        kInputAction, OpsOf(OpKind::kInput));
  }

  void Idle(const StepSummary& busiest) {
    const double idle_us = PsToUs(busiest.idle_ps.mean()) - fit_.excess_us();
    const double step_us = step_us_ * busiest.traced_ps.stat().mean() /
                           summary_.traced_ps.stat().mean();
    if (!Shows(idle_us,
               (has_accelerator_ ? kAcceleratorIdleShare : kHostIdleShare) *
                   step_us,
               busiest.idle_ps, "the device is idle"))
      return;
    const bool is_all = busiest.traced_steps() == summary_.traced_steps();
    v1::Finding& finding = AddFinding(
        v1::FINDING_KIND_IDLE_DEVICE,
        absl::StrFormat(
            "The %s for %s%s.",
            has_accelerator_ ? "device is idle" : "CPU is idle, running no op,",
            PartOfStep(idle_us, step_us),
            is_all ? "" : ", even in the busiest group of peers"),
        has_accelerator_
            ? IdleAcceleratorAction()
            : "Look for Python code between the ops, such as making a batch, "
              "logging or a wait. A capture with Python frames names it. If "
              "there is none, compile the step or use a larger batch.",
        findings_);
    SetStake(idle_us, step_us, finding);
  }

  void Communication(const v1::FindStragglersResponse& stragglers,
                     const std::optional<CollectiveSplit>& split) {
    // What a traced step took in excess is put down to idle time first.
    const double exposed_us =
        BusyUs(OpKind::kCommunication) -
        std::max(0.0, fit_.excess_us() - PsToUs(summary_.idle_ps.mean()));
    const double stake_us = exposed_us - stragglers.lost_time_per_step_us();
    if (!Shows(stake_us, kCommunicationShare * step_us_,
               Busy(OpKind::kCommunication), "communication is exposed"))
      return;
    const StepSummary& aggregated = aggregate_.stats.summary();
    const double hidden_us = PsToUs(aggregated.overlap_ps.mean());
    const double all_us =
        hidden_us +
        PsToUs(aggregated.busy_ps[static_cast<size_t>(OpKind::kCommunication)]
                   .mean());
    std::string message = absl::StrFormat(
        "Communication is exposed for %s; compute hides %s of all "
        "communication.",
        OfStep(exposed_us), FormatFraction(hidden_us / all_us));
    std::string action =
        "Overlap it with compute by tuning the gradient buckets, send less by "
        "accumulating or compressing gradients, and check the interconnect.";
    const bool is_split =
        split && stragglers.stragglers().empty() &&
        split->point_to_point_us < split->waiting_us + split->transfer_us;
    if (IsMostlyPointToPoint()) {
      absl::StrAppend(&message,
                      " Most of it is in sends and receives, where workers "
                      "wait for each other's results.");
      action =
          "Even out the workers' parts. In a pipeline, move layers off the "
          "stage that computes longest, and use more micro-batches.";
    } else if (is_split && split->waiting_share() > 0.5) {
      absl::StrAppend(
          &message, " Of the time in collectives, ",
          FormatFraction(split->waiting_share()),
          " is waiting for whichever worker comes last, and not the network.");
      action = absl::StrCat(
          "Make the workers' steps more alike: even out their batches, and "
          "look for uneven input and garbage collection. ",
          Suggest("collectives", asked_), " says who comes last.");
    } else if (is_split && !split->lacks_ranks) {
      absl::StrAppend(&message, " Of the time in collectives, ",
                      FormatFraction(1 - split->waiting_share()),
                      " is transfer, and not waiting for a late worker.");
      absl::StrAppend(&action, " ", Suggest("collectives", asked_),
                      " gives the bandwidth.");
    } else if (!stragglers.healthy() && stragglers.stragglers().empty()) {
      absl::StrAppend(&message,
                      " That includes any wait for a slower worker, which has "
                      "not been ruled out.");
      v1::Selector with_peers = asked_;
      if (stragglers.workers_size() <= 1) {
        with_peers.clear_workers();
        with_peers.clear_labels();
      }
      action = absl::StrCat(
          "Look for one first: push several steps of every rank, and run ",
          Suggest("stragglers", with_peers),
          ". If there is none, overlap communication with compute, send less, "
          "and check the interconnect.");
    }
    Add(v1::FINDING_KIND_EXPOSED_COMMUNICATION, stake_us, std::move(message),
        action, OpsOf(OpKind::kCommunication));
  }

  void Copies() {
    const double copy_us = BusyUs(OpKind::kCopy);
    if (copy_us < kCopyShare * step_us_) return;
    Add(v1::FINDING_KIND_EXPOSED_COPIES, copy_us,
        absl::StrFormat("Copies hold up compute for %s.", OfStep(copy_us)),
        "Copy from pinned memory, asynchronously and a step ahead, and keep "
        "tensors on the device.",
        OpsOf(OpKind::kCopy));
  }

  void SmallKernels() {
    const double idle_us = PsToUs(summary_.idle_ps.mean()) - fit_.excess_us();
    if (!has_accelerator_ || idle_us < kAcceleratorIdleShare * step_us_) return;
    double kernels = 0;
    double small = 0;
    OpTimes small_by_op;
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      // Where a format names no kernels, a device's ops are the launches.
      if (op.side != Side::kDevice || op.kind != OpKind::kCompute ||
          (has_kernels_ ? op.shown_in != ShownIn::kKernels
                        : !InTables(op.shown_in)))
        continue;
      for (const auto& bucket : stats.time_ps.sketch().Buckets()) {
        const double count = PerDeviceStep(static_cast<double>(bucket.count));
        kernels += count;
        if (bucket.min >= kSmallKernelPs) continue;
        small += count;
        small_by_op[op.name] += count;
      }
    }
    // If kernels are few, the idle time is more than launching them can take.
    constexpr double kMostLaunchUs = 100;
    if (small < kLeastSmallKernels || 2 * small < kernels) return;
    const double stake_us =
        std::min(idle_us * small / kernels, small * kMostLaunchUs);
    if (stake_us < kAcceleratorIdleShare / 2 * step_us_) return;
    Add(v1::FINDING_KIND_LAUNCH_BOUND, stake_us,
        absl::StrFormat("The job is launch-bound: %.0f of a step's %.0f "
                        "kernels take under %s. Launching them explains the "
                        "device's idle time for up to %s.",
                        small, kernels, FormatMicros(PsToUs(kSmallKernelPs)),
                        OfStep(stake_us)),
        "Fuse small ops with torch.compile or XLA, capture the step in a CUDA "
        "graph, or use a larger batch.",
        small_by_op);
  }

  void TensorCores() {
    OpTimes without_us;
    OpTimes with_us;
    bool capable = ContainsAny(
        Hardware::Of(aggregate_).device_type,
        {"Volta", "Turing", "Ampere", "Lovelace", "Hopper", "Blackwell"});
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      if (op.shown_in != ShownIn::kKernels || op.kernel.empty()) continue;
      capable |= ContainsAny(
          op.kernel, {"volta_", "turing_", "ampere_", "sm7", "sm8", "sm90"});
      // A graph's kernels have no op.
      if (op.name != op.kernel &&
          !TensorCoreEligible(TypeOf(op, aggregate_.graph))) {
        continue;
      }
      const KernelClass kind = ClassOfKernel(op.kernel);
      // Tensor cores have nothing to offer these.
      if (kind == KernelClass::kLight ||
          ContainsAny(op.kernel, {"gemv", "epthwise"})) {
        continue;
      }
      (kind == KernelClass::kPlainMatrix ? without_us : with_us)[op.name] +=
          PerDeviceStep(PsToUs(stats.time_ps.stat().sum()));
    }
    // An op that mostly uses them, or may, still has the odd shape that cannot.
    absl::erase_if(without_us, [&](const auto& op) {
      return op.second < with_us[op.first];
    });
    double stake_us = 0;
    for (const auto& [name, time_us] : without_us) stake_us += time_us;
    stake_us = std::min(stake_us, BusyUs(OpKind::kCompute));
    if (!capable || stake_us < kTensorCoreShare * step_us_) return;
    Add(v1::FINDING_KIND_TENSOR_CORES_UNUSED, stake_us,
        absl::StrFormat("Matrix multiplies and convolutions leave the tensor "
                        "cores unused for %s.",
                        OfStep(stake_us)),
        "Turn on mixed precision, or TF32 if the GPU has it, and make "
        "dimensions multiples of 8.",
        without_us);
  }

  std::string_view doubt() const { return doubt_; }

 private:
  const Stat& Busy(OpKind kind) const {
    return summary_.busy_ps[static_cast<size_t>(kind)];
  }
  double BusyUs(OpKind kind) const { return PsToUs(Busy(kind).mean()); }

  // Whether a wait of `stake_us` reaches `least_us`. Traces that are a sample
  // of a timed run must show that beyond their noise: more of them will come.
  bool Shows(double stake_us, double least_us, const Stat& wait_ps,
             std::string_view what) {
    constexpr double kChance = 0.1;
    if (stake_us < least_us) return false;
    if (!fit_.has_timings) return true;
    // A single trace counts only if half of it is enough.
    const double margin_us =
        samples_ < 2 ? stake_us / 2
                     : StudentCritical(kChance, samples_ - 1) *
                           PsToUs(wait_ps.stddev()) / std::sqrt(samples_ - 1);
    if (stake_us - margin_us >= least_us) return true;
    doubt_ = what;
    return false;
  }

  // From a sum over all of the aggregate's steps and devices.
  double PerDeviceStep(double sum) const {
    const StepSummary& aggregated = aggregate_.stats.summary();
    return sum * PsToUs(aggregated.traced_ps.stat().mean()) /
           PsToUs(aggregated.device_time_ps);
  }

  std::string IdleAcceleratorAction() const {
    constexpr std::string_view kMend =
        "Remove synchronisations such as item(), or use a larger batch.";
    OpTimes host_us;
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      if (op.side == Side::kHost && InTables(op.shown_in) &&
          op.kind == OpKind::kCompute)
        host_us[op.name] += PsToUs(stats.self_time_ps());
    }
    if (host_us.empty()) {
      return absl::StrCat(
          "The trace has no host ops, so look at what the program does between "
          "its calls to the device. ",
          kMend);
    }
    const auto& [name, time_us] = *std::ranges::max_element(
        host_us, {},
        [](const auto& op) { return std::pair(op.second, op.first); });
    const double share =
        time_us / PsToUs(aggregate_.stats.summary().traced_ps.stat().sum());
    return absl::StrCat(
        "See what the host does meanwhile with ",
        Suggest("top", asked_,
                skips_warmup_ ? " --side host --skip-warmup" : " --side host"),
        ". ",
        share < kLeadingOpShare
            ? std::string(kMend)
            : absl::StrCat("The host's longest op is ", name, ", which takes ",
                           FormatFraction(std::min(share, 1.0)),
                           " of the time."));
  }

  bool IsMostlyPointToPoint() const {
    double lead_us = 0;
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      if (InTables(op.shown_in) && op.kind == OpKind::kCommunication)
        lead_us += (IsPointToPoint(op) ? 1 : -1) * PsToUs(stats.self_time_ps());
    }
    return lead_us > 0;
  }

  OpTimes OpsOf(OpKind kind) const {
    OpTimes times;
    for (const auto& [id, stats] : aggregate_.stats.ops()) {
      const Op& op = aggregate_.catalog.op(id);
      if (InTables(op.shown_in) && op.kind == kind)
        times[op.name] += PsToUs(stats.self_time_ps());
    }
    return times;
  }

  std::string OfStep(double part_us) const {
    return PartOfStep(part_us, step_us_);
  }

  void Add(v1::FindingKind kind, double stake_us, std::string message,
           std::string_view action, const OpTimes& ops) {
    v1::Finding& finding =
        AddFinding(kind, std::move(message), action, findings_);
    SetStake(stake_us, step_us_, finding);
    NameOps(ops, finding);
  }

  const v1::Selector& asked_;
  const Aggregate& aggregate_;
  const StepSummary& summary_;
  const TraceFit& fit_;
  double samples_;
  double step_us_;
  Findings& findings_;
  bool skips_warmup_;
  bool has_accelerator_ = false;
  bool has_kernels_ = false;
  std::string_view doubt_;
};

}  // namespace

TraceFit TraceFit::Of(const Evidence& evidence, double slow_excess_us) {
  const StepSummary& steps = evidence.summary();
  TraceFit fit{.step_us = PsToUs(steps.traced_ps.stat().mean())};
  if (evidence.timed_samples < kLeastTimedSteps ||
      steps.timed_ps.stat().sum() == 0)
    return fit;
  fit.has_timings = true;
  fit.traced_us = fit.step_us;
  fit.step_us = PsToUs(steps.timed_ps.stat().mean());
  fit.timed_us = fit.step_us - slow_excess_us;
  if (steps.times_input()) {
    fit.traced_us -=
        PsToUs(steps.busy_ps[static_cast<size_t>(OpKind::kInput)].mean());
    fit.timed_us -= PsToUs(steps.timed_input_ps.mean());
  }
  // Slow steps may be slow between blocks, and must not be taken off twice.
  fit.timed_us -=
      std::max(0.0, PsToUs(steps.part_ps(Timing::kBetween)) /
                            static_cast<double>(steps.timed_steps()) -
                        slow_excess_us);
  return fit;
}

std::string_view AddTimeFindings(const v1::Selector& asked,
                                 const Evidence& evidence, const TraceFit& fit,
                                 const StepSummary& busiest,
                                 const v1::FindStragglersResponse& stragglers,
                                 const std::optional<CollectiveSplit>& split,
                                 Findings& findings) {
  Rules rules(asked, evidence, fit, findings);
  rules.Input();
  rules.SmallKernels();
  rules.Idle(busiest);
  if (!LostManyKernels(evidence.aggregate)) {
    rules.Communication(stragglers, split);
    rules.Copies();
  }
  rules.TensorCores();
  return rules.doubt();
}

}  // namespace stepscope
