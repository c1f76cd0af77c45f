#include "core/import/steps/steps_reader.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/bytes.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/import/steps/note_codes.h"
#include "core/import/steps/tables.h"
#include "core/import/wire_reader.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "stepscope/v1/steps.pb.h"

namespace stepscope {
namespace {

using Events = v1::StepEvents;

// In the order of their field numbers.
enum Column { kOp, kLane, kStart, kDuration, kExecution, kColumns };
constexpr std::string_view kColumnNames[kColumns] = {
    "op", "lane", "start_ps", "duration_ps", "execution"};

// A marker's day, and a day for a kernel that outlives it, with room to spare.
constexpr int64_t kMaxStepPs = 3 * kPsPerDay;

// Reads one v1::StepEvents. Generated code could not stop at the limit on
// events before it had allocated them all.
class StepReader {
 public:
  StepReader(const steps::Tables& tables, const ImportLimits& limits,
             Trace& trace, TraceStep& step)
      : tables_(tables), limits_(limits), trace_(trace), step_(step) {}

  absl::Status Read(std::string_view whole, std::string_view part) {
    WireReader reader(whole, part, limits_.max_nesting);
    while (reader.Next()) RETURN_IF_ERROR(ReadField(reader));
    RETURN_IF_ERROR(reader.status("it"));
    RETURN_IF_ERROR(SetBounds());
    RETURN_IF_ERROR(CheckColumns());
    return AddSpans();
  }

 private:
  absl::Status ReadField(WireReader& reader) {
    const uint32_t column = (reader.tag() >> 3) - Events::kOpFieldNumber;
    if (column < kColumns) return ReadColumn(reader, columns_[column]);
    switch (reader.tag()) {
      case VarintTag(Events::kStepFieldNumber):
        step_.number = static_cast<int64_t>(reader.Varint());
        break;
      case VarintTag(Events::kBeginPsFieldNumber):
        begin_ps_ = static_cast<int64_t>(reader.Varint());
        break;
      case VarintTag(Events::kEndPsFieldNumber):
        end_ps_ = static_cast<int64_t>(reader.Varint());
        break;
      case VarintTag(Events::kBorrowedEventsFieldNumber):
        borrowed_ = static_cast<uint32_t>(reader.Varint());
        break;
      case BytesTag(Events::kAllocatorPeaksFieldNumber):
        return AddPeak(reader.Bytes());
      case BytesTag(Events::kNotesFieldNumber):
        return AddNote(reader.Bytes());
      default:
        reader.Skip();
    }
    return absl::OkStatus();
  }

  absl::Status ReadColumn(WireReader& reader, std::vector<uint64_t>& values) {
    if (WireTypeOf(reader.tag()) == WireType::kVarint) {
      values.push_back(reader.Varint());
    } else if (WireTypeOf(reader.tag()) == WireType::kBytes) {
      reader.Message([&] {
        // Those of the other columns are as many.
        values.reserve(columns_[kOp].size());
        while (!reader.rest().empty() &&
               values.size() <= limits_.max_step_events) {
          values.push_back(reader.Varint());
        }
      });
    } else {
      reader.Skip();
    }
    return CheckStepEvents(values.size(), limits_);
  }

  absl::Status AddPeak(std::string_view bytes) {
    v1::AllocatorPeak peak;
    if (!peak.ParseFromString(bytes) || peak.bytes() < 0)
      return absl::InvalidArgumentError("an allocator's peak is not valid");
    ASSIGN_OR_RETURN(
        const StringId name,
        tables_.String(peak.name_string(), "an allocator's name_string"));
    if (!allocators_.insert(name).second)
      return absl::InvalidArgumentError("an allocator has two peaks");
    step_.peaks.push_back({name, peak.bytes()});
    return absl::OkStatus();
  }

  // A code that is not about steps, or is newer than this server, is ignored.
  absl::Status AddNote(std::string_view bytes) {
    v1::Note note;
    if (!note.ParseFromString(bytes))
      return absl::InvalidArgumentError("a note is not valid");
    const auto* code = std::ranges::find(kAnomalyCodes, note.code());
    if (code == std::end(kAnomalyCodes)) return absl::OkStatus();
    // Counts add up over a run, and must not overflow there.
    uint64_t& count = step_.anomalies.counts[code - kAnomalyCodes];
    count += std::min<uint64_t>(note.count(), UINT32_MAX - count);
    return absl::OkStatus();
  }

  absl::Status SetBounds() {
    if (begin_ps_.has_value() != end_ps_.has_value())
      return absl::InvalidArgumentError("give begin_ps and end_ps, or neither");
    if (!begin_ps_) return absl::OkStatus();
    step_.bounds = Bounds{*begin_ps_, *end_ps_};
    const absl::int128 length_ps = absl::int128{*end_ps_} - *begin_ps_;
    if (length_ps >= 0 && length_ps <= kMaxStepPs) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "end_ps is before begin_ps, or over three days after it");
  }

  absl::Status CheckColumns() {
    const size_t events = columns_[kOp].size();
    for (const Column column : {kLane, kExecution}) {
      if (columns_[column].empty()) columns_[column].resize(events);
    }
    for (int column = 0; column < kColumns; ++column) {
      if (columns_[column].size() == events) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(kColumnNames[column], " has ", columns_[column].size(),
                       " values, but op has ", events));
    }
    if (borrowed_ > events) {
      return absl::InvalidArgumentError(absl::StrCat("borrowed_events is ",
                                                     borrowed_, ", but op has ",
                                                     events, " values"));
    }
    return CheckTraceEvents(trace_.spans.size() + events, limits_);
  }

  absl::Status AddSpans() {
    const size_t events = columns_[kOp].size();
    if (events == 0) return absl::OkStatus();
    RETURN_IF_ERROR(tables_.CheckIndexes(std::ranges::max(columns_[kOp]),
                                         std::ranges::max(columns_[kLane])));
    step_.spans.reserve(events);
    auto index = static_cast<uint32_t>(trace_.spans.size());
    for (size_t i = 0; i < events; ++i) {
      const auto duration_ps = static_cast<int64_t>(columns_[kDuration][i]);
      if (!AdmitDuration(duration_ps, step_.anomalies)) continue;
      (i < events - borrowed_ ? step_.spans : step_.borrowed)
          .push_back(index++);
      // Filled in place: copying a temporary would wait for its stores.
      Span& span = trace_.spans.emplace_back();
      span.start_ps = UnZigZag(columns_[kStart][i]);
      span.duration_ps = duration_ps;
      span.lane = static_cast<uint32_t>(columns_[kLane][i]);
      span.op = tables_.Op(columns_[kOp][i]);
      span.execution = static_cast<uint32_t>(columns_[kExecution][i]);
    }
    return absl::OkStatus();
  }

  const steps::Tables& tables_;
  const ImportLimits& limits_;
  Trace& trace_;
  TraceStep& step_;
  std::array<std::vector<uint64_t>, kColumns> columns_;
  std::optional<int64_t> begin_ps_;
  std::optional<int64_t> end_ps_;
  uint32_t borrowed_ = 0;
  absl::flat_hash_set<StringId> allocators_;
};

}  // namespace

absl::StatusOr<SplitTrace> ReadSteps(std::string_view bytes,
                                     const ImportLimits& limits) {
  // Fields may come in any order, and each refers to those before it.
  const auto for_each =
      [&](uint32_t field, std::string_view name,
          absl::FunctionRef<absl::Status(std::string_view)> read) {
        WireReader reader(bytes, limits.max_nesting);
        for (size_t index = 0; reader.Next();) {
          if (reader.tag() != BytesTag(field)) {
            reader.Skip();
            continue;
          }
          const std::string_view entry = reader.Bytes();
          if (!reader.ok()) break;
          if (const absl::Status status = read(entry); !status.ok()) {
            return Reworded(status, absl::StrCat("steps.", name, "[", index,
                                                 "]: ", status.message()));
          }
          ++index;
        }
        return reader.status("steps");
      };
  SplitTrace split;
  steps::Tables tables(split.trace);
  RETURN_IF_ERROR(for_each(v1::Steps::kStringsFieldNumber, "strings",
                           [&](auto text) { return tables.AddString(text); }));
  RETURN_IF_ERROR(for_each(v1::Steps::kLanesFieldNumber, "lanes",
                           [&](auto lane) { return tables.AddLane(lane); }));
  RETURN_IF_ERROR(for_each(v1::Steps::kOpsFieldNumber, "ops",
                           [&](auto op) { return tables.AddOp(op); }));
  tables.AddDefaultLane();
  RETURN_IF_ERROR(
      for_each(v1::Steps::kStepsFieldNumber, "steps", [&](auto step) {
        RETURN_IF_ERROR(CheckTraceSteps(split.steps.size() + 1, limits));
        return StepReader(tables, limits, split.trace,
                          split.steps.emplace_back())
            .Read(bytes, step);
      }));
  RETURN_IF_ERROR(
      for_each(v1::Steps::kPeerGroupFieldNumber, "peer_group", [&](auto name) {
        split.trace.origin.peer_group = name;
        return IsCleanText(name) ? absl::OkStatus()
                                 : absl::InvalidArgumentError(
                                       "it holds invalid UTF-8 or a NUL");
      }));
  RETURN_IF_ERROR(
      for_each(v1::Steps::kDeviceFieldNumber, "device", [&](auto device) {
        split.trace.origin.device += device;
        return absl::OkStatus();
      }));
  if (split.steps.empty())
    return absl::InvalidArgumentError("steps.steps is empty");
  return split;
}

}  // namespace stepscope
