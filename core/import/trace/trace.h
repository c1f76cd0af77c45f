// Trace: a profiler's capture of any number of steps, as a format's reader
// leaves it. Splitting it and making Steps of it is the same for all formats.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_TRACE_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_TRACE_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/model/anomalies.h"
#include "core/model/collective.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/step/step.h"

namespace stepscope {

// In a trace's StringTable. 0 is the empty string.
using StringId = uint32_t;

// Keeps each distinct string once. They may hold any bytes.
class StringTable {
 public:
  StringTable() { Intern(""); }
  // A copy's keys would view the original's strings.
  StringTable(StringTable&&) noexcept = default;
  StringTable& operator=(StringTable&&) noexcept = default;

  StringId Intern(std::string_view text);
  // Stays valid while the table lives, even if it is moved.
  std::string_view operator[](StringId id) const { return strings_[id]; }
  size_t size() const { return strings_.size(); }

 private:
  std::deque<std::string> strings_;
  absl::flat_hash_map<std::string_view, StringId> ids_;
};

// A host thread, on which spans always nest, or a device stream. All of a
// trace's host lanes are one host.
struct TraceLane {
  Side side = Side::kHost;
  // "/device:CPU:0", "/device:GPU:1", "/device:TPU:0". Device lanes with one
  // name are one accelerator.
  StringId device = 0;
  bool nests = false;  // Of a device lane.
  StringId name = 0;   // Such as "stream 7".
};

// As v1::OpRole, which describes them.
enum class OpRole : uint8_t {
  kWork = 0,
  kAnnotation = 1,
  kBackground = 2,
  kUnrecorded = 3,
  kLaunch = 4,
};

struct TraceOutput {
  auto Fields() const { return std::tie(dtype, dims, allocated_bytes); }

  int32_t dtype = 0;  // TensorFlow's DataType number; 0 when unknown.
  std::vector<int64_t> dims;
  int64_t allocated_bytes = 0;
};

// What a span ran, and what one such span used.
struct TraceOp {
  auto Fields() const {
    return std::tie(name, type, kind, role, is_eager, kernel, launch, cost,
                    memory, outputs);
  }

  StringId name = 0;
  StringId type = 0;
  OpKind kind = OpKind::kCompute;
  OpRole role = OpRole::kWork;
  bool is_eager = false;
  // Makes a span on a device lane one kernel of the op `name`. A copy has none:
  // it is an op of its own.
  StringId kernel = 0;
  KernelLaunch launch;
  // These two add up over the kernels of an execution, so give them to one.
  // Totals add nested spans' too, so give a cost to one level only.
  std::optional<Cost> cost;
  std::optional<MemoryUse> memory;
  std::vector<TraceOutput> outputs;
};

// Keeps each distinct op once.
class TraceOps {
 public:
  uint32_t Intern(const TraceOp& op);
  const TraceOp& operator[](uint32_t id) const { return ops_[id]; }
  size_t size() const { return ops_.size(); }

 private:
  std::deque<TraceOp> ops_;
  absl::flat_hash_map<uint64_t, uint32_t> ids_;  // By hash.
};

// One execution of an op, or one kernel.
struct Span {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;  // Has passed Trace::Admit.
  uint32_t lane = 0;
  uint32_t op = 0;
  // In Trace::markers, for work that runs apart from what asked for it: the
  // step of a kernel's launch. That step lasts until the span ends. Without
  // one, the span joins the step in which it starts.
  uint32_t marker = kNoIndex;
  // Kernels with one op name and device that share a number other than 0 are
  // one execution.
  uint32_t execution = 0;
  uint32_t call = 0;  // In Definitions::calls.
  // A span on a device was launched by the host's that has the same number, if
  // that is not 0.
  uint32_t launch = 0;
};

// The range that the user's program called a step. It is no op, and no span.
struct Marker {
  absl::int128 start_ps = 0;
  absl::int128 end_ps = 0;
  std::optional<int64_t> number;
  Anomalies anomalies = {};  // Those that are known to be its step's.
};

// What an allocator held from some time on.
struct MemoryLevel {
  absl::int128 time_ps = 0;
  int64_t bytes = 0;
  StringId allocator = 0;
};

// Who recorded a trace, as far as it says.
struct TraceOrigin {
  std::optional<int64_t> rank;
  std::string host;
  std::string peer_group;  // As in v1::Steps.
  // The number of ranks, if no process group has fewer. Otherwise 0.
  uint32_t only_group_size = 0;
  // A serialized v1::DeviceProperties, of the first accelerator with events.
  std::string device;
};

// What spans refer to by id. A trace has them, and so has a `steps` payload.
struct Definitions {
  StringTable strings;
  TraceOps ops;
  std::vector<TraceLane> lanes;
  std::vector<OpCall> calls = {{}};  // The first stands for none.
};

struct Trace : Definitions {
  // Whether a span or marker may last `duration_ps`. Counts the anomaly if not.
  bool Admit(absl::int128 duration_ps) {
    return AdmitDuration(duration_ps, anomalies);
  }

  uint32_t InternCall(const OpCall& call);

  // Call it once all markers are there, and before MarkerAt.
  void SortMarkers();
  // The last marker that starts no later than `time_ps`, or else the first.
  // kNoIndex if there are none.
  uint32_t MarkerAt(absl::int128 time_ps) const;
  // Whether a range, an epoch say, holds a whole step and more.
  bool EnclosesAStep(absl::int128 start_ps, absl::int128 end_ps) const;

  // In any order, but of two that are equal in time the first is the parent.
  std::deque<Span> spans;
  // Device work that was launched before the trace. It is no step's own.
  std::vector<Span> backlog;
  std::vector<Marker> markers;  // By start.
  std::deque<MemoryLevel> memory_levels;
  // By index in `spans`, which give them their times. Without any, they are
  // told from the names of the first accelerator's spans.
  absl::flat_hash_map<uint32_t, Collective> collectives;
  TraceOrigin origin;
  Anomalies anomalies;
  absl::flat_hash_map<uint64_t, uint32_t> call_ids;  // By hash.
};

// For a reader to call as it goes, with the events that it has kept so far.
absl::Status CheckTraceEvents(uint64_t events, const ImportLimits& limits);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_TRACE_H_
