// GetTimeline.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/matched_step.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/record/kept_steps.h"
#include "core/record/step_collectives.h"
#include "core/text/gzip.h"
#include "core/views/chrome_json.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/timeline_rows.h"
#include "re2/re2.h"
#include "service/query/selection.h"
#include "service/query/step_queries.h"
#include "service/query/step_shelf.h"
#include "service/tables/dictionary.h"

namespace stepscope {
namespace {

// Of JSON. It mostly packs to under a tenth.
constexpr size_t kPageBytes = 24 << 20;

// A later page must be of the very records that the first was.
struct Bookmark {
  static absl::StatusOr<Bookmark> Parse(std::string_view token) {
    static const LazyRE2 kToken = {R"((\d+)-(\d+)-(\d+)-(\d+)-(\d+))"};
    Bookmark bookmark;
    auto& [worker, item, processes, threads] = bookmark.cursor;
    if (RE2::FullMatch(token, *kToken, &bookmark.records, &worker, &item,
                       &processes, &threads))
      return bookmark;
    return absl::InvalidArgumentError("page_token is not one of a timeline");
  }
  std::string Token() const {
    return absl::StrFormat("%d-%d-%d-%d-%d", records, cursor.worker,
                           cursor.item, cursor.processes, cursor.threads);
  }

  uint64_t records = 0;
  ChromeCursor cursor;
};

class TimelineReader {
 public:
  TimelineReader(Context& context, Transaction& transaction,
                 const StepShelf& shelf, const TracedStep& step, size_t workers)
      : context_(context),
        transaction_(transaction),
        run_(shelf.run()),
        kept_(shelf.Describe(step, workers)) {
    for (const std::string& name : kept_.workers()) {
      traces_.push_back(
          *std::ranges::find(step.workers, name, [&](const WorkerTrace& trace) {
            return run_.FindWorker(trace.worker_id)->name;
          }));
    }
  }

  uint64_t HashOfRecords() const {
    uint64_t hash = run_.row.id;
    for (const WorkerTrace& trace : traces_) hash = HashMix(hash, trace.serial);
    return hash;
  }

  absl::StatusOr<v1::GetTimelineResponse> ReadPage(const ChromeCursor& start) {
    // An event is stored in four bytes or more, and written in a few hundred.
    constexpr size_t kGrowth = 64;
    size_t stored_bytes = 0;
    for (const WorkerTrace& trace : traces_) stored_bytes += trace.bytes;
    RETURN_IF_ERROR(context_.reserve_memory(
        3 * std::min(kPageBytes, kGrowth * stored_bytes)));
    RETURN_IF_ERROR(ReserveForEvents(context_, traces_));
    ASSIGN_OR_RETURN(dictionary_,
                     context_.registry.DictionaryOf(transaction_, run_.row));
    RETURN_IF_ERROR(Align());
    v1::GetTimelineResponse reply;
    Bookmark next = {HashOfRecords()};
    for (size_t bytes = kPageBytes;
         reply.data().empty() || reply.data().size() > kReplyListBytes;
         bytes /= 2) {
      next.cursor = start;
      ASSIGN_OR_RETURN(const std::string json, Write(bytes, next.cursor));
      reply.set_data(Gzip(json));
    }
    if (next.cursor.worker < traces_.size())
      reply.set_next_page_token(next.Token());
    *reply.mutable_kept() = kept_;
    NoteMissingWorkers(run_, kept_, *reply.mutable_notes());
    if (host_leads_) {
      AddNote(v1::NOTE_CODE_LAUNCHED_BEFORE_TRACE, 1,
              "The host began this step while the device was still running the "
              "one before, which is not drawn.",
              *reply.mutable_notes());
    }
    return reply;
  }

 private:
  // Moves the workers so that their collectives end together.
  absl::Status Align() {
    starts_ns_.assign(traces_.size(), 0);
    if (traces_.size() < 2) return absl::OkStatus();
    std::vector<RankStep> ranks;
    std::vector<int64_t> origins_ns;
    for (size_t i = 0; i < traces_.size(); ++i) {
      if (run_.FindWorker(traces_[i].worker_id)->collective_steps == 0)
        continue;
      ASSIGN_OR_RETURN(const StepRecord record,
                       ReadStepEvents(transaction_, run_.row.id, traces_[i],
                                      dictionary_.catalog));
      ASSIGN_OR_RETURN(const TimelineRows rows,
                       TimelineRows::Of(record, dictionary_.catalog));
      origins_ns.push_back(rows.origin_ns);
      ASSIGN_OR_RETURN(ranks.emplace_back(i).collectives,
                       StepCollectives::Unpack(record.layout.collectives));
    }
    const MatchedStep step = MatchedStep::Of(ranks, {});
    for (size_t i = 0; i < ranks.size(); ++i)
      starts_ns_[ranks[i].worker] = origins_ns[i] + step.ranks[i].shift_ns;
    const int64_t earliest_ns = std::ranges::min(starts_ns_);
    for (int64_t& start_ns : starts_ns_) start_ns -= earliest_ns;
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Write(size_t max_bytes, ChromeCursor& cursor) {
    std::string json;
    if (cursor.worker == 0 && cursor.item == 0) {
      json = ChromeHead(
          run_.row.model, run_.row.name,
          kept_.has_step() ? std::optional(kept_.step()) : std::nullopt);
    }
    while (cursor.worker < traces_.size() && json.size() < max_bytes) {
      ASSIGN_OR_RETURN(
          const StepRecord record,
          ReadStepEvents(transaction_, run_.row.id, traces_[cursor.worker],
                         dictionary_.catalog));
      host_leads_ |=
          record.figures.devices[static_cast<size_t>(Side::kDevice)] > 0 &&
          !record.samples.empty() && record.samples[0].start_ps == kUnplaced;
      RETURN_IF_ERROR(AppendChromeItems(
          kept_.workers(static_cast<int>(cursor.worker)), record,
          dictionary_.catalog, dictionary_.graph, starts_ns_[cursor.worker],
          max_bytes, cursor, json));
    }
    if (cursor.worker >= traces_.size()) json += kChromeTail;
    return json;
  }

  Context& context_;
  Transaction& transaction_;
  const SelectedRun& run_;
  const v1::KeptStep kept_;
  std::vector<WorkerTrace> traces_;  // Beside its workers.
  std::vector<int64_t> starts_ns_;   // Likewise.
  DictionarySnapshot dictionary_;
  bool host_leads_ = false;
};

absl::StatusOr<v1::GetTimelineResponse> Read(
    Context& context, Transaction& transaction, const Selection& selection,
    const v1::GetTimelineRequest& request,
    const std::optional<Bookmark>& bookmark) {
  const size_t workers = WorkersShown(request.selector());
  std::string advice;
  for (const SelectedRun* run : NewestRuns(selection)) {
    ASSIGN_OR_RETURN(const StepShelf shelf,
                     StepShelf::Read(context, transaction, selection, *run));
    if (advice.empty()) advice = " " + shelf.Advice();
    const TracedStep* step = shelf.Find(
        request.has_step() ? std::optional(request.step()) : std::nullopt);
    if (step != nullptr && !bookmark)
      return TimelineReader(context, transaction, shelf, *step, workers)
          .ReadPage({});
    if (!bookmark) continue;
    // Another step may be the newest by now.
    for (const TracedStep& each : shelf.steps()) {
      if (request.has_step() && each.number != request.step()) continue;
      TimelineReader reader(context, transaction, shelf, each, workers);
      if (reader.HashOfRecords() == bookmark->records)
        return reader.ReadPage(bookmark->cursor);
    }
  }
  if (bookmark) {
    return absl::AbortedError(
        "the step has gone, or gained a worker, since the first page; start "
        "again");
  }
  return absl::NotFoundError(absl::StrCat(
      request.has_step()
          ? absl::StrCat("the events of step ", request.step(), " are not kept")
          : "the selection has no kept step",
      ".", advice));
}

}  // namespace

absl::StatusOr<v1::GetTimelineResponse> GetTimeline(
    Context& context, const v1::GetTimelineRequest& request) {
  std::optional<Bookmark> bookmark;
  if (!request.page_token().empty()) {
    ASSIGN_OR_RETURN(bookmark, Bookmark::Parse(request.page_token()));
  }
  // Not the transaction's error, which would cost it its connection.
  absl::StatusOr<v1::GetTimelineResponse> reply;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        reply = Read(context, transaction, selection, request, bookmark);
        return absl::IsNotFound(reply.status()) ? absl::OkStatus()
                                                : reply.status();
      }));
  return reply;
}

}  // namespace stepscope
