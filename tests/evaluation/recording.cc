#include "tests/evaluation/recording.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/stepstats/step_stats.h"
#include "core/record/catalog_builder.h"
#include "core/record/measure.h"
#include "core/stats/step_batch.h"
#include "core/step/site_table.h"
#include "core/testing/testdata.h"

namespace stepscope {
namespace {

int64_t Scaled(int64_t time_ps, double factor) {
  return static_cast<int64_t>(static_cast<double>(time_ps) * factor);
}

bool IsSlow(const Variant& variant, const Pace& pace) {
  return InTables(variant.shown_in) && variant.name_group == pace.slow_op;
}

}  // namespace

Recording::Recording(std::string_view name) {
  CatalogBuilder builder;
  SiteTable sites;
  StepStatsImporter importer(sites);
  const std::vector<std::string> files = ReadRecordedSteps(name);
  std::vector<Draw> each_once;
  for (const std::string& bytes : files | std::views::drop(1)) {
    RunMetadataParts parts;
    CHECK_OK(SplitRunMetadata(bytes, parts));
    const Step step = importer.Import(parts.step_stats).value();
    each_once.push_back({.step = steps_.size()});
    steps_.push_back(builder.Bind(sites.sites(), Measure(step)));
  }
  catalog_ = builder.catalog();
  whole_ = AggregateOf(each_once);
}

std::vector<Draw> Recording::DrawSteps(size_t count, Pace pace,
                                       Random& random) const {
  std::uniform_int_distribution<size_t> any_step(0, steps_.size() - 1);
  std::vector<Draw> draws(count);
  for (Draw& draw : draws) draw = {any_step(random), pace};
  return draws;
}

StepFigures Recording::FiguresOf(const Draw& draw) const {
  const StepRecord& step = steps_[draw.step];
  StepFigures figures = step.figures;
  if (draw.pace.slow_op) {
    // The step waits for all of the op's delay.
    for (const Sample& sample : step.samples) {
      if (!IsSlow(step.VariantOf(sample, catalog_), draw.pace)) continue;
      const int64_t delay_ps =
          Scaled(sample.duration_ps, draw.pace.op_factor - 1);
      figures.duration_ps += delay_ps;
      figures.busy_ps[static_cast<size_t>(OpKind::kCompute)] += delay_ps;
    }
  }
  figures.duration_ps = Scaled(figures.duration_ps, draw.pace.factor);
  for (int64_t& part_ps : figures.busy_ps)
    part_ps = Scaled(part_ps, draw.pace.factor);
  return figures;
}

Aggregate Recording::AggregateOf(std::span<const Draw> draws) const {
  Aggregate aggregate{.catalog = catalog_};
  {
    StepBatch batch(aggregate.stats, catalog_);
    StepKey key;
    StepRecord step;
    for (const Draw& draw : draws) {
      step = steps_[draw.step];
      step.figures = FiguresOf(draw);
      for (Sample& sample : step.samples) {
        const bool slow = draw.pace.slow_op &&
                          IsSlow(step.VariantOf(sample, catalog_), draw.pace);
        sample.duration_ps =
            Scaled(sample.duration_ps,
                   draw.pace.factor * (slow ? draw.pace.op_factor : 1));
      }
      key.number = ++key.time_us;
      batch.Add(key, step);
    }
  }
  return aggregate;
}

double Recording::noise() const {
  const Stat& step_ps = whole_.stats.summary().traced_ps.stat();
  return step_ps.stddev() / step_ps.mean();
}

std::vector<OpId> Recording::OpsNearest(double share, size_t count) const {
  const auto steps_ps =
      static_cast<double>(whole_.stats.summary().traced_ps.stat().sum());
  std::map<OpId, double> shares;
  for (const auto& [id, stats] : whole_.stats.ops()) {
    const Op& op = catalog_.op(id);
    if (InTables(op.shown_in) && op.kind == OpKind::kCompute) {
      shares[catalog_.name_group(id)] +=
          static_cast<double>(stats.self_time_ps()) / steps_ps;
    }
  }
  std::vector<OpId> ops;
  ops.reserve(shares.size());
  for (const auto& [op, own] : shares) ops.push_back(op);
  std::ranges::stable_sort(
      ops, {}, [&](OpId op) { return std::abs(shares[op] - share); });
  ops.resize(count);
  return ops;
}

}  // namespace stepscope
