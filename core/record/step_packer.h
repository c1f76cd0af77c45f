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
#include "absl/container/flat_hash_set.h"
#include "core/base/append_only.h"
#include "core/cost/graph.h"
#include "core/model/op.h"
#include "core/model/step.h"
#include "core/record/digest_table.h"
#include "core/record/packed_step.h"
#include "core/record/packing_room.h"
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

  // Bounds the steps from now on, which must be bound in order and to one
  // catalog that holds `max_ops` at most. Once the room is spent, neither the
  // packer nor its results are any good.
  void StartRequest(PackingRoom room, uint32_t max_ops);
  const PackingRoom& room() const { return room_; }

  size_t memory_bytes() const;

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
    bool has_cost_rule = false;
    bool name_cut = false;
    bool name_repaired = false;
    bool is_stand_in = false;  // For surplus ops: see SurplusSample.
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

  size_t MemoBytes() const { return earlier_memo_bytes_ + room_.kept_bytes(); }
  const KnownOp& OpOf(uint32_t index) const {
    return memo_.known_ops[memo_.events[events_[index].known].op];
  }

  void IdentifyEvents(Step& step, const Graph& graph);
  uint32_t LearnEvent(Step& step, uint32_t index, const Graph& graph);
  uint32_t AddEvent(uint64_t hash, const Event& event, uint32_t op_id,
                    uint64_t outputs_hash);
  uint32_t StandInFor(const Step& step, const Event& event,
                      uint64_t outputs_hash);
  uint32_t LearnOp(const Step& step, const Event& event, const Graph& graph);
  Op DescribeOp(const Step& step, const Event& event, KnownOp& known);
  void FindInputs(const Event& event, const Graph& graph, KnownOp& known);
  uint32_t AddOp(Op op, KnownOp known);
  uint32_t ProducerId(std::string_view name);

  void IdentifySites(Step& step, const Graph& graph, StepRecord& record);
  uint64_t InputsHash(uint32_t cost_source) const;
  uint32_t FindSite(Step& step, uint32_t index, uint64_t inputs_hash,
                    const Graph& graph, Anomalies& anomalies);
  uint32_t FindSurplusSite(Step& step, uint32_t index, const Graph& graph,
                           Anomalies& anomalies);
  // Returns whether there were any.
  static bool CountFaults(Scope scope, const KnownOp& op, const KnownSite& site,
                          Anomalies& anomalies);
  Site DescribeSite(Step& step, uint32_t index, const Graph& graph,
                    KnownSite& known);
  uint32_t AddSite(Site site);
  std::optional<Cost> CostOf(Step& step, uint32_t index, const KnownOp& known,
                             const Graph& graph);

  void PackAllocators(const Step& step, StepRecord& record);

  StepTexts texts_;
  uint32_t step_ = 0;  // Counts the calls of Pack.
  Memo memo_;
  // With what `room_` counts as kept, the size of `memo_`.
  ptrdiff_t earlier_memo_bytes_ = 0;

  // Of the current request.
  PackingRoom room_;
  uint32_t max_ops_ = UINT32_MAX;
  // The ops that it brought, outside the tables and in them.
  std::array<absl::flat_hash_set<uint64_t>, 2> new_ops_;

  // Of the current step.
  Timeline timeline_;
  std::vector<uint64_t> lane_hashes_;
  std::vector<EventState> events_;
  std::vector<SurplusSample> surplus_;
  absl::flat_hash_set<uint64_t> surplus_ops_;
  uint64_t surplus_op_set_hash_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_PACKER_H_
