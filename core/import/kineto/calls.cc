#include "core/import/kineto/calls.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/import/kineto/forward_ops.h"
#include "core/import/kineto/frames.h"
#include "core/import/kineto/names.h"
#include "core/import/kineto/nesting.h"
#include "core/import/kineto/op_flags.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// What lies deeper counts as its ancestor.
constexpr size_t kMaxScopeBytes = 1024;

// Where in the program something runs. Its children start from there.
struct Place {
  StringId scope = 0;
  StringId source = 0;
  // Of the innermost of a hook's modules: its path, and the scope around the
  // outermost.
  StringId module_path = kNoIndex;
  StringId outside = 0;
  // The optimizer's or the loader's range. It is a scope only for their own
  // ops: an optimizer may run the whole model, through a closure.
  StringId service = 0;
  Pass pass = Pass::kUnknown;
  bool stores_gradient = false;
};

class CallFinder {
 public:
  CallFinder(const CallTree& tree, Events& events)
      : tree_(tree),
        events_(events),
        trace_(events.trace),
        items_(NestWithFrames(tree, events)),
        forward_ops_(tree, trace_),
        runs_backward_node_(trace_, RunsBackwardNode),
        is_wrapper_(trace_, IsWrapperRange),
        places_(items_.size()),
        item_of_node_(tree.size()) {}

  std::vector<uint32_t> Find() {
    std::vector<bool> is_backward(items_.size());
    for (uint32_t i = 0; i < items_.size(); ++i) {
      const Nested& item = items_[i];
      if (!item.is_frame) item_of_node_[item.index] = i;
      is_backward[i] = (item.parent != kNoIndex && is_backward[item.parent]) ||
                       (!item.is_frame && IsBackwardNode(tree_[item.index]));
    }
    const bool trains = std::ranges::count(is_backward, true) > 0;
    // The backward pass may be on an earlier lane than the ops that it needs.
    for (const bool backward : {false, true}) {
      for (uint32_t i = 0; i < items_.size(); ++i) {
        if (is_backward[i] == backward) Locate(i);
      }
    }
    // This tells the ops of a trace with frames from those of one without.
    const bool has_functions = !is_library_.empty();
    const StringId no_source =
        has_functions ? trace_.strings.Intern(kUnknownSource) : 0;
    std::vector<uint32_t> calls(tree_.size());
    for (uint32_t i = 0; i < items_.size(); ++i) {
      const auto [is_frame, index, parent] = items_[i];
      const Place& place = places_[i];
      (is_frame ? events_.frames[index].call : calls[index]) =
          trace_.InternCall({place.scope != 0 ? place.scope : place.service,
                             place.source != 0 ? place.source : no_source,
                             is_frame ? 0 : tree_[index].input_shapes,
                             place.pass != Pass::kUnknown ? place.pass
                             : trains                     ? Pass::kOther
                                                          : Pass::kForward});
    }
    return calls;
  }

 private:
  bool IsBackwardNode(const Node& node) {
    return (node.forward_thread != 0 && node.sequence != 0) ||
           runs_backward_node_[node.op];
  }

  void Locate(uint32_t i) {
    const Nested& item = items_[i];
    Place& place = places_[i];
    if (item.parent != kNoIndex) place = places_[item.parent];
    if (item.is_frame) return Enter(events_.frames[item.index], place);
    const Node& node = tree_[item.index];
    if (IsBackwardNode(node)) return EnterBackward(node, place);
    const TraceOp& op = trace_.ops[node.op];
    const bool is_range = node.category == Category::kAnnotation;
    if (op.kind == OpKind::kInput) {
      place.service = op.type;
      place.pass = Pass::kOther;
    } else if (is_range && trace_.strings[op.name].starts_with("Optimizer.")) {
      place.service = op.type;
      if (place.pass != Pass::kBackward) place.pass = Pass::kOptimizer;
    } else if (op.kind == OpKind::kCommunication) {
      if (place.pass == Pass::kUnknown) place.pass = Pass::kOther;
      // The gradient that fills one of DDP's buckets sends those of many
      // layers.
      if (place.stores_gradient) place.scope = 0;
    } else if (is_range && !is_wrapper_[node.op] &&
               !trace_.EnclosesAStep(node.start_ps, node.end_ps())) {
      place.scope = Join(place.scope, op.name);
    } else if (node.sequence != 0 && place.pass != Pass::kOther) {
      EnterModel(place);
    }
  }

  static void EnterModel(Place& place) {
    if (place.pass == Pass::kBackward) return;
    place.pass = Pass::kForward;
    place.service = 0;
  }

  void EnterBackward(const Node& node, Place& place) {
    if (const uint32_t forward = forward_ops_.Of(node); forward != kNoIndex) {
      place = places_[item_of_node_[forward]];
    } else if (node.sequence == 0 && node.lane == last_backward_.first) {
      // A weight's gradient is stored just after the node that computed it.
      place = last_backward_.second;
      place.stores_gradient = true;
    }
    place.pass = Pass::kBackward;
    place.service = 0;
    last_backward_ = {node.lane, place};
  }

  void Enter(const Frame& frame, Place& place) {
    if (frame.kind == Frame::Kind::kFunction) {
      const auto [is_library, is_new] = is_library_.try_emplace(frame.name);
      if (is_new)
        is_library->second = IsLibraryFrame(trace_.strings[frame.name]);
      if (!is_library->second) place.source = frame.name;
      return;
    }
    // Transforms of the data are modules too.
    if (place.pass != Pass::kOther) EnterModel(place);
    const bool has_path = frame.kind == Frame::Kind::kModulePath;
    if (place.module_path == kNoIndex) place.outside = place.scope;
    place.scope = has_path ? ScopeOfPath(frame.name, place)
                           : Join(place.scope, frame.name);
    if (has_path) place.module_path = frame.name;
    // Checkpointing runs a module again from within some other's backward op.
    if (place.pass != Pass::kBackward) {
      forward_scopes_[frame.name] = place.scope;
    } else if (const auto found = forward_scopes_.find(frame.name);
               found != forward_scopes_.end()) {
      place.scope = found->second;
    }
  }

  // A hook's paths are whole, and a user's range may lie between two modules.
  StringId ScopeOfPath(StringId path, const Place& place) {
    if (place.module_path == kNoIndex) return Join(place.scope, path);
    if (path == place.module_path) return place.scope;
    const std::string_view parent = trace_.strings[place.module_path];
    std::string_view rest = trace_.strings[path];
    if (parent.empty() ||
        (absl::ConsumePrefix(&rest, parent) && absl::ConsumePrefix(&rest, "/")))
      return Join(place.scope, trace_.strings.Intern(rest));
    return Join(place.outside, path);
  }

  StringId Join(StringId scope, StringId name) {
    if (name == 0) return scope;
    const auto [joined, is_new] = joined_.try_emplace({scope, name}, scope);
    StringTable& strings = trace_.strings;
    const size_t bytes = strings[scope].size() + strings[name].size();
    if (is_new && bytes < std::min(kMaxScopeBytes, scope_room_bytes_)) {
      scope_room_bytes_ -= bytes;
      joined->second = strings.Intern(
          absl::StrCat(strings[scope], scope == 0 ? "" : "/", strings[name]));
    }
    return joined->second;
  }

  const CallTree& tree_;
  Events& events_;
  Trace& trace_;
  const std::vector<Nested> items_;
  // Many short names under one long one must not take more than the trace.
  size_t scope_room_bytes_ = (4 << 20) + 32 * items_.size();
  const ForwardOps forward_ops_;
  OpFlags runs_backward_node_;
  OpFlags is_wrapper_;
  std::vector<Place> places_;  // Beside items_.
  std::vector<uint32_t> item_of_node_;
  std::pair<uint32_t, Place> last_backward_ = {kNoIndex, {}};  // With its lane.
  absl::flat_hash_map<StringId, bool> is_library_;
  absl::flat_hash_map<StringId, StringId> forward_scopes_;  // By module.
  absl::flat_hash_map<std::pair<StringId, StringId>, StringId> joined_;
};

}  // namespace

std::vector<uint32_t> FindCalls(const CallTree& tree, Events& events) {
  SortFrames(events);
  return CallFinder(tree, events).Find();
}

}  // namespace stepscope::kineto
