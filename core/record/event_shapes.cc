#include "core/record/event_shapes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/catalog.h"

namespace stepscope {

std::vector<Shape> ShapesOf(const Step& step, const Event& event,
                            uint32_t& bad) {
  // Many events may share one huge type.
  constexpr size_t kMaxTypeBytes = 4096;
  const std::string_view type = event.type.substr(0, kMaxTypeBytes);
  std::vector<Shape> shapes(event.output_count, Shape{.unknown_rank = true});
  std::vector<bool> filled(shapes.size());
  for (const Output& output : step.OutputsOf(event)) {
    const auto index = static_cast<size_t>(
        shapes.size() == 1 ? OutputIndex(type, output.slot) : output.slot);
    if (index >= shapes.size() || filled[index]) {
      ++bad;
      continue;
    }
    filled[index] = true;
    const std::span<const int64_t> dims = step.DimsOf(output);
    shapes[index] = {
        output.dtype, output.unknown_rank, {dims.begin(), dims.end()}};
  }
  return shapes;
}

std::optional<Shape> ShapeAt(const Step& step, const Event& event, int port) {
  const std::span<const Output> outputs = step.OutputsOf(event);
  if (port < 0) return std::nullopt;
  // Outputs are almost always in order, and an op may have thousands.
  const bool in_order =
      std::cmp_less(port, outputs.size()) && outputs[port].slot == port;
  constexpr size_t kMaxSearched = 1024;
  if (!in_order && outputs.size() > kMaxSearched) return std::nullopt;
  const auto output = in_order
                          ? outputs.begin() + port
                          : std::ranges::find(outputs, port, &Output::slot);
  if (output == outputs.end() || output->rank > kMaxInputRank)
    return std::nullopt;
  const std::span<const int64_t> dims = step.DimsOf(*output);
  return Shape{output->dtype, output->unknown_rank, {dims.begin(), dims.end()}};
}

}  // namespace stepscope
