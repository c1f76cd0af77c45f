// The service in a test's own process, with no transport.
#ifndef STEPSCOPE_SERVICE_TESTING_REPLICA_H_
#define STEPSCOPE_SERVICE_TESTING_REPLICA_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "service/base/options.h"
#include "service/ingest/ingestor.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/upkeep/upkeep.h"
#include "stepscope/v1/ingest.pb.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// Moves only when told to. Thread-safe.
class TestClock {
 public:
  static constexpr int64_t kStartUs = 20'000 * kUsPerDay + 12 * kUsPerHour;

  int64_t now_us() const { return kStartUs + passed_us_ + error_us_; }
  // Time really passes.
  void Advance(int64_t us) { passed_us_ += us; }
  // The wall clock is set, and no time passes.
  void Leap(int64_t us) { error_us_ += us; }
  // `options`, reading this clock.
  Options Drive(Options options = {}) const;

 private:
  std::atomic<int64_t> passed_us_ = 0;
  std::atomic<int64_t> error_us_ = 0;
};

// Aborts the test if the store does not open.
std::unique_ptr<Store> OpenTestStore(std::string_view location = "memory");
// Runs a statement that takes no parameters, and gives its first number, or 0.
int64_t RunSql(Store& store, const char* sql);

// Self time by op, without idle.
using OpTotals = std::map<std::string, double>;

// One server. Nothing is folded, aged or purged until the test asks.
struct Replica {
  Replica(Store& store, Options options);

  // These two wait for the acknowledgements.
  Ack Push(const v1::PushRequest& request);
  std::vector<Ack> PushAll(std::span<const v1::PushRequest> requests);

  absl::Status FoldAll();
  // Does upkeep until nothing is due.
  void Settle();

  // `selector` is in protobuf's text format. An error aborts the test.
  v1::GetOpTableResponse Table(std::string_view selector = "model: 'm'");
  OpTotals Totals(std::string_view selector = "model: 'm'");

  Context context;
  Ingestor ingestor{context};
  Upkeep upkeep{context};
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TESTING_REPLICA_H_
