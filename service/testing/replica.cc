#include "service/testing/replica.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/log/check.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/time/time.h"
#include "service/base/log.h"
#include "service/query/aggregate_queries.h"
#include "service/store/open_store.h"
#include "service/tables/schema.h"
#include "service/testing/requests.h"

namespace stepscope {

Options TestClock::Drive(Options options) const {
  options.clock = [this] { return absl::FromUnixMicros(now_us()); };
  options.steady_clock = [this] {
    return absl::Microseconds(passed_us_.load());
  };
  return options;
}

std::unique_ptr<Store> OpenTestStore(std::string_view location) {
  static absl::once_flag once;
  absl::call_once(once, StartLogging, LogLevel::kError);
  return OpenStore(location, SchemaMigrations()).value();
}

int64_t RunSql(Store& store, const char* sql) {
  int64_t number = 0;
  CHECK_OK(store.Write([&](Transaction& transaction) {
    return transaction.Query(sql, {}, [&](const SqlRow& row) {
      number = row.Int(0);
      return absl::OkStatus();
    });
  }));
  return number;
}

Replica::Replica(Store& store, Options options)
    : context(std::move(options), store) {}

Ack Replica::Push(const v1::PushRequest& request) {
  return PushAll({&request, 1}).front();
}

std::vector<Ack> Replica::PushAll(std::span<const v1::PushRequest> requests) {
  std::vector<Ack> acks(requests.size());
  absl::BlockingCounter waiting(static_cast<int>(requests.size()));
  for (size_t i = 0; i < requests.size(); ++i) {
    ingestor.Ingest(requests[i].SerializeAsString(), [&, i](Ack ack) {
      acks[i] = std::move(ack);
      waiting.DecrementCount();
    });
  }
  waiting.Wait();
  return acks;
}

absl::Status Replica::FoldAll() {
  return upkeep.FoldAll([] { return true; });
}

void Replica::Settle() {
  // A run that one round deletes is purged by the next.
  for (int quiet_rounds = 0; quiet_rounds < 2;) {
    quiet_rounds = upkeep.RunOnce([] { return true; }) ? 0 : quiet_rounds + 1;
  }
}

v1::GetOpTableResponse Replica::Table(std::string_view selector) {
  v1::GetOpTableRequest request;
  *request.mutable_selector() = FromText<v1::Selector>(selector);
  request.set_exclude_idle(true);
  return GetOpTable(context, request).value();
}

OpTotals Replica::Totals(std::string_view selector) {
  const v1::GetOpTableResponse table = Table(selector);
  OpTotals totals;
  for (const v1::OpRow& row : table.rows()) {
    totals[row.name()] += row.self_time_us();
  }
  return totals;
}

}  // namespace stepscope
