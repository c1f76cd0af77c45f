#include "core/views/parts.h"

#include "core/model/op.h"

namespace stepscope {

Uint192 SquaresOf(const Aggregate& aggregate, const Part& part) {
  return part.call != kNoCall ? aggregate.stats.calls().Find(part.call)->squares
                              : aggregate.stats.NameGroupSquares(
                                    aggregate.catalog.name_group(part.op));
}

Parts::Parts(const Aggregate& aggregate, Split split) : aggregate_(aggregate) {
  const StatsCalculator& stats = aggregate.stats;
  IdMap<Part> called;  // By op, the sum of its calls.
  if (split == Split::kByCall && stats.calls().size() > 0) {
    usages_ = stats.UsageByCall(aggregate.catalog);
    for (const auto& [id, call] : stats.calls()) {
      const OpId op = aggregate.catalog.call(id).op;
      const Part& part =
          parts_.emplace_back(stats.ops().Find(op), op, id, call.occurrences,
                              call.time_ps, call.time_ps - call.nested_ps);
      Part& sum = called[op];
      sum.occurrences += part.occurrences;
      sum.total_ps += part.total_ps;
      sum.self_ps += part.self_ps;
    }
  }
  parts_.reserve(parts_.size() + stats.ops().size());
  for (const auto& [id, op] : stats.ops()) {
    const Part sum = called.Find(id) != nullptr ? *called.Find(id) : Part();
    if (sum.occurrences >= op.occurrences() ||
        !InTables(aggregate.catalog.op(id).shown_in))
      continue;
    parts_.emplace_back(&op, id, kNoCall, op.occurrences() - sum.occurrences,
                        op.time_ps.stat().sum() - sum.total_ps,
                        op.self_time_ps() - sum.self_ps);
  }
}

Usage Parts::UsageOf(const Part& part) const {
  const StatsCalculator& stats = aggregate_.stats;
  if (part.is_whole()) return stats.UsageOf(part.op, aggregate_.catalog);
  if (part.call == kNoCall)
    return stats.UsageWithoutCall(part.op, aggregate_.catalog);
  const Usage* usage = usages_.Find(part.call);
  return usage != nullptr ? *usage : Usage();
}

}  // namespace stepscope
