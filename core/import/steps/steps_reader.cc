#include "core/import/steps/steps_reader.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string>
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
#include "core/import/trace/assemble.h"
#include "core/import/trace/span_order.h"
#include "core/import/varint.h"
#include "core/import/wire_reader.h"
#include "core/model/collective.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "stepscope/v1/steps.pb.h"

namespace stepscope {
namespace {

using Events = v1::StepEvents;

// In the order of their field numbers.
enum Column {
  kOp,
  kLane,
  kStart,
  kDuration,
  kExecution,
  kCall,
  kLaunch,
  kColumns
};
constexpr std::string_view kColumnNames[kColumns] = {
    "op", "lane", "start_ps", "duration_ps", "execution", "call", "launch"};

// kColumns for a field that is no column.
uint32_t ColumnOf(uint32_t field) {
  if (field == Events::kCallFieldNumber) return kCall;
  if (field == Events::kLaunchFieldNumber) return kLaunch;
  const uint32_t column = field - Events::kOpFieldNumber;
  return column <= kExecution ? column : kColumns;
}

// A marker's day, and a day for a kernel that outlives it, with room to spare.
constexpr int64_t kMaxStepPs = 3 * kPsPerDay;

absl::Status InEntry(std::string_view field, size_t index,
                     const absl::Status& status) {
  if (status.ok()) return status;
  return Reworded(status, absl::StrCat("steps.", field, "[", index,
                                       "]: ", status.message()));
}

// The varints of a repeated field, however they were sent.
struct PackedColumn {
  void Append(std::string_view varints) {
    size += CountVarints(varints);
    if (bytes.empty()) {
      bytes = varints;
      return;
    }
    if (joined.empty()) joined = bytes;
    bytes = joined += varints;
  }

  // Takes the next values. An empty column leaves them alone.
  absl::Status Take(std::string_view name, std::span<uint64_t> values) {
    if (size == 0) return absl::OkStatus();
    WireReader reader(bytes, bytes.substr(taken_bytes), /*max_nesting=*/0);
    for (uint64_t& value : values) value = reader.Varint();
    taken_bytes = bytes.size() - reader.rest().size();
    return reader.status(name);
  }

  std::string_view bytes;
  size_t size = 0;
  size_t taken_bytes = 0;
  std::string joined;  // Holds `bytes` if they came in several pieces.
};

// Reads one v1::StepEvents. Generated code could not stop at the limit on
// events before it had allocated them all.
class StepReader {
 public:
  // `events` counts those of the request.
  StepReader(const steps::Tables& tables, const ImportLimits& limits,
             uint64_t& events, StepHeader& step)
      : tables_(tables), limits_(limits), events_(events), step_(step) {}

  absl::Status Read(std::string_view whole, std::string_view part,
                    std::vector<Span>& own, std::vector<Span>& borrowed) {
    WireReader reader(whole, part, limits_.max_nesting);
    while (reader.Next()) RETURN_IF_ERROR(ReadField(reader));
    RETURN_IF_ERROR(reader.status("it"));
    RETURN_IF_ERROR(SetBounds());
    RETURN_IF_ERROR(CheckColumns());
    RETURN_IF_ERROR(ReadSpans(columns_[kOp].size - borrowed_, own));
    return ReadSpans(borrowed_, borrowed);
  }

 private:
  absl::Status ReadField(WireReader& reader) {
    const uint32_t column = ColumnOf(reader.tag() >> 3);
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
      case BytesTag(Events::kCollectivesFieldNumber):
        return AddCollective(reader.Bytes());
      default:
        reader.Skip();
    }
    return absl::OkStatus();
  }

  absl::Status ReadColumn(WireReader& reader, PackedColumn& column) {
    if (WireTypeOf(reader.tag()) == WireType::kBytes) {
      reader.Message([&] {
        const std::string_view varints = reader.rest();
        if (varints.empty() ||
            static_cast<uint8_t>(varints.back()) < kVarintMore)
          return column.Append(varints);
        while (!reader.rest().empty()) reader.Varint();  // To its error.
      });
    } else {
      const std::string_view rest = reader.rest();
      reader.Skip();
      if (reader.ok() && WireTypeOf(reader.tag()) == WireType::kVarint)
        column.Append(rest.substr(0, rest.size() - reader.rest().size()));
    }
    return CheckStepEvents(column.size, limits_);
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

  absl::Status AddCollective(std::string_view bytes) {
    v1::CollectiveCall call;
    if (!call.ParseFromString(bytes) ||
        !v1::CollectiveKind_IsValid(call.kind()))
      return absl::InvalidArgumentError("a collective is not valid");
    ASSIGN_OR_RETURN(
        const StringId name,
        tables_.String(call.group_string(), "a collective's group_string"));
    if (!AdmitDuration(call.duration_ps(), step_.anomalies))
      return absl::OkStatus();
    const std::string_view group = tables_.definitions().strings[name].substr(
        0, CollectiveGroup::kMaxNameBytes);
    Collective& own = step_.collectives.emplace_back(Collective{
        .kind = static_cast<CollectiveKind>(call.kind()),
        .group = {call.group_id(), call.group_size(),
                  CleanUpName(group, CollectiveGroup::kMaxNameBytes).text},
        .start_ps = call.start_ps(),
        .duration_ps = call.duration_ps()});
    if (call.has_sequence()) own.sequence = call.sequence();
    if (call.has_bytes()) own.bytes = call.bytes();
    RETURN_IF_ERROR(CheckStepEvents(step_.collectives.size(), limits_));
    return CheckTraceEvents(++events_, limits_);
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
    const size_t events = columns_[kOp].size;
    for (int column = 0; column < kColumns; ++column) {
      const size_t size = columns_[column].size;
      const bool is_optional = column == kLane || column >= kExecution;
      if (size == events || (size == 0 && is_optional)) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          kColumnNames[column], " has ", size, " values, but op has ", events));
    }
    if (borrowed_ > events) {
      return absl::InvalidArgumentError(absl::StrCat("borrowed_events is ",
                                                     borrowed_, ", but op has ",
                                                     events, " values"));
    }
    events_ += events;
    return CheckTraceEvents(events_, limits_);
  }

  // Takes the next `count` events, in blocks that stay in the nearest cache.
  absl::Status ReadSpans(size_t count, std::vector<Span>& spans) {
    constexpr size_t kBlock = 128;
    std::array<std::array<uint64_t, kBlock>, kColumns> values{};
    spans.clear();
    spans.reserve(count);
    for (size_t done = 0; done < count; done += kBlock) {
      const size_t size = std::min(count - done, kBlock);
      for (int column = 0; column < kColumns; ++column) {
        RETURN_IF_ERROR(columns_[column].Take(
            kColumnNames[column], std::span(values[column]).first(size)));
      }
      for (size_t i = 0; i < size; ++i) {
        const uint64_t op = values[kOp][i];
        const uint64_t lane = values[kLane][i];
        const auto duration_ps = static_cast<int64_t>(values[kDuration][i]);
        const uint64_t call = values[kCall][i];
        if (!tables_.Has(op, lane, call))
          return tables_.Missing(op, lane, call);
        if (!AdmitDuration(duration_ps, step_.anomalies)) continue;
        spans.emplace_back(UnZigZag(values[kStart][i]), duration_ps, lane,
                           tables_.Op(op), kNoIndex, values[kExecution][i],
                           call, values[kLaunch][i]);
      }
    }
    return absl::OkStatus();
  }

  const steps::Tables& tables_;
  const ImportLimits& limits_;
  uint64_t& events_;
  StepHeader& step_;
  std::array<PackedColumn, kColumns> columns_;
  std::optional<int64_t> begin_ps_;
  std::optional<int64_t> end_ps_;
  uint32_t borrowed_ = 0;
  absl::flat_hash_set<StringId> allocators_;
};

}  // namespace

absl::StatusOr<StepsReader> StepsReader::Open(
    std::span<const std::string_view> parts, const ImportLimits& limits) {
  std::string_view part;
  // Fields may come in any order, and each refers to those before it.
  const auto for_each =
      [&](uint32_t field, std::string_view name,
          absl::FunctionRef<absl::Status(std::string_view)> read) {
        size_t index = 0;
        for (const std::string_view each : parts) {
          part = each;
          WireReader reader(part, limits.max_nesting);
          while (reader.Next()) {
            if (reader.tag() != BytesTag(field)) {
              reader.Skip();
            } else if (const std::string_view entry = reader.Bytes();
                       reader.ok()) {
              RETURN_IF_ERROR(InEntry(name, index++, read(entry)));
            }
          }
          RETURN_IF_ERROR(reader.status("steps"));
        }
        return absl::OkStatus();
      };
  StepsReader payload;
  payload.limits_ = limits;
  steps::Tables& tables = payload.tables_;
  RETURN_IF_ERROR(for_each(v1::Steps::kStringsFieldNumber, "strings",
                           [&](auto text) { return tables.AddString(text); }));
  RETURN_IF_ERROR(for_each(v1::Steps::kLanesFieldNumber, "lanes",
                           [&](auto lane) { return tables.AddLane(lane); }));
  RETURN_IF_ERROR(for_each(v1::Steps::kOpsFieldNumber, "ops",
                           [&](auto op) { return tables.AddOp(op); }));
  RETURN_IF_ERROR(for_each(v1::Steps::kCallsFieldNumber, "calls",
                           [&](auto calls) { return tables.AddCalls(calls); }));
  tables.AddDefaultLane();
  RETURN_IF_ERROR(
      for_each(v1::Steps::kStepsFieldNumber, "steps", [&](auto step) {
        payload.steps_.push_back({part, step});
        return CheckTraceSteps(payload.steps_.size(), limits);
      }));
  RETURN_IF_ERROR(
      for_each(v1::Steps::kPeerGroupFieldNumber, "peer_group", [&](auto name) {
        payload.origin_.peer_group = name;
        return IsCleanText(name) ? absl::OkStatus()
                                 : absl::InvalidArgumentError(
                                       "it holds invalid UTF-8 or a NUL");
      }));
  RETURN_IF_ERROR(
      for_each(v1::Steps::kDeviceFieldNumber, "device", [&](auto device) {
        payload.origin_.device += device;
        return absl::OkStatus();
      }));
  if (payload.steps_.empty())
    return absl::InvalidArgumentError("steps.steps is empty");
  return payload;
}

absl::Status StepsReader::ForEachStep(SpanVisitor visit) const {
  uint64_t events = 0;
  std::vector<Span> own;
  std::vector<Span> borrowed;
  for (size_t index = 0; const auto& [part, bytes] : steps_) {
    StepHeader header;
    StepReader reader(tables_, limits_, events, header);
    RETURN_IF_ERROR(
        InEntry("steps", index++, reader.Read(part, bytes, own, borrowed)));
    RETURN_IF_ERROR(visit(header, own, borrowed));
  }
  return absl::OkStatus();
}

absl::Status StepsReader::Import(SiteTable& sites, StepVisitor visit) const {
  StepAssembler assembler(definitions(), sites);
  return ForEachStep([&](const StepHeader& header, std::vector<Span>& own,
                         std::vector<Span>& borrowed) -> absl::Status {
    SortSpans(own);
    SortSpans(borrowed);
    ASSIGN_OR_RETURN(Step step, assembler.Assemble(header, own, borrowed));
    visit(header.number, step);
    return absl::OkStatus();
  });
}

}  // namespace stepscope
