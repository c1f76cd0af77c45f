#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/import/limits.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/test_space.h"
#include "core/import/xspace/xspace.h"
#include "core/testing/aggregate_builder.h"
#include "core/testing/testdata.h"
#include "core/views/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stepscope::xspace {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<SplitTrace> TryImport(std::string_view bytes,
                                     const ImportLimits& limits = {}) {
  absl::StatusOr<Trace> trace = ReadXSpace(bytes, limits);
  if (!trace.ok()) return trace.status();
  return Split(*std::move(trace), limits);
}

std::string OneOp() { return HostPlane({{"python", {{"a:Mul", 0, 10}}}}); }

TEST(BadInputTest, RecognisesAnXSpaceByItsHeadAndNoOtherMessage) {
  for (const char* name : {"keras_fit", "jax_mlp"}) {
    const std::string bytes =
        ReadTestdata(absl::StrCat(name, "/trace.xplane.pb.gz"));
    EXPECT_TRUE(LooksLikeXSpace(std::string_view(bytes).substr(0, 32))) << name;
  }
  for (const char* path :
       {"mlp/graph.pb.gz", "mlp/step-000.run_metadata.pb.gz",
        "keras_fit/expected.tf_stats.pb.gz", "gpu_step.json"}) {
    EXPECT_FALSE(LooksLikeXSpace(ReadTestdata(path))) << path;
  }
  EXPECT_FALSE(LooksLikeXSpace(""));
}

TEST(BadInputTest, ABrokenFileGivesTheCauseAndTheOffset) {
  const std::string good = OneOp();
  const absl::Status cut = TryImport(good + good.substr(0, 9)).status();
  EXPECT_EQ(cut.code(), absl::StatusCode::kInvalidArgument);
  // The second plane's tag and length are whole.
  EXPECT_THAT(cut.message(),
              AllOf(HasSubstr("XSpace"),
                    HasSubstr(absl::StrCat("byte ", good.size() + 2))));

  // An event whose last byte is a tag with wire type 7.
  const std::string bad = BytesField(
      1, BytesField(2, "/host:CPU") + BytesField(3, BytesField(4, "\x0f")));
  EXPECT_THAT(TryImport(bad).status().message(),
              AllOf(HasSubstr("wire type"),
                    HasSubstr(absl::StrCat("byte ", bad.size()))));
}

TEST(BadInputTest, ATraceWithoutOpsSaysSoWithTheProfilersError) {
  EXPECT_THAT(TryImport("").status().message(), HasSubstr("no ops"));
  EXPECT_THAT(TryImport(BytesField(2, "CUPTI failed")).status().message(),
              AllOf(HasSubstr("no ops"), HasSubstr("CUPTI failed")));
}

TEST(BadInputTest, LostAndUnusableEventsGetNotes) {
  const Imported trace(
      HostPlane({{"python", {{"a:Mul", 0, 10}, {"b:Mul", 20, -1}}}}) +
      BytesField(1, BytesField(2, "/host:CPU") +
                        BytesField(3, BytesField(4, IntegerField(1, 99)))) +
      BytesField(3, "12 events were dropped"));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("a"));
  for (const v1::NoteCode code :
       {v1::NOTE_CODE_NEGATIVE_DURATION, v1::NOTE_CODE_UNREADABLE_EVENT,
        v1::NOTE_CODE_TRACE_INCOMPLETE}) {
    EXPECT_EQ(NoteCount(trace.table.notes(), code), 1) << code;
  }
}

TEST(BadInputTest, InvalidUtf8IsReplaced) {
  const Imported trace(TestPlane("/device:GPU:0",
                                 {{"Stream #1", {{"k\xff", 0, 1}}}},
                                 {{"gpu_device_name", "\xfe"}}) +
                       HostPlane({{"python", {{"caf\xe9:Mul", 0, 1}}}}) +
                       BytesField(4, "h\xff"));
  EXPECT_THAT(trace.Names(v1::SIDE_DEVICE), ElementsAre("k\uFFFD"));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("caf\uFFFD"));
  EXPECT_EQ(trace.split.trace.origin.host, "h\uFFFD");
  EXPECT_THAT(trace.split.trace.origin.device, HasSubstr("\uFFFD"));
  EXPECT_TRUE(NoteCount(trace.table.notes(), v1::NOTE_CODE_NAME_REPAIRED));
}

TEST(BadInputTest, EachLimitNamesItsFlag) {
  std::vector<TestEvent> events;
  for (int64_t i = 0; i < 10; ++i) {
    events.insert(events.end(), {StepEvent(i, 10 * i, 9),
                                 {"a:Mul", 10 * i, 1},
                                 {"a:Mul", 10 * i + 1, 1}});
  }
  const std::string bytes = HostPlane({{"python", events}});
  EXPECT_TRUE(TryImport(bytes, {.max_step_events = 2,
                                .max_trace_events = 30,
                                .max_trace_steps = 10})
                  .ok());
  const auto expect_refused = [](const absl::Status& status, const char* flag) {
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(status.message(), HasSubstr(flag));
  };
  expect_refused(TryImport(bytes, {.max_trace_events = 29}).status(),
                 "--max-trace-events");
  expect_refused(TryImport(bytes, {.max_trace_steps = 9}).status(),
                 "--max-trace-steps");
  expect_refused(TryImport(bytes, {.max_step_events = 1}).status(),
                 "--max-step-events");
  // Groups that open and never close.
  expect_refused(TryImport(bytes + std::string(100, '\x7b')).status(),
                 "--max-nesting");
}

// Reading the name for each event would take 10^11 steps, and time the test
// out.
TEST(BadInputTest, ALongNameThatManyEventsShareIsReadOnce) {
  const std::string event =
      BytesField(4, IntegerField(1, 1) + IntegerField(3, 1));
  std::string line = BytesField(2, "Stream");
  for (int i = 0; i < 50'000; ++i) line += event;
  const std::string name = std::string(2'000'000, 'n') + ":Mul";
  const std::string content =
      BytesField(3, line) +
      BytesField(4, IntegerField(1, 1) + BytesField(2, BytesField(2, name)));
  for (const char* plane : {"/host:CPU", "/device:GPU:0"}) {
    const auto trace =
        ReadXSpace(BytesField(1, BytesField(2, plane) + content), {});
    ASSERT_TRUE(trace.ok()) << trace.status();
    EXPECT_EQ(trace->spans.size(), 50'000);
  }
}

std::string EveryKindOfPlane() {
  const TestStats shapes = {{"shape", "(float[7,2,3];float[3,5])"},
                            {"equation", "(...ab,bc->...ac)"}};
  return HostPlane({{"python",
                     {StepEvent(0, 0, 50),
                      {"e:Einsum", 1, 9, shapes},
                      {"m:BatchMatMulV2", 11, 9, shapes},
                      {"launch", 2, 1, {{"correlation_id", 1}}},
                      {"MemoryAllocation",
                       3,
                       0,
                       {{"allocator_name", "gpu"},
                        {"bytes_allocated", 9},
                        {"allocation_bytes", 9},
                        {"region_type", "output"},
                        {"shape", "[7,2,5]"}}}}}}) +
         TestPlane(
             "/device:GPU:0",
             {{"Stream #1",
               {{"k",
                 5,
                 9,
                 {{"correlation_id", 1},
                  {"tf_op", "e:Einsum"},
                  {"kernel_details", "regs:1 grid:1,1,1"}}},
                {"x", 20, 9, {{"hlo_op", "x.1"}, {"name", "f/x[a]"}}}}}}) +
         TestPlane("/device:TPU:0",
                   {{"Steps", {{"0", 0, 50}}},
                    {"XLA Modules", {{"f", 0, 50, {{"_c", 1}}}}},
                    {"XLA Ops",
                     {{"while", 0, 50},
                      {"a",
                       1,
                       9,
                       {{"device_offset_ps", 5}, {"device_duration_ps", 5}},
                       {{"flops", 9}, {"tf_op", "f/a:"}}}}}},
                   {{"peak_teraflops_per_second", 1.0}});
}

TEST(BadInputTest, MutatedFilesAreReadOrRefused) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  for (const std::string& original :
       {ReadTestdata("jax_mlp/trace.xplane.pb.gz"), EveryKindOfPlane()}) {
    int read = 0;
    int refused = 0;
    for (int trial = 0; trial < 1500; ++trial) {
      std::string bytes = original;
      for (int i = 0; i <= trial % 4; ++i) {
        bytes[random() % bytes.size()] = static_cast<char>(random());
      }
      const absl::StatusOr<SplitTrace> split = TryImport(bytes);
      if (split.ok()) {
        ++read;
        EXPECT_EQ(TableOf(AggregateBuilder().AddSteps(*split)).steps(),
                  split->steps.size());
      } else {
        ++refused;
        EXPECT_EQ(split.status().code(), absl::StatusCode::kInvalidArgument);
      }
    }
    EXPECT_GT(read, 100);
    EXPECT_GT(refused, 100);
  }
}

}  // namespace
}  // namespace stepscope::xspace
