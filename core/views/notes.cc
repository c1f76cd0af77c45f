#include "core/views/notes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/cost/op_cost.h"
#include "core/model/anomalies.h"

namespace stepscope {
namespace {

// What follows the count in a note.
struct Wording {
  v1::NoteCode code;
  std::string_view one;
  std::string_view many;
};

// By Anomaly.
constexpr Wording kAnomalyWordings[] = {
    {v1::NOTE_CODE_NEGATIVE_DURATION,
     "record with a negative duration was dropped.",
     "records with a negative duration were dropped."},
    {v1::NOTE_CODE_EXCESSIVE_DURATION,
     "record that lasts more than a day was dropped.",
     "records that last more than a day were dropped."},
    {v1::NOTE_CODE_STRAY_START,
     "record starts over an hour from the rest of its lane; its duration "
     "counts, but not in step time or idle.",
     "records start over an hour from the rest of their lane; their durations "
     "count, but not in step time or idle."},
    {v1::NOTE_CODE_LANE_CLOCK,
     "lane is over an hour from the host's clock and was measured on its own.",
     "lanes are over an hour from the host's clock and were measured on their "
     "own."},
    {v1::NOTE_CODE_LAUNCH_TIMES_AS_DEVICE,
     "step has no stream lanes, so its device times are those of launching the "
     "ops.",
     "steps have no stream lanes, so their device times are those of launching "
     "the ops."},
    {v1::NOTE_CODE_NAME_CUT, "record has an overlong name, which was cut.",
     "records have overlong names, which were cut."},
    {v1::NOTE_CODE_NAME_REPAIRED,
     "record has invalid UTF-8 or NULs in a name, which were replaced.",
     "records have invalid UTF-8 or NULs in a name, which were replaced."},
    {v1::NOTE_CODE_EXECUTIONS_ESTIMATED,
     "op's kernels do not divide evenly among its executions in a step; its "
     "total time is exact, but its spread is estimated.",
     "ops' kernels do not divide evenly among their executions in a step; "
     "their total times are exact, but their spread is estimated."},
    {v1::NOTE_CODE_RUNTIME_EVENTS_SKIPPED,
     "record is a wait or another event that is no op, and was left out.",
     "records are waits or other events that are no ops, and were left out."},
    {v1::NOTE_CODE_EMPTY_STEP, "step has no events that count.",
     "steps have no events that count."},
    {v1::NOTE_CODE_COST_UNKNOWN,
     "execution has no FLOP count, because its op has no formula or a shape is "
     "unknown, inconsistent or too large.",
     "executions have no FLOP count, because their op has no formula or a "
     "shape is unknown, inconsistent or too large."},
    {v1::NOTE_CODE_BAD_OUTPUT,
     "output has a bad slot or a negative size; its op's time still counts.",
     "outputs have a bad slot or a negative size; their ops' times still "
     "count."},
    {v1::NOTE_CODE_GRAPH_CUT,
     "node or constant of the graph was too large to keep.",
     "nodes or constants of the graph were too large to keep."},
    {v1::NOTE_CODE_NO_STEP_MARKERS,
     "trace has no step markers, so it counts as one step.",
     "traces have no step markers, so each counts as one step."},
    {v1::NOTE_CODE_JOINED_BY_TIME,
     "event lies outside every step marker or has no link to a launch, and "
     "joined a step by its time.",
     "events lie outside every step marker or have no link to a launch, and "
     "joined a step by their time."},
    {v1::NOTE_CODE_TRAILING_STEP_DROPPED,
     "step with no events at the end of a trace was dropped.",
     "steps with no events at the end of a trace were dropped."},
    {v1::NOTE_CODE_UNREADABLE_EVENT,
     "event has no usable name, time or duration and was dropped.",
     "events have no usable name, time or duration and were dropped."},
    {v1::NOTE_CODE_TRACE_INCOMPLETE,
     "trace is incomplete: its profiler stopped early or lost events.",
     "traces are incomplete: their profiler stopped early or lost events."},
    {v1::NOTE_CODE_TRACE_INCOMPLETE,
     "launch has no kernel: the profiler lost the record, or its buffer "
     "filled. The time in which it may have run is unknown, not idle.",
     "launches have no kernel: the profiler lost the records, or its buffer "
     "filled. The time in which they may have run is unknown, not idle."},
    {v1::NOTE_CODE_DEVICE_NOT_RECORDED,
     "step used a GPU or another accelerator whose activity was not recorded, "
     "so its time is unknown. Turn on the profiler's GPU tracing, and look in "
     "its log for errors.",
     "steps used a GPU or another accelerator whose activity was not recorded, "
     "so their time is unknown. Turn on the profiler's GPU tracing, and look "
     "in its log for errors."},
    {v1::NOTE_CODE_DURATION_CUT,
     "event has a duration that overruns later events of its own stream, and "
     "was cut at the next one.",
     "events have durations that overrun later events of their own stream, and "
     "were cut at the next one."},
    {v1::NOTE_CODE_LAUNCHED_BEFORE_TRACE,
     "device event was launched before the trace began. It keeps the device "
     "busy, but is no step's op.",
     "device events were launched before the trace began. They keep the device "
     "busy, but are no step's ops."},
    {v1::NOTE_CODE_STEPS_FROM_OPTIMIZER,
     "trace has no step markers, so a step ends with each call of its "
     "optimizer. Start-up and what follows the last call are left out. To "
     "choose another range, push to a new --run with --step-marker.",
     "traces have no step markers, so a step ends with each call of their "
     "optimizer. Start-up and what follows the last call are left out. To "
     "choose another range, push to a new --run with --step-marker."},
    {v1::NOTE_CODE_STEPS_FROM_ITERATIONS,
     "trace has no step markers, so each iteration of its serving engine is a "
     "step, until the next one starts. To choose another range, push to a new "
     "--run with --step-marker.",
     "traces have no step markers, so each iteration of their serving engine "
     "is a step, until the next one starts. To choose another range, push to a "
     "new --run with --step-marker."},
    {v1::NOTE_CODE_UNKNOWN_DEVICE_EVENTS,
     "event on an accelerator has an unknown category. Its time is unknown, "
     "not idle.",
     "events on an accelerator have an unknown category. Their time is "
     "unknown, not idle."},
    {v1::NOTE_CODE_JSON_REPAIRED,
     "value is not valid JSON. An empty one or a bare word such as inf is read "
     "as missing, and text that is not escaped as it stands.",
     "values are not valid JSON. Empty ones and bare words such as inf are "
     "read as missing, and text that is not escaped as it stands."},
    {v1::NOTE_CODE_JSON_UNCLOSED,
     "trace ends without its closing bracket, so events may be missing at its "
     "end.",
     "traces end without their closing bracket, so events may be missing at "
     "their end."},
    {v1::NOTE_CODE_PROFILER_OVERHEAD,
     "event is the profiler's own work. It has the row (profiler overhead), "
     "and is left out of the self time of the op that it interrupted.",
     "events are the profiler's own work. They have the row (profiler "
     "overhead), and are left out of the self time of the ops that they "
     "interrupted."},
    {v1::NOTE_CODE_QUEUED_UNSEEN,
     "device event waited long after its launch while the device shows no "
     "work, most likely behind work from before the trace. That time is "
     "unknown, not idle. Trace more steps.",
     "device events waited long after their launch while the device shows no "
     "work, most likely behind work from before the trace. That time is "
     "unknown, not idle. Trace more steps."},
    {v1::NOTE_CODE_PYTHON_FRAMES,
     "step was traced with Python frames, which makes Python code slower than "
     "it is.",
     "steps were traced with Python frames, which makes Python code slower "
     "than it is."},
    {v1::NOTE_CODE_FRAMES_DROPPED,
     "Python frame counts as its caller, because its trace has too many.",
     "Python frames count as their callers, because their trace has too many."},
    {v1::NOTE_CODE_OUTSIDE_STEPS,
     "event is in no step, because it is part of long work outside the step "
     "markers, such as start-up or an evaluation. To see "
     "it, push to a new --run with a --step-marker that covers it.",
     "events are in no step, because they are long work outside the step "
     "markers, such as start-up or an evaluation. To see "
     "them, push to a new --run with a --step-marker that covers them."},
};
static_assert(std::size(kAnomalyWordings) == kAnomalies);

// Adds nothing for a count of 0.
void AddCounted(const Wording& wording, uint64_t count, Notes& notes) {
  if (count == 0) return;
  AddNote(wording.code, count, Counted(count, wording.one, wording.many),
          notes);
}

void AddOpLimitNote(const Aggregate& aggregate, Notes& notes) {
  uint64_t executions = 0;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.name == kOtherOps && op.device == kOtherOps &&
        InTables(op.shown_in)) {
      executions += stats.occurrences();
    }
  }
  AddCounted({v1::NOTE_CODE_OP_LIMIT,
              "execution counts as (other), because what is selected has more "
              "distinct "
              "ops than --max-run-ops or --memory-limit allows.",
              "executions count as (other), because what is selected has more "
              "distinct ops than --max-run-ops or --memory-limit allows."},
             executions, notes);
}

void AddBrokenGraphNote(const Graph& graph, Notes& notes) {
  AddCounted({v1::NOTE_CODE_BROKEN_GRAPH,
              "input in the graph names no node or has a bad port; figures "
              "that need it are unset.",
              "inputs in the graph name no node or have a bad port; figures "
              "that need them are unset."},
             graph.DanglingInputs(), notes);
}

// An op that only the graph gives a type was not known to have FLOPs, if its
// steps came first. Had any come later, it would have a cost or an anomaly.
void AddLateGraphNote(const Aggregate& aggregate, Notes& notes) {
  const auto& anomalies = aggregate.stats.anomalies().counts;
  if (aggregate.graph.empty() ||
      anomalies[static_cast<size_t>(Anomaly::kCostUnknown)] > 0)
    return;
  uint64_t executions = 0;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (!op.type.empty() || !InTables(op.shown_in) ||
        !HasCostRule(aggregate.graph.TypeOf(op.name)))
      continue;
    if (aggregate.stats.UsageOf(id, aggregate.catalog).costed > 0) return;
    executions += stats.occurrences();
  }
  AddCounted({v1::NOTE_CODE_COST_UNKNOWN,
              "execution has no FLOP count, because only the graph tells its "
              "op's type; push the graph with or before the steps.",
              "executions have no FLOP count, because only the graph tells "
              "their ops' types; push the graph with or before the steps."},
             executions, notes);
}

void AddSlowWarmupNote(const Aggregate& aggregate, Notes& notes) {
  constexpr double kSlowRatio = 3;
  const Stat& warmup = aggregate.warmup_step_ps;
  const Stat& all = aggregate.stats.summary().traced_ps.stat();
  if (warmup.empty() || all.count() <= warmup.count() ||
      all.sum() <= warmup.sum()) {
    return;
  }
  const double later_mean = static_cast<double>(all.sum() - warmup.sum()) /
                            static_cast<double>(all.count() - warmup.count());
  const double ratio = warmup.mean() / later_mean;
  if (ratio < kSlowRatio) return;
  const bool one = warmup.count() == 1;
  AddNote(v1::NOTE_CODE_SLOW_WARMUP, warmup.count(),
          absl::StrFormat("%s took %.0f times as long as the average later "
                          "step; --skip-warmup leaves %s out.",
                          one ? "The first step" : "The workers' first steps",
                          ratio, one ? "it" : "them"),
          notes);
}

}  // namespace

std::string Counted(uint64_t count, std::string_view one,
                    std::string_view many) {
  return absl::StrCat(count, " ", count == 1 ? one : many);
}

void AddNote(v1::NoteCode code, uint64_t count, std::string message,
             Notes& notes) {
  v1::Note& note = *notes.Add();
  note.set_code(code);
  note.set_count(count);
  note.set_message(std::move(message));
}

void AddAggregateNotes(const Aggregate& aggregate, Notes& notes) {
  if (aggregate.stats.summary().traced_steps() == 0) {
    AddNote(v1::NOTE_CODE_NO_STEPS, 0, "The selection holds no traced steps.",
            notes);
  }
  AddSlowWarmupNote(aggregate, notes);
  for (size_t anomaly = 0; anomaly < kAnomalies; ++anomaly) {
    AddCounted(kAnomalyWordings[anomaly],
               aggregate.stats.anomalies().counts[anomaly], notes);
  }
  const auto unmarked =
      std::ranges::find(notes, v1::NOTE_CODE_NO_STEP_MARKERS, &v1::Note::code);
  if (unmarked != notes.end() && aggregate.stats.summary().unknown_ps() > 0) {
    absl::StrAppend(unmarked->mutable_message(),
                    " Any time before the accelerator's first event or after "
                    "its last is unknown, not idle.");
  }
  AddOpLimitNote(aggregate, notes);
  AddBrokenGraphNote(aggregate.graph, notes);
  AddLateGraphNote(aggregate, notes);
  if (aggregate.mixed_devices) {
    AddNote(v1::NOTE_CODE_MIXED_DEVICES, 1,
            "The selected workers describe different hardware; the newest "
            "description was used.",
            notes);
  }
}

void AddCallLimitNote(const Aggregate& aggregate, Notes& notes) {
  uint64_t executions = 0;
  for (const auto& [id, stats] : aggregate.stats.calls()) {
    if (aggregate.catalog.call(id).is_rolled_up)
      executions += stats.occurrences;
  }
  AddCounted({v1::NOTE_CODE_CALL_LIMIT,
              "execution has (other) for its input shapes or source, or counts "
              "in a parent of its scope: the run has more distinct ones than "
              "it lists. Totals are exact.",
              "executions have (other) for their input shapes or source, or "
              "count in a parent of their scope: the run has more distinct "
              "ones than it lists. Totals are exact."},
             executions, notes);
}

void AddFirstTracesNote(uint64_t traces, Notes& notes) {
  AddNote(v1::NOTE_CODE_TOO_FEW_STEPS, traces,
          "There is only each worker's first trace, which is used although it "
          "may include warm-up.",
          notes);
}

void AddShapesChangedNote(uint64_t ops, Notes& notes) {
  AddCounted(
      {v1::NOTE_CODE_SHAPES_CHANGED,
       "op changed its outputs' count, dtype or shape between executions.",
       "ops changed their outputs' count, dtype or shape between executions."},
      ops, notes);
}

void AddCostEstimatedNote(uint64_t ops, Notes& notes) {
  AddCounted({v1::NOTE_CODE_COST_ESTIMATED,
              "op has FLOPs for only some of its executions; its rates assume "
              "that those took its average time.",
              "ops have FLOPs for only some of their executions; their rates "
              "assume that those took the average time."},
             ops, notes);
}

void AddReplyCutNote(uint64_t left_out, std::string_view one,
                     std::string_view many, Notes& notes) {
  if (left_out == 0) return;
  AddNote(v1::NOTE_CODE_REPLY_CUT, left_out,
          absl::StrCat(Counted(left_out, one, many),
                       " did not fit in a reply of 4 MiB."),
          notes);
}

}  // namespace stepscope
