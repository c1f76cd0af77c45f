#ifndef STEPSCOPE_SERVICE_INGEST_INGESTOR_H_
#define STEPSCOPE_SERVICE_INGEST_INGESTOR_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/base/memory_budget.h"
#include "service/ingest/allowance.h"
#include "service/ingest/committer.h"
#include "service/ingest/envelope.h"
#include "service/ingest/heartbeat_pace.h"
#include "service/ingest/push.h"
#include "service/registry/context.h"

namespace stepscope {

// The way in for a PushRequest. Thread-safe.
class Ingestor {
 public:
  // A request as a door has it.
  struct Arrival {
    std::string_view request;
    std::span<const std::string_view> step_stats;  // See ScatteredRequest.
    size_t bytes = request.size();                 // Of it whole.
    size_t allowance_bytes = Allowance::kMost;
  };
  // Whether a model may push so many bytes now. A refusal is the request's
  // acknowledgement, and leaves no trace under that model.
  using Admit = absl::FunctionRef<Ack(std::string_view model, size_t bytes)>;

  explicit Ingestor(Context& context);

  // Imports and measures `request` on this thread, outside every lock, and
  // calls `done` once it is committed or refused. `request` need not outlive
  // the call. In three rare cases the call waits for the outcome: if it adds to
  // its run's graph, which the steps that follow need for their FLOPs; if it
  // brings so many new ops that the next must not be decoded meanwhile; and if
  // its steps outgrow it while the budget is tight.
  void Ingest(std::string_view request, AckCallback done);
  // The same, but it returns false and leaves `done` alone if the request
  // needs a larger allowance.
  [[nodiscard]] bool TryToIngest(const Arrival& arrival, Admit admit,
                                 AckCallback& done);

  // For requests that wait, here or in a transport.
  MemoryBudget& budget() { return budget_; }
  // What a request is told when that has no room.
  absl::Status OutOfMemory() const;

 private:
  void Commit(std::unique_ptr<Push> push, size_t request_bytes,
              size_t new_bytes);
  void CommitAndWait(std::unique_ptr<Push> push);
  // These two give the memory of what was new to the sites and the graph.
  absl::StatusOr<size_t> Prepare(const Envelope& envelope, size_t request_bytes,
                                 const Allowance& allowance, Push& push);
  absl::StatusOr<size_t> ImportSteps(const Envelope& envelope,
                                     const Allowance& allowance, Push& push);
  // Null if the run does not exist yet. Otherwise its dictionary is loaded.
  absl::StatusOr<std::shared_ptr<LiveRun>> FindLiveRun(const Push& push);

  Context& context_;
  MemoryBudget budget_;
  // All workers of a job start at once, before its run is in the registry.
  ImportCaches new_run_caches_;
  HeartbeatPace pace_;
  Committer committer_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_INGESTOR_H_
