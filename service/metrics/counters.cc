#include "service/metrics/counters.h"

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "service/metrics/family.h"
#include "service/store/store.h"

namespace stepscope {
namespace {

// A message may quote what a client sent, so only these become labels.
constexpr std::string_view kLimitFlags[] = {"max-model-bytes-per-second",
                                            "max-model-requests-per-second",
                                            "max-labels",
                                            "max-models",
                                            "max-name-bytes",
                                            "max-nesting",
                                            "max-request-bytes",
                                            "max-run-workers",
                                            "max-step-events",
                                            "max-trace-bytes",
                                            "max-trace-events",
                                            "max-trace-steps",
                                            "memory-limit",
                                            "retention"};

std::string CodeName(absl::StatusCode code) {
  return absl::AsciiStrToLower(absl::StatusCodeToString(code));
}

// The flag of the limit that was passed, or else the status code.
std::string ReasonOf(const absl::Status& status) {
  const std::string_view message = status.message();
  if (const size_t start = message.rfind("(--");
      start != std::string_view::npos) {
    const std::string_view rest = message.substr(start + 3);
    for (const std::string_view flag : kLimitFlags) {
      if (flag == rest.substr(0, rest.find(')'))) return std::string(flag);
    }
  }
  return CodeName(status.code());
}

struct Watched {
  Gauge gauge;
  std::string label;
  std::function<size_t()> read;
};

struct Counters {
  Counters() {
    // Prometheus sees no increase in a series that starts at 1.
    for (const std::string_view flag : kLimitFlags)
      refusals.Add({{"reason", std::string(flag)}});
    using enum absl::StatusCode;
    for (const auto code :
         {kInvalidArgument, kPermissionDenied, kUnauthenticated, kUnavailable})
      refusals.Add({{"reason", CodeName(code)}});
  }

  const prometheus::Histogram::BucketBoundaries buckets_s = {
      0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10};
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& refusals =
      prometheus::BuildCounter()
          .Name("stepscope_push_rejections_total")
          .Help(
              "Pushes that were rejected or told to retry, by the limit's flag "
              "or else the status code.")
          .Register(registry);
  prometheus::Family<prometheus::Counter>& requests =
      prometheus::BuildCounter()
          .Name("stepscope_requests_total")
          .Help("Requests other than pushes.")
          .Register(registry);
  prometheus::Family<prometheus::Histogram>& request_seconds =
      prometheus::BuildHistogram()
          .Name("stepscope_request_duration_seconds")
          .Help("Time to answer a request other than a push, waiting included.")
          .Register(registry);
  prometheus::Histogram& commit_seconds =
      prometheus::BuildHistogram()
          .Name("stepscope_commit_duration_seconds")
          .Help("Time to commit one batch of pushes.")
          .Register(registry)
          .Add({}, buckets_s);

  absl::Mutex mutex;
  absl::flat_hash_map<const GaugeWatch*, Watched> watched
      ABSL_GUARDED_BY(mutex);
  std::optional<StoreFigures> store ABSL_GUARDED_BY(mutex);
};

Counters& TheCounters() {
  static absl::NoDestructor<Counters> counters;
  return *counters;
}

enum Outcome : uint8_t { kCommitted, kDuplicate, kRejected, kRetry };
constexpr std::array kOutcomeNames = {"committed", "duplicate", "rejected",
                                      "retry"};
constinit std::array<std::atomic<uint64_t>, kOutcomeNames.size()> pushes{};
constinit std::atomic<size_t> cache_bytes = 0;

void AddStoreFigures(const StoreFigures& store,
                     std::vector<prometheus::MetricFamily>& families) {
  families.push_back(OneSeries("stepscope_store_size_bytes",
                               "The space that the store takes.",
                               static_cast<double>(store.size_bytes)));
  if (!store.free_bytes) return;
  families.push_back(OneSeries("stepscope_store_free_bytes",
                               "Free space on the store's volume.",
                               static_cast<double>(*store.free_bytes)));
  families.push_back(OneSeries("stepscope_store_reserve_bytes",
                               "The free space that pushes may not take.",
                               static_cast<double>(store.reserve_bytes)));
  families.push_back(OneSeries("stepscope_store_damaged",
                               "Whether the store has a broken page.",
                               store.damaged ? 1 : 0));
}

}  // namespace

void CountPush(const absl::Status& status, bool duplicate) {
  Outcome outcome = duplicate ? kDuplicate : kCommitted;
  if (!status.ok()) {
    outcome = absl::IsUnavailable(status) ? kRetry : kRejected;
    TheCounters().refusals.Add({{"reason", ReasonOf(status)}}).Increment();
  }
  pushes[outcome].fetch_add(1, std::memory_order_relaxed);
}

void CountRequest(std::string_view transport, std::string_view method,
                  absl::StatusCode code, absl::Duration took) {
  Counters& counters = TheCounters();
  counters.requests
      .Add({{"transport", std::string(transport)},
            {"method", std::string(method)},
            {"code", CodeName(code)}})
      .Increment();
  counters.request_seconds
      .Add({{"method", std::string(method)}}, counters.buckets_s)
      .Observe(absl::ToDoubleSeconds(took));
}

void CountCommit(absl::Duration took) {
  TheCounters().commit_seconds.Observe(absl::ToDoubleSeconds(took));
}

void SetCacheBytes(size_t bytes) { cache_bytes = bytes; }

void SetStoreFigures(const StoreFigures& figures) {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  counters.store = figures;
}

GaugeWatch::GaugeWatch(Gauge gauge, std::string_view label,
                       std::function<size_t()> read) {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  counters.watched[this] = {gauge, std::string(label), std::move(read)};
}

GaugeWatch::~GaugeWatch() {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  counters.watched.erase(this);
}

std::vector<prometheus::MetricFamily> CollectCounters() {
  using prometheus::MetricType;
  // These two are by Gauge.
  constexpr std::array kLabelNames = {"queue", "use", "kind", "files"};
  std::vector<prometheus::MetricFamily> families = {
      {"stepscope_queue_length",
       "Work that waits for a thread.",
       MetricType::Gauge,
       {}},
      OneSeries("stepscope_memory_bytes",
                "Memory that counts towards --memory-limit.",
                static_cast<double>(cache_bytes), {{"use", "cache"}}),
      {"stepscope_connections",
       "Open connections and push streams.",
       MetricType::Gauge,
       {}},
      {"stepscope_reload_failing",
       "Whether these files have an error, so that former ones stay in use.",
       MetricType::Gauge,
       {}}};
  Counters& counters = TheCounters();
  {
    const absl::MutexLock lock(counters.mutex);
    for (const auto& [watch, watched] : counters.watched) {
      const auto index = static_cast<size_t>(watched.gauge);
      AddSeries(families[index], static_cast<double>(watched.read()),
                {{kLabelNames[index], watched.label}});
    }
    if (counters.store) AddStoreFigures(*counters.store, families);
  }
  families.push_back({"stepscope_pushes_total",
                      "Push requests, by their acknowledgement.",
                      MetricType::Counter,
                      {}});
  for (size_t i = 0; i < pushes.size(); ++i)
    AddSeries(families.back(), static_cast<double>(pushes[i]),
              {{"outcome", kOutcomeNames[i]}});
  for (prometheus::MetricFamily& family : counters.registry.Collect())
    families.push_back(std::move(family));
  return families;
}

}  // namespace stepscope
