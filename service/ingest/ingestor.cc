#include "service/ingest/ingestor.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "core/base/limit_error.h"
#include "core/base/serialize.h"
#include "core/base/status_macros.h"
#include "core/record/measure.h"
#include "core/step/step.h"
#include "service/ingest/graph_intake.h"
#include "service/ingest/profiles.h"
#include "service/ingest/timings.h"
#include "service/tables/runs.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

std::optional<int64_t> CountOn(std::optional<int64_t> first, size_t index) {
  int64_t number = 0;
  if (!first || __builtin_add_overflow(*first, index, &number))
    return std::nullopt;
  return number;
}

// In one spelling, so that equal descriptions have equal bytes.
absl::StatusOr<std::string> ReadDevice(std::string_view bytes) {
  constexpr size_t kMaxDeviceBytes = 16 << 10;
  if (bytes.size() > kMaxDeviceBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the device is described in over ", kMaxDeviceBytes, " bytes"));
  }
  v1::DeviceProperties device;
  if (!device.ParseFromString(bytes)) {
    return absl::InvalidArgumentError(
        "the device is no valid DeviceProperties");
  }
  for (const double peak :
       {device.peak_gflops_per_second(), device.peak_memory_gb_per_second()}) {
    if (!std::isfinite(peak) || peak < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the device has a peak of ", peak));
    }
  }
  return SerializeInOrder(device);
}

// A request that brings more new ops and nodes is committed before its thread
// goes on, so that few such are held at once.
constexpr size_t kHeavyBytes = 8 << 20;

size_t WaitingBytes(const Push& push) {
  const bool has_heartbeat = push.timings && push.timings->heartbeat;
  return sizeof(Push) + push.cost_graph.size() +
         (has_heartbeat ? push.timings->heartbeat->stall.size() : 0) +
         (push.timings ? push.timings->by_time.size() * sizeof(Timing) : 0) +
         push.steps.size() * sizeof(Push::NumberedStep) +
         push.events() * sizeof(Sample);
}

}  // namespace

Ingestor::Ingestor(Context& context)
    : context_(context),
      budget_(context.options.Memory().waiting_bytes),
      committer_(context) {}

void Ingestor::Ingest(std::string_view request, AckCallback done) {
  std::ignore = TryToIngest(
      {.request = request}, [](std::string_view, size_t) { return Ack(); },
      done);
}

bool Ingestor::TryToIngest(const Arrival& arrival, Admit admit,
                           AckCallback& done) {
  const size_t bytes = arrival.bytes;
  auto push = std::make_unique<Push>();
  const Present now = context_.time.Now();
  push->arrival_us = now.latest_us;
  Envelope envelope;
  absl::Status& status = push->ack.status;
  status = ReadEnvelope(arrival.request, context_.options, now, envelope);
  envelope.scattered_step_stats = arrival.step_stats;
  // Before any other error, which would be noted under the model's name.
  if (!envelope.model.empty()) {
    if (Ack refusal = admit(envelope.model, bytes); !refusal.status.ok()) {
      refusal.sequence = envelope.sequence;
      std::move(done)(std::move(refusal));
      return true;
    }
  }
  push->ack.sequence = envelope.sequence;
  push->model = envelope.model;
  push->run = envelope.run;
  push->key = {envelope.time_us, envelope.step, std::string(envelope.worker),
               envelope.sequence};
  absl::StatusOr<size_t> new_bytes = 0;
  const Allowance allowance(context_.options, arrival.allowance_bytes, bytes);
  if (status.ok()) {
    new_bytes = Prepare(envelope, bytes, allowance, *push);
    status = allowance.Explain(new_bytes.status());
  }
  if (absl::IsOutOfRange(status) && !allowance.is_last()) return false;
  push->done = std::move(done);
  if (status.ok()) {
    Commit(std::move(push), bytes, *new_bytes);
  } else {
    Acknowledge(context_, *push);
  }
  return true;
}

absl::Status Ingestor::OutOfMemory() const {
  return CausedBy("--memory-limit", absl::UnavailableError(absl::StrCat(
                                        "waiting requests fill their share of ",
                                        context_.options.memory_limit_bytes,
                                        " bytes (--memory-limit)")));
}

void Ingestor::Commit(std::unique_ptr<Push> push, size_t request_bytes,
                      size_t new_bytes) {
  // Measured `steps` are larger than their request, so metering the sockets
  // cannot keep them within the budget when decoding outruns committing.
  const bool outgrows =
      budget_.tight() && push->events() * sizeof(Sample) > request_bytes;
  const bool waits = push->has_nodes() || new_bytes > kHeavyBytes || outgrows;
  // What this thread waits for is its work in progress. Charging that would
  // send every other model's pushes back meanwhile.
  push->charge = MemoryBudget::Charge(
      budget_, WaitingBytes(*push) + (waits ? 0 : new_bytes));
  if (waits) {
    CommitAndWait(std::move(push));
  } else {
    committer_.Commit(std::move(push));
  }
  if (new_bytes > 0) context_.registry.Grew(new_bytes);
}

void Ingestor::CommitAndWait(std::unique_ptr<Push> push) {
  absl::Notification acknowledged;
  push->holds_thread = true;
  push->done = [&acknowledged, done = std::move(push->done)](Ack ack) mutable {
    std::move(done)(std::move(ack));
    acknowledged.Notify();
  };
  committer_.Commit(std::move(push));
  acknowledged.WaitForNotification();
}

absl::StatusOr<size_t> Ingestor::Prepare(const Envelope& envelope,
                                         size_t request_bytes,
                                         const Allowance& allowance,
                                         Push& push) {
  const Options& options = context_.options;
  if (request_bytes > options.max_request_bytes) {
    return LimitError("the request", options.max_request_bytes, "bytes",
                      "--max-request-bytes");
  }
  if (budget_.spent()) return OutOfMemory();
  push.stream_id = envelope.stream_id;
  push.start_us = envelope.start_us;
  push.capture_id = envelope.capture_id;
  push.labels.assign(envelope.labels.begin(), envelope.labels.end());
  if (!envelope.device_parts.empty()) {
    ASSIGN_OR_RETURN(push.device,
                     ReadDevice(absl::StrJoin(envelope.device_parts, "")));
  }
  if (envelope.payload == Envelope::Payload::kTimings) {
    ASSIGN_OR_RETURN(push.timings,
                     ReadTimings(envelope, options, allowance.import_limits(),
                                 context_.time.Now()));
    if (push.timings->heartbeat) {
      push.ack.heartbeat_period_s =
          pace_.NextPeriodS(absl::HashOf(push.model, push.run, push.key.worker),
                            options.SteadyUs());
    }
  }
  return ImportSteps(envelope, allowance, push);
}

absl::StatusOr<size_t> Ingestor::ImportSteps(const Envelope& envelope,
                                             const Allowance& allowance,
                                             Push& push) {
  const Options& options = context_.options;
  ASSIGN_OR_RETURN(const Profiles profiles,
                   Profiles::Read(envelope, options, allowance));
  if (profiles.empty() && envelope.graph_parts.empty()) return 0;
  if (!push.device && !profiles.device().empty()) {
    const absl::StatusOr<std::string> device = ReadDevice(profiles.device());
    // The trace's steps are worth more than its header.
    if (device.ok()) push.device = *device;
    push.device_is_from_trace = true;
  }
  if (profiles.peer_group().size() > options.max_name_bytes) {
    return LimitError("the peer group", options.max_name_bytes, "bytes",
                      "--max-name-bytes");
  }
  push.peer_group = profiles.peer_group();

  std::shared_ptr<LiveRun> live = context_.registry.Find(push.model, push.run);
  // Another replica may have added to the graph, which gives steps their FLOPs.
  if (!live || !live->dictionary.Peek() ||
      (profiles.needs_graph() && !context_.store.exclusive())) {
    ASSIGN_OR_RETURN(live, FindLiveRun(push));
  }
  ASSIGN_OR_RETURN(const GraphIntake intake,
                   TakeInGraphs(envelope.graph_parts, profiles, live.get(),
                                options, allowance, push));

  if (!profiles.has_steps()) return intake.new_bytes;

  // A pooled cache must see only graphs that are committed.
  const bool pooled = !push.has_nodes();
  ImportCaches& pool = live ? live->imports : new_run_caches_;
  std::unique_ptr<SiteCache> cache = pooled ? pool.Take() : nullptr;
  if (!cache) cache = std::make_unique<SiteCache>(options.max_op_name_bytes);
  SiteTable& sites = cache->sites;
  const size_t known_bytes = sites.memory_bytes();
  sites.StartRequest(allowance.step_bytes());
  RETURN_IF_ERROR(profiles.ForEachStep(
      *cache, intake.graph, allowance.import_limits(),
      [&](std::optional<int64_t> number, Step& step) {
        if (push.steps.empty())
          step.anomalies[Anomaly::kGraphCut] += intake.cut;
        if (!number) number = CountOn(envelope.step, push.steps.size());
        push.steps.push_back({number, Measure(step)});
      }));
  push.sites = sites.sites();

  // All of a new run's ops are new to it, even those that the cache knows from
  // other runs.
  constexpr size_t kBytesPerNewOp = 512;
  const size_t step_events =
      push.events() / std::max<size_t>(push.steps.size(), 1);
  const size_t new_bytes = std::max(sites.memory_bytes() - known_bytes,
                                    live ? 0 : step_events * kBytesPerNewOp);
  // Nothing ever trims the caches of new runs.
  const size_t max_pooled_bytes =
      std::max(kHeavyBytes, live ? options.Memory().runs_bytes / 2 : 0);
  // A large cache starts afresh, unless it holds little more than a step needs.
  constexpr size_t kLargeCacheBytes = 32 << 20;
  constexpr size_t kNeededBytesPerEvent = 2048;
  const size_t needed_bytes =
      std::max(kLargeCacheBytes, step_events * kNeededBytesPerEvent);
  if (pooled &&
      sites.memory_bytes() <= std::min(max_pooled_bytes, needed_bytes))
    pool.Put(std::move(cache));
  return intake.new_bytes + new_bytes;
}

absl::StatusOr<std::shared_ptr<LiveRun>> Ingestor::FindLiveRun(
    const Push& push) {
  std::shared_ptr<LiveRun> live;
  const absl::Status status =
      context_.store.Read([&](Transaction& transaction) {
        ASSIGN_OR_RETURN(const std::optional<RunRow> run,
                         FindRun(transaction, push.model, push.run));
        if (!run) return absl::OkStatus();
        live = context_.registry.Get(*run);
        return context_.registry.DictionaryOf(transaction, *run).status();
      });
  // Whatever ails the store is not the request's fault.
  if (!status.ok()) return absl::UnavailableError(status.message());
  return live;
}

}  // namespace stepscope
