#include "core/cost/rule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "core/cost/count.h"
#include "core/cost/node_def.h"
#include "core/model/dtype.h"
#include "core/model/op.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {
namespace {

// A longer text or list counts as absent: no rule needs one, and every
// execution of its node would read it.
constexpr size_t kMaxAttrSize = 256;

const Shape* IfKnown(const Shape& shape) {
  const bool known =
      !shape.unknown_rank &&
      std::ranges::all_of(shape.dims, [](int64_t dim) { return dim >= 0; });
  return known ? &shape : nullptr;
}

const v1::AttrValue& Attr(const v1::NodeDef* node, std::string_view name) {
  return node == nullptr ? v1::AttrValue::default_instance()
                         : AttrOf(*node, name);
}

}  // namespace

const Shape* Operands::Input(size_t index) const {
  if (index >= call_.inputs.size()) return nullptr;
  const auto& input = call_.inputs[index];
  return input ? IfKnown(*input) : nullptr;
}

const Shape* Operands::Output(size_t slot) const {
  return slot < call_.outputs.size() ? IfKnown(call_.outputs[slot]) : nullptr;
}

std::string_view Operands::Text(std::string_view attr) const {
  const std::string_view text = Attr(call_.node, attr).s();
  return text.size() <= kMaxAttrSize ? text : "";
}

std::span<const int64_t> Operands::Integers(std::string_view attr) const {
  const auto& integers = Attr(call_.node, attr).list().i();
  if (integers.empty() || std::cmp_greater(integers.size(), kMaxAttrSize))
    return {};
  return {integers.data(), static_cast<size_t>(integers.size())};
}

bool Operands::Flag(std::string_view attr, bool fallback) const {
  const v1::AttrValue& value = Attr(call_.node, attr);
  return value.has_b() ? value.b() : fallback;
}

Work Operands::Does(Count flops) const {
  Count bytes = 0;
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    if (const Shape* input = Input(i)) bytes = bytes + Bytes(input);
  }
  for (size_t i = 0; i < call_.outputs.size(); ++i) {
    if (const Shape* output = Output(i)) bytes = bytes + Bytes(output);
  }
  return {.flops = flops, .bytes = bytes};
}

Count Elements(const Shape* shape) {
  return shape == nullptr ? Count() : Count::Product(shape->dims);
}

Count Bytes(const Shape* shape) {
  return shape == nullptr ? Count()
                          : Elements(shape) * DtypeBytes(shape->dtype);
}

bool BroadcastsTo(std::span<const int64_t> from, std::span<const int64_t> to) {
  return from.size() <= to.size() &&
         std::ranges::equal(
             from, to.last(from.size()),
             [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

}  // namespace stepscope
