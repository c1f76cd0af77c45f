// What an event's cost is worked out from: its type, and its tensors' shapes.
#ifndef STEPSCOPE_CORE_RECORD_EVENT_SHAPES_H_
#define STEPSCOPE_CORE_RECORD_EVENT_SHAPES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/cost/graph.h"
#include "core/model/op.h"
#include "core/model/step.h"

namespace stepscope {

// An input whose shape has more dimensions counts as unknown.
inline constexpr size_t kMaxInputRank = 32;

// As its profile gives it, or else its node.
inline std::string_view TypeOf(const Event& event, const Graph& graph) {
  return event.type.empty() ? graph.TypeOf(event.name) : event.type;
}

// The outputs of an event, by OutputIndex. One with a bad slot adds
// to `bad` and leaves a gap, of unknown shape.
std::vector<Shape> ShapesOf(const Step& step, const Event& event,
                            uint32_t& bad);

// An event's output at `port`, as the input of another.
std::optional<Shape> ShapeAt(const Step& step, const Event& event, int port);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_EVENT_SHAPES_H_
