#include "core/import/trace/gaps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/model/scope.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

// An op's name, and whether it is part of the optimizer's update.
using OpKey = std::pair<StringId, bool>;

struct Gap {
  struct Runs {
    uint64_t count = 0;
    absl::int128 time_ps = 0;
    bool is_input = false;
    bool is_range = false;  // Its time is that of the ops inside it.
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

// By op, how often it runs in each gap that has it, the most first.
using Counts = absl::flat_hash_map<OpKey, std::vector<uint64_t>>;

Counts CountRuns(const std::vector<Gap>& gaps) {
  Counts counts;
  for (const Gap& gap : gaps) {
    for (const auto& [key, runs] : gap.ops) counts[key].push_back(runs.count);
  }
  for (auto& [key, own] : counts) std::ranges::sort(own, std::greater());
  return counts;
}

// The loop's own work is what follows most steps, a batch, and an update, which
// may follow only some. An update is the optimizer's, or runs each op once,
// where an evaluation runs them for each of its batches.
bool IsMostlyUnusual(const Gap& gap, const Counts& counts, size_t steps) {
  absl::int128 all_ps = 0;
  absl::int128 usual_ps = 0;
  for (const auto& [key, runs] : gap.ops) {
    const std::vector<uint64_t>& own = counts.at(key);
    const auto in_gaps = [&](size_t gaps) {
      return gaps <= own.size() ? own[gaps - 1] : 0;
    };
    const uint64_t mostly = in_gaps(std::max<size_t>(steps / 2 + 1, 2));
    const uint64_t twice = in_gaps(2);
    if (runs.is_range && mostly == 0 && twice > 0) continue;
    const uint64_t usual =
        std::max({mostly, uint64_t{runs.is_input},
                  key.second ? twice : std::min<uint64_t>(twice, 1)});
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
    ++runs.count;
    runs.time_ps += end_ps - span.start_ps;
    runs.is_input = op.kind == OpKind::kInput;
    runs.is_range =
        op.role == OpRole::kAnnotation || IsInterpreted(trace.strings[op.type]);
    gap.start_ps = std::min(gap.start_ps, span.start_ps);
    gap.end_ps = std::max(gap.end_ps, end_ps);
  }

  const Counts counts = CountRuns(gaps);
  for (size_t i = 0; i < gaps.size(); ++i) {
    if (!IsMostlyUnusual(gaps[i], counts, markers.size())) continue;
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
