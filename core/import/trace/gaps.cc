#include "core/import/trace/gaps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/cost/op_types.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/model/scope.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

struct OpKey {
  friend bool operator==(OpKey, OpKey) = default;
  template <typename H>
  friend H AbslHashValue(H hash, OpKey key) {
    return H::combine(std::move(hash), key.name, key.is_update);
  }

  StringId name = 0;
  bool is_update = false;  // It is the optimizer's.
};

struct Gap {
  struct Runs {
    uint64_t count = 0;
    absl::int128 time_ps = 0;
    bool is_input = false;
    bool is_multiply = false;
  };

  absl::flat_hash_map<OpKey, Runs> ops;
  absl::int128 start_ps = absl::Int128Max();
  absl::int128 end_ps = absl::Int128Min();
};

bool Updates(const Span& span, const Trace& trace) {
  const TraceOp& op = trace.ops[span.op];
  const OpCall& call = trace.calls[span.call];
  const Pass pass = call.is_located()
                        ? call.pass
                        : LocateByName(trace.strings[op.name],
                                       trace.strings[op.type], op.kind)
                              .pass;
  return pass == Pass::kOptimizer;
}

// How many runs of an op at least two gaps have, and how many most have.
struct Recurrence {
  uint64_t twice = 0;
  uint64_t mostly = 0;
};
using Recurrences = absl::flat_hash_map<OpKey, Recurrence>;

Recurrences FindRecurrences(const std::vector<Gap>& gaps, size_t steps) {
  absl::flat_hash_map<OpKey, std::vector<uint64_t>> counts;
  for (const Gap& gap : gaps) {
    for (const auto& [key, runs] : gap.ops) counts[key].push_back(runs.count);
  }
  Recurrences recurrences;
  for (auto& [key, own] : counts) {
    std::ranges::sort(own, std::greater());
    const auto in_gaps = [&](size_t n) {
      return n <= own.size() ? own[n - 1] : 0;
    };
    recurrences[key] = {in_gaps(2),
                        in_gaps(std::max<size_t>(steps / 2 + 1, 2))};
  }
  return recurrences;
}

// An evaluation runs a model, where an update or a burst of fetches does not.
bool Evaluates(const Gap& gap, const Recurrences& recurrences) {
  return std::ranges::any_of(gap.ops, [&](const auto& op) {
    const auto& [key, runs] = op;
    return !key.is_update && runs.is_multiply &&
           runs.count > std::max<uint64_t>(recurrences.at(key).mostly, 1);
  });
}

// What comes twice is the loop's, since an update may follow only some steps,
// but an evaluation must follow most. Any step may need a batch.
bool IsMostlyUnusual(const Gap& gap, const Recurrences& recurrences) {
  const bool evaluates = Evaluates(gap, recurrences);
  absl::int128 all_ps = 0;
  absl::int128 usual_ps = 0;
  for (const auto& [key, runs] : gap.ops) {
    const auto [twice, mostly] = recurrences.at(key);
    const uint64_t usual = std::max(
        evaluates && !key.is_update ? mostly : twice, uint64_t{runs.is_input});
    all_ps += runs.time_ps;
    usual_ps += runs.time_ps * std::min(runs.count, usual) / runs.count;
  }
  return 2 * usual_ps < all_ps;
}

}  // namespace

uint32_t GapAt(absl::int128 time_ps, const Trace& trace) {
  const uint32_t marker = trace.MarkerAt(time_ps);
  if (marker == kNoIndex) return kNoIndex;
  if (time_ps < trace.markers[marker].start_ps) return 0;
  return time_ps < trace.markers[marker].end_ps ? kNoIndex : marker + 1;
}

uint32_t MarkerOrGapAt(absl::int128 time_ps, const Trace& trace) {
  const uint32_t gap = GapAt(time_ps, trace);
  return gap == kNoIndex ? trace.MarkerAt(time_ps) : trace.markers.size() + gap;
}

uint32_t GapOf(const Span& span, const Trace& trace) {
  if (span.marker == kNoIndex && trace.lanes[span.lane].side == Side::kHost)
    return GapAt(span.start_ps, trace);
  const size_t markers = trace.markers.size();
  return span.marker >= markers && span.marker <= 2 * markers
             ? span.marker - markers
             : kNoIndex;
}

std::vector<bool> FindInterludes(const Trace& trace) {
  const std::vector<Marker>& markers = trace.markers;
  // Such markers are whole turns of the loop, with nothing between them.
  std::vector<bool> is_interlude(
      markers.size() + 1, trace.anomalies[Anomaly::kStepsFromOptimizer] > 0);
  if (is_interlude.front()) return is_interlude;

  std::vector<Gap> gaps(is_interlude.size());
  // By step, when the work that its marker asked for is done.
  std::vector<absl::int128> done_ps;
  done_ps.reserve(markers.size());
  for (const Marker& marker : markers) done_ps.push_back(marker.end_ps);
  for (const Span& span : trace.spans) {
    const TraceOp& op = trace.ops[span.op];
    absl::int128 end_ps = span.start_ps + span.duration_ps;
    if (span.marker < markers.size())
      done_ps[span.marker] = std::max(done_ps[span.marker], end_ps);
    const uint32_t index = GapOf(span, trace);
    if (index == kNoIndex || op.role == OpRole::kBackground ||
        trace.EnclosesAStep(span.start_ps, end_ps)) {
      continue;
    }
    // What goes on beside the next step does not hold it up.
    if (span.marker == kNoIndex && index < markers.size())
      end_ps = std::min(end_ps, markers[index].start_ps);
    Gap& gap = gaps[index];
    Gap::Runs& runs = gap.ops[{op.name, Updates(span, trace)}];
    if (++runs.count == 1)
      runs.is_multiply = TensorCoreEligible(trace.strings[op.type]);
    runs.time_ps += end_ps - span.start_ps;
    runs.is_input = op.kind == OpKind::kInput;
    gap.start_ps = std::min(gap.start_ps, span.start_ps);
    gap.end_ps = std::max(gap.end_ps, end_ps);
  }

  const Recurrences recurrences = FindRecurrences(gaps, markers.size());
  for (size_t i = 0; i < gaps.size(); ++i) {
    if (!IsMostlyUnusual(gaps[i], recurrences)) continue;
    const size_t step = std::max<size_t>(i, 1) - 1;
    const absl::int128 begin_ps =
        step == 0 ? markers[0].start_ps
                  : std::max(markers[step].start_ps, done_ps[step - 1]);
    const absl::int128 added_ps =
        gaps[i].end_ps - (i == 0 ? gaps[i].start_ps : done_ps[step]);
    is_interlude[i] = added_ps > done_ps[step] - begin_ps;
  }
  return is_interlude;
}

}  // namespace stepscope
