#include "core/analysis/health.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/change_points.h"
#include "core/model/anomalies.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// Of a step. More unknown time than this could hold a finding.
constexpr double kMostUnknownShare = 0.1;
// By which traced steps may differ from the others before that is told.
constexpr double kAtypicalFactor = 2;

// It has no history in which it could have slowed down.
bool IsShort(const Evidence& evidence) {
  return std::max(evidence.traced_samples, evidence.timed_samples) <
         2 * kLeastLevelSteps;
}

void AddNotes(const Evidence& evidence,
              const v1::FindStragglersResponse& stragglers,
              const v1::FindShiftsResponse& shifts,
              v1::GetFindingsResponse& reply) {
  Notes& notes = *reply.mutable_notes();
  AddAggregateNotes(evidence.aggregate, notes);
  if (evidence.is_warmup)
    AddFirstTracesNote(evidence.summary().traced_steps(), notes);
  const auto add = [&](const Notes& others) {
    for (const v1::Note& note : others) {
      if (note.code() != v1::NOTE_CODE_NO_STEPS &&
          note.code() != v1::NOTE_CODE_REPLY_CUT &&
          note.code() != v1::NOTE_CODE_STEPS_SAMPLED &&
          note.code() != v1::NOTE_CODE_OTHER_RANGE &&
          std::ranges::count(notes, note.message(), &v1::Note::message) == 0)
        *notes.Add() = note;
    }
  };
  // A lone worker cannot straggle, and needs no telling.
  if (stragglers.workers_size() > 1) add(stragglers.notes());
  // What could not be said of a shift matters only if that is a finding.
  const bool has_slowdown =
      std::ranges::any_of(reply.findings(), [](const v1::Finding& finding) {
        return finding.kind() == v1::FINDING_KIND_SLOWDOWN;
      });
  if (shifts.shifts().empty() ? !reply.healthy() || !IsShort(evidence)
                              : has_slowdown)
    add(shifts.notes());
}

void AddFitNote(const TraceFit& fit, uint64_t traced_steps, Notes& notes) {
  if (fit.traced_us <= kAtypicalFactor * fit.timed_us &&
      fit.timed_us <= kAtypicalFactor * fit.traced_us)
    return;
  AddNote(v1::NOTE_CODE_TRACES_ATYPICAL, traced_steps,
          absl::StrFormat("The work of a step takes %s when it is traced, and "
                          "%s otherwise. Shares of time are from the timings.",
                          FormatMicros(fit.traced_us),
                          FormatMicros(std::max(0.0, fit.timed_us))),
          notes);
}

// Named phases are meant to be there, and may still be where the time goes.
void WeighPhases(const WallTime& wall, v1::GetFindingsResponse& reply) {
  constexpr double kLeastShare = 0.1;
  const double running_us =
      wall.total_us() - wall.start_up_us - wall.downtime_us;
  if (const auto idle = wall.phases_us.find("(idle)");
      idle != wall.phases_us.end() &&
      idle->second >= kLeastShare * running_us) {
    reply.set_healthy(false);
    reply.set_message(absl::StrFormat(
        "Cannot tell: no check found a problem in the steps, but none runs for "
        "%s of the time. That is normal for a server. To see what a "
        "training job does then, run all its steps on one thread or task.",
        FormatFraction(idle->second / running_us)));
    return;
  }
  for (const auto& [name, time_us] : wall.phases_us) {
    if (!IsNamedPhase(name) || time_us < kLeastShare * wall.total_us())
      continue;
    absl::StrAppendFormat(reply.mutable_message(),
                          " The phase \"%s\" takes %s of the wall time.", name,
                          FormatFraction(time_us / wall.total_us()));
  }
}

bool HasRange(const v1::Selector& asked) {
  return asked.has_start_time() || asked.has_end_time();
}

bool PicksWorkers(const v1::Selector& asked) {
  return !asked.workers().empty() || !asked.labels().empty();
}

// A verdict on some of a run's steps is none on the run.
std::string IsHealthy(const v1::Selector& asked) {
  if (!PicksWorkers(asked))
    return HasRange(asked) ? "This range is healthy" : "The run is healthy";
  const bool is_one = asked.workers_size() == 1;
  return absl::StrCat(HasRange(asked) ? "In this range, the " : "The ",
                      is_one ? absl::StrCat("worker ", asked.workers(0), " is")
                             : "selected workers are",
                      " healthy");
}

// For a run without findings.
void JudgeHealth(const v1::Selector& asked, const Evidence& evidence,
                 const TraceFit& fit, std::string_view doubt,
                 const v1::FindStragglersResponse& stragglers,
                 v1::GetFindingsResponse& reply) {
  const bool has_traces = reply.steps() > 0 && !evidence.is_warmup;
  const double unknown = UnknownTimeShare(evidence.summary());
  if (unknown >= kMostUnknownShare) {
    const bool has_note =
        LacksDeviceEvents(evidence.aggregate) ||
        evidence.aggregate.stats.anomalies()[Anomaly::kQueuedUnseen] > 0;
    reply.set_message(absl::StrFormat(
        "Cannot tell yet: the traces do not show what the accelerator did for "
        "%s of the time. %s",
        FormatFraction(unknown),
        has_note ? "The notes say what they lack."
                 : "That is before its first event or after its last: trace "
                   "several whole steps, with a marker on each."));
  } else if (LostManyKernels(evidence.aggregate)) {
    reply.set_message(
        "Cannot tell yet: the profiler lost too many kernels. Trace again, "
        "with fewer steps in each trace.");
  } else if (!doubt.empty()) {
    reply.set_message(absl::StrCat(
        "Cannot tell yet: the traces hint that ", doubt,
        ", and are too few to show it. Let the job run on, or trace more steps "
        "with `trace_every`."));
  } else if (fit.timed_us > kAtypicalFactor * fit.traced_us) {
    reply.set_message(
        "Cannot tell yet: the traced steps are much shorter than the others, "
        "so they miss most of the work. Let the job run on, or trace more "
        "steps with `trace_every`.");
  } else if (stragglers.workers_size() > 1 && !stragglers.healthy()) {
    reply.set_message(
        absl::StrCat(stragglers.message(), " No other check found a problem."));
  } else if (has_traces) {
    reply.set_healthy(true);
    reply.set_message(
        IsShort(evidence)
            ? absl::StrCat(IsHealthy(asked),
                           " in these few steps: no check found a problem. A "
                           "slowdown over time takes ",
                           2 * kLeastLevelSteps, " steps to show.")
            : IsHealthy(asked) + ": no check found a problem.");
    if (evidence.aggregate.stats.allocators().size() == 0) {
      absl::StrAppend(reply.mutable_message(),
                      " Its traces record no memory, so that says nothing of "
                      "leaks.");
    }
  } else if (evidence.timed_samples >= 2 * kLeastLevelSteps) {
    // Fewer could not have shown a slowdown.
    reply.set_healthy(true);
    reply.set_message(
        IsHealthy(asked) +
        " as far as step times show; the other checks need more traced steps.");
  } else {
    reply.set_message(
        "Cannot tell yet: there are too few steps after warm-up to judge. "
        "Trace at least three, with a marker on each.");
  }
}

}  // namespace

void SetHealth(const v1::Selector& asked, const Checks& checks,
               v1::GetFindingsResponse& reply) {
  if (reply.findings().empty()) {
    JudgeHealth(asked, checks.evidence, checks.fit, checks.doubt,
                checks.stragglers, reply);
  }
  if (reply.healthy()) WeighPhases(checks.wall_time, reply);
  if (reply.healthy() && checks.has_swing) {
    absl::StrAppend(reply.mutable_message(),
                    " Steps got a little slower in its last seconds, which may "
                    "be the machine's own swing.");
  }
  if (reply.healthy() && (HasRange(asked) || PicksWorkers(asked)))
    absl::StrAppend(reply.mutable_message(),
                    " The rest of the run was not examined.");
  AddNotes(checks.evidence, checks.stragglers, checks.shifts, reply);
  AddFitNote(checks.fit, reply.steps(), *reply.mutable_notes());
}

}  // namespace stepscope
