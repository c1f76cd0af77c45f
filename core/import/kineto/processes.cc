#include "core/import/kineto/processes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/value.h"
#include "core/import/kineto/event_reader.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/header.h"
#include "core/import/kineto/names.h"
#include "core/import/limits.h"
#include "core/import/trace/step_marker.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "re2/re2.h"

namespace stepscope::kineto {
namespace {

constexpr size_t kMaxProcesses = 4096;

bool IsNumber(std::string_view pid) {
  return !pid.empty() && absl::ascii_isdigit(pid.front());
}

// "TP01" of the pid "[TP01] 500", and "rank 1" of "rank 1 GPU 0".
std::string_view LabelIn(std::string_view pid) {
  static const LazyRE2 kLabel = {R"((?i)^\[([^\]]+)\]|(rank[-_=:. ]?\d+))"};
  std::string_view bracketed;
  std::string_view rank;
  if (!std::ranges::all_of(pid, absl::ascii_isdigit))
    RE2::PartialMatch(pid, *kLabel, &bracketed, &rank);
  return rank.empty() ? bracketed : rank;
}

absl::Status Mixture(std::string_view unknown) {
  return absl::InvalidArgumentError(
      absl::StrCat("the trace mixes several processes, and does not say ",
                   unknown, "; push the ranks' own files"));
}

// One process is never in two steps of one number at once.
bool HasTwinMarkers(const Trace& trace) {
  absl::flat_hash_map<int64_t, const Marker*> by_number;
  return std::ranges::any_of(trace.markers, [&](const Marker& marker) {
    if (!marker.number) return false;
    const auto [twin, is_new] = by_number.try_emplace(*marker.number, &marker);
    return !is_new && marker.start_ps < twin->second->end_ps &&
           twin->second->start_ps < marker.end_ps;
  });
}

class Processes {
 public:
  Processes(const StepMarker& step_marker, const ImportLimits& limits)
      : step_marker_(step_marker),
        // Frames leave most of the room to ops.
        max_frames_(std::min(limits.max_step_events, limits.max_trace_events) /
                    4),
        current_(&all_.emplace_back(max_frames_)) {}

  absl::Status Add(const json::ChromeEvent& event) {
    const bool is_memory = !event.is_span() && event.name == "[memory]";
    if (!event.is_span() && !is_memory) return absl::OkStatus();
    const Category category = is_memory ? Category::kCall : Classify(event);
    ASSIGN_OR_RETURN(Process * process, Select(event, category));
    EventReader& reader = process->reader;
    kept_ -= reader.kept();
    is_memory ? reader.AddMemory(event) : reader.AddSpan(event, category);
    kept_ += reader.kept();
    return absl::OkStatus();
  }

  uint64_t kept() const { return kept_; }

  absl::StatusOr<std::deque<Events>> Finish(const Header& header,
                                            Anomalies of_file) && {
    const bool has_ops = std::ranges::any_of(
        all_, [](const Process& process) { return process.reader.has_ops(); });
    const auto is_worker = [&](const Process& process) {
      const EventReader& reader = process.reader;
      return reader.has_ops() ||
             (reader.has_ranges() && (reader.has_markers() || !has_ops));
    };
    const auto workers = std::ranges::count_if(all_, is_worker);
    const bool one_lacks_kernels = std::ranges::any_of(
        all_,
        [](const Process& process) { return process.reader.lacks_kernels(); });
    if (workers > 1 && has_unlabelled_device_ &&
        (are_interleaved_ || one_lacks_kernels))
      return Mixture("which of them each device event belongs to");
    std::deque<Events> result;
    std::vector<Marker> stray_markers;
    for (Process& process : all_) {
      const bool has_work = is_worker(process);
      TraceOrigin origin =
          header.Origin(process.reader.first_device().value_or(0));
      Events events = std::move(process.reader).Finish();
      if (!has_work) {
        of_file.Merge(events.trace.anomalies);
        of_file[Anomaly::kRuntimeEventsSkipped] +=
            events.host.size() - events.trace.markers.size();
        std::ranges::move(events.trace.markers,
                          std::back_inserter(stray_markers));
        continue;
      }
      if (HasTwinMarkers(events.trace))
        return Mixture("which is which, since they share a pid");
      if (workers > 1) origin = {.device = std::move(origin.device)};
      if (!origin.rank) Name(process, workers > 1, origin);
      events.trace.origin = std::move(origin);
      result.push_back(std::move(events));
    }
    if (result.empty()) result.emplace_back();
    Trace& last = result.back().trace;
    // Markers that were added by hand may have any pid.
    if (workers == 1 && last.markers.empty())
      last.markers = std::move(stray_markers);
    last.anomalies.Merge(of_file);
    return result;
  }

 private:
  struct Process {
    explicit Process(size_t max_frames) : reader(max_frames) {}

    std::optional<std::string> key;  // Its label, or else its pid.
    bool is_labelled = false;
    EventReader reader;
  };

  Category Classify(const json::ChromeEvent& event) {
    const Category category =
        CategoryOf(event.category, event.name, IsOnDevice(event));
    if (step_marker_.empty() ||
        (category > Category::kOp && category != Category::kFrame)) {
      return category;
    }
    const auto [marks, is_new] = marks_.try_emplace(event.name);
    if (is_new) marks->second = step_marker_.Matches(event.name);
    if (marks->second) return Category::kMarker;
    return category == Category::kMarker ? Category::kSkipped : category;
  }

  // Kineto gives each device a pid of its own.
  bool IsOnDevice(const json::ChromeEvent& event) const {
    if (event.pid == host_pid_) return false;
    return event.args["stream"].exists() || event.args["device"].exists() ||
           (IsNumber(event.pid) && !host_pid_.empty());
  }

  // The process of `event`. Where nothing names it, that is the process of the
  // op before, as in traces that were joined end to end.
  absl::StatusOr<Process*> Select(const json::ChromeEvent& event,
                                  Category category) {
    if (category > Category::kFrame) return current_;
    const bool is_op = category <= Category::kOp;
    if (is_op && host_pid_ != event.pid) host_pid_ = event.pid;
    // A merger tags every event, whereas an op's argument may be called so too.
    if (!is_tagged_) is_tagged_ = event.args["rank"].exists();
    std::string_view key = *is_tagged_ ? event.args["rank"].text() : "";
    if (key.empty()) key = LabelOf(event.pid);
    const bool is_labelled = !key.empty();
    if (!is_labelled) {
      // A merger may have given all of a rank's events one pid.
      if (category > Category::kCall && current_->key != event.pid &&
          !(are_interleaved_ && by_key_.contains(event.pid))) {
        has_unlabelled_device_ |= category < Category::kOverhead;
        return current_;
      }
      key = event.pid;
    }
    if (key.empty() || current_->key == key) return current_;

    const auto known = by_key_.find(key);
    if (known == by_key_.end() && !is_labelled && !is_op) return current_;
    // Frames say nothing of whose turn it is.
    if (category == Category::kFrame)
      return known == by_key_.end() ? current_ : known->second;
    Process* process = known == by_key_.end() ? nullptr : known->second;
    if (process == nullptr) {
      if (all_.size() == kMaxProcesses) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the trace holds more than ", kMaxProcesses, " processes"));
      }
      process = current_->key ? &all_.emplace_back(max_frames_) : current_;
      process->key = key;
      process->is_labelled = is_labelled;
      by_key_[key] = process;
    }
    if (category >= Category::kOp || is_labelled) {
      are_interleaved_ |= process != current_ && process->reader.has_ops();
      current_ = process;
    }
    return process;
  }

  std::string_view LabelOf(std::string_view pid) {
    if (pid != labelled_pid_.first)
      labelled_pid_ = std::pair(pid, LabelIn(pid));
    return labelled_pid_.second;
  }

  // A label with one number gives the rank. "TP00-PP01" stands for itself.
  static void Name(const Process& process, bool has_others,
                   TraceOrigin& origin) {
    static const LazyRE2 kRank = {R"(\D*(\d{1,9}))"};
    const std::string key = process.key.value_or("").substr(0, 64);
    if (int64_t rank = 0;
        process.is_labelled && RE2::FullMatch(key, *kRank, &rank)) {
      origin.rank = rank;
    } else if (has_others) {
      origin.host = absl::StrCat(process.is_labelled ? "" : "process-", key);
    }
  }

  const StepMarker& step_marker_;
  const size_t max_frames_;
  absl::flat_hash_map<std::string, bool> marks_;  // By name.
  std::deque<Process> all_;
  Process* current_;
  absl::flat_hash_map<std::string, Process*> by_key_;
  uint64_t kept_ = 0;
  std::string host_pid_;  // Of the last op.
  std::pair<std::string, std::string> labelled_pid_;
  std::optional<bool> is_tagged_;
  bool are_interleaved_ = false;
  bool has_unlabelled_device_ = false;
};

}  // namespace

absl::StatusOr<std::deque<Events>> ReadProcesses(std::string json,
                                                 const ImportLimits& limits,
                                                 const StepMarker& step_marker,
                                                 const MoreText& more) {
  // A parameter may live to the end of the caller's statement; a local cannot.
  std::string text = std::move(json);
  Processes processes(step_marker, limits);
  Header header;
  Anomalies anomalies;
  RETURN_IF_ERROR(json::ReadChromeTrace(
      text, limits, anomalies,
      [&](const json::ChromeEvent& event) {
        RETURN_IF_ERROR(processes.Add(event));
        return CheckTraceEvents(processes.kept(), limits);
      },
      [&](json::Value member) { header.Add(member); }, more));
  return std::move(processes).Finish(header, anomalies);
}

}  // namespace stepscope::kineto
