#include "service/base/counters.h"

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "core/base/limit_error.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace stepscope {
namespace {

// The limits that can refuse a push.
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

struct GaugeFamily {
  const char* name;
  const char* label_name;  // Null if it has a single series.
  const char* help;
};

// By Gauge.
constexpr GaugeFamily kGauges[] = {
    {"stepscope_queue_length", "queue", "Work that waits for a thread."},
    {"stepscope_memory_bytes", "use",
     "Memory that counts towards --memory-limit."},
    {"stepscope_connections", "kind", "Open connections and push streams."},
    {"stepscope_reload_failing", "files", "Whether these files have an error."},
    {"stepscope_store_size_bytes", nullptr, "The space that the store takes."},
    {"stepscope_store_free_bytes", nullptr,
     "Free space on the store's volume."},
    {"stepscope_store_reserve_bytes", nullptr,
     "The free space that pushes may not take."},
    {"stepscope_store_damaged", nullptr,
     "Whether the store has a broken page."}};

std::string CodeName(absl::StatusCode code) {
  return absl::AsciiStrToLower(absl::StatusCodeToString(code));
}

// The flag of the limit that was passed, or else the status code.
std::string ReasonOf(const absl::Status& status) {
  if (const auto flag = status.GetPayload(kLimitPayload))
    return std::string(flag->Subcord(2, flag->size()));  // Without its "--".
  return CodeName(status.code());
}

struct Watched {
  prometheus::Gauge* series;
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
    Series(Gauge::kMemoryBytes, "cache");
  }

  // Adds it, at 0, if it is new.
  prometheus::Gauge& Series(Gauge gauge, std::string_view label) {
    const auto& [name, label_name, help] = kGauges[static_cast<size_t>(gauge)];
    prometheus::Labels labels;
    if (label_name != nullptr) labels[label_name] = label;
    return prometheus::BuildGauge()
        .Name(name)
        .Help(help)
        .Register(registry)
        .Add(labels);
  }

  const prometheus::Histogram::BucketBoundaries buckets_s = {
      0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10};
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& pushes =
      prometheus::BuildCounter()
          .Name("stepscope_pushes_total")
          .Help("Push requests, by their acknowledgement.")
          .Register(registry);
  prometheus::Counter& committed = pushes.Add({{"outcome", "committed"}});
  prometheus::Counter& duplicate = pushes.Add({{"outcome", "duplicate"}});
  prometheus::Counter& rejected = pushes.Add({{"outcome", "rejected"}});
  prometheus::Counter& retry = pushes.Add({{"outcome", "retry"}});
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
};

Counters& TheCounters() {
  static absl::NoDestructor<Counters> counters;
  return *counters;
}

}  // namespace

void CountPush(const absl::Status& status, bool duplicate) {
  Counters& counters = TheCounters();
  if (status.ok())
    return (duplicate ? counters.duplicate : counters.committed).Increment();
  (absl::IsUnavailable(status) ? counters.retry : counters.rejected)
      .Increment();
  counters.refusals.Add({{"reason", ReasonOf(status)}}).Increment();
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

void SetGauge(Gauge gauge, size_t value, std::string_view label) {
  TheCounters().Series(gauge, label).Set(static_cast<double>(value));
}

GaugeWatch::GaugeWatch(Gauge gauge, std::string_view label,
                       std::function<size_t()> read) {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  counters.watched[this] = {&counters.Series(gauge, label), std::move(read)};
}

GaugeWatch::~GaugeWatch() {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  counters.watched.erase(this);
}

std::vector<prometheus::MetricFamily> CollectCounters() {
  Counters& counters = TheCounters();
  const absl::MutexLock lock(counters.mutex);
  for (const auto& [watch, watched] : counters.watched)
    watched.series->Set(static_cast<double>(watched.read()));
  return counters.registry.Collect();
}

}  // namespace stepscope
