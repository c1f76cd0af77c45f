#include "service/query/series_set.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/throughput.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/paging.h"

namespace stepscope {
namespace {

struct Metric {
  std::string_view unit;
  std::vector<std::string_view> names;
};

Metric MetricOf(v1::Metric metric) {
  switch (metric) {
    case v1::METRIC_THROUGHPUT:
      return {"examples/s", {"examples_per_second"}};
    case v1::METRIC_BREAKDOWN:
      return {"us",
              {"compute", "communication", "copy", "input", "idle", "unknown"}};
    case v1::METRIC_MEMORY:
      return {"bytes", {"peak_memory"}};
    default:
      return {
          "us",
          {"step_time_avg", "step_time_p50", "step_time_p95", "step_time_max"}};
  }
}

void AddPoint(int64_t start_us, double value, uint64_t steps,
              v1::Series& series) {
  v1::Point& point = *series.add_points();
  *point.mutable_time() = ToTimestamp(start_us);
  point.set_value(value);
  point.set_steps(steps);
}

}  // namespace

SeriesSet::SeriesSet(const v1::GetTimeSeriesRequest& request)
    : request_(request) {
  for (int i = 0; i < request.ops_size(); ++i)
    op_indexes_.try_emplace(request.ops(i), i);
}

size_t SeriesSet::series_per_subject() const {
  return request_.metric() == v1::METRIC_OP_TIME
             ? 2 * op_indexes_.size()
             : MetricOf(request_.metric()).names.size();
}

size_t SeriesSet::MemoryBytes(size_t subjects, size_t windows) const {
  constexpr size_t kBytesPerSum = 4 << 10;  // With its sketches.
  // Here, in the reply, and there again in the largest format.
  constexpr size_t kBytesPerPoint = 300;
  return windows * (subjects * series_per_subject() * kBytesPerPoint +
                    (request_.per_worker() ? 0 : kBytesPerSum));
}

SeriesSet::Values SeriesSet::ValuesOf(const Sum& sum) const {
  const v1::Metric metric = request_.metric();
  const StepSummary& summary = sum.summary;
  if (metric == v1::METRIC_THROUGHPUT) {
    if (sum.runs == 0) return {};
    return {summary.timed_steps(),
            {sum.examples_per_second / static_cast<double>(sum.runs)}};
  }
  if (metric == v1::METRIC_BREAKDOWN) {
    const v1::Breakdown parts = ToBreakdown(summary);
    return {summary.traced_steps(),
            {parts.compute_us(), parts.communication_us(), parts.copy_us(),
             parts.input_us(), parts.idle_us(), parts.unknown_us()}};
  }
  if (metric == v1::METRIC_MEMORY) {
    const Stat& peak = summary.peak_memory_bytes;
    return {peak.count(), {static_cast<double>(peak.max())}};
  }
  const v1::TimeDistribution time = ToTimeDistribution(summary.step_time_ps());
  return {time.count(),
          {time.avg_us(), time.p50_us(), time.p95_us(), time.max_us()}};
}

void SeriesSet::Add(const Subject& subject, int64_t run_id, int64_t start_us,
                    const StepSummary& summary, double share) {
  Point& point = subjects_[subject][start_us];
  if (!point.sum) point.sum = std::make_unique<Sum>();
  Sum& sum = *point.sum;
  sum.summary.Merge(summary);
  if (const auto rate = Tally::OfExamples(summary).PerSecond()) {
    sum.examples_per_second += (request_.per_worker() ? 1 : share) * *rate;
    if (std::exchange(sum.last_run_id, run_id) != run_id) ++sum.runs;
  }
  if (!request_.per_worker()) return;
  point.values = ValuesOf(sum);
  point.sum.reset();
}

void SeriesSet::Add(const Subject& subject, int64_t start_us,
                    const StatsCalculator& calculator, const Catalog& catalog) {
  Point& point = subjects_[subject][start_us];
  point.values.steps += calculator.summary().traced_steps();
  for (const auto& [id, stats] : calculator.ops()) {
    const Op& op = catalog.op(id);
    const auto index = op_indexes_.find(op.name);
    if (InTables(op.shown_in) && index != op_indexes_.end()) {
      point.self_ps[{index->second, op.side}] += stats.self_time_ps();
    }
  }
}

std::vector<v1::Series> SeriesSet::SeriesOf(const Points& points) const {
  const Metric metric = MetricOf(request_.metric());
  std::vector<v1::Series> all(metric.names.size());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].set_name(metric.names[i]);
    all[i].set_unit(metric.unit);
  }
  for (const auto& [start_us, point] : points) {
    const auto [steps, values] =
        point.sum ? ValuesOf(*point.sum) : point.values;
    for (size_t i = 0; steps > 0 && i < all.size(); ++i)
      AddPoint(start_us, values[i], steps, all[i]);
  }
  // Few runs have unknown time.
  if (request_.metric() == v1::METRIC_BREAKDOWN &&
      std::ranges::none_of(all.back().points(), [](const v1::Point& point) {
        return point.value() > 0;
      })) {
    all.pop_back();
  }
  return all;
}

std::vector<v1::Series> SeriesSet::OpSeriesOf(const Points& points) const {
  std::set<std::pair<int, Side>> seen;
  for (const auto& [start_us, point] : points) {
    for (const auto& [op, self_ps] : point.self_ps) seen.insert(op);
  }
  std::vector<v1::Series> all;
  for (const auto& op : seen) {
    v1::Series& series = all.emplace_back();
    series.set_name(request_.ops(op.first));
    series.set_unit("us");
    series.set_side(ToProto(op.second));
    for (const auto& [start_us, point] : points) {
      const uint64_t steps = point.values.steps;
      if (steps == 0) continue;
      // Steps that did not run the op count as 0.
      const auto self_ps = point.self_ps.find(op);
      const double sum_us =
          self_ps == point.self_ps.end() ? 0 : PsToUs(self_ps->second);
      AddPoint(start_us, sum_us / static_cast<double>(steps), steps, series);
    }
  }
  return all;
}

size_t SeriesSet::Render(v1::GetTimeSeriesResponse& response) const {
  ReplyBudget budget;
  size_t left_out = 0;
  for (const auto& [subject, points] : subjects_) {
    for (v1::Series& series : request_.metric() == v1::METRIC_OP_TIME
                                  ? OpSeriesOf(points)
                                  : SeriesOf(points)) {
      if (series.points().empty()) continue;
      series.set_run(subject.run);
      series.set_worker(subject.worker);
      if (left_out == 0 && budget.Take(series.ByteSizeLong())) {
        *response.add_series() = std::move(series);
      } else {
        ++left_out;
      }
    }
  }
  return left_out;
}

}  // namespace stepscope
