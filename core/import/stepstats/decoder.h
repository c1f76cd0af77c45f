// The wire format of StepStats. Agrees with protobuf on every valid message.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/node.h"

namespace stepscope::stepstats {

// A DeviceStepStats whose nodes are not yet decoded.
struct EncodedLane {
  LaneName name;
  std::string_view bytes;
  std::string_view part;  // The StepStats that holds `bytes`.
  PieceReader scattered;  // In place of those two: its fields after the name.
  // How many it has; if it is scattered, how many it may have.
  size_t nodes = 0;
};

// Decodes one step, whose bytes must outlive it.
class Decoder {
 public:
  explicit Decoder(const ImportLimits& limits) : limits_(limits) {}

  // Finds the lanes of `parts` that have nodes, and applies the event limit.
  absl::Status ListLanes(std::span<const std::string_view> parts);
  // The same for a StepStats in pieces. False unless it is as protobuf's
  // writers make it.
  bool ListScatteredLanes(Pieces pieces);
  const std::vector<EncodedLane>& lanes() const { return lanes_; }

  // `bytes` is a NodeExecStats inside `part`, which may be read past its end.
  using Visitor = absl::FunctionRef<absl::Status(std::string_view part,
                                                 std::string_view bytes)>;
  // Calls `visit` for each node of `lane` in order, until it gives an error.
  absl::Status ForEachNode(const EncodedLane& lane, Visitor visit);
  // Fills `node`, which is new, and tells `allocators` of its memory.
  absl::Status Decode(std::string_view part, std::string_view bytes,
                      AllocatorTracker& allocators, Node& node);
  AllocatorTracker& allocators() { return allocators_; }

 private:
  // Applies ImportLimits::max_step_items before a node is read.
  bool Admits(std::string_view node);

  ImportLimits limits_;
  std::vector<EncodedLane> lanes_;
  AllocatorTracker allocators_;
  std::deque<std::string> joined_;  // What lay in more than one piece.
  size_t tensor_items_ = 0;         // Outputs and dimensions.
  size_t safe_bytes_ = 0;           // Of nodes that cannot pass the limit.
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_
