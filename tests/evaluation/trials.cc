#include "tests/evaluation/trials.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/compare.h"
#include "core/analysis/shifts.h"
#include "core/analysis/stragglers.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

constexpr double kLastingSpread = 0.01;
constexpr size_t kWorkers = 64;
constexpr size_t kStepsOfWorker = 50;
constexpr size_t kStepsOfSide = 100;
constexpr int64_t kStepsOfSeries = 200;
constexpr int64_t kStepsOffMark = 10;

// A healthy worker's, made slower by `effect`.
Pace LastingPace(double effect, Random& random) {
  return {.factor = std::normal_distribution(1.0, kLastingSpread)(random) *
                    (1 + effect)};
}

// The first worker is the slow one, and is named "0".
v1::FindStragglersResponse SearchJob(const Recording& recording, double effect,
                                     Random& random) {
  std::vector<std::string> names(kWorkers);
  std::vector<std::vector<Draw>> draws(kWorkers);
  std::vector<WorkerSteps> workers(kWorkers);
  for (size_t i = 0; i < kWorkers; ++i) {
    workers[i].name = names[i] = absl::StrCat(i);
    draws[i] = recording.DrawSteps(
        kStepsOfWorker, LastingPace(i == 0 ? effect : 0, random), random);
    for (const Draw& draw : draws[i])
      workers[i].summary.Add(/*time_us=*/0, recording.FiguresOf(draw));
  }
  StragglerSearch search = StragglerSearch::For({}).value();
  CHECK_OK(search.AddRun("run", workers, [&](std::span<const size_t> indexes) {
    std::vector<Draw> merged;
    for (const size_t i : indexes)
      merged.insert(merged.end(), draws[i].begin(), draws[i].end());
    return recording.AggregateOf(merged);
  }));
  return search.Finish();
}

bool AccusesOnlyFirst(const v1::FindStragglersResponse& reply) {
  return reply.stragglers_size() == 1 && reply.stragglers(0).worker() == "0";
}

v1::CompareResponse CompareRuns(const Recording& recording, Pace base,
                                Pace other, uint32_t rows, Random& random) {
  const auto run = [&](Pace pace) {
    return Evidence::OfWorkers(
        recording.AggregateOf(recording.DrawSteps(kStepsOfSide, pace, random)),
        1);
  };
  v1::CompareRequest request;
  request.set_fail_above(0.05);
  request.set_page_size(rows);
  const Evidence base_run = run(base);
  return CompareSteps(request, base_run, run(other)).value();
}

v1::GateResult Gate(const Recording& recording, double effect, Random& random) {
  const Pace base = LastingPace(0, random);
  const Pace other = LastingPace(effect, random);
  return CompareRuns(recording, base, other, 1, random).gate().result();
}

v1::FindShiftsResponse SearchSeries(const Recording& recording, double effect,
                                    int64_t first_slow_step, Random& random) {
  std::vector<SeriesStep> steps;
  for (Draw draw : recording.DrawSteps(kStepsOfSeries, {}, random)) {
    const int64_t number = std::ssize(steps);
    if (number >= first_slow_step) draw.pace.factor += effect;
    steps.push_back(
        {number, number, PsToUs(recording.FiguresOf(draw).duration_ps)});
  }
  ShiftSearch search = ShiftSearch::For({}).value();
  CHECK_OK(search.AddRun("run", steps, search.PlateausOf(steps),
                         /*traces=*/std::nullopt));
  return search.Finish();
}

}  // namespace

bool FindsStraggler(const Recording& recording, double effect, Random& random) {
  return AccusesOnlyFirst(SearchJob(recording, effect, random));
}

bool BlamesHardware(const Recording& recording, double effect, Random& random) {
  const v1::FindStragglersResponse reply = SearchJob(recording, effect, random);
  return AccusesOnlyFirst(reply) &&
         reply.stragglers(0).cause() == v1::STRAGGLER_CAUSE_HARDWARE;
}

bool AccusesAnyone(const Recording& recording, double effect, Random& random) {
  return !SearchJob(recording, effect, random).stragglers().empty();
}

bool RanksOpFirst(const Recording& recording, double effect, Random& random) {
  // Ops of one size differ much in their noise, so no single one would be fair.
  constexpr size_t kCandidates = 3;
  const OpId op =
      recording.OpsNearest(0.05, kCandidates)[random() % kCandidates];
  const Pace base = LastingPace(0, random);
  Pace other = LastingPace(0, random);
  other.slow_op = op;
  other.op_factor = 1 + effect;
  return CompareRuns(recording, base, other, 1, random).rows(0).name() ==
         recording.catalog().op(op).name;
}

bool FlagsAnyOp(const Recording& recording, double effect, Random& random) {
  const v1::CompareResponse reply =
      CompareRuns(recording, {}, {.factor = 1 + effect}, 0, random);
  return std::ranges::any_of(reply.rows(), [](const v1::OpChange& row) {
    return row.self_time().verdict() != v1::VERDICT_WITHIN_NOISE;
  });
}

bool FailsGate(const Recording& recording, double effect, Random& random) {
  return Gate(recording, effect, random) == v1::GATE_RESULT_FAILED;
}

bool PassesGate(const Recording& recording, double effect, Random& random) {
  return Gate(recording, effect, random) == v1::GATE_RESULT_PASSED;
}

bool PlacesShift(const Recording& recording, double effect, Random& random) {
  const int64_t step = std::uniform_int_distribution(
      kStepsOfSeries / 4, 3 * kStepsOfSeries / 4)(random);
  const v1::FindShiftsResponse reply =
      SearchSeries(recording, effect, step, random);
  return reply.shifts_size() == 1 &&
         std::abs(reply.shifts(0).step() - step) <= kStepsOffMark;
}

bool ReportsAnyShift(const Recording& recording, double effect,
                     Random& random) {
  return !SearchSeries(recording, effect, kStepsOfSeries / 2, random)
              .shifts()
              .empty();
}

double Rate(Trial trial, const Recording& recording, double effect, Seeds seeds,
            double needed) {
  uint64_t held = seeds.count;
  const auto rate = [&] {
    return static_cast<double>(held) / static_cast<double>(seeds.count);
  };
  for (uint64_t i = 0; i < seeds.count; ++i) {
    Random random(seeds.first + i);
    if (!trial(recording, effect, random)) --held;
    if (rate() < needed) return 0;
  }
  return rate();
}

}  // namespace stepscope
