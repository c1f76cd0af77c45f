#include "core/import/kineto/nesting.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"

namespace stepscope::kineto {
namespace {

class Nester {
 public:
  explicit Nester(std::deque<Frame>& frames) : frames_(frames) {}

  void AddFrame(uint32_t index) {
    Frame& frame = frames_[index];
    const absl::int128 end_ps =
        Add(frame, {.is_frame = true, .index = index},
            /*is_range=*/frame.kind == Frame::Kind::kModulePath);
    frame.duration_ps = static_cast<int64_t>(end_ps - frame.start_ps);
  }

  // Gives its end, which is no later than its parent's.
  absl::int128 Add(const auto& event, Nested item, bool is_range) {
    if (std::exchange(lane_, event.lane) != event.lane) stack_.clear();
    while (!stack_.empty() && stack_.back().end_ps <= event.start_ps)
      stack_.pop_back();
    while (is_range && !stack_.empty() &&
           stack_.back().end_ps < event.end_ps()) {
      const Nested& open = items_[stack_.back().item];
      if (!open.is_frame || frames_[open.index].kind != Frame::Kind::kFunction)
        break;
      Frame& frame = frames_[open.index];
      frame.duration_ps = static_cast<int64_t>(event.start_ps - frame.start_ps);
      stack_.pop_back();
    }
    absl::int128 end_ps = event.end_ps();
    if (!stack_.empty()) {
      item.parent = stack_.back().item;
      end_ps = std::min(end_ps, stack_.back().end_ps);
    }
    stack_.push_back({end_ps, static_cast<uint32_t>(items_.size())});
    items_.push_back(item);
    return end_ps;
  }

  std::vector<Nested> Finish() && { return std::move(items_); }

 private:
  struct Open {
    absl::int128 end_ps;
    uint32_t item;
  };

  std::deque<Frame>& frames_;
  std::vector<Nested> items_;
  std::vector<Open> stack_;
  uint32_t lane_ = kNoIndex;
};

auto OrderOf(const auto& event) {
  return std::tuple(event.lane, event.start_ps, -event.duration_ps);
}

}  // namespace

std::vector<Nested> NestWithFrames(const CallTree& tree, Events& events) {
  const Trace& trace = events.trace;
  Nester nester(events.frames);
  uint32_t frame = 0;
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if (node.category == Category::kMarker) continue;
    while (frame < events.frames.size() &&
           OrderOf(events.frames[frame]) <= OrderOf(node))
      nester.AddFrame(frame++);
    // A collective's range may outlast many functions, which go on meanwhile.
    nester.Add(node, {.index = i},
               node.category == Category::kAnnotation &&
                   trace.ops[node.op].kind != OpKind::kCommunication);
  }
  while (frame < events.frames.size()) nester.AddFrame(frame++);
  return std::move(nester).Finish();
}

}  // namespace stepscope::kineto
