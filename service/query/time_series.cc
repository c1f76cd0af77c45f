#include "service/query/time_series.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "core/views/notes.h"
#include "service/query/aggregate_reader.h"
#include "service/query/item_room.h"
#include "service/query/range_notes.h"
#include "service/query/selection.h"
#include "service/query/series_set.h"
#include "service/query/summary_reader.h"
#include "service/tables/records.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

constexpr int kMaxOps = 64;
constexpr int64_t kMaxAutomaticPoints = 720;
// About what fits in a reply. Workers beyond that are not even read.
constexpr size_t kMaxPoints = 150'000;

absl::Status Check(const v1::GetTimeSeriesRequest& request) {
  if (!v1::Metric_IsValid(request.metric()) ||
      !v1::Resolution_IsValid(request.resolution())) {
    return absl::InvalidArgumentError(
        "the metric or the resolution is unknown");
  }
  if ((request.metric() == v1::METRIC_OP_TIME) == request.ops().empty()) {
    return absl::InvalidArgumentError(
        "METRIC_OP_TIME, and no other metric, takes op names");
  }
  if (request.ops_size() > kMaxOps) {
    return absl::InvalidArgumentError(
        absl::StrCat("a series request takes at most ", kMaxOps, " ops"));
  }
  return absl::OkStatus();
}

v1::Resolution ResolutionOf(Level level) {
  if (level == Level::kMinute) return v1::RESOLUTION_MINUTE;
  return level == Level::kHour ? v1::RESOLUTION_HOUR : v1::RESOLUTION_DAY;
}

class SeriesReader {
 public:
  SeriesReader(Context& context, const v1::GetTimeSeriesRequest& request)
      : context_(context), request_(request), series_(request) {}

  absl::Status Read(Transaction& transaction, const Selection& selection) {
    const bool of_ops = request_.metric() == v1::METRIC_OP_TIME;
    if (of_ops)
      owner_ = request_.per_worker() ? Owner::kWorker : OwnerOf(selection);
    RETURN_IF_ERROR(ChooseWindows(selection));
    RETURN_IF_ERROR(ChooseSteps(transaction, selection));
    const size_t windows =
        (span_.range.end_us - span_.range.start_us) / LengthUs(span_.level);
    size_t room = SIZE_MAX;
    if (request_.per_worker()) {
      room = std::max<size_t>(
          1, kMaxPoints /
                 std::max<size_t>(1, windows * series_.series_per_subject()));
    }
    size_t subjects = 0;
    for (const SelectedRun& run : selection.runs)
      subjects += run.workers.size();
    RETURN_IF_ERROR(context_.reserve_memory(series_.MemoryBytes(
        request_.per_worker() ? std::min(room, subjects) : 1,
        // More are days, which a stray step of long ago may add without points.
        std::min<size_t>(windows, kMaxAutomaticPoints))));
    uint64_t workers_left_out = 0;
    for (const SelectedRun& run : selection.runs) {
      const std::span<const WorkerRow> workers(
          run.workers.data(), std::min(room, run.workers.size()));
      room -= workers.size();
      workers_left_out += run.workers.size() - workers.size();
      if (workers.empty()) continue;
      RETURN_IF_ERROR(
          of_ops ? ReadOps(transaction, selection, run, workers)
                 : ReadSummaries(transaction, selection, run, workers));
    }
    AddReplyCutNote(workers_left_out, "worker", "workers",
                    *response_.mutable_notes());
    for (const std::string& name : request_.ops()) {
      if (!known_ops_.contains(name))
        return UnknownOp(transaction, selection, name);
    }
    return absl::OkStatus();
  }

  v1::GetTimeSeriesResponse Finish() && {
    AddReplyCutNote(series_.Render(response_), "series", "series",
                    *response_.mutable_notes());
    return std::move(response_);
  }

 private:
  absl::StatusOr<Catalog> CatalogOf(Transaction& transaction,
                                    const RunRow& run) {
    ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                     context_.registry.DictionaryOf(transaction, run));
    RETURN_IF_ERROR(room_.Reserve(dictionary.catalog.op_count()));
    return dictionary.catalog;
  }

  // Holds the names of one run at a time.
  absl::Status UnknownOp(Transaction& transaction, const Selection& selection,
                         std::string_view name) {
    std::vector<std::string> nearest;
    for (const SelectedRun& run : selection.runs) {
      ASSIGN_OR_RETURN(const Catalog catalog, CatalogOf(transaction, run.row));
      absl::flat_hash_set<std::string_view> names(nearest.begin(),
                                                  nearest.end());
      for (OpId id = 0; id < catalog.op_count(); ++id) {
        if (InTables(catalog.op(id).shown_in))
          names.insert(catalog.op(id).name);
      }
      nearest = NearestNames(
          name, std::vector<std::string>(names.begin(), names.end()), 3);
    }
    return absl::NotFoundError(
        absl::StrCat("no op is named \"", CleanUpName(name, 256).text, "\"",
                     nearest.empty() ? "" : "; the nearest: ",
                     absl::StrJoin(nearest, ", ")));
  }

  absl::Status ChooseWindows(const Selection& selection) {
    Activity all;
    for (const SelectedRun& run : selection.runs) all.Merge(run.row.activity);
    Range range = selection.range.value_or(Range());
    range = {std::clamp(all.first_time_us, range.start_us, range.end_us),
             std::clamp(all.last_time_us + 1, range.start_us, range.end_us)};

    Level level = Level::kDay;
    for (const Level finer : {Level::kHour, Level::kMinute}) {
      const bool suits =
          !range.empty() &&
          range.start_us >= selection.calendar.KeptFromUs(finer, owner_) &&
          range.end_us - range.start_us <=
              kMaxAutomaticPoints * LengthUs(finer);
      if (request_.resolution() == v1::RESOLUTION_UNSPECIFIED
              ? suits
              : request_.resolution() == ResolutionOf(finer)) {
        level = finer;
      }
    }
    const int64_t kept_from_us = selection.calendar.KeptFromUs(level, owner_);
    if (kept_from_us == kEndOfTimeUs) {
      return absl::InvalidArgumentError(
          "single workers' ops are kept by the hour, not the minute");
    }
    selection.NoteExpiry(kept_from_us, *response_.mutable_notes());
    range.start_us = std::max(range.start_us, kept_from_us);
    span_ = {level, range.empty() ? Range{0, 0}
                                  : Range{WindowStart(level, range.start_us),
                                          WindowStart(level, range.end_us - 1) +
                                              LengthUs(level)}};
    response_.set_resolution(ResolutionOf(level));
    return absl::OkStatus();
  }

  // The first and the last point leave out the steps that were not asked for,
  // if single steps have the metric.
  absl::Status ChooseSteps(Transaction& transaction,
                           const Selection& selection) {
    range_ = span_.range;
    if (range_.empty()) return absl::OkStatus();
    Notes& notes = *response_.mutable_notes();
    const Range asked = selection.Asked();
    if (request_.metric() != v1::METRIC_OP_TIME &&
        request_.metric() != v1::METRIC_MEMORY) {
      ASSIGN_OR_RETURN(const Range exact,
                       ExactRange(transaction, selection, Rounding::kOutwards));
      range_ = Intersection(range_, exact);
      if (Intersection(range_, asked) != range_)
        NoteStepRange(selection, range_, "These figures", notes);
    } else if (std::ranges::any_of(selection.runs, [&](const SelectedRun& run) {
                 return run.HasStepsIn({range_.start_us, asked.start_us}) ||
                        run.HasStepsIn({asked.end_us, range_.end_us});
               })) {
      AddRangeNote(
          absl::StrCat("These figures draw on the steps ", FormatRange(range_),
                       ", not the range asked for: each point is a "
                       "whole window."),
          notes);
    }
    *response_.mutable_range() = ToTimeRange(range_);
    return absl::OkStatus();
  }

  SeriesSet::Subject SubjectOf(const SelectedRun& run,
                               const WorkerRow& worker) const {
    return request_.per_worker() ? SeriesSet::Subject{run.row.name, worker.name}
                                 : SeriesSet::Subject();
  }

  absl::Status ReadSummaries(Transaction& transaction,
                             const Selection& selection, const SelectedRun& run,
                             std::span<const WorkerRow> workers) {
    const auto add = [&](const WorkerRow& worker, int64_t start_us,
                         const StepSummary& summary) {
      if (worker.name > workers.back().name || summary.empty()) return;
      const Range window =
          Intersection({start_us, start_us + LengthUs(span_.level)}, range_);
      series_.Add(
          SubjectOf(run, worker), run.row.id, start_us, summary,
          run.attempts.ShareOf(run.positions[worker.id], ToPeriod(window)));
    };
    WindowSpan whole = span_;
    const int64_t length_us = LengthUs(span_.level);
    const auto add_part = [&](int64_t start_us) {
      ASSIGN_OR_RETURN(
          const std::vector<WorkerSteps> steps,
          ReadWorkerSteps(
              transaction, selection, run,
              Intersection({start_us, start_us + length_us}, range_)));
      for (size_t i = 0; i < steps.size(); ++i)
        add(run.workers[i], start_us, steps[i].summary);
      return absl::OkStatus();
    };
    if (whole.range.start_us < range_.start_us) {
      RETURN_IF_ERROR(add_part(whole.range.start_us));
      whole.range.start_us += length_us;
    }
    if (!whole.range.empty() && whole.range.end_us > range_.end_us) {
      whole.range.end_us -= length_us;
      RETURN_IF_ERROR(add_part(whole.range.end_us));
    }
    if (whole.range.empty()) return absl::OkStatus();
    // Each unfolded record may need a summary of its own.
    ASSIGN_OR_RETURN(
        const int64_t records,
        CountRecords(transaction, run.row.id, run.ids(), whole.range));
    const int64_t windows =
        (whole.range.end_us - whole.range.start_us) / length_us;
    RETURN_IF_ERROR(
        summary_room_.Reserve(std::min(records, windows * run.row.workers)));
    return ForEachWorkerSummary(transaction, selection, run, whole, add);
  }

  absl::Status ReadOps(Transaction& transaction, const Selection& selection,
                       const SelectedRun& run,
                       std::span<const WorkerRow> workers) {
    ASSIGN_OR_RETURN(const Catalog catalog, CatalogOf(transaction, run.row));
    const absl::flat_hash_set<std::string_view> wanted(request_.ops().begin(),
                                                       request_.ops().end());
    for (OpId id = 0; id < catalog.op_count(); ++id) {
      if (wanted.contains(catalog.op(id).name))
        known_ops_.insert(catalog.op(id).name);
    }
    if (owner_ == Owner::kRun) {
      return ReadCalculators(transaction, selection, run.row, kWholeRun, {},
                             catalog);
    }
    for (const WorkerRow& worker : workers) {
      RETURN_IF_ERROR(ReadCalculators(transaction, selection, run.row,
                                      worker.id, SubjectOf(run, worker),
                                      catalog));
    }
    return absl::OkStatus();
  }

  absl::Status ReadCalculators(Transaction& transaction,
                               const Selection& selection, const RunRow& run,
                               int64_t worker_id,
                               const SeriesSet::Subject& subject,
                               const Catalog& catalog) {
    RETURN_IF_ERROR(ForEachCalculator(
        transaction, run.id, worker_id, span_,
        [&](int64_t start_us, std::string_view block) {
          ASSIGN_OR_RETURN(const StatsCalculator window,
                           StatsCalculator::Decode(block, catalog));
          series_.Add(subject, start_us, window, catalog);
          return absl::OkStatus();
        }));
    // Records of one window mostly come together, and then share a calculator.
    StatsCalculator unfolded;
    int64_t unfolded_start_us = 0;
    std::optional<RecordBatch> batch;
    const auto add_unfolded = [&] {
      batch.reset();
      series_.Add(subject, unfolded_start_us, std::exchange(unfolded, {}),
                  catalog);
    };
    RETURN_IF_ERROR(ForEachUnfolded(
        transaction, run, worker_id, span_.range,
        selection.skip_warmup ? Warmup::kSkip : Warmup::kInclude,
        [&](const Record& record, std::string_view events) {
          const int64_t start_us = WindowStart(span_.level, record.key.time_us);
          if (!batch || start_us != unfolded_start_us) {
            add_unfolded();
            batch.emplace(unfolded, catalog);
            unfolded_start_us = start_us;
          }
          return batch->Add(record, events);
        }));
    add_unfolded();
    return absl::OkStatus();
  }

  Context& context_;
  const v1::GetTimeSeriesRequest& request_;
  Owner owner_ = Owner::kRun;
  WindowSpan span_;
  Range range_;  // The part of `span_` whose steps count.
  OpRoom room_{context_};
  ItemRoom summary_room_{context_, sizeof(StepSummary)};
  SeriesSet series_;
  absl::flat_hash_set<std::string> known_ops_;
  v1::GetTimeSeriesResponse response_;
};

}  // namespace

absl::StatusOr<v1::GetTimeSeriesResponse> GetTimeSeries(
    Context& context, const v1::GetTimeSeriesRequest& request) {
  RETURN_IF_ERROR(Check(request));
  SeriesReader reader(context, request);
  RETURN_IF_ERROR(
      WithSelection(context, request.selector(), ReadWorkers::kAlways,
                    [&](Transaction& transaction, const Selection& selection) {
                      return reader.Read(transaction, selection);
                    }));
  return std::move(reader).Finish();
}

}  // namespace stepscope
