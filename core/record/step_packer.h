#ifndef STEPSCOPE_CORE_RECORD_STEP_PACKER_H_
#define STEPSCOPE_CORE_RECORD_STEP_PACKER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/append_only.h"
#include "core/cost/graph.h"
#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/digest_table.h"
#include "core/record/packed_step.h"
#include "core/record/step_texts.h"
#include "core/record/timeline.h"

namespace stepscope {

// Turns Steps into PackedSteps. It remembers what it has seen by hash, so that
// cleaning a name, copying a shape and counting FLOPs happen once for each
// distinct case, and a repeated event costs one look-up. That memory is a
// bounded cache: results never depend on it. Use one packer for one run's
// steps, on one thread at a time.
class StepPacker {
 public:
  static constexpr size_t kDefaultMaxNameBytes = 4096;

  explicit StepPacker(size_t max_name_bytes = kDefaultMaxNameBytes)
      : texts_(max_name_bytes) {}

  // `graph` is the run's, which only grows. Completes the deferred events that
  // are new to it, so the result is good only if `step.status` then is.
  PackedStep Pack(Step& step, const Graph& graph);

  size_t memory_bytes() const { return memo_.bytes; }

  // Each new op copies names, shapes and inputs that its profile may hold only
  // once. This bounds those copies from now on. Once out of room, neither
  // the packer nor its results are any good.
  void set_name_room_bytes(size_t bytes) { name_room_bytes_ = bytes; }
  bool out_of_room() const { return name_room_bytes_ == 0; }

 private:
  // Two producers without a name, which spare branches.
  static constexpr uint32_t kNeverRead = 0;
  static constexpr uint32_t kNeverWritten = 1;
  static constexpr size_t kFirstInputs = 2;

  // Where an op with a cost rule takes one input from.
  struct Input {
    uint32_t producer = 0;  // In Memo::producers.
    int port = 0;
    std::optional<Shape> static_shape;  // For a producer without records.
  };

  // All events with one lane device, name, type and list of inputs.
  struct KnownOp {
    uint64_t name_hash = 0;  // Of name and type.
    uint32_t producer = 0;   // In Memo::producers.
    bool has_cost_rule = false;
    bool name_cut = false;
    bool name_repaired = false;
    uint32_t more_inputs_begin = 0;
    uint32_t more_inputs_end = 0;
    std::vector<Input> inputs;
  };

  struct KnownSite {
    uint32_t id = kNoIndex;  // In Memo::sites.
    uint32_t bad_outputs = 0;
    bool cost_unknown = false;
  };

  // All events of one op with the same outputs and memory. It repeats what is
  // needed of that op, so that a repeated event touches one cache line.
  struct alignas(64) KnownEvent {
    uint64_t outputs_hash = 0;
    uint64_t name_hash = 0;
    // Its site when it last came, and a hash of the inputs that it had then.
    uint64_t last_inputs_hash = 0;
    uint32_t last_site = kNoIndex;
    uint32_t op = 0;
    uint32_t producer = kNeverRead;
    std::array<uint32_t, kFirstInputs> first_inputs = {kNeverWritten,
                                                       kNeverWritten};
    // Its other inputs' producers, in Memo::more_inputs.
    uint32_t more_inputs_begin = 0;
    uint32_t more_inputs_end = 0;
    OpKind kind = OpKind::kCompute;
    Scope scope = Scope::kTablesAndReport;
  };

  // The latest event of a name, in step `step`.
  struct Producer {
    uint64_t outputs_hash = 0;
    uint32_t step = 0;
    uint32_t event = 0;
  };

  struct Memo {
    size_t graph_nodes = 0;
    size_t bytes = 0;
    AppendOnly<Op> ops;
    std::vector<KnownOp> known_ops;       // Beside `ops`.
    std::vector<uint32_t> op_last_steps;  // Likewise.
    std::vector<KnownEvent> events;
    std::vector<uint32_t> more_inputs;
    AppendOnly<Site> sites;
    std::vector<Producer> producers = {{}, {}};
    // By hash. An event is found by its contents, and by its digest too.
    absl::flat_hash_map<uint64_t, uint32_t> op_ids;
    absl::flat_hash_map<uint64_t, uint32_t> event_ids;
    DigestTable event_ids_by_digest;
    absl::flat_hash_map<uint64_t, uint32_t> producer_ids;
    absl::flat_hash_map<uint64_t, KnownSite> known_sites;
    std::shared_ptr<SiteBindings> bindings = std::make_shared<SiteBindings>();
  };

  // One event of the current step.
  struct EventState {
    uint32_t known = 0;               // In Memo::events.
    uint32_t cost_source = kNoIndex;  // The event whose shapes give its cost.
  };

  void IdentifyEvents(Step& step, const Graph& graph);
  uint32_t LearnEvent(Step& step, uint32_t index, const Graph& graph);
  uint32_t LearnOp(const Step& step, const Event& event, const Graph& graph);
  uint32_t ProducerId(std::string_view name);

  void IdentifySites(Step& step, const Graph& graph, StepRecord& record);
  uint64_t InputsHash(uint32_t cost_source) const;
  uint32_t FindSite(Step& step, uint32_t index, uint64_t inputs_hash,
                    const Graph& graph, Anomalies& anomalies);
  KnownSite LearnSite(Step& step, uint32_t index, const Graph& graph);
  std::optional<Cost> CostOf(Step& step, uint32_t index,
                             const Graph& graph) const;

  void PackAllocators(const Step& step, StepRecord& record);

  StepTexts texts_;
  size_t name_room_bytes_ = SIZE_MAX;
  uint32_t step_ = 0;  // Counts the calls of Pack.
  Memo memo_;
  Timeline timeline_;
  std::vector<uint64_t> lane_hashes_;
  std::vector<EventState> events_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_PACKER_H_
