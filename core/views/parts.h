// An op's executions, divided by where and how they were called.
#ifndef STEPSCOPE_CORE_VIEWS_PARTS_H_
#define STEPSCOPE_CORE_VIEWS_PARTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/id_map.h"
#include "core/base/wide_int.h"
#include "core/record/catalog.h"
#include "core/stats/stats_calculator.h"
#include "core/stats/usage.h"
#include "core/views/aggregate.h"

namespace stepscope {

// Some executions of one op of the tables. There is at least one.
struct Part {
  // Only then do its op's minimum, maximum and percentiles hold for it.
  bool is_whole() const { return occurrences == stats->occurrences(); }

  const OpStats* stats = nullptr;  // Of all of the op.
  OpId op = 0;
  CallId call = kNoCall;
  uint64_t occurrences = 0;
  Int128 total_ps = 0;
  Int128 self_ps = 0;
};

// The sum over steps of the square of the self time of the part's call. Without
// one, it is of all ops with its name and type.
Uint192 SquaresOf(const Aggregate& aggregate, const Part& part);

class Parts {
 public:
  enum class Split : bool { kNot, kByCall };

  // `aggregate` must outlive it. An op's parts add up to the op.
  Parts(const Aggregate& aggregate, Split split);

  std::span<const Part> all() const { return parts_; }
  Usage UsageOf(const Part& part) const;

 private:
  const Aggregate& aggregate_;
  std::vector<Part> parts_;
  IdMap<Usage> usages_;  // By call.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_PARTS_H_
