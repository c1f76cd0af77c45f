#ifndef STEPSCOPE_SERVICE_REGISTRY_CONTEXT_H_
#define STEPSCOPE_SERVICE_REGISTRY_CONTEXT_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "service/base/large_work.h"
#include "service/base/options.h"
#include "service/base/present.h"
#include "service/base/store_health.h"
#include "service/registry/kept_merges.h"
#include "service/registry/open_tables.h"
#include "service/registry/registry.h"
#include "service/registry/rejection_log.h"
#include "service/store/store.h"

namespace stepscope {

// Set as each door opens.
struct Ports {
  std::atomic<int> grpc = 0;
  std::atomic<int> http = 0;
};

// What ingest, queries and upkeep share. Each part is thread-safe.
class Context {
  struct Shared {
    explicit Shared(Options given) : options(std::move(given)) {}

    const Options options;
    Timekeeper time{options};
    Registry registry{options};
    OpenTables open_tables{options.Memory().pages_bytes};
    LargeWork large_work{options.Memory().large_work_bytes};
    KeptMerges merges{options.Memory().merged_runs_bytes};
    RejectionLog rejections;
    StoreHealth health;
    Ports ports;
  };
  const std::shared_ptr<Shared> shared_;

 public:
  using ModelFilter = std::function<bool(std::string_view model)>;

  Context(Options given, Store& store)
      : shared_(std::make_shared<Shared>(std::move(given))), store(store) {}
  // The same service for one call, which has its own way to the store.
  Context(const Context& whole, Store& store, ModelFilter may_see)
      : shared_(whole.shared_), store(store), may_see(std::move(may_see)) {}
  Context(const Context&) = delete;

  const Options& options = shared_->options;
  Timekeeper& time = shared_->time;
  Store& store;
  Registry& registry = shared_->registry;
  OpenTables& open_tables = shared_->open_tables;
  LargeWork& large_work = shared_->large_work;
  KeptMerges& merges = shared_->merges;
  RejectionLog& rejections = shared_->rejections;
  StoreHealth& health = shared_->health;
  Ports& ports = shared_->ports;
  // No reply or error may show that any other model exists.
  const ModelFilter may_see = [](std::string_view) { return true; };
  // A query calls this before it builds something that grows with a run, and
  // returns any error: it is then run again once there is room, or refused if
  // `bytes` alone can never fit.
  std::function<absl::Status(size_t bytes)> reserve_memory = [](size_t) {
    return absl::OkStatus();
  };
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_CONTEXT_H_
