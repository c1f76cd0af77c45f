#include "core/import/xspace/test_space.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/import/trace/split.h"
#include "core/import/xspace/xspace.h"
#include "core/model/op.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/kernel_table.h"
#include "core/views/op_table.h"
#include "core/views/summary.h"

namespace stepscope::xspace {
namespace {

using Ids = std::map<std::string, int64_t>;

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string StatFields(uint32_t number, const TestStats& stats, Ids& labels) {
  std::string bytes;
  for (const auto& [name, value] : stats) {
    std::string stat = IntegerField(
        1, labels.try_emplace(name, std::ssize(labels) + 1).first->second);
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      stat += IntegerField(4, *integer);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      stat += BytesField(5, *text);
    } else {
      const auto bits =
          std::bit_cast<std::array<char, 8>>(std::get<double>(value));
      stat += Varint(2 << 3 | 1) + std::string(bits.begin(), bits.end());
    }
    bytes += BytesField(number, stat);
  }
  return bytes;
}

std::string MapEntry(uint32_t number, int64_t id, std::string_view name,
                     std::string_view more = "") {
  return BytesField(number,
                    IntegerField(1, id) +
                        BytesField(2, absl::StrCat(IntegerField(1, id),
                                                   BytesField(2, name), more)));
}

const v1::OpRow& FindRow(const v1::GetOpTableResponse& table, v1::Side side,
                         std::string_view name) {
  const auto found = std::ranges::find_if(table.rows(), [&](const auto& row) {
    return row.side() == side && row.name() == name;
  });
  return found == table.rows().end() ? v1::OpRow::default_instance() : *found;
}

}  // namespace

std::string IntegerField(uint32_t number, int64_t value) {
  return Varint(number << 3) + Varint(value);
}

std::string BytesField(uint32_t number, std::string_view value) {
  return absl::StrCat(Varint(number << 3 | 2), Varint(value.size()), value);
}

std::string PackedField(uint32_t number, const std::vector<int64_t>& values) {
  std::string bytes;
  for (const int64_t value : values) bytes += Varint(value);
  return BytesField(number, bytes);
}

std::string TestPlane(std::string_view name, const std::vector<TestLine>& lines,
                      const TestStats& stats) {
  Ids types;
  Ids labels;
  std::string plane = BytesField(2, name);
  std::string type_fields;
  int64_t position = 0;
  for (const TestLine& line : lines) {
    ++position;
    std::string bytes = IntegerField(1, line.id == 0 ? position : line.id) +
                        BytesField(2, line.name) + IntegerField(3, 1'000'000);
    for (const TestEvent& event : line.events) {
      const auto [type, added] =
          types.try_emplace(event.name, std::ssize(types) + 1);
      if (added) {
        type_fields += MapEntry(4, type->second, event.name,
                                StatFields(5, event.type_stats, labels));
      }
      bytes += BytesField(4, IntegerField(1, type->second) +
                                 IntegerField(2, event.start_us * kPsPerUs) +
                                 IntegerField(3, event.duration_us * kPsPerUs) +
                                 StatFields(4, event.stats, labels));
    }
    plane += BytesField(3, bytes);
  }
  plane += type_fields + StatFields(6, stats, labels);
  for (const auto& [label, id] : labels) plane += MapEntry(5, id, label);
  return BytesField(1, plane);
}

std::string TestInstruction(int64_t id, std::string_view name,
                            std::string_view opcode,
                            const std::vector<int64_t>& dims,
                            const std::vector<int64_t>& operands) {
  constexpr int kFloat = 11;
  return BytesField(1, name) + BytesField(2, opcode) +
         BytesField(3, IntegerField(2, kFloat) + PackedField(3, dims)) +
         IntegerField(35, id) + PackedField(36, operands);
}

std::string ProgramPlane(
    const std::vector<std::vector<std::string>>& computations) {
  std::string module;
  int64_t id = 0;
  for (const std::vector<std::string>& instructions : computations) {
    std::string bytes;
    for (const std::string& hlo : instructions) bytes += BytesField(2, hlo);
    module += BytesField(3, bytes + IntegerField(5, ++id));
  }
  Ids labels;
  const std::string type =
      MapEntry(4, 1, "jit_f(1)",
               StatFields(5, {{"Hlo Proto", BytesField(1, module)}}, labels));
  return BytesField(
      1, BytesField(2, "/host:metadata") + type + MapEntry(5, 1, "Hlo Proto"));
}

Imported::Imported(std::string_view bytes)
    : split(Split(ReadXSpace(bytes, {}).value(), {}).value()) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddSteps(split).Build();
  v1::GetOpTableRequest request;
  request.set_page_size(10'000);
  table = OpTable(request, aggregate, steps).value();
  v1::GetKernelTableRequest kernel_request;
  kernel_request.set_page_size(10'000);
  kernels = KernelTable(kernel_request, aggregate).value();
  CHECK(table.next_page_token().empty() && kernels.next_page_token().empty());
  summary = Summary(aggregate);
}

const v1::OpRow& Imported::HostRow(std::string_view name) const {
  return FindRow(table, v1::SIDE_HOST, name);
}

const v1::OpRow& Imported::DeviceRow(std::string_view name) const {
  return FindRow(table, v1::SIDE_DEVICE, name);
}

std::vector<std::string> Imported::Names(v1::Side side) const {
  std::vector<std::string> names;
  for (const v1::OpRow& row : table.rows()) {
    if (row.side() == side && row.name() != "IDLE") names.push_back(row.name());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<int64_t> Imported::StepTimesUs() const {
  std::vector<int64_t> times;
  for (const TraceStep& step : split.steps) {
    if (!step.bounds) continue;
    times.push_back(static_cast<int64_t>(
        (step.bounds->end_ps - step.bounds->begin_ps) / kPsPerUs));
  }
  return times;
}

}  // namespace stepscope::xspace
