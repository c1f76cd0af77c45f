// A request between decoding and its acknowledgement.
#ifndef STEPSCOPE_SERVICE_INGEST_PUSH_H_
#define STEPSCOPE_SERVICE_INGEST_PUSH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "core/cost/graph.h"
#include "core/record/step_record.h"
#include "core/step/sites.h"
#include "service/base/memory_budget.h"
#include "service/ingest/timings.h"
#include "service/tables/capture.h"
#include "service/tables/runs.h"

namespace stepscope {

struct Ack {
  bool should_retry() const { return absl::IsUnavailable(status); }
  bool rejected() const { return !status.ok() && !should_retry(); }

  uint64_t sequence = 0;
  // OK once committed. UNAVAILABLE asks for a retry; other errors are final.
  absl::Status status;
  bool duplicate = false;
  absl::Duration retry_delay = absl::Milliseconds(500);
  std::string plan = {};  // A serialized TracePlan; empty if there is none.
  std::optional<Capture> capture = {};  // If its worker is still awaited in it.
  int64_t heartbeat_period_s = 0;       // For a heartbeat.
};

// Called once, from any thread. It must not block.
using AckCallback = absl::AnyInvocable<void(Ack) &&>;

struct Push {
  struct NumberedStep {
    std::optional<int64_t> number;
    StepRecord record;  // With the ids of `sites`.
  };

  bool has_nodes() const { return nodes[0] || nodes[1]; }
  // It only says that all is well, so nobody waits for it.
  bool is_routine() const {
    if (!timings || !timings->heartbeat) return false;
    const Pulse& pulse = timings->heartbeat->pulse;
    return timings->by_time.empty() && !timings->plan && !timings->capture &&
           !pulse.ending && !pulse.stall;
  }
  size_t events() const {
    size_t events = 0;
    for (const NumberedStep& step : steps) events += step.record.samples.size();
    return events;
  }

  std::string model;
  std::string run;
  std::string stream_id;
  std::vector<std::pair<std::string, std::string>> labels;
  StepKey key;  // But for its serial.
  int64_t arrival_us = 0;
  std::optional<int64_t> start_us;  // Of the worker's process.

  std::vector<NumberedStep> steps;
  uint64_t capture_id = 0;
  Sites sites;
  std::optional<Timings> timings;
  std::string cost_graph;  // Serialized; empty if there is none.
  std::optional<std::string> device;
  // A trace described it, so it yields to one that the worker gives.
  bool device_is_from_trace = false;
  // From the payload, so it yields to a label that the worker gives.
  std::string peer_group;

  // By GraphOrigin: nodes that the run seemed to lack. Null if there are none.
  std::array<std::shared_ptr<const v1::GraphDef>, 2> nodes;
  std::vector<uint64_t> graph_fingerprints;
  // If the request was read with the help of a stored graph, that graph's run.
  std::optional<RunIdentity> run_with_graph;
  // Its decoding thread waits for the acknowledgement.
  bool holds_thread = false;

  MemoryBudget::Charge charge;
  Ack ack;
  AckCallback done;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_PUSH_H_
