// `summary`.
#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope::cli {
namespace {

using Reply = v1::GetSummaryResponse;

Table StepTimeTable(const Reply& reply) {
  Table table({{"STEP TIME", Column::kWord},
               {"STEPS", Column::kFigure, Need::kMedium},
               {"AVG"},
               {"MIN", Column::kFigure, Need::kMedium},
               {"P50", Column::kFigure, Need::kHigh},
               {"P95", Column::kFigure, Need::kLow},
               {"P99", Column::kFigure, Need::kHigh},
               {"MAX", Column::kFigure, Need::kHigh},
               {"STDDEV", Column::kFigure, Need::kLow}});
  const auto add = [&](const char* source, const v1::TimeDistribution& time) {
    if (time.count() == 0) return;
    table.AddRow(
        {source, FormatCount(time.count()), FormatMicros(time.avg_us()),
         FormatMicros(time.min_us()),
         CellIf(time.has_p50_us(), time.p50_us(), FormatMicros),
         CellIf(time.has_p95_us(), time.p95_us(), FormatMicros),
         CellIf(time.has_p99_us(), time.p99_us(), FormatMicros),
         FormatMicros(time.max_us()),
         CellIf(time.has_stddev_us(), time.stddev_us(), FormatMicros)});
  };
  if (reply.timed_steps() > 0) add("timed", reply.step_time());
  add("traced", reply.traced_step_time());
  return table;
}

Table BreakdownTable(const Reply& reply) {
  const v1::Breakdown& breakdown = reply.breakdown();
  std::vector parts = {std::pair("compute", breakdown.compute_us()),
                       std::pair("communication", breakdown.communication_us()),
                       std::pair("copy", breakdown.copy_us()),
                       std::pair("input", breakdown.input_us()),
                       std::pair("idle", breakdown.idle_us())};
  if (breakdown.unknown_us() > 0)
    parts.emplace_back("unknown", breakdown.unknown_us());
  double total_us = 0;
  for (const auto& [name, part_us] : parts) total_us += part_us;
  Table table({{reply.timed_steps() > 0 ? "BREAKDOWN OF TRACES" : "BREAKDOWN",
                Column::kWord},
               {"PER STEP"},
               {"SHARE"}});
  if (total_us <= 0) return table;
  for (const auto& [name, part_us] : parts) {
    table.AddRow(
        {name, FormatMicros(part_us), FormatFraction(part_us / total_us)});
  }
  return table;
}

Table FactsTable(const Reply& reply) {
  Table table({{"", Column::kWord}, {"", Column::kName}});
  const auto add = [&](const char* name, bool known, std::string value) {
    if (known) table.AddRow({name, std::move(value)});
  };
  add("Workers", true, FormatCount(reply.workers()));
  add("Attempts", reply.attempts() > 1, FormatCount(reply.attempts()));
  add("First step", reply.has_first_step_time(),
      FormatTimestamp(reply.first_step_time()));
  add("Last step", reply.has_last_step_time(),
      FormatTimestamp(reply.last_step_time()));
  add("Device", !reply.device_type().empty(), reply.device_type());
  add("Examples per second", reply.has_examples_per_second(),
      FormatNumber(reply.examples_per_second()));
  add("Tokens per second", reply.has_tokens_per_second(),
      FormatNumber(reply.tokens_per_second()));
  const bool is_bound =
      std::ranges::count(reply.notes(), v1::NOTE_CODE_REPEATS_UNKNOWN,
                         &v1::Note::code) > 0;
  add("Goodput", reply.has_goodput(),
      absl::StrCat(is_bound ? "at most " : "",
                   FormatFraction(reply.goodput())));
  add("Model FLOPs of peak (MFU)", reply.has_mfu(),
      FormatFraction(reply.mfu()));
  add("Device op time per step", reply.has_device_time_per_step_us(),
      FormatMicros(reply.device_time_per_step_us()));
  add("Host op time per step", reply.has_host_time_per_step_us(),
      FormatMicros(reply.host_time_per_step_us()));
  add("Communication hidden", reply.has_communication_overlap_fraction(),
      absl::StrCat(FormatMicros(reply.communication_overlap_us()), " a step, ",
                   FormatFraction(reply.communication_overlap_fraction())));
  add("Allocated per step", reply.has_allocated_bytes_per_step(),
      FormatBytes(reply.allocated_bytes_per_step()));
  add("Work per step", reply.has_flops_per_step(),
      FormatMetric(reply.flops_per_step(), "FLOP"));
  add("Compute with a FLOP count", reply.has_flop_coverage(),
      FormatFraction(reply.flop_coverage()));
  add("Achieved rate", reply.has_achieved_gflops_per_second(),
      FormatGflopsPerSecond(reply.achieved_gflops_per_second()));
  add("Peak rate", reply.has_peak_gflops_per_second(),
      FormatGflopsPerSecond(reply.peak_gflops_per_second()));
  add("Executed FLOPs of peak (HFU)", reply.has_flop_utilization(),
      FormatFraction(reply.flop_utilization()));
  add("Peak bandwidth", reply.has_peak_memory_gb_per_second(),
      FormatGbPerSecond(reply.peak_memory_gb_per_second()));
  add("Ops observed", true, FormatCount(reply.ops_observed()));
  add("Ops defined", reply.has_ops_defined(), FormatCount(reply.ops_defined()));
  add("Ops never run", reply.has_ops_never_run(),
      FormatCount(reply.ops_never_run()));
  add("Ops not in the graph", reply.has_ops_missing_from_graph(),
      FormatCount(reply.ops_missing_from_graph()));
  return table;
}

Table AllocatorTable(const Reply& reply) {
  Table table({{"ALLOCATOR", Column::kName},
               {"TASK", Column::kName, Need::kHigh},
               {"AVG PEAK", Column::kFigure, Need::kHigh},
               {"MAX PEAK"},
               {"FIRST", Column::kFigure, Need::kLow},
               {"NEWEST", Column::kFigure, Need::kMedium},
               {"GROWTH/STEP", Column::kFigure, Need::kHigh}});
  for (const v1::AllocatorSummary& allocator : reply.allocators()) {
    table.AddRow({allocator.name(), allocator.task(),
                  FormatBytes(allocator.avg_peak_bytes()),
                  FormatByteCount(allocator.max_peak_bytes()),
                  FormatByteCount(allocator.first_peak_bytes()),
                  FormatByteCount(allocator.newest_peak_bytes()),
                  CellIf(allocator.has_growth_bytes_per_step(),
                         allocator.growth_bytes_per_step(), FormatBytes)});
  }
  return table;
}

}  // namespace

Table WallTimeTable(const v1::WallTime& wall) {
  Table table({{"WALL TIME", Column::kName}, {"TIME"}, {"SHARE"}});
  // A line that would read 0.0% says nothing.
  const auto add = [&](std::string name, double time_us) {
    if (time_us <= wall.total_us() / 2000) return;
    table.AddRow({std::move(name), FormatMicros(time_us),
                  FormatFraction(time_us / wall.total_us())});
  };
  add("useful steps", wall.useful_us());
  add("  between steps", wall.between_steps_us());
  add("  garbage collection", wall.garbage_collection_us());
  add("  compilation", wall.compilation_us());
  add("input", wall.input_us());
  for (const v1::PhaseTime& phase : wall.phases())
    add(phase.name(), phase.time_us());
  add("start-up", wall.start_up_us());
  add("repeated steps", wall.repeated_us());
  add("downtime", wall.downtime_us());
  add("unaccounted", wall.unaccounted_us());
  add("total", wall.total_us());
  return table;
}

absl::StatusOr<Output> Summary(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<Reply>(query, "GetSummary", v1::GetSummaryRequest()));
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query, CountSteps(reply.steps(), reply.timed_steps()),
                       reply.range()));
    page.AddTable(StepTimeTable(reply));
    page.AddTable(WallTimeTable(reply.wall_time()));
    page.AddTable(BreakdownTable(reply));
    if (reply.breakdown().unknown_us() > 0)
      page.AddLine(
          "Unknown: the trace does not show whether the accelerator was busy.");
    page.AddTable(FactsTable(reply));
    page.AddTable(AllocatorTable(reply));
  };
  const auto csv = [&] {
    return absl::StrCat(CsvHeader(*Reply::descriptor()), "\n", CsvRow(reply),
                        "\n");
  };
  return Present(query, reply, reply.notes(), draw, csv);
}

}  // namespace stepscope::cli
