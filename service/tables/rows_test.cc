// Every field of a small row comes back from the store.
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/wide_int.h"
#include "gtest/gtest.h"
#include "service/store/open_store.h"
#include "service/store/store.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/schema.h"
#include "service/tables/workers.h"

namespace stepscope {
namespace {

auto Tied(const Activity& a) {
  return std::tie(a.traced_steps, a.timed_steps, a.first_time_us,
                  a.last_time_us, a.last_push_us);
}
auto Tied(const Newest& n) { return std::tie(n.value, n.time_us); }
auto Tied(const RunRow& r) {
  return std::tuple_cat(
      std::tie(r.next_serial, r.chunks, r.folds, r.reload_below_serial,
               r.folded_below_serial, r.unfolded_weight, r.workers,
               r.device_changed),
      Tied(r.activity), Tied(r.device));
}
auto Tied(const StepFigures& f) {
  return std::tie(f.duration_ps, f.busy_ps, f.unknown_ps, f.overlap_ps,
                  f.devices, f.summed_idle_ps, f.summed_waiting_ps,
                  f.peak_memory_bytes, f.op_set_hash);
}
auto Tied(const Timing& t) {
  return std::tie(t.time_us, t.number, t.duration_ps, t.examples, t.tokens,
                  t.input_ps, t.parts_ps, t.ran_optimizer, t.is_phase, t.label);
}

absl::Status InNewStore(Store::Body body) {
  return OpenStore("memory", SchemaMigrations()).value()->Write(body);
}

absl::StatusOr<Record> Stored(const Record& record) {
  Record result;
  absl::Status status = InNewStore([&](Transaction& transaction) {
    InsertRecord(transaction, 1, record, "");
    return ForEachRecord(transaction, 1, {}, {}, Events::kOmit,
                         [&](const Record& stored, std::string_view) {
                           result = stored;
                           return absl::OkStatus();
                         });
  });
  if (!status.ok()) return status;
  return result;
}

TEST(RowsTest, ARunComesBack) {
  const RunRow full{
      1,           "m",  "a",      0,
      2,           3,    4,        5,
      6,           7,    8,        {9, 10, 11, 12, 13},
      {"\xff", 0}, true, {"p", 1}, {14, 15, true, 16, 0, {-17, 18}},
      {"e", 19},   20};
  for (const RunRow& run : {full, RunRow{.id = 1}}) {
    EXPECT_TRUE(
        InNewStore([&](Transaction& transaction) {
          PutRun(transaction, run);
          EXPECT_EQ(Tied(FindRun(transaction, 1).value().value()), Tied(run));
          EXPECT_EQ(FindRun(transaction, 1).value().value().capture,
                    run.capture);
          EXPECT_EQ(FindRun(transaction, 1).value().value().false_start.value,
                    run.false_start.value);
          return absl::OkStatus();
        }).ok());
  }
}

TEST(RowsTest, AWorkerComesBack) {
  const WorkerRow full{"w",
                       1,
                       {2, 3, 4, 5, 6},
                       0,
                       {{"k\xff", {"v", 7}}},
                       {"d", 8},
                       {StepKey{9, -10, "w", 11, 12}, StepKey{}},
                       {},
                       {13, 0, 14, "why"}};
  for (const WorkerRow& worker : {full, WorkerRow{.name = "w"}}) {
    EXPECT_TRUE(InNewStore([&](Transaction& transaction) {
                  PutWorker(transaction, 1, worker);
                  const WorkerRow stored =
                      FindWorker(transaction, 1, "w").value().value();
                  EXPECT_EQ(stored.id, worker.id);
                  EXPECT_EQ(stored.capture, worker.capture);
                  EXPECT_EQ(Tied(stored.activity), Tied(worker.activity));
                  EXPECT_EQ(stored.last_step, worker.last_step);
                  EXPECT_EQ(Tied(stored.device), Tied(worker.device));
                  EXPECT_EQ(stored.warmups.traced, worker.warmups.traced);
                  EXPECT_EQ(stored.warmups.timed, worker.warmups.timed);
                  EXPECT_EQ(stored.labels.size(), worker.labels.size());
                  for (const auto& [key, label] : worker.labels)
                    EXPECT_EQ(Tied(stored.labels.at(key)), Tied(label));
                  return absl::OkStatus();
                }).ok());
  }
}

TEST(RowsTest, ARecordComesBack) {
  const Int128 wide_ps = Int128{INT64_MAX} * 1000;
  const Record record{
      .worker_id = 1,
      .key = {100, 0, "w", UINT64_MAX, 2},
      .figures = StepFigures{INT64_MAX,
                             {1, 2, 3, 4},
                             5,
                             6,
                             {7, 8},
                             {wide_ps, -wide_ps},
                             9,
                             0,
                             UINT64_MAX},
      .timings = {{100, INT64_MIN, 9, 0, 0, 0, {1, 0, 9, 0}, true, true, "a"},
                  {.time_us = 110}}};
  const Record stored = Stored(record).value();
  EXPECT_EQ(stored.key, record.key);
  EXPECT_TRUE(Tied(stored.figures.value()) == Tied(*record.figures));
  ASSERT_EQ(stored.timings.size(), 2);
  for (const int i : {0, 1})
    EXPECT_EQ(Tied(stored.timings[i]), Tied(record.timings[i]));
  EXPECT_FALSE(Stored({.worker_id = 1}).value().figures.has_value());
}

// The format 1 fixture has no such numbers.
TEST(RowsTest, ExtremeFiguresOfFormat1AreConverted) {
  const Int128 wide_ps = Int128{INT64_MAX} * 1001;
  const StepFigures figures{INT64_MAX, {1, 2, 3, 4}, 0,
                            6,         {7, 8},       {wide_ps, -wide_ps},
                            {},        -1,           UINT64_MAX};
  ByteWriter writer;
  writer.Raw({"\0\0\0\0\0\1", 6});  // An empty key, and figures.
  for (const int64_t time_ps : {INT64_MAX, 1L, 2L, 3L, 4L, 6L})
    writer.Round(time_ps);
  writer.Raw("\7\10");
  writer.Round(wide_ps);
  writer.Round(-wide_ps);
  writer.OptionalInt(-1);
  writer.Uint(UINT64_MAX);
  writer.Uint(0);  // No timings.
  std::string head(writer.view());
  const uint64_t checksum = HashBytes(head);
  head.append(reinterpret_cast<const char*>(&checksum), 4);

  const auto store = OpenStore("memory", SchemaMigrations()).value();
  ASSERT_TRUE(store
                  ->Write([&](Transaction& transaction) {
                    transaction.Execute(
                        "INSERT INTO records VALUES (1, 1, 0, 0, 0, $1, $2)",
                        {head, ""});
                    return absl::OkStatus();
                  })
                  .ok());
  ASSERT_TRUE(ConvertFormat1(*store).value());
  StepFigures converted;
  ASSERT_TRUE(store
                  ->Read([&](Transaction& transaction) {
                    return ForEachRecord(
                        transaction, 1, {}, {}, Events::kOmit,
                        [&](const Record& record, std::string_view) {
                          converted = record.figures.value();
                          return absl::OkStatus();
                        });
                  })
                  .ok());
  EXPECT_TRUE(Tied(converted) == Tied(figures));
}

TEST(RowsTest, ImpossibleFiguresAreDamage) {
  for (const StepFigures& figures :
       {StepFigures{.duration_ps = -1}, StepFigures{.busy_ps = {0, 0, 0, -1}},
        StepFigures{.unknown_ps = -1},
        StepFigures{.summed_idle_ps = {0, Int128{1} << 120}}}) {
    EXPECT_TRUE(absl::IsDataLoss(
        Stored({.worker_id = 1, .figures = figures}).status()));
  }
}

}  // namespace
}  // namespace stepscope
