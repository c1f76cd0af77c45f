#include "core/analysis/op_work.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/stats/usage.h"

namespace stepscope {
namespace {

// Ops of known size speak for the rest if they take this share of the time.
constexpr double kLeastSizedShare = 0.1;
// Keeps the sum over absurd shapes finite.
constexpr double kMostElements = 1e18;

// The first that both sides have tells an op's size.
enum Size : uint8_t { kFlops, kBytes, kOutputs, kThreads };
constexpr std::array<std::string_view, 4> kSizeNames = {
    "FLOPs", "bytes to move", "output", "GPU threads"};

// Of all ops with one name, in an average step.
struct Amounts {
  std::array<double, kSizeNames.size()> sizes{};
  absl::flat_hash_set<std::string_view> kernels;
};
using AmountsByName = absl::flat_hash_map<std::string_view, Amounts>;

double Volume(const std::optional<std::array<uint32_t, 3>>& sizes) {
  return sizes ? 1.0 * (*sizes)[0] * (*sizes)[1] * (*sizes)[2] : 0;
}

// Of the calls whose outputs are kept.
double MeanOutputElements(OpId op, const Aggregate& aggregate) {
  double calls = 0;
  double elements = 0;
  for (const auto [outputs, count] :
       aggregate.stats.OutputsOf(op, aggregate.catalog)) {
    if (outputs == kUnlistedOutputs) continue;
    calls += static_cast<double>(count);
    for (const Shape& shape : aggregate.catalog.outputs(outputs)) {
      double volume = 1;
      for (const int64_t size : shape.dims) {
        volume = std::min(kMostElements,
                          volume * std::max(1.0, static_cast<double>(size)));
      }
      elements += volume * static_cast<double>(count);
    }
  }
  return calls > 0 ? elements / calls : 0;
}

AmountsByName AmountsOf(const Aggregate& aggregate, Side side) {
  const auto steps =
      static_cast<double>(aggregate.stats.summary().traced_steps());
  AmountsByName amounts;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.side != side || op.kind != OpKind::kCompute) continue;
    auto& [sizes, kernels] = amounts[op.name];
    if (op.shown_in == ShownIn::kKernels) {
      kernels.insert(op.kernel);
      sizes[kThreads] += Volume(op.launch.grid) * Volume(op.launch.block) *
                         static_cast<double>(stats.occurrences()) / steps;
    } else if (InTables(op.shown_in)) {
      const Usage usage = aggregate.stats.UsageOf(id, aggregate.catalog);
      sizes[kFlops] += static_cast<double>(usage.flops) / steps;
      sizes[kBytes] += static_cast<double>(usage.bytes_accessed) / steps;
      sizes[kOutputs] += MeanOutputElements(id, aggregate) *
                         static_cast<double>(stats.occurrences()) / steps;
    }
  }
  return amounts;
}

std::optional<Size> SharedSize(const Amounts& peers, const Amounts& own) {
  for (const Size size : {kFlops, kBytes, kOutputs, kThreads}) {
    // Another kernel may cut the same work into more threads.
    if (peers.sizes[size] > 0 && own.sizes[size] > 0 &&
        (size != kThreads || peers.kernels == own.kernels))
      return size;
  }
  return std::nullopt;
}

}  // namespace

std::vector<OpWork> CompareWork(const OpChanges& changes,
                                const Aggregate& peers, const Aggregate& own) {
  const bool has_device =
      std::ranges::any_of(changes.entries(), [](const OpChanges::Entry& entry) {
        return entry.side == Side::kDevice;
      });
  const Side side = has_device ? Side::kDevice : Side::kHost;
  AmountsByName peer_amounts = AmountsOf(peers, side);
  AmountsByName own_amounts = AmountsOf(own, side);

  std::vector<OpWork> ops;
  std::vector<double> call_ratios;
  double all_us = 0;
  double sized_us = 0;
  double grown_us = 0;  // `sized_us` at the size of its own calls.
  for (const OpChanges::Entry& entry : changes.entries()) {
    if (entry.side != side || entry.kind != OpKind::kCompute) continue;
    OpWork& op = ops.emplace_back();
    op.name = entry.name;
    op.peer_us = entry.base.self_time.value;
    op.own_us = entry.other.self_time.value;
    all_us += op.peer_us;
    double& calls = call_ratios.emplace_back(0);
    if (!entry.base.runs() || !entry.other.runs()) continue;
    calls = entry.other.occurrences / entry.base.occurrences;
    op.ratio = std::max(1.0, calls);
    if (calls > 1) {
      op.measure = "calls";
      op.growth = calls - 1;
    }
    const Amounts& before = peer_amounts[op.name];
    const Amounts& after = own_amounts[op.name];
    const std::optional<Size> size = SharedSize(before, after);
    if (!size) continue;
    const double ratio = after.sizes[*size] / before.sizes[*size];
    op.ratio = std::max(op.ratio, ratio);
    // Neither outputs nor threads show a multiply's inner dimension.
    op.is_measured = *size <= kBytes;
    if (ratio > 1) {
      op.measure = kSizeNames[*size];
      op.growth = ratio - 1;
    }
    sized_us += op.peer_us;
    grown_us += op.peer_us * ratio / calls;
  }
  // A larger batch or a longer sequence enlarges the other ops too.
  if (sized_us > 0 && sized_us >= kLeastSizedShare * all_us) {
    for (size_t i = 0; i < ops.size(); ++i) {
      if (ops[i].is_measured) continue;
      ops[i].ratio =
          std::max(ops[i].ratio, call_ratios[i] * grown_us / sized_us);
    }
  }
  return ops;
}

}  // namespace stepscope
