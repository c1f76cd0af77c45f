// What several tables share of rows.proto.
#ifndef STEPSCOPE_SERVICE_TABLES_ROWS_H_
#define STEPSCOPE_SERVICE_TABLES_ROWS_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/record/step_record.h"
#include "service/tables/rows.pb.h"
#include "service/tables/runs.h"

namespace stepscope {

inline std::optional<int64_t> IfSet(bool is_set, int64_t value) {
  return is_set ? std::optional(value) : std::nullopt;
}

inline void ToRow(const Activity& activity, rows::Activity& row) {
  row.set_traced_steps(activity.traced_steps);
  row.set_timed_steps(activity.timed_steps);
  row.set_first_time_us(activity.first_time_us);
  row.set_last_time_us(activity.last_time_us);
  row.set_last_push_us(activity.last_push_us);
}

inline Activity FromRow(const rows::Activity& row) {
  return {row.traced_steps(), row.timed_steps(), row.first_time_us(),
          row.last_time_us(), row.last_push_us()};
}

inline void ToRow(const Newest& newest, rows::Newest& row) {
  row.set_value(newest.value);
  row.set_time_us(newest.time_us);
}

inline Newest FromRow(const rows::Newest& row) {
  return {row.value(), row.time_us()};
}

inline void ToRow(const StepKey& key, rows::StepKey& row) {
  row.set_time_us(key.time_us);
  if (key.number) row.set_number(*key.number);
  row.set_worker(key.worker);
  row.set_sequence(key.sequence);
  row.set_serial(key.serial);
}

inline StepKey FromRow(const rows::StepKey& row) {
  return {row.time_us(), IfSet(row.has_number(), row.number()), row.worker(),
          row.sequence(), row.serial()};
}

inline void ToRow(const StepFigures& figures, rows::StepFigures& row) {
  row.set_duration_ps(figures.duration_ps);
  row.mutable_busy_ps()->Add(figures.busy_ps.begin(), figures.busy_ps.end());
  row.set_unknown_ps(figures.unknown_ps);
  row.set_overlap_ps(figures.overlap_ps);
  row.mutable_devices()->Add(figures.devices.begin(), figures.devices.end());
  for (const Int128 sum_ps : figures.summed_idle_ps) {
    row.add_summed_idle_ps(static_cast<int64_t>(sum_ps));
    row.add_summed_idle_ps(static_cast<int64_t>(sum_ps >> 64));
  }
  if (figures.summed_waiting_ps)
    row.set_summed_waiting_ps(*figures.summed_waiting_ps);
  if (figures.peak_memory_bytes)
    row.set_peak_memory_bytes(*figures.peak_memory_bytes);
  row.set_op_set_hash(figures.op_set_hash);
}

// Impossible figures are a fault of `reader`.
inline StepFigures FromRow(const rows::StepFigures& row, ByteReader& reader) {
  StepFigures figures{.duration_ps = row.duration_ps(),
                      .unknown_ps = row.unknown_ps(),
                      .overlap_ps = row.overlap_ps(),
                      .summed_waiting_ps = IfSet(row.has_summed_waiting_ps(),
                                                 row.summed_waiting_ps()),
                      .peak_memory_bytes = IfSet(row.has_peak_memory_bytes(),
                                                 row.peak_memory_bytes()),
                      .op_set_hash = row.op_set_hash()};
  if (row.busy_ps_size() != kOpKinds || row.devices_size() != 2 ||
      row.summed_idle_ps_size() != 4 ||
      std::min({row.duration_ps(), row.unknown_ps(), row.summed_waiting_ps(),
                std::ranges::min(row.busy_ps())}) < 0) {
    reader.Fail();
    return figures;
  }
  std::ranges::copy(row.busy_ps(), figures.busy_ps.begin());
  std::ranges::copy(row.devices(), figures.devices.begin());
  for (int side = 0; side < 2; ++side) {
    figures.summed_idle_ps[side] =
        reader.CheckedSum(Int128{row.summed_idle_ps(2 * side + 1)} << 64 |
                          static_cast<uint64_t>(row.summed_idle_ps(2 * side)));
  }
  return figures;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_ROWS_H_
