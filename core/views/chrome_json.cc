#include "core/views/chrome_json.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/model/scope.h"
#include "core/views/aggregate.h"
#include "core/views/timeline_rows.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/wrappers.pb.h"

namespace stepscope {
namespace {

using Event = TimelineRows::Event;

std::string Quote(std::string_view text) {
  google::protobuf::StringValue value;
  value.set_value(text);
  std::string json;
  std::ignore = google::protobuf::json::MessageToJsonString(value, &json);
  return json;
}

void AppendMicros(int64_t time_ns, std::string& json) {
  absl::StrAppend(&json, time_ns / 1000, ".",
                  absl::Dec(time_ns % 1000, absl::kZeroPad3));
}

std::string_view CategoryOf(const Op& op) {
  constexpr std::string_view kKinds[kOpKinds] = {"compute", "communication",
                                                 "copy", "input"};
  if (IsInterpreted(op.type)) return op.type == kModuleOp ? "module" : "python";
  return kKinds[static_cast<size_t>(op.kind)];
}

class WorkerWriter {
 public:
  WorkerWriter(std::string_view worker, const StepRecord& record,
               const Catalog& catalog, const Graph& graph,
               TimelineRows timeline, const ChromeCursor& first)
      : worker_(worker),
        record_(record),
        catalog_(catalog),
        graph_(graph),
        timeline_(std::move(timeline)),
        first_(first) {
    std::string last;
    for (const TimelineRows::Row& row : timeline_.rows) {
      std::string name = ProcessName(record_.layout.lanes[row.lane]);
      if (name != last) ++processes_;
      last = std::move(name);
      pids_.push_back(first_.processes + processes_);
    }
  }

  size_t items() const { return pids_.size() + 2 * timeline_.events.size(); }
  ChromeCursor Next() const {
    return {first_.worker + 1, 0, first_.processes + processes_,
            static_cast<uint32_t>(first_.threads + pids_.size())};
  }

  void Append(size_t item, std::string& json) {
    if (item < pids_.size()) return AppendRow(item, json);
    item -= pids_.size();
    const size_t events = timeline_.events.size();
    if (item < events) return AppendEvent(timeline_.events[item], json);
    AppendArrow(item - events, json);
  }

 private:
  std::string ProcessName(const Layout::Lane& lane) const {
    return absl::StrCat(
        worker_, " ",
        lane.side == Side::kHost ? "host" : catalog_.text(lane.device));
  }
  uint32_t TidOf(uint32_t row) const { return first_.threads + row + 1; }

  // Begins an event, and leaves it open.
  void Open(std::string_view phase, uint32_t row, std::string& json) const {
    absl::StrAppend(&json, ",\n{\"ph\":\"", phase, R"(","pid":)", pids_[row],
                    R"(,"tid":)", TidOf(row));
  }
  void Open(std::string_view phase, const Event& event,
            std::string& json) const {
    Open(phase, event.row, json);
    json += R"(,"ts":)";
    AppendMicros(event.start_ns, json);
  }

  void AppendRow(uint32_t row, std::string& json) {
    const auto add = [&](std::string_view name, const auto&... args) {
      Open("M", row, json);
      absl::StrAppend(&json, R"(,"name":")", name, R"(","args":{)", args...,
                      "}}");
    };
    const auto [index, overflow] = timeline_.rows[row];
    const Layout::Lane& lane = record_.layout.lanes[index];
    if (row == 0 || pids_[row] != pids_[row - 1]) {
      add("process_name", R"("name":)", Quote(ProcessName(lane)),
          R"(,"worker":)", Quote(worker_), R"(,"side":)",
          lane.side == Side::kHost ? R"("host")" : R"("device")");
      add("process_sort_index", R"("sort_index":)", pids_[row]);
    }
    std::string name(catalog_.text(lane.name));
    if (name.empty())
      name =
          absl::StrCat(lane.side == Side::kHost ? "thread " : "stream ", index);
    if (overflow > 0) absl::StrAppend(&name, " (", overflow + 1, ")");
    add("thread_name", R"("name":)", Quote(name));
    add("thread_sort_index", R"("sort_index":)", TidOf(row));
  }

  const Variant& VariantOf(const Event& event) const {
    return record_.VariantOf(record_.samples[event.sample], catalog_);
  }

  void AppendEvent(const Event& event, std::string& json) {
    Open("X", event, json);
    json += R"(,"dur":)";
    AppendMicros(event.end_ns - event.start_ns, json);
    const Variant& variant = VariantOf(event);
    // A kernel is where its launch is.
    const CallId call =
        variant.call == kNoCall && event.launcher != TimelineRows::kNone
            ? VariantOf(timeline_.events[event.launcher]).call
            : variant.call;
    std::string& ending = endings_[{variant.op, call}];
    if (ending.empty()) ending = EndingOf(catalog_.op(variant.op), call);
    json += ending;
  }

  std::string EndingOf(const Op& op, CallId id) {
    OpCall call;
    if (id != kNoCall) call = static_cast<const OpCall&>(catalog_.call(id));
    const auto [scope, pass] =
        call.is_located()
            ? ScopeAndPass{std::string(catalog_.text(call.scope)), call.pass}
            : LocateByName(op.name, TypeOf(op, graph_), op.kind);
    std::string_view name = op.kernel.empty() ? op.name : op.kernel;
    if (op.type == kModuleOp && !scope.empty()) name = scope;
    std::string args;
    const auto add = [&](std::string_view key, std::string_view value) {
      if (value.empty() || value == kUnknownSource) return;
      absl::StrAppend(&args, args.empty() ? "\"" : ",\"", key,
                      "\":", Quoted(value));
    };
    if (name != op.name) add("op", op.name);
    add("scope", scope);
    if (pass != Pass::kOther && pass != Pass::kUnknown)
      add("pass", PassName(pass));
    add("source", catalog_.text(call.source));
    add("input_shapes", catalog_.text(call.input_shapes));
    return absl::StrCat(R"(,"name":)", Quoted(name), R"(,"cat":")",
                        CategoryOf(op), R"(","args":{)", args, "}}");
  }

  // Many events share each text.
  const std::string& Quoted(std::string_view text) {
    const auto [quoted, is_new] = quoted_.try_emplace(text);
    if (is_new) quoted->second = Quote(text);
    return quoted->second;
  }

  void AppendArrow(size_t index, std::string& json) const {
    const Event& to = timeline_.events[index];
    if (to.launcher == TimelineRows::kNone) return;
    const Event& from = timeline_.events[to.launcher];
    // A viewer finds an arrow's ends by time, and takes none that runs
    // backwards.
    if (from.start_ns >= to.start_ns || from.start_ns == from.end_ns ||
        to.start_ns == to.end_ns)
      return;
    const std::string rest =
        absl::StrCat(R"(,"name":"launch","cat":"launch","id":)",
                     (uint64_t{first_.worker} << 32) + index + 1);
    Open("s", from, json);
    absl::StrAppend(&json, rest, "}");
    Open("f", to, json);
    absl::StrAppend(&json, rest, R"(,"bp":"e"})");
  }

  const std::string_view worker_;
  const StepRecord& record_;
  const Catalog& catalog_;
  const Graph& graph_;
  const TimelineRows timeline_;
  const ChromeCursor first_;
  std::vector<uint32_t> pids_;  // By row.
  uint32_t processes_ = 0;
  absl::flat_hash_map<std::pair<OpId, CallId>, std::string> endings_;
  absl::flat_hash_map<std::string, std::string> quoted_;
};

}  // namespace

std::string ChromeHead(std::string_view model, std::string_view run,
                       std::optional<int64_t> step) {
  // Every later event begins with a comma, so one comes first.
  return absl::StrCat(
      R"({"displayTimeUnit":"ms","otherData":{"model":)", Quote(model),
      R"(,"run":)", Quote(run), step ? absl::StrCat(R"(,"step":)", *step) : "",
      "},\"traceEvents\":[\n",
      R"({"ph":"M","pid":1,"tid":1,"name":"process_sort_index","args":{"sort_index":1}})");
}

absl::Status AppendChromeItems(std::string_view worker,
                               const StepRecord& record, const Catalog& catalog,
                               const Graph& graph, int64_t start_ns,
                               size_t max_bytes, ChromeCursor& cursor,
                               std::string& json) {
  ASSIGN_OR_RETURN(TimelineRows timeline, TimelineRows::Of(record, catalog));
  for (Event& event : timeline.events) {
    event.start_ns += start_ns;
    event.end_ns += start_ns;
  }
  WorkerWriter writer(worker, record, catalog, graph, std::move(timeline),
                      cursor);
  for (; cursor.item < writer.items(); ++cursor.item) {
    if (json.size() >= max_bytes) return absl::OkStatus();
    writer.Append(cursor.item, json);
  }
  cursor = writer.Next();
  return absl::OkStatus();
}

}  // namespace stepscope
