#include "core/import/timeline/timeline.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/import/json/chrome_trace.h"
#include "core/import/json/value.h"
#include "core/import/limits.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

// Tags on the wire. Generated messages would refuse names that are not UTF-8.
constexpr uint64_t VarintTag(uint64_t field) { return field << 3; }
constexpr uint64_t BytesTag(uint64_t field) { return field << 3 | 2; }
constexpr uint64_t kDevStats = BytesTag(1);
constexpr uint64_t kDevice = BytesTag(1);
constexpr uint64_t kNodeStats = BytesTag(2);
constexpr uint64_t kNodeName = BytesTag(1);
constexpr uint64_t kAllStartMicros = VarintTag(2);
constexpr uint64_t kOpEndRelMicros = VarintTag(4);
constexpr uint64_t kAllEndRelMicros = VarintTag(5);
constexpr uint64_t kTimelineLabel = BytesTag(8);

struct Record {
  std::string_view name;
  std::string_view type;    // Empty when unknown.
  std::string_view kernel;  // Only ROCm builds write it.
  std::string inputs;
  int64_t start_us = 0;
  int64_t duration_us = 0;
  size_t offset = 0;
  uint32_t process = 0;
  uint32_t step = 0;
};

// One step's records, by process.
using Lanes = absl::btree_map<uint32_t, std::vector<const Record*>>;
using Names = absl::flat_hash_set<std::string_view>;

Names NamesOf(std::span<const Record* const> records) {
  Names names;
  for (const Record* record : records) names.insert(record->name);
  return names;
}

// The share of all their names that both have. `a` is not empty.
double Likeness(const Names& a, const Names& b) {
  const auto both = static_cast<double>(std::ranges::count_if(
      a, [&](std::string_view name) { return b.contains(name); }));
  return both / (static_cast<double>(a.size() + b.size()) - both);
}

std::optional<int64_t> WholeMicros(json::Value value) {
  const std::optional<absl::int128> ps = value.MicrosAsPs();
  if (!ps) return std::nullopt;
  const absl::int128 us = *ps / kPsPerUs;
  if (us != static_cast<int64_t>(us)) return std::nullopt;
  return static_cast<int64_t>(us);
}

// From "input0", "input1" and on, in whichever order they come.
std::string InputsOf(json::Value args) {
  absl::flat_hash_map<std::string_view, std::string_view> by_number;
  for (const json::Value arg : args) {
    std::string_view key = arg.key();
    if (absl::ConsumePrefix(&key, "input")) by_number[key] = arg.text();
  }
  std::string inputs;
  for (size_t i = 0;; ++i) {
    const auto input = by_number.find(absl::StrCat(i));
    if (input == by_number.end()) return inputs;
    absl::StrAppend(&inputs, i == 0 ? "" : ", ", input->second);
  }
}

void WriteBytes(uint64_t tag, std::string_view bytes, ByteWriter& out) {
  out.Uint(tag);
  out.Text(bytes);
}

void WriteRecord(const Record& record, bool is_tracer, ByteWriter& out) {
  std::string name(record.name);
  std::string label(record.kernel);
  if (is_tracer) {
    if (!record.type.empty()) absl::StrAppend(&name, ":", record.type);
  } else if (!record.type.empty() && record.name != "RecvTensor") {
    label = absl::StrCat(name, " = ", record.type, "(", record.inputs, ")");
  }
  ByteWriter node;
  WriteBytes(kNodeName, name, node);
  for (const auto [tag, value] :
       {std::pair(kAllStartMicros, record.start_us),
        std::pair(kOpEndRelMicros, record.duration_us),
        std::pair(kAllEndRelMicros, record.duration_us)}) {
    node.Uint(tag);
    node.Uint(value);
  }
  WriteBytes(kTimelineLabel, label, node);
  WriteBytes(kNodeStats, node.view(), out);
}

// A timeline draws each device of a StepStats as a process.
class Timeline {
 public:
  explicit Timeline(const ImportLimits& limits) : limits_(limits) {}

  absl::Status Add(const json::ChromeEvent& event) {
    if (event.is_span()) return AddRecord(event);
    if (event.phase != "M" || event.name != "process_name")
      return absl::OkStatus();
    const std::string_view device =
        absl::StripSuffix(event.args["name"].text(), " Compute");
    // Timelines that were joined end to end use their pids anew.
    const std::string_view old_device = devices_[ProcessOf(event.pid)];
    names_each_step_ |= !old_device.empty();
    if (!old_device.empty() && old_device != device) by_pid_.erase(event.pid);
    devices_[ProcessOf(event.pid)] = device;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Serialize() {
    if (records_.empty())
      return absl::InvalidArgumentError("the timeline has no ops");
    for (const Record& record : records_) {
      if (devices_[record.process].empty())
        return BadOp(record.offset, "a `pid` that is never named");
    }
    ASSIGN_OR_RETURN(const uint32_t count, NumberSteps());
    RETURN_IF_ERROR(CheckTraceSteps(count, limits_));
    std::vector<Lanes> steps(count);
    uint32_t last_step = count;
    for (const Record& record : records_) {
      Lanes& lanes = steps[record.step];
      // A merge keeps each step's ops together, so the times must be off.
      if (std::exchange(last_step, record.step) != record.step &&
          !lanes.empty())
        return Overlap(record);
      lanes[record.process].push_back(&record);
    }
    if (count > 1 && !names_each_step_) RETURN_IF_ERROR(MatchDevices(steps));
    std::vector<std::string> serialized;
    for (const Lanes& lanes : steps) {
      ASSIGN_OR_RETURN(serialized.emplace_back(), SerializeStep(lanes));
    }
    return serialized;
  }

 private:
  static absl::Status BadOp(size_t offset, std::string_view fault) {
    return absl::InvalidArgumentError(
        absl::StrCat("the op at byte ", offset, " has ", fault));
  }

  static absl::Status BadMerge(std::string_view fault) {
    return absl::InvalidArgumentError(
        absl::StrCat("the timeline merges several steps, ", fault,
                     "; push each step's own timeline"));
  }

  static absl::Status Overlap(const Record& record) {
    return BadMerge(absl::StrCat("which overlap, so the op at byte ",
                                 record.offset, " may be of either"));
  }

  absl::Status AddRecord(const json::ChromeEvent& event) {
    RETURN_IF_ERROR(CheckTraceEvents(records_.size() + 1, limits_));
    const std::optional<int64_t> start_us = WholeMicros(event.start_us);
    const std::optional<int64_t> duration_us = WholeMicros(event.duration_us);
    if (!start_us) return BadOp(event.offset, "no usable `ts`");
    if (!duration_us) return BadOp(event.offset, "no usable `dur`");
    const json::Value name = event.args["name"];
    const json::Value op = event.args["op"];
    const std::string_view type = op.exists() ? op.text() : event.name;
    records_.push_back({.name = name.exists() ? name.text() : event.name,
                        .type = type == "unknown" ? "" : type,
                        .kernel = event.args["kernel"].text(),
                        .inputs = InputsOf(event.args),
                        .start_us = *start_us,
                        .duration_us = *duration_us,
                        .offset = event.offset,
                        .process = ProcessOf(event.pid)});
    return absl::OkStatus();
  }

  uint32_t ProcessOf(std::string_view pid) {
    const auto [process, added] = by_pid_.try_emplace(pid, devices_.size());
    if (added) devices_.emplace_back();
    return process->second;
  }

  // Each run of a graph begins with _SOURCE on each of its devices. So does a
  // function, such as a loop's body, but the op that calls it is then running.
  // Gives the number of steps.
  absl::StatusOr<uint32_t> NumberSteps() {
    std::vector<Record*> by_start;
    by_start.reserve(records_.size());
    for (Record& record : records_) by_start.push_back(&record);
    std::ranges::stable_sort(by_start, [](const Record* a, const Record* b) {
      return std::tie(a->start_us, b->duration_us) <
             std::tie(b->start_us, a->duration_us);
    });
    const std::vector<stepstats::LaneName> lanes(devices_.begin(),
                                                 devices_.end());
    uint32_t step = 0;
    Names begun;  // The devices that this step has begun on.
    absl::int128 busy_until_us = absl::Int128Min();
    absl::flat_hash_map<std::string_view, absl::int128> calls_until_us;
    for (Record* record : by_start) {
      const stepstats::LaneName& lane = lanes[record->process];
      // By task, since each has a clock of its own.
      absl::int128& call_until_us =
          calls_until_us.try_emplace(lane.task, absl::Int128Min())
              .first->second;
      const absl::int128 end_us =
          absl::int128{record->start_us} + record->duration_us;
      if (record->name != "_SOURCE") {
        if (lane.role == stepstats::LaneRole::kExecutor)
          call_until_us = std::max(call_until_us, end_us);
      } else if (!begun.insert(lane.text).second &&
                 call_until_us <= record->start_us) {
        if (busy_until_us > record->start_us) return Overlap(*record);
        ++step;
        begun = {lane.text};
      }
      record->step = step;
      busy_until_us = std::max(busy_until_us, end_us);
    }
    return step + 1;
  }

  // The usual merge keeps only the first step's names for its pids, though
  // TensorFlow numbers the devices anew in each step. Their ops tell them
  // apart.
  absl::Status MatchDevices(std::vector<Lanes>& steps) const {
    absl::Status ambiguous =
        BadMerge("and does not say which device ran what in the later ones");
    // Each lane is held against each device.
    constexpr size_t kMaxDevices = 256;
    const Lanes& first = steps[records_.front().step];
    if (first.size() > kMaxDevices) return ambiguous;
    absl::btree_map<uint32_t, Names> known;
    for (const auto& [process, records] : first)
      known[process] = NamesOf(records);
    for (Lanes& lanes : steps) {
      // The most alike come first, and of those a lane's own pid.
      std::vector<std::tuple<double, bool, uint32_t, uint32_t>> pairs;
      for (const auto& [process, records] : lanes) {
        const Names names = NamesOf(records);
        if (!known.contains(process))
          pairs.emplace_back(0, false, process, process);
        for (const auto& [other, other_names] : known) {
          const double likeness = Likeness(names, other_names);
          if (likeness > 0.5 || other == process)
            pairs.emplace_back(-likeness, other != process, process, other);
        }
      }
      std::ranges::sort(pairs);
      Lanes matched;
      for (const auto& [order, moves, process, other] : pairs) {
        if (lanes.contains(process) && !matched.contains(other))
          matched[other] = std::move(lanes.extract(process).mapped());
      }
      if (!lanes.empty()) return ambiguous;
      lanes = std::move(matched);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> SerializeStep(const Lanes& lanes) const {
    ByteWriter step;
    uint64_t events = 0;
    for (const auto& [process, records] : lanes) {
      events += records.size();
      RETURN_IF_ERROR(CheckStepEvents(events, limits_));
      const std::string_view device = devices_[process];
      const bool is_tracer = absl::StrContains(device, "/stream:") ||
                             absl::StrContains(device, "/memcpy");
      ByteWriter lane;
      WriteBytes(kDevice, device, lane);
      for (const Record* record : records)
        WriteRecord(*record, is_tracer, lane);
      WriteBytes(kDevStats, lane.view(), step);
    }
    return std::string(step.view());
  }

  const ImportLimits limits_;
  std::deque<Record> records_;
  std::vector<std::string_view> devices_;  // By process.
  absl::flat_hash_map<std::string_view, uint32_t> by_pid_;
  bool names_each_step_ = false;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> TimelineToStepStats(
    std::string json, const ImportLimits& limits, Anomalies* repairs) {
  Timeline timeline(limits);
  Anomalies anomalies;
  RETURN_IF_ERROR(json::ReadChromeTrace(
      json, limits, anomalies,
      [&](const json::ChromeEvent& event) { return timeline.Add(event); }));
  if (repairs != nullptr) {
    *repairs = anomalies;
  } else if (anomalies[Anomaly::kJsonUnclosed] > 0) {
    return absl::InvalidArgumentError("the timeline lacks its closing ']'");
  }
  return timeline.Serialize();
}

}  // namespace stepscope
