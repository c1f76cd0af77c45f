#include "core/import/trace/gaps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

struct Gap {
  struct Runs {
    uint64_t count = 0;
    absl::int128 time_ps = 0;
    bool is_input = false;
  };

  absl::flat_hash_map<StringId, Runs> ops;  // By name.
  absl::int128 start_ps = absl::Int128Max();
  absl::int128 end_ps = absl::Int128Min();
};

// By name, how many runs of an op in one gap are the loop's: as many as two
// gaps have, since an update may follow only some steps. Any step may need a
// batch.
absl::flat_hash_map<StringId, uint64_t> UsualCounts(
    const std::vector<Gap>& gaps) {
  absl::flat_hash_map<StringId, uint64_t> most;
  absl::flat_hash_map<StringId, uint64_t> usual;
  for (const Gap& gap : gaps) {
    for (const auto& [name, runs] : gap.ops) {
      const uint64_t twice = std::min(most[name], runs.count);
      usual[name] = std::max({usual[name], twice, uint64_t{runs.is_input}});
      most[name] = std::max(most[name], runs.count);
    }
  }
  return usual;
}

bool IsMostlyUnusual(const Gap& gap,
                     const absl::flat_hash_map<StringId, uint64_t>& usual) {
  absl::int128 all_ps = 0;
  absl::int128 usual_ps = 0;
  for (const auto& [name, runs] : gap.ops) {
    all_ps += runs.time_ps;
    usual_ps +=
        runs.time_ps * std::min(runs.count, usual.at(name)) / runs.count;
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
    Gap::Runs& runs = gap.ops[op.name];
    ++runs.count;
    runs.time_ps += end_ps - span.start_ps;
    runs.is_input = op.kind == OpKind::kInput;
    gap.start_ps = std::min(gap.start_ps, span.start_ps);
    gap.end_ps = std::max(gap.end_ps, end_ps);
  }

  const auto usual = UsualCounts(gaps);
  for (size_t i = 0; i < gaps.size(); ++i) {
    if (!IsMostlyUnusual(gaps[i], usual)) continue;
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
