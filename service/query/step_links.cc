#include "service/query/step_links.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/shifts.h"
#include "core/record/kept_steps.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

// To look through on one side of a shift.
constexpr size_t kMostLevels = 8;

bool IsAfter(const TracedStep& step, const v1::Shift& shift) {
  const int64_t after_us =
      step.time_us() -
      (shift.time().seconds() * kUsPerSecond + shift.time().nanos() / 1000);
  // A trace and its timing differ a little in time, and a file's steps not at
  // all.
  if (step.number && shift.has_step() && std::abs(after_us) < kUsPerMinute)
    return *step.number >= shift.step();
  return after_us >= 0;
}

// The kept step between two shifts that stands for the most others. Either
// shift may be null.
std::optional<int64_t> StepBetween(const StepShelf& shelf,
                                   const v1::Shift* first,
                                   const v1::Shift* second) {
  const TracedStep* best = nullptr;
  const auto merit = [](const TracedStep& step) {
    return std::pair(step.level_steps, step.capture_id == 0);
  };
  for (const TracedStep& step : shelf.steps()) {
    if (step.reasons != 0 && step.number && shelf.IsInRange(step) &&
        (first == nullptr || IsAfter(step, *first)) &&
        (second == nullptr || !IsAfter(step, *second)) &&
        (best == nullptr || merit(step) >= merit(*best)))
      best = &step;
  }
  return best != nullptr ? best->number : std::nullopt;
}

bool HasWorker(const StepShelf& shelf, const TracedStep& step,
               std::string_view worker) {
  return std::ranges::any_of(step.workers, [&](const WorkerTrace& trace) {
    return trace.is_kept &&
           shelf.run().FindWorker(trace.worker_id)->name == worker;
  });
}

const TracedStep* StepThatShows(const v1::Finding& finding,
                                const StepShelf& shelf) {
  const TracedStep* typical = shelf.FindBy(TracedStep::kTypical);
  switch (finding.kind()) {
    case v1::FINDING_KIND_INPUT_BOUND:
    case v1::FINDING_KIND_IDLE_DEVICE:
    case v1::FINDING_KIND_EXPOSED_COMMUNICATION:
    case v1::FINDING_KIND_EXPOSED_COPIES:
    case v1::FINDING_KIND_LAUNCH_BOUND:
    case v1::FINDING_KIND_TENSOR_CORES_UNUSED:
      return typical;
    case v1::FINDING_KIND_STRAGGLER: {
      const TracedStep* newest = shelf.FindBy(TracedStep::kNewest);
      return newest != nullptr && HasWorker(shelf, *newest, finding.worker())
                 ? newest
                 : nullptr;
    }
    case v1::FINDING_KIND_SLOW_STEPS: {
      // Few steps are traced, so most often none of the slow ones is.
      const TracedStep* slowest = shelf.FindBy(TracedStep::kSlowest);
      return slowest != nullptr && typical != nullptr &&
                     slowest->duration_ps() / 2 > typical->duration_ps()
                 ? slowest
                 : nullptr;
    }
    default:
      return nullptr;
  }
}

}  // namespace

void LinkShifts(const StepShelf& shelf, v1::FindShiftsResponse& reply) {
  std::vector<v1::Shift*> shifts = {nullptr};
  for (v1::Shift& shift : *reply.mutable_shifts()) {
    if (shift.run() == shelf.run().row.name) shifts.push_back(&shift);
  }
  shifts.push_back(nullptr);
  for (size_t i = 1; i + 1 < shifts.size(); ++i) {
    v1::Shift& shift = *shifts[i];
    const double reach_us =
        kSameSideShare * std::abs(shift.after_us() - shift.before_us());
    // The nearest level on each side that has a step.
    for (size_t first = i - 1; !shift.has_kept_step_before(); --first) {
      if (const auto number = StepBetween(shelf, shifts[first], &shift))
        shift.set_kept_step_before(*number);
      if (first == 0 || i - first == kMostLevels ||
          std::abs(shifts[first]->before_us() - shift.before_us()) > reach_us)
        break;
    }
    for (size_t last = i + 1; !shift.has_kept_step_after(); ++last) {
      if (const auto number = StepBetween(shelf, &shift, shifts[last]))
        shift.set_kept_step_after(*number);
      if (shifts[last] == nullptr || last - i == kMostLevels ||
          std::abs(shifts[last]->after_us() - shift.after_us()) > reach_us)
        break;
    }
  }
}

void LinkFindings(const StepShelf& shelf, v1::GetFindingsResponse& reply) {
  for (v1::Finding& finding : *reply.mutable_findings()) {
    const TracedStep* step = StepThatShows(finding, shelf);
    if (step != nullptr && step->number && shelf.IsInRange(*step))
      finding.set_kept_step(*step->number);
  }
}

}  // namespace stepscope
