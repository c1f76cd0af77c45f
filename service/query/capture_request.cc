#include "service/query/capture_request.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/record/pulse.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "service/query/selection.h"
#include "service/tables/capture.h"
#include "service/tables/runs.h"
#include "service/tables/workers.h"

namespace stepscope {
namespace {

using Reply = v1::RequestCaptureResponse;

bool WasRunningAt(const WorkerRow& worker, int64_t time_us) {
  const std::optional<int64_t> patience_us = worker.PatienceUs();
  return patience_us && time_us - worker.activity.last_push_us <= *patience_us;
}

// It must have a stint.
bool HasEnded(const WorkerRow& worker) {
  const std::optional<Pulse>& pulse = worker.stints.back().pulse;
  return pulse && pulse->ending;
}

v1::WorkerCapture PartOf(const WorkerRow& worker, const Capture& capture,
                         int64_t now_us) {
  const CaptureShare share =
      worker.capture.id == capture.id ? worker.capture : CaptureShare();
  v1::WorkerCapture part;
  part.set_worker(worker.name);
  part.set_stored_steps(share.stored_steps);
  part.set_done(!worker.IsAwaitedIn(capture, now_us));
  part.set_reason(share.reason);
  if (part.done() && share.stored_steps < share.granted_steps.value_or(1)) {
    part.set_reason(share.granted_steps
                        ? "it stopped before it had sent its steps"
                        : "it did not answer: it has ended, is outside its "
                          "training loop, or its client knows no captures");
  }
  return part;
}

std::string MessageOf(const Reply& reply,
                      std::span<const v1::WorkerCapture> parts) {
  const auto stored = std::ranges::count_if(
      parts, [](const auto& part) { return part.stored_steps() > 0; });
  const auto awaited =
      std::ranges::count(parts, false, &v1::WorkerCapture::done);
  if (awaited > 0) {
    return absl::StrCat("Waiting for ", awaited, " of ",
                        Counted(parts.size(), "worker", "workers"), ".");
  }
  std::string message =
      stored == 0
          ? "No step was captured."
          : absl::StrCat("Stored ", reply.steps_size() > 1 ? "steps " : "step ",
                         absl::StrJoin(reply.steps(), ", "), " of run ",
                         reply.run(), ", from ", stored, " of ",
                         Counted(parts.size(), "worker", "workers"), ".");
  const auto reluctant = std::ranges::find_if(
      parts, [](const auto& part) { return !part.reason().empty(); });
  if (reluctant != parts.end()) {
    absl::StrAppend(&message, " Worker ", reluctant->worker(), ": ",
                    reluctant->reason(),
                    reluctant->reason().ends_with('.') ? "" : ".");
  }
  return message;
}

Reply Progress(const RunRow& run, std::span<const WorkerRow> workers,
               int64_t now_us) {
  const Capture& capture = run.capture;
  std::vector<v1::WorkerCapture> parts;
  for (const WorkerRow& worker : workers) {
    if (WasRunningAt(worker, capture.requested_us))
      parts.push_back(PartOf(worker, capture, now_us));
  }
  Reply reply;
  reply.set_run(run.name);
  reply.set_capture_id(capture.id);
  reply.set_done(std::ranges::all_of(parts, &v1::WorkerCapture::done));
  reply.mutable_steps()->Add(capture.numbers.begin(), capture.numbers.end());
  reply.set_message(MessageOf(reply, parts));
  ReplyBudget().Append(
      parts.size(), *reply.mutable_workers(),
      [&](size_t i, v1::WorkerCapture& out) { out = parts[i]; });
  return reply;
}

// Opens a capture in `run`, unless the same is under way.
absl::Status Open(const v1::RequestCaptureRequest& request,
                  std::span<const WorkerRow> workers, int64_t now_us,
                  RunRow& run) {
  Capture& capture = run.capture;
  const uint32_t steps = std::max(request.steps(), 1U);
  if (std::ranges::any_of(workers, [&](const WorkerRow& worker) {
        return worker.IsAwaitedIn(capture, now_us);
      })) {
    if (capture.steps == steps && capture.stack == request.stack())
      return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("another capture of run ", run.name,
                     " is under way; try again when it is done"));
  }
  if (std::ranges::none_of(workers, [&](const WorkerRow& worker) {
        return WasRunningAt(worker, now_us) && !HasEnded(worker);
      })) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no worker of run ", run.name,
        " has sent step times lately; a capture needs a job that is training "
        "under one of the hooks"));
  }
  capture = {.id = capture.id + 1,
             .steps = steps,
             .stack = request.stack(),
             .requested_us = now_us};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Reply> RequestCapture(Context& context,
                                     const v1::RequestCaptureRequest& request) {
  if (request.steps() > Capture::kMostSteps) {
    return absl::InvalidArgumentError(
        absl::StrCat("steps must be at most ", Capture::kMostSteps));
  }
  v1::Selector selector;
  selector.set_model(request.model());
  selector.set_run(request.run());
  RunRow run;
  std::vector<WorkerRow> workers;
  RETURN_IF_ERROR(WithSelection(
      context, selector, ReadWorkers::kIfFiltered,
      [&](Transaction& transaction, const Selection& selection) {
        run = std::ranges::max_element(selection.runs, {},
                                       [](const SelectedRun& each) {
                                         return each.row.activity.last_push_us;
                                       })
                  ->row;
        ASSIGN_OR_RETURN(workers, ListWorkers(transaction, run.id));
        return absl::OkStatus();
      }));
  const int64_t now_us = context.time.Now().latest_us;
  if (request.capture_id() != 0) {
    if (request.capture_id() == run.capture.id)
      return Progress(run, workers, now_us);
    return absl::NotFoundError(absl::StrCat("capture ", request.capture_id(),
                                            " is not the newest of run ",
                                            run.name));
  }
  // Not the transaction's error, which would cost it its connection.
  absl::Status opened = absl::NotFoundError("the run was deleted");
  RETURN_IF_ERROR(context.store.Write([&](Transaction& transaction) {
    transaction.Lock(RunLock(run.model, run.name));
    ASSIGN_OR_RETURN(std::optional<RunRow> locked,
                     FindRun(transaction, run.id));
    if (!locked) return absl::OkStatus();
    run = *std::move(locked);
    opened = Open(request, workers, now_us, run);
    if (opened.ok()) PutRun(transaction, run);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(opened);
  return Progress(run, workers, now_us);
}

}  // namespace stepscope
