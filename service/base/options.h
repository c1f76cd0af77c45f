#ifndef STEPSCOPE_SERVICE_BASE_OPTIONS_H_
#define STEPSCOPE_SERVICE_BASE_OPTIONS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/civil_time.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/import/limits.h"
#include "core/model/text.h"
#include "core/record/catalog_builder.h"
#include "service/base/memory_plan.h"

namespace stepscope {

// How the service behaves. All but the clocks have a flag: see flags.cc.
struct Options {
  int64_t NowUs() const { return absl::ToUnixMicros(clock()); }
  int64_t SteadyUs() const { return absl::ToInt64Microseconds(steady_clock()); }
  MemoryPlan Memory() const { return {memory_limit_bytes, threads}; }

  std::function<absl::Time()> clock = absl::Now;
  // Time since some moment. It never leaps.
  std::function<absl::Duration()> steady_clock = [] {
    return absl::FromChrono(
        std::chrono::steady_clock::now().time_since_epoch());
  };

  std::string lease;   // A path, or empty: see service/lease.h.
  size_t threads = 2;  // The flag's default is the number of usable cores.
  size_t memory_limit_bytes = size_t{2} << 30;
  size_t max_request_bytes = 64 << 20;
  size_t max_trace_bytes = 256 << 20;
  size_t max_name_bytes = 256;
  size_t max_labels = 32;
  size_t max_op_name_bytes = kDefaultMaxNameBytes;
  int64_t max_models = 10'000;
  int64_t max_run_workers = 100'000;
  int64_t max_model_requests_per_second = 20'000;
  size_t max_model_bytes_per_second = size_t{4} << 30;
  int64_t max_connections = 20'000;
  absl::Duration stall_timeout = absl::Minutes(1);
  absl::Duration query_timeout = absl::Minutes(5);
  ImportLimits import_limits;
  CatalogLimits catalog_limits;

  std::optional<absl::Duration> retention;
  // Of one run's kept steps.
  size_t kept_steps_bytes = 64 << 20;
  absl::Duration kept_steps_age = absl::Hours(24 * 14);
  // An operator's word that a clock which shows this date is right.
  std::optional<absl::CivilDay> confirmed_date;
  // A fold rewrites a worker's calculators, which costs as much as adding some
  // twenty steps. So it waits for this many, or this long.
  int64_t fold_steps = 128;
  absl::Duration fold_after = absl::Minutes(5);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_OPTIONS_H_
