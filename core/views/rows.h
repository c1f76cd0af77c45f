// Rows: an aggregate's ops, merged into what one line of a table stands for.
#ifndef STEPSCOPE_CORE_VIEWS_ROWS_H_
#define STEPSCOPE_CORE_VIEWS_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/base/wide_int.h"
#include "core/cost/hardware.h"
#include "core/model/op.h"
#include "core/stats/distribution.h"
#include "core/stats/stat.h"
#include "core/stats/stats_calculator.h"
#include "core/views/aggregate.h"
#include "core/views/conversions.h"
#include "core/views/row_labels.h"
#include "core/views/work.h"

namespace stepscope {

inline constexpr Side kSidesInTableOrder[] = {Side::kDevice, Side::kHost};

// Whether the memory in `usage`, which is of an op of `stats`, is known.
bool TracksMemory(const Usage& usage, const StatsCalculator& stats);

// Some ops of one side, or its idle time. It points into their aggregate.
struct Row {
  // Idle time has no executions, so it is all self time.
  bool idle() const { return occurrences == 0; }
  // Whether `time_ps` has all of its executions. Only ops keep their spread.
  bool has_spread() const { return !idle() && time_ps.count() == occurrences; }
  double mean_ps() const { return Ratio(total_ps, occurrences).value_or(0); }

  // Merges and sorts sketches, so ask only where they are needed. It must have
  // its spread.
  Percentiles percentiles() const;

  std::optional<double> gflops_per_second() const;
  std::optional<double> memory_gb_per_second() const;
  std::optional<double> flops_per_byte() const;
  // Whether its FLOPs and rates may be shown. A group's must stand for all of
  // its work; one op's executions stand for each other.
  bool shows_cost() const { return has_cost && (!is_group || work.is_known()); }
  Roof RoofOn(const Peaks& device) const {
    return Roof::Of(work, gflops_per_second(), kernels, device);
  }

  // Lets the row outlive its aggregate, once `name` and `type` point elsewhere.
  // It keeps its percentiles, and loses its sketches and its run order.
  void Detach();

  std::string_view name;
  std::string_view type;     // Empty when unknown or mixed.
  std::string_view op_name;  // These three are as in RowLabel.
  std::string_view input_shapes;
  std::string_view scope;
  std::optional<OpKind> kind;  // Unset when mixed or idle.
  bool is_group = false;
  bool is_eager = false;
  bool missing_from_graph = false;
  uint64_t steps = 0;  // Of its aggregate.

  uint64_t occurrences = 0;
  Int128 total_ps = 0;
  Int128 self_ps = 0;

  absl::InlinedVector<const OpStats*, 1> ops;  // Those that it has whole.
  std::optional<Percentiles> detached_percentiles;
  Stat time_ps;         // Of one execution of those.
  Int128 start_ps = 0;  // Summed over the `placed` executions.
  uint64_t placed = 0;
  Sighting first_seen;
  int64_t first_ps = 0;
  std::optional<size_t> graph_position;  // The least among its ops.

  bool has_memory = false;
  Int128 allocated_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t temporary_bytes = 0;
  int64_t persistent_bytes = 0;

  bool has_cost = false;
  Int128 flops = 0;
  Int128 bytes_accessed = 0;
  double costed_ps = 0;  // The time of the executions that have a cost.
  uint64_t partly_costed_ops = 0;
  Work work;
  KernelTimes kernels;

  uint64_t shape_changes = 0;  // Executions.
  uint64_t reshaped_ops = 0;
};

// A row for each label on `side`, in no particular order. They point into
// `labeller` too.
std::vector<Row> LabelledRows(const Aggregate& aggregate, Side side,
                              RowLabeller& labeller);

// A row for each name and type.
std::vector<Row> OpRows(const Aggregate& aggregate, Side side);

// One row for all of a side's ops; nothing if it has none.
std::optional<Row> WholeSide(const Aggregate& aggregate, Side side);

Row IdleRow(const Aggregate& aggregate, Side side);

// Sums over rows: the denominators of fractions, and the counts of notes.
struct Totals {
  static Totals Of(std::span<const Row> rows);
  void Add(const Row& row);

  Int128 self_ps = 0;
  Int128 allocated_bytes = 0;
  uint64_t partly_costed_ops = 0;
  uint64_t reshaped_ops = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_ROWS_H_
