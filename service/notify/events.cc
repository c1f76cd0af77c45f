#include "service/notify/events.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/analysis/run_status.h"
#include "core/base/status_macros.h"
#include "core/text/printable.h"
#include "core/views/conversions.h"
#include "core/views/suggestions.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/time_util.h"
#include "service/query/diagnosis.h"
#include "service/query/run_pulses.h"
#include "service/tables/calendar.h"
#include "service/tables/workers.h"

namespace stepscope {
namespace {

using google::protobuf::util::TimeUtil;

// The others' reports must come in before the first can be named.
constexpr int64_t kSettlingUs = 3 * kUsPerSecond;
// Long enough for a worker to be heard again, or to count as silent.
constexpr int64_t kSilenceUs = 30 * kUsPerSecond;
constexpr int64_t kLeastSlowdownUs = 15 * kUsPerSecond;
constexpr std::string_view kSlowdown = "slowdown";

struct Event {
  std::string_view kind;
  std::string id;
  std::string message;
  std::string_view action;
  std::string_view worker;
  google::protobuf::Timestamp time;
};

Notice NoticeOf(const RunRow& run, const Event& event, int64_t now_us) {
  const std::string text =
      PrintableLines(absl::StrCat(run.model, ", run ", run.name, ": ",
                                  event.message, "\nNext: ", event.action));
  google::protobuf::Struct body;
  const auto set = [&](std::string_view key, std::string_view value) {
    (*body.mutable_fields())[key].set_string_value(value);
  };
  // In Slack these three make links and mentions.
  set("text", absl::StrReplaceAll(
                  text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
  set("event", event.kind);
  set("id", absl::StrCat(run.id, "/", event.id));
  set("model", run.model);
  set("run", run.name);
  if (!event.worker.empty()) set("worker", event.worker);
  set("time", TimeUtil::ToString(event.time));
  Notice notice = {run.id, event.id, now_us, ""};
  std::ignore = google::protobuf::json::MessageToJsonString(body, &notice.body);
  return notice;
}

// Whether what is known of it is not about to change.
bool IsSettled(const LaunchReport& report, const Incident& incident,
               int64_t listening_us) {
  const int64_t age_us = report.now_us - TimeUtil::TimestampToMicroseconds(
                                             incident.described.time());
  // A network may be away for a moment, and so may the server have been.
  if (std::ranges::count(report.state.states, RunState::kSilent) > 0 &&
      std::min(age_us, report.now_us - listening_us) < kSilenceUs)
    return false;
  // Those that are left may yet go on without it.
  const bool is_open =
      incident.described.kind() != v1::FINDING_KIND_HANG &&
      !incident.others_went_on &&
      std::ranges::count(report.state.states, RunState::kRunning) > 0;
  return age_us >=
         (incident.is_unexplained || is_open ? kSilenceUs : kSettlingUs);
}

void AddIncidents(const RunRow& run, const LaunchReport& report,
                  int64_t listening_us, RunEvents& events) {
  const std::vector<Incident> incidents = IncidentsOf(report);
  for (const Incident& incident : incidents) {
    const v1::Incident& described = incident.described;
    if (!IsSettled(report, incident, listening_us)) {
      events.is_final = false;
      continue;
    }
    if (TimeUtil::TimestampToMicroseconds(described.time()) <
        report.now_us - kNewsUs)
      continue;
    const bool is_hang = described.kind() == v1::FINDING_KIND_HANG;
    const std::string action = absl::StrCat(
        described.action(), " ",
        Suggest("status", WholeRun(run.model, run.name)), " says more.");
    events.notices.push_back(NoticeOf(
        run,
        {.kind = is_hang                   ? "hang"
                 : incident.others_went_on ? "lost_worker"
                                           : "failure",
         .id = incident.event,
         .message = incident.others_went_on
                        ? "The run lost a worker. " + described.message()
                        : StateInWords(report, {&incident, 1}),
         .action = action,
         .worker =
             incident.blamed.empty() ? "" : report.names[incident.blamed[0]],
         .time = described.time()},
        report.now_us));
  }
}

}  // namespace

absl::StatusOr<RunEvents> FindIncidents(Context& context, const RunRow& run,
                                        int64_t listening_us) {
  // A launcher may start the job again before its end was seen.
  constexpr size_t kAttempts = 3;
  RunEvents events;
  RETURN_IF_ERROR(context.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(const RunPulses pulses,
                     RunPulses::Read(context, transaction, run));
    for (size_t attempt = pulses.attempts();
         attempt > 0 && attempt + kAttempts > pulses.attempts(); --attempt) {
      const LaunchState state = pulses.StateOf(attempt);
      events.is_running |= state.state == RunState::kRunning;
      events.is_final &= state.is_final();
      if (state.stuck.empty() && state.deaths.empty()) continue;
      ASSIGN_OR_RETURN(const LaunchReport report,
                       pulses.Report(transaction, attempt));
      AddIncidents(run, report, listening_us, events);
    }
    return absl::OkStatus();
  }));
  return events;
}

absl::StatusOr<std::optional<Notice>> FindSlowdown(
    Context& context, const RunRow& run, std::span<const Notice> told) {
  const int64_t now_us = context.time.Now().latest_us;
  // A shift's place may move a little as steps come, so it cannot be the key.
  int64_t from_us = now_us - kNewsUs;
  int earlier = 0;
  for (const Notice& notice : told) {
    if (!notice.event.starts_with(kSlowdown)) continue;
    ++earlier;
    from_us = std::max(from_us, notice.time_us);
  }
  v1::FindShiftsRequest search;
  v1::Selector& selector = *search.mutable_selector();
  selector.set_model(run.model);
  selector.set_run(run.name);
  // An hour more, to know the pace from which the oldest news departs.
  *selector.mutable_start_time() =
      ToTimestamp(WindowStart(Level::kHour, now_us - kNewsUs) - kUsPerHour);
  ASSIGN_OR_RETURN(const v1::FindShiftsResponse shifts,
                   FindShifts(context, search));
  // Smaller shifts may have followed it.
  bool has_news = false;
  for (const v1::Shift& shift : shifts.shifts()) {
    const int64_t shift_us = TimeUtil::TimestampToMicroseconds(shift.time());
    if (!shift.is_ongoing_slowdown() || shift_us <= from_us) continue;
    // A notice stands for all that came before it, so it waits for the newest.
    if (run.activity.last_time_us - shift_us < kLeastSlowdownUs)
      return std::nullopt;
    has_news = true;
  }
  if (!has_news) return std::nullopt;

  v1::GetFindingsRequest request;
  *request.mutable_selector() = selector;
  ASSIGN_OR_RETURN(const v1::GetFindingsResponse reply,
                   GetFindings(context, request));
  for (const v1::Finding& finding : reply.findings()) {
    if (TimeUtil::TimestampToMicroseconds(finding.shift_time()) <= from_us)
      continue;
    return NoticeOf(run,
                    {kSlowdown, absl::StrCat(kSlowdown, "/", earlier + 1),
                     finding.message(), finding.action(), finding.worker(),
                     finding.shift_time()},
                    now_us);
  }
  return std::nullopt;
}

}  // namespace stepscope
