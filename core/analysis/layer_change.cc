#include "core/analysis/layer_change.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/change.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/model/scope.h"
#include "core/stats/stat.h"
#include "core/views/conversions.h"
#include "core/views/parts.h"
#include "core/views/row_labels.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// Of the known change, what a scope must hold beyond the drift of the rest.
constexpr double kLeastShare = 0.5;
// A narrower scope is named if it holds this much of what the best one does.
constexpr double kNarrowerShare = 0.8;
// A scope that shows far more than the known change shows something else too,
// such as a stall.
constexpr double kMostShare = 3;
// If more of all op time changed the other way, time has moved between scopes:
// they were renamed, or only one side has them.
constexpr double kMostMoved = 0.25;
constexpr double kLeastErrors = 2;

// Self time per step of some ops, in the base and on the other side. Their
// deviations add, as if they all varied together: the worst case.
struct Times {
  void Merge(const Times& other) {
    for (const size_t side : {0, 1}) {
      mean_us[side] += other.mean_us[side];
      stddev_us[side] += other.stddev_us[side];
    }
  }
  double change_us() const { return mean_us[1] - mean_us[0]; }
  Mean MeanOf(size_t side, const Evidence& evidence) const {
    return {mean_us[side], stddev_us[side] * stddev_us[side],
            evidence.op_samples()};
  }

  std::array<double, 2> mean_us{};
  std::array<double, 2> stddev_us{};
};

// Pass::kUnknown stands for all passes.
using Layers = absl::flat_hash_map<std::pair<std::string, Pass>, Times>;

void AddOps(const Aggregate& aggregate, Side side, size_t index,
            Layers& leaves) {
  // Ops of one name share their squares, whatever their device.
  absl::flat_hash_map<std::pair<CallId, OpId>, Part> joined;
  const Parts parts(aggregate, Parts::Split::kByCall);
  for (const Part& part : parts.all()) {
    const Op& op = aggregate.catalog.op(part.op);
    // A collective mostly waits for what is slow elsewhere.
    if (op.side != side || op.kind == OpKind::kCommunication ||
        op.kind == OpKind::kInput)
      continue;
    // Outside the model, a function's time is idle in a step without frames.
    if (op.type == kPythonType && Locate(aggregate, part).scope.empty())
      continue;
    const auto [sum, is_new] = joined.try_emplace(
        {part.call, aggregate.catalog.name_group(part.op)}, part);
    if (!is_new) sum->second.self_ps += part.self_ps;
  }
  const uint64_t steps = aggregate.stats.summary().traced_steps();
  for (const auto& [key, part] : joined) {
    auto [scope, pass] = Locate(aggregate, part);
    Times& times = leaves[{std::move(scope), pass}];
    times.mean_us[index] += PsToUs(Ratio(part.self_ps, steps).value_or(0));
    times.stddev_us[index] += PsToUs(
        std::sqrt(Variance(steps, part.self_ps, SquaresOf(aggregate, part))));
  }
}

// Each scope with all below it, also with its repeats folded.
Layers WithAncestors(const Layers& leaves) {
  Layers layers;
  for (const auto& [leaf, times] : leaves) {
    const auto add = [&](std::string_view scope) {
      layers[{std::string(scope), Pass::kUnknown}].Merge(times);
      if (leaf.second == Pass::kForward || leaf.second == Pass::kBackward)
        layers[{std::string(scope), leaf.second}].Merge(times);
    };
    for (const std::string_view scope : ScopesDownTo(leaf.first)) {
      add(scope);
      // The items of a bare list, as of nn.Sequential, are no repeats.
      if (const std::string folded = FoldLayers(scope);
          folded != scope && !folded.starts_with('*'))
        add(folded);
    }
  }
  return layers;
}

std::optional<v1::ScopeChange> LocateOn(Side side, const Evidence& base,
                                        const Evidence& other,
                                        double change_us) {
  Layers leaves;
  AddOps(base.aggregate, side, 0, leaves);
  AddOps(other.aggregate, side, 1, leaves);
  Times all;
  double against_us = 0;
  for (const auto& [leaf, times] : leaves) {
    all.Merge(times);
    if (times.change_us() * change_us < 0)
      against_us += std::abs(times.change_us());
  }
  if (against_us > kMostMoved * std::ranges::min(all.mean_us))
    return std::nullopt;
  // As a share of the known change, less what the scope would have changed by
  // had it only kept pace with the rest.
  const auto share_of = [&](const Times& times) {
    const double rest_us = all.mean_us[0] - times.mean_us[0];
    const double rest_share = (all.change_us() - times.change_us()) / change_us;
    // With next to nothing outside it, a scope says no more than "the model".
    if (rest_us <= 0.02 * all.mean_us[0]) return 0.0;
    return times.change_us() / change_us -
           std::max(rest_share, 0.0) * times.mean_us[0] / rest_us;
  };
  const Layers layers = WithAncestors(leaves);
  double best = 0;
  for (const auto& [layer, times] : layers)
    best = std::max(best, share_of(times));
  // The least work first; of equals, the most exact name. Sums of the same
  // numbers differ in their last bits.
  const auto breadth = [&](const Layers::value_type& entry) {
    const auto& [scope, pass] = entry.first;
    const auto& [base_us, other_us] = entry.second.mean_us;
    return std::tuple(std::round(1000 * (base_us + other_us)),
                      std::ranges::count(scope, '*'), -std::ssize(scope),
                      pass == Pass::kUnknown, std::string_view(scope), pass);
  };
  const Layers::value_type* chosen = nullptr;
  for (const auto& entry : layers) {
    if (share_of(entry.second) >=
            std::max(kLeastShare, kNarrowerShare * best) &&
        (chosen == nullptr || breadth(entry) < breadth(*chosen)))
      chosen = &entry;
  }
  if (chosen == nullptr) return std::nullopt;

  const auto& [layer, times] = *chosen;
  const Mean before = times.MeanOf(0, base);
  const Mean after = times.MeanOf(1, other);
  const auto doubt = Uncertainty::OfDifference(before, after);
  if (times.change_us() / change_us > kMostShare ||
      (doubt &&
       std::abs(times.change_us()) < kLeastErrors * doubt->standard_error))
    return std::nullopt;
  v1::ScopeChange change;
  change.set_side(ToProto(side));
  change.set_scope(layer.first);
  change.set_pass(static_cast<v1::Pass>(layer.second));
  *change.mutable_self_time() = TimeChangeOf(before, after);
  return change;
}

}  // namespace

std::optional<v1::ScopeChange> LocateChange(const Evidence& base,
                                            const Evidence& other,
                                            double change_us) {
  if (change_us == 0) return std::nullopt;
  auto on_device = LocateOn(Side::kDevice, base, other, change_us);
  if (on_device) return on_device;
  // A host that waits for a slower device does so in whichever layer it is.
  const v1::BreakdownChange parts = BreakdownChangeOf(base, other);
  const bool has_device =
      base.op_summary().sums[StepSummary::kAccelerators] > 0;
  if (has_device && parts.idle().change_us() / change_us < kLeastShare)
    return std::nullopt;
  return LocateOn(Side::kHost, base, other, change_us);
}

std::string LayerSentence(const v1::ScopeChange& layer) {
  return absl::StrFormat(
      " Most of it is in `%s`%s: %s a step against %s.", layer.scope(),
      layer.pass() == v1::PASS_UNSPECIFIED
          ? ""
          : absl::StrCat(", ", PassName(static_cast<Pass>(layer.pass()))),
      FormatMicros(layer.self_time().new_us()),
      FormatMicros(layer.self_time().base_us()));
}

}  // namespace stepscope
