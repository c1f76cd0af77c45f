// Reads the host's threads: TensorFlow's ops, XLA's ops on a CPU, and what they
// say about steps, launches and memory.
#ifndef STEPSCOPE_CORE_IMPORT_XSPACE_HOST_H_
#define STEPSCOPE_CORE_IMPORT_XSPACE_HOST_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/allocations.h"
#include "core/import/xspace/async_ends.h"
#include "core/import/xspace/causes.h"
#include "core/import/xspace/context.h"
#include "core/import/xspace/costs.h"
#include "core/import/xspace/identities.h"
#include "core/import/xspace/markers.h"
#include "core/import/xspace/nesting.h"
#include "core/import/xspace/programs.h"
#include "core/import/xspace/runs.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {

// The host's call that put a kernel or a copy on a GPU's stream.
struct Launch {
  absl::int128 asked_ps = 0;  // When the user's program asked for it.
  absl::int128 call_ps = 0;
  TextId call = 0;  // Such as "hipMemcpyDtoDAsync".
  bool is_eager = false;
  // The op that made the call, if any.
  uint32_t op = kNoIndex;
  StringId op_name = 0;
  Tensors tensors;
};

// Call these in the order in which they are declared.
class Host {
 public:
  explicit Host(Context& context)
      : context_(context), runs_(context.texts), allocations_(context) {}

  absl::Status Read(const Plane& plane);
  // Finishes the context's causes, and gives it the host's step markers.
  void Connect();
  // The op that made the call loses its cost, which is now the device's.
  std::optional<Launch> ClaimLaunch(std::optional<int64_t> correlation);
  // Needs the context's markers finished.
  void AddSpans();
  // When the calls were made that launch a kernel, and that none has claimed.
  std::vector<absl::int128> UnclaimedLaunches();

 private:
  struct HostOp {
    absl::int128 end_ps() const { return start_ps + duration_ps; }

    absl::int128 start_ps = 0;
    int64_t duration_ps = 0;
    const Instruction* instruction = nullptr;
    std::optional<int64_t> run;  // Of an XLA instruction. 0 when unknown.
    uint32_t thread = 0;
    Identity identity;
    TextId inputs = 0;
    TextId equation = 0;
    uint32_t link = kNoIndex;  // In links_, if it may outlast its event.
    bool has_own_row = true;
    bool is_eager_call = false;  // Python's call of the op, not its own event.
    bool is_eager = false;
    bool launches = false;
  };
  struct Call {
    absl::int128 time_ps = 0;
    uint32_t thread = 0;
    TextId name = 0;
    bool is_claimed = false;
  };

  // Each of these says whether it kept anything of the event.
  bool Add(const Event& event, uint32_t thread);
  bool AddRuntimeEvent(const Event& event, uint32_t thread);
  bool AddLinks(const Event& event, const ThreadRange& range);

  HostOp& AddOp(const Event& event, uint32_t thread, const Identity& identity);
  void AddInstruction(const Event& event, uint32_t thread);
  void AddEagerCall(const Event& event, uint32_t thread);
  void AwaitEnd(const Event& event, HostOp& op);
  void ChooseEagerCalls();
  void DropUserRanges();
  void FindGradients();

  uint32_t OpAt(uint32_t thread, absl::int128 time_ps) const;
  Tensors TensorsOf(uint32_t index) const;
  TraceOp Describe(uint32_t index);
  uint32_t MarkerOf(const HostOp& op) const;
  int64_t RemainderPs(const HostOp& op, uint32_t marker);
  void AddRemainders(std::vector<Span> spans);

  Context& context_;
  absl::flat_hash_map<int64_t, uint32_t> threads_;  // By line id.
  std::vector<StringId> thread_names_;
  std::deque<HostOp> ops_;
  std::vector<Nesting> ops_by_thread_;
  std::vector<std::pair<MarkerCandidate, uint32_t>> candidates_;  // And thread.
  absl::flat_hash_map<int64_t, Call> calls_;  // By correlation id.
  // The thread and start of each call of an op or a function from Python.
  std::vector<std::pair<uint32_t, absl::int128>> python_calls_;
  Memo<bool> names_an_op_;
  Memo<bool> is_chosen_;
  Runs runs_;
  absl::flat_hash_map<uint32_t, absl::int128> run_ends_ps_;  // By marker.
  bool has_shapes_ = false;
  std::vector<Link> links_;
  AsyncEnds ends_;
  Allocations allocations_;
};

}  // namespace stepscope::xspace

#endif  // STEPSCOPE_CORE_IMPORT_XSPACE_HOST_H_
