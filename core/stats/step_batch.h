#ifndef STEPSCOPE_CORE_STATS_STEP_BATCH_H_
#define STEPSCOPE_CORE_STATS_STEP_BATCH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/base/wide_int.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/stats/stats_calculator.h"

namespace stepscope {

// Adds many steps to a calculator, whose figures for ops are complete once the
// batch is destroyed. Meanwhile, only add timings to it.
//
// One step touches more of a calculator than a core's cache holds. So a batch
// first sorts durations into a small column for each variant, and visits an op
// only when a column is full.
class StepBatch {
 public:
  // Both must outlive the batch.
  StepBatch(StatsCalculator& calculator, const Catalog& catalog)
      : calculator_(calculator), catalog_(catalog) {}
  StepBatch(const StepBatch&) = delete;
  StepBatch& operator=(const StepBatch&) = delete;
  ~StepBatch();

  void Add(const StepKey& key, const StepRecord& record);

 private:
  // Few enough that their starts add up within 64 bits.
  static constexpr uint32_t kColumnSize = 32;

  // Executions of one variant. All that each of them touches is in here.
  struct alignas(64) Column {
    uint16_t size = 0;
    bool in_report = false;
    uint32_t name_group = 0;  // These three number groups.
    uint32_t type_group = 0;
    uint32_t call_group = 0;
    Sighting first;
    Sighting newest;
    uint64_t start_ps = 0;
    int64_t allocated_bytes = 0;
    int64_t first_duration_ps = 0;
    uint32_t first_report_order = 0;
    VariantId variant = 0;
  };
  // One line more than it needs, or all columns would compete for a quarter of
  // the cache's sets.
  using Durations = std::array<int64_t, kColumnSize + 8>;

  uint32_t OpenColumn(const Sample& sample, const StepRecord& record);
  uint32_t GroupOf(uint32_t id, IdMap<uint32_t>& indexes);
  void PrefetchColumns(std::span<const Sample> samples, size_t position) const;
  void AddNesting(const Sample& sample, const Variant& variant);
  void AddSamples(uint32_t step, const StepRecord& record);

  void Flush(Column& column, const Variant& variant,
             const int64_t* durations_ps);

  StatsCalculator& calculator_;
  const Catalog& catalog_;
  std::vector<uint32_t> column_indexes_;  // By VariantId; 0 for none.
  std::vector<Column> columns_;
  std::vector<Durations> durations_ps_;  // Beside columns_.
  IdMap<uint32_t> name_groups_;
  IdMap<uint32_t> type_groups_;
  IdMap<uint32_t> call_groups_;
  // By group: ops whose self time is summed in each step.
  std::vector<uint64_t> group_step_ps_;  // Stops at 106 days.
  std::vector<Uint192> group_squares_;
  std::vector<uint32_t> step_groups_;  // Those of the current step's samples.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_STEP_BATCH_H_
