#include "core/analysis/straggler_cause.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/analysis/layer_change.h"
#include "core/analysis/op_changes.h"
#include "core/analysis/op_work.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/units.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

struct OpSlowdown {
  double slowdown = 0;
  double weight = 0;
};

double TotalWeight(const std::vector<OpSlowdown>& ops) {
  double total = 0;
  for (const OpSlowdown& op : ops) total += op.weight;
  return total;
}

double WeightedMedian(const std::vector<OpSlowdown>& sorted) {
  const double total_weight = TotalWeight(sorted);
  double weight_below = 0;
  for (const OpSlowdown& op : sorted) {
    weight_below += op.weight;
    if (2 * weight_below >= total_weight) return op.slowdown;
  }
  return 0;
}

// How much slower the middle op is for the same work; 0 if there is none. Ops
// weigh by the root of their time: the shortest are mostly rounding, and yet
// one long op must not decide alone.
double TypicalSlowdown(std::span<const OpWork> work) {
  std::vector<OpSlowdown> ops;
  for (const OpWork& op : work) {
    if (op.peer_us <= 0) continue;
    // Time may grow with the square of a size, as attention's does.
    ops.push_back(
        {op.own_us / (op.expected_us() * op.ratio) - 1, std::sqrt(op.peer_us)});
  }
  std::ranges::sort(ops, {}, &OpSlowdown::slowdown);
  const double typical = WeightedMedian(ops);
  if (ops.size() < 2) return typical;
  const auto longest = std::ranges::max_element(ops, {}, &OpSlowdown::weight);
  if (2 * longest->weight < TotalWeight(ops)) return typical;
  // It outweighs the rest even so, and they must agree with it.
  ops.erase(longest);
  return std::min(typical, WeightedMedian(ops));
}

// What a step's extra time went to.
struct ExtraTime {
  static ExtraTime Of(std::span<const OpWork> work) {
    ExtraTime extra;
    double most_us = 0;
    for (const OpWork& op : work) {
      if (op.peer_us <= 0) {
        extra.own_ops_us += op.own_us;
        continue;
      }
      if (op.is_measured) extra.same_work_us += op.own_us - op.expected_us();
      const double more_us = std::min(op.own_us, op.expected_us()) - op.peer_us;
      extra.more_work_us += std::max(0.0, more_us);
      if (!op.measure.empty() && more_us > most_us) {
        most_us = more_us;
        extra.most_grown = &op;
      }
    }
    return extra;
  }

  double own_ops_us = 0;    // Ops that only it runs.
  double more_work_us = 0;  // More or larger calls, at its peers' speed.
  double same_work_us = 0;  // Ops of known size, beyond that.
  const OpWork* most_grown = nullptr;
};

std::string OtherHardware(const Aggregate& peers, const Aggregate& own) {
  if (!own.device || !peers.device) return "";
  const std::string& model = own.device->model();
  const std::string& usual = peers.device->model();
  if (model.empty() || usual.empty() || model == usual) return "";
  return absl::StrCat(model, ", where a typical peer has ", usual);
}

std::string CauseSentence(const v1::Straggler& straggler,
                          const WorkEvidence& work) {
  if (work.is_in_doubt) {
    return " Most of its ops take longer, but without FLOP counts that may be "
           "more work as well as a slower machine.";
  }
  switch (straggler.cause()) {
    case v1::STRAGGLER_CAUSE_MORE_WORK:
      return absl::StrCat(" It has more work", work.example.empty() ? "" : ": ",
                          work.example, ".",
                          work.is_slower_at_same_work
                              ? " It is also slower for each part of that work."
                              : "");
    case v1::STRAGGLER_CAUSE_HARDWARE:
      if (!work.other_hardware.empty()) {
        return absl::StrCat(
            " Most of its ops are slower, and it runs on other hardware: ",
            work.other_hardware, ".");
      }
      return " Most of its ops are slower, which points to its hardware.";
    case v1::STRAGGLER_CAUSE_INPUT:
      return " It waits longer for input.";
    case v1::STRAGGLER_CAUSE_IDLE:
      return " It spends longer outside any op.";
    case v1::STRAGGLER_CAUSE_OPS:
      return absl::StrFormat(
          " A few ops make the difference, above all %s, by %s a step.",
          OpInWords(straggler.ops(0).name()),
          FormatMicros(straggler.ops(0).self_time().change_us()));
    default:
      return "";
  }
}

std::string SinceClause(const v1::Straggler& straggler) {
  if (!straggler.has_since_time()) return "";
  const std::string time =
      FormatUtc(absl::FromUnixSeconds(straggler.since_time().seconds()));
  return straggler.has_since_step()
             ? absl::StrCat(" since step ", straggler.since_step(), " (", time,
                            ")")
             : absl::StrCat(" since ", time);
}

std::string CollectivesSentence(const v1::Straggler& straggler) {
  if (straggler.collectives() == 0) return "";
  std::string sentence =
      absl::StrCat(" The others wait for it: it comes last in ",
                   FormatCount(straggler.last_count()), " of ",
                   CountOf(straggler.collectives(), "collective"), ".");
  if (straggler.has_step_at_pace_us()) {
    absl::StrAppend(&sentence, " If it kept pace, a step would take ",
                    FormatMicros(straggler.step_at_pace_us()), " instead of ",
                    FormatMicros(straggler.step_us()), ".");
  }
  return sentence;
}

}  // namespace

v1::StragglerCause CauseByBreakdown(const StepSummary& peers,
                                    const StepSummary& own) {
  const auto extra_ps = [&](OpKind kind) {
    const auto index = static_cast<size_t>(kind);
    return own.busy_ps[index].mean() - peers.busy_ps[index].mean();
  };
  const double work_ps = extra_ps(OpKind::kCompute) + extra_ps(OpKind::kCopy);
  const double input_ps = extra_ps(OpKind::kInput);
  const double idle_ps = own.idle_ps.mean() - peers.idle_ps.mean();
  if (work_ps >= std::max(input_ps, idle_ps))
    return v1::STRAGGLER_CAUSE_UNSPECIFIED;
  return input_ps >= idle_ps ? v1::STRAGGLER_CAUSE_INPUT
                             : v1::STRAGGLER_CAUSE_IDLE;
}

WorkEvidence ExplainByOps(const Evidence& peers, const Evidence& own,
                          v1::Straggler& straggler) {
  // Not the straggler's own figures: ops may be kept for a wider range of time.
  const double peer_us =
      PsToUs(peers.summary().outside_communication_ps.mean());
  const double lost_us =
      PsToUs(own.summary().outside_communication_ps.mean()) - peer_us;
  if (lost_us <= 0) return {};
  const OpChanges changes(peers, own);
  if (const auto layer = LocateChange(peers, own, lost_us))
    *straggler.mutable_layer() = *layer;
  changes.FillLeading(
      +1,
      [&](const OpChanges::Entry& entry) {
        // A few steps prove nothing of one op, but a large share still counts.
        constexpr double kLargeShare = 0.1;
        return entry.kind != OpKind::kCommunication &&
               (entry.verdict != v1::VERDICT_WITHIN_NOISE ||
                entry.change_us() >= kLargeShare * lost_us);
      },
      *straggler.mutable_ops());
  // The whole steps of a synchronous job do not differ.
  for (v1::OpChange& op : *straggler.mutable_ops()) {
    op.set_share_of_change(op.self_time().change_us() / lost_us);
  }

  const std::vector<OpWork> ops =
      CompareWork(changes, peers.aggregate, own.aggregate);
  const ExtraTime extra = ExtraTime::Of(ops);
  WorkEvidence work;
  // Only some ops have a formula, so they need not explain half.
  work.is_slower_at_same_work = extra.same_work_us >= lost_us / 4;
  if (TypicalSlowdown(ops) * peer_us >= lost_us / 2) {
    straggler.set_cause(v1::STRAGGLER_CAUSE_HARDWARE);
  } else if (straggler.cause() == v1::STRAGGLER_CAUSE_UNSPECIFIED) {
    work.has_more_work = extra.more_work_us + extra.own_ops_us >= lost_us / 2;
    if (work.has_more_work && extra.more_work_us > extra.own_ops_us) {
      straggler.set_cause(v1::STRAGGLER_CAUSE_MORE_WORK);
    } else if (!straggler.ops().empty()) {
      straggler.set_cause(v1::STRAGGLER_CAUSE_OPS);
    }
  }
  work.other_hardware = OtherHardware(peers.aggregate, own.aggregate);
  if (const OpWork* op = extra.most_grown) {
    work.example = absl::StrCat(op->name, " has ", FormatFraction(op->growth),
                                " more ", op->measure);
  }
  return work;
}

void WriteMessage(bool is_traced, const WorkEvidence& work,
                  v1::Straggler& straggler) {
  straggler.set_message(absl::StrFormat(
      "Worker %s of run %s is %s slower than its %s%s: %s a step%s against "
      "%s%s.%s%s%s",
      straggler.worker(), straggler.run(), FormatFraction(straggler.slowdown()),
      straggler.peers() == 1 ? "peer" : CountOf(straggler.peers(), "peer"),
      SinceClause(straggler), FormatMicros(straggler.time_us()),
      is_traced ? " outside communication" : "",
      FormatMicros(straggler.peer_time_us()),
      straggler.has_step_at_pace_us()
          ? ""
          : absl::StrCat(", which costs a synchronous job ",
                         FormatMicros(straggler.lost_time_per_step_us()),
                         " a step"),
      straggler.has_layer() ? LayerSentence(straggler.layer()) : "",
      CauseSentence(straggler, work), CollectivesSentence(straggler)));
}

}  // namespace stepscope
