#include "core/import/steps/tables.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "stepscope/v1/steps.pb.h"

namespace stepscope::steps {
namespace {

// An entry of two bytes takes some hundred in memory.
constexpr uint64_t kMaxEntries = 2'000'000;
constexpr size_t kMaxOpBytes = 1 << 20;
constexpr std::string_view kDefaultHost = "/device:CPU:0";

absl::Status OutOfRange(std::string_view field, uint64_t index, size_t size,
                        std::string_view table) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", index, ", but there are ", size, " ", table));
}

absl::StatusOr<std::optional<std::array<uint32_t, 3>>> ReadSizes(
    const google::protobuf::RepeatedField<uint32_t>& sizes,
    std::string_view field) {
  if (sizes.empty()) return std::nullopt;
  if (sizes.size() == 3) return std::array{sizes[0], sizes[1], sizes[2]};
  return absl::InvalidArgumentError(
      absl::StrCat(field, " has ", sizes.size(), " sizes, not 3"));
}

absl::Status ReadLaunch(const v1::OpDefinition& in, KernelLaunch& launch) {
  ASSIGN_OR_RETURN(launch.grid, ReadSizes(in.grid(), "grid"));
  ASSIGN_OR_RETURN(launch.block, ReadSizes(in.block(), "block"));
  if (in.has_registers_per_thread())
    launch.registers_per_thread = in.registers_per_thread();
  if (in.has_static_shared_bytes())
    launch.static_shared_bytes = in.static_shared_bytes();
  if (in.has_dynamic_shared_bytes())
    launch.dynamic_shared_bytes = in.dynamic_shared_bytes();
  return absl::OkStatus();
}

absl::Status ReadUsage(const v1::OpDefinition& in, TraceOp& op) {
  if (in.has_flops() || in.has_bytes_accessed()) {
    op.cost = Cost{in.flops(), in.bytes_accessed()};
    // A newer client may know more of them.
    if (v1::Precision_IsValid(in.precision()))
      op.cost->precision = static_cast<Precision>(in.precision());
  }
  if (in.has_allocated_bytes() || in.has_peak_bytes() ||
      in.has_temporary_bytes() || in.has_persistent_bytes()) {
    op.memory = MemoryUse{in.allocated_bytes(), in.peak_bytes(),
                          in.temporary_bytes(), in.persistent_bytes()};
  }
  int64_t least_bytes = std::min({in.allocated_bytes(), in.peak_bytes(),
                                  in.temporary_bytes(), in.persistent_bytes()});
  for (const v1::OutputDefinition& output : in.outputs()) {
    op.outputs.push_back({output.dtype(),
                          {output.dims().begin(), output.dims().end()},
                          output.allocated_bytes()});
    least_bytes = std::min(least_bytes, output.allocated_bytes());
  }
  if (least_bytes >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError("a size in bytes is negative");
}

}  // namespace

absl::Status Tables::Count(uint64_t entries) {
  entries_ += entries;
  if (entries_ <= kMaxEntries) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request passes the limit of ", kMaxEntries,
      " strings, lanes, ops, calls and outputs; send fewer steps in each"));
}

absl::Status Tables::AddString(std::string_view text) {
  if (strings_.empty() && !text.empty())
    return absl::InvalidArgumentError("the first string must be empty");
  strings_.push_back(definitions_.strings.Intern(text));
  return Count(1);
}

absl::Status Tables::AddLane(std::string_view bytes) {
  v1::Lane in;
  if (!in.ParseFromString(bytes) || !v1::Side_IsValid(in.side()))
    return absl::InvalidArgumentError("it is no valid Lane");
  TraceLane& lane = definitions_.lanes.emplace_back();
  lane.side = in.side() == v1::SIDE_DEVICE ? Side::kDevice : Side::kHost;
  lane.nests = in.nests();
  ASSIGN_OR_RETURN(lane.device, String(in.device_string(), "device_string"));
  ASSIGN_OR_RETURN(lane.name, String(in.name_string(), "name_string"));
  if (lane.device == 0 && lane.side == Side::kDevice)
    return absl::InvalidArgumentError("a device lane needs a device_string");
  if (lane.device == 0) lane.device = definitions_.strings.Intern(kDefaultHost);
  return Count(1);
}

void Tables::AddDefaultLane() {
  if (definitions_.lanes.empty())
    definitions_.lanes.push_back(
        {.device = definitions_.strings.Intern(kDefaultHost)});
}

absl::Status Tables::AddOp(std::string_view bytes) {
  if (bytes.size() > kMaxOpBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it passes the limit of ", kMaxOpBytes, " bytes"));
  }
  v1::OpDefinition in;
  if (!in.ParseFromString(bytes) || !v1::OpRole_IsValid(in.role()))
    return absl::InvalidArgumentError("it is no valid OpDefinition");
  if (!v1::OpKind_IsValid(in.kind()) || in.kind() == v1::OP_KIND_IDLE) {
    return absl::InvalidArgumentError(
        "kind must be compute, communication, copy or input");
  }
  RETURN_IF_ERROR(Count(1 + in.outputs_size()));
  TraceOp op{
      .kind = static_cast<OpKind>(std::max(in.kind() - v1::OP_KIND_COMPUTE, 0)),
      .role = static_cast<OpRole>(in.role()),
      .is_eager = in.is_eager()};
  ASSIGN_OR_RETURN(op.name, String(in.name_string(), "name_string"));
  ASSIGN_OR_RETURN(op.type, String(in.type_string(), "type_string"));
  ASSIGN_OR_RETURN(op.kernel, String(in.kernel_string(), "kernel_string"));
  RETURN_IF_ERROR(ReadLaunch(in, op.launch));
  RETURN_IF_ERROR(ReadUsage(in, op));
  ops_.push_back(definitions_.ops.Intern(op));
  return absl::OkStatus();
}

absl::Status Tables::AddCalls(std::string_view bytes) {
  // Four columns of the most entries, which bounds what parsing allocates.
  if (bytes.size() > 10 * kMaxEntries) return Count(kMaxEntries + 1);
  v1::Calls in;
  if (!in.ParseFromString(bytes))
    return absl::InvalidArgumentError("it is no valid Calls");
  const auto sizes = {in.scope_string_size(), in.source_string_size(),
                      in.input_shapes_string_size(), in.pass_size()};
  const int size = std::max(sizes);
  if (std::ranges::any_of(sizes,
                          [&](int own) { return own != 0 && own < size; }))
    return absl::InvalidArgumentError("its columns differ in length");
  RETURN_IF_ERROR(Count(size));
  std::vector<OpCall>& all = definitions_.calls;
  all.resize(all.size() + size);
  const std::span calls = std::span(all).last(size);
  for (const auto& [column, field] :
       {std::pair(&in.scope_string(), &OpCall::scope),
        std::pair(&in.source_string(), &OpCall::source),
        std::pair(&in.input_shapes_string(), &OpCall::input_shapes)}) {
    for (size_t i = 0; const uint32_t index : *column) {
      if (index >= strings_.size()) {
        RETURN_IF_ERROR(String(index, "a call's string").status());
      }
      calls[i++].*field = index == 0 ? 0 : strings_[index];
    }
  }
  // A newer client may know more passes.
  for (size_t i = 0; const int pass : in.pass()) {
    calls[i++].pass =
        pass >= 0 && pass < kPasses ? static_cast<Pass>(pass) : Pass::kOther;
  }
  return absl::OkStatus();
}

absl::StatusOr<StringId> Tables::String(uint64_t index,
                                        std::string_view field) const {
  if (index == 0) return 0;
  if (index < strings_.size()) return strings_[index];
  return OutOfRange(field, index, strings_.size(), "strings");
}

absl::Status Tables::Missing(uint64_t op, uint64_t lane, uint64_t call) const {
  if (const size_t calls = definitions_.calls.size() - 1; call > calls)
    return OutOfRange("a call", call, calls, "calls");
  if (op >= ops_.size()) return OutOfRange("an op", op, ops_.size(), "ops");
  return OutOfRange("a lane", lane, definitions_.lanes.size(), "lanes");
}

}  // namespace stepscope::steps
