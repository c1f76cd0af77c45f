#include "core/views/op_table.h"

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/testing/aggregate_builder.h"
#include "core/testing/named_step.h"
#include "core/views/test_util.h"
#include "core/views/tf_stats.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view kOtherCpu = "/job:b/replica:0/task:0/device:CPU:0";

TEST(OpTable, GivesTheWorkedGpuExample) {
  struct Expected {
    v1::Side side;
    std::string name;
    v1::OpKind kind;
    uint64_t occurrences;
    double self_us;
  };
  const Expected all_rows[] = {
      {v1::SIDE_DEVICE, "IDLE", v1::OP_KIND_IDLE, 0, 500},
      {v1::SIDE_DEVICE, "dense/MatMul", v1::OP_KIND_COMPUTE, 1, 300},
      {v1::SIDE_DEVICE, "dense/Relu", v1::OP_KIND_COMPUTE, 1, 200},
      {v1::SIDE_DEVICE, "edge_1_loss", v1::OP_KIND_COPY, 1, 100},
      {v1::SIDE_HOST, "IDLE", v1::OP_KIND_IDLE, 0, 830},
      {v1::SIDE_HOST, "count", v1::OP_KIND_COMPUTE, 1, 100},
      {v1::SIDE_HOST, "input", v1::OP_KIND_INPUT, 1, 100},
      {v1::SIDE_HOST, "dense/MatMul", v1::OP_KIND_COMPUTE, 1, 10},
      {v1::SIDE_HOST, "dense/Relu", v1::OP_KIND_COMPUTE, 1, 10}};
  AggregateBuilder steps;
  steps.AddGpuExample();

  for (const bool idle : {true, false}) {
    const auto table = TableOf(steps, idle ? "" : "exclude_idle: true");
    const auto tf_stats = TfStats(steps.Build());
    const auto& records =
        (idle ? tf_stats.with_idle() : tf_stats.without_idle())
            .tf_stats_record();
    ASSERT_EQ(table.rows_size(), idle ? 9 : 7);
    ASSERT_EQ(records.size(), table.rows_size());
    int rank = 0;
    double device_us = 0;
    double host_us = 0;
    for (const Expected& expected : all_rows) {
      if (!idle && expected.name == "IDLE") continue;
      SCOPED_TRACE(expected.name);
      const bool device = expected.side == v1::SIDE_DEVICE;
      const double side_us = device ? (idle ? 1100 : 600) : (idle ? 1050 : 220);
      const double fraction = expected.self_us / side_us;
      const double cumulative =
          ((device ? device_us : host_us) += expected.self_us) / side_us;
      const v1::OpRow& row = table.rows(rank);
      const v1::TfStatsRecord& record = records[rank++];
      EXPECT_EQ(row.rank(), rank);
      EXPECT_EQ(row.side(), expected.side);
      EXPECT_EQ(row.name(), expected.name);
      EXPECT_EQ(row.kind(), expected.kind);
      EXPECT_EQ(row.occurrences(), expected.occurrences);
      EXPECT_EQ(row.self_time_us(), expected.self_us);
      EXPECT_DOUBLE_EQ(row.self_time_fraction(), fraction);
      EXPECT_DOUBLE_EQ(row.cumulative_self_time_fraction(), cumulative);

      EXPECT_EQ(record.rank(), rank);
      EXPECT_EQ(record.host_or_device(), device ? "Device" : "Host");
      EXPECT_EQ(record.op_name(), expected.name);
      EXPECT_EQ(record.total_self_time_in_us(), expected.self_us);
      EXPECT_EQ(record.avg_time_in_us(),
                expected.self_us * expected.occurrences);
      EXPECT_DOUBLE_EQ(record.device_total_self_time_as_fraction(),
                       device ? fraction : 0);
      EXPECT_DOUBLE_EQ(record.device_cumulative_total_self_time_as_fraction(),
                       device ? cumulative : 0);
      EXPECT_DOUBLE_EQ(record.host_total_self_time_as_fraction(),
                       device ? 0 : fraction);
      EXPECT_DOUBLE_EQ(record.host_cumulative_total_self_time_as_fraction(),
                       device ? 0 : cumulative);
      EXPECT_EQ(record.bound_by(), "Unknown");

      const double tensor_cores =
          device && expected.name == "dense/MatMul" ? 0.75 : 0;
      EXPECT_EQ(row.has_tensor_core_utilization(),
                device && expected.kind == v1::OP_KIND_COMPUTE);
      EXPECT_EQ(row.tensor_core_utilization(), tensor_cores);
      EXPECT_EQ(record.gpu_tensorcore_utilization(), tensor_cores);
    }
    EXPECT_EQ(tf_stats.device_type(), "GPU");
    // The example records no shapes for its MatMul, Relu and Sum.
    EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_COST_UNKNOWN), 3);
    EXPECT_EQ(table.notes_size(), 1);
  }
}

TEST(OpTable, LeavesWhatIsUnknownUnset) {
  AggregateBuilder steps;
  steps.AddGpuExample();
  const auto table = TableOf(steps, "side: SIDE_DEVICE");
  ASSERT_EQ(table.rows_size(), 4);
  const v1::OpRow& idle = table.rows(0);
  EXPECT_TRUE(idle.has_occurrences());
  EXPECT_FALSE(idle.has_avg_time_us() || idle.has_p50_us() ||
               idle.has_first_us());
  const v1::OpRow& copy = RowNamed(table, "edge_1_loss");
  EXPECT_EQ(copy.avg_start_us(), 900);
  EXPECT_FALSE(copy.has_allocated_bytes() ||
               copy.has_cumulative_memory_fraction() || copy.has_flops() ||
               copy.has_gflops_per_second());
  EXPECT_EQ(copy.bound_by(), "");

  AggregateBuilder instant;
  instant.AddText(LaneText({{"a", 0}}));
  EXPECT_FALSE(TableOf(instant).rows(0).has_self_time_fraction());
}

TEST(OpTable, MergesDevicesAndStepsIntoOneDistribution) {
  AggregateBuilder steps;
  for (int us = 100; us >= 1; us -= 2) {
    steps.AddText(LaneText({{"a", us}}) + LaneText({{"a", us - 1}}, kOtherCpu));
  }
  const auto table = TableOf(steps, "exclude_idle: true");
  ASSERT_EQ(table.rows_size(), 1);
  const v1::OpRow& row = table.rows(0);
  EXPECT_EQ(table.steps(), 50);
  EXPECT_EQ(row.occurrences(), 100);
  EXPECT_EQ(row.total_time_us(), 5050);
  EXPECT_EQ(row.self_time_per_step_us(), 101);
  EXPECT_EQ(row.avg_time_us(), 50.5);
  EXPECT_EQ(row.first_us(), 100);
  EXPECT_EQ(row.min_us(), 1);
  EXPECT_EQ(row.max_us(), 100);
  EXPECT_DOUBLE_EQ(row.stddev_us(), std::sqrt((100.0 * 100 - 1) / 12));
  EXPECT_NEAR(row.p50_us(), 50, 50 * 0.02);
  EXPECT_NEAR(row.p95_us(), 95, 95 * 0.02);
  EXPECT_NEAR(row.p99_us(), 99, 99 * 0.02);
}

TEST(OpTable, KeepsSelfTimeApartFromTotalTime) {
  NamedStep step;
  step.lanes.push_back({.device = std::string(kCpu), .nests = true});
  step.events = {{.start_ps = 0, .duration_ps = 10 * kPsPerUs, .name = "outer"},
                 {.start_ps = kPsPerUs,
                  .duration_ps = 7 * kPsPerUs,
                  .is_eager = true,
                  .name = "inner"}};
  AggregateBuilder steps;
  steps.AddStep(step);
  const auto table =
      TableOf(steps, "exclude_idle: true sort_by: SORT_BY_TOTAL_TIME");
  ASSERT_EQ(NamesOf(table.rows()), (Names{"outer", "inner"}));
  EXPECT_EQ(table.rows(0).total_time_us(), 10);
  EXPECT_EQ(table.rows(0).self_time_us(), 3);
  EXPECT_FALSE(table.rows(0).is_eager());
  EXPECT_TRUE(table.rows(1).is_eager());
  EXPECT_EQ(TableOf(steps).rows(0).name(), "inner");
}

// Self times: c 40, b 36, a 30, idle 6 and d 6; 118 in all.
class SortedTable : public testing::Test {
 protected:
  SortedTable() {
    steps_.AddText(LaneText({{"b", 35, "Z", "", MemoryText(100)},
                             {"d", 6, "A", "", MemoryText(700)},
                             {"c", 10, "Y"},
                             {"c", 10, "Y"},
                             {"c", 20, "Y"},
                             {"a", 30, "Y", "", MemoryText(200)},
                             {"b", 1, "Z"}},
                            kCpu, /*gap_us=*/1));
  }

  Names Order(std::string_view request) const {
    return NamesOf(TableOf(steps_, request).rows());
  }

  AggregateBuilder steps_;
};

TEST_F(SortedTable, SortsByEveryKey) {
  EXPECT_EQ(Order(""), (Names{"c", "b", "a", "IDLE", "d"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_SELF_TIME"), Order(""));
  EXPECT_EQ(Order("sort_by: SORT_BY_AVG_TIME"),
            (Names{"a", "b", "c", "d", "IDLE"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_P99"), (Names{"b", "a", "c", "d", "IDLE"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_OCCURRENCES"),
            (Names{"c", "b", "a", "d", "IDLE"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_MEMORY"),
            (Names{"d", "a", "b", "c", "IDLE"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_NAME"),
            (Names{"IDLE", "a", "b", "c", "d"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_TYPE"),
            (Names{"d", "IDLE", "a", "c", "b"}));
  EXPECT_EQ(Order("sort_by: SORT_BY_RUN_ORDER"),
            (Names{"b", "d", "c", "a", "IDLE"}));
}

TEST_F(SortedTable, SortsByTheGraphAndMarksWhatItLacks) {
  constexpr std::string_view kRequest = "sort_by: SORT_BY_GRAPH_ORDER";
  const auto without = TableOf(steps_, kRequest);
  EXPECT_EQ(NamesOf(without.rows()), (Names{"a", "b", "c", "d", "IDLE"}));
  EXPECT_TRUE(NoteCount(without.notes(), v1::NOTE_CODE_NO_GRAPH));
  EXPECT_FALSE(without.rows(0).missing_from_graph());

  steps_.AddGraph(
      GraphBytes("node { name: 'd' } node { name: 'x' } node { name: 'b' }"));
  const auto with = TableOf(steps_, kRequest);
  EXPECT_EQ(NamesOf(with.rows()), (Names{"d", "b", "a", "c", "IDLE"}));
  EXPECT_TRUE(with.notes().empty());
  for (const v1::OpRow& row : with.rows()) {
    EXPECT_EQ(row.missing_from_graph(), row.name() == "a" || row.name() == "c");
  }
}

TEST_F(SortedTable, FilterKeepsRanksAndFractions) {
  const auto table = TableOf(steps_, "name_filter: '^[ad]'");
  ASSERT_EQ(NamesOf(table.rows()), (Names{"a", "d"}));
  EXPECT_EQ(table.total_rows(), 2);
  EXPECT_EQ(table.rows(0).rank(), 3);
  EXPECT_DOUBLE_EQ(table.rows(0).self_time_fraction(), 30.0 / 118);
  EXPECT_DOUBLE_EQ(table.rows(0).cumulative_self_time_fraction(), 106.0 / 118);
  EXPECT_DOUBLE_EQ(table.rows(0).memory_fraction(), 0.2);
  EXPECT_DOUBLE_EQ(table.rows(0).cumulative_memory_fraction(), 0.3);
}

TEST_F(SortedTable, CutoffEndsWithTheRowThatReachesIt) {
  EXPECT_EQ(Order("cdf_cutoff: 0.5"), (Names{"c", "b"}));
  EXPECT_EQ(Order("cdf_cutoff: 1"), Order(""));
  EXPECT_EQ(Order("cdf_cutoff: 0.7 sort_by: SORT_BY_MEMORY"), Names{"d"});
  EXPECT_EQ(Order("cdf_cutoff: 0.5 name_filter: 'a|b'"), Names{"b"});
}

TEST_F(SortedTable, PagesCoverEveryRowOnce) {
  Names paged;
  std::string token;
  do {
    const auto page =
        TableOf(steps_, absl::StrCat("page_size: 2 page_token: '", token, "'"));
    EXPECT_EQ(page.total_rows(), 5);
    EXPECT_LE(page.rows_size(), 2);
    EXPECT_TRUE(page.notes().empty());
    for (const v1::OpRow& row : page.rows()) paged.push_back(row.name());
    token = page.next_page_token();
  } while (!token.empty());
  EXPECT_EQ(paged, Order(""));
  EXPECT_EQ(Order("page_token: '18446744073709551615'"), Names{});
}

TEST_F(SortedTable, NamesTheFieldOfABadRequest) {
  for (const std::string_view request :
       {"side: 9", "group_by: 99", "sort_by: -1", "name_filter: '('",
        "cdf_cutoff: 1.5", "cdf_cutoff: -0.1", "cdf_cutoff: nan",
        "page_token: 'x'", "page_token: '-1'"}) {
    const absl::Status status = TryTable(steps_, request).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << request;
    EXPECT_TRUE(
        status.message().starts_with(request.substr(0, request.find(':'))))
        << status;
  }
}

// Each row as "name type self_us".
Names Groups(const AggregateBuilder& steps, std::string_view request) {
  const auto table =
      TableOf(steps, absl::StrCat("exclude_idle: true ", request));
  Names groups;
  for (const v1::OpRow& row : table.rows()) {
    groups.push_back(
        absl::StrCat(row.name(), " ", row.type(), " ", row.self_time_us()));
  }
  return groups;
}

TEST(OpTable, GroupsInEveryWay) {
  constexpr std::string_view kSecondTask =
      "/job:a/replica:0/task:1/device:CPU:0";
  AggregateBuilder steps;
  steps.AddText(LaneText({{"x/y/a", 1, "A"}, {"x/b", 2, "B"}}) +
                    LaneText({{"x/y/z/c", 4, "A"}}, kSecondTask),
                "one");
  steps.AddText(LaneText({{"d", 8, ""}}, kOtherCpu), "two");
  steps.AddText(LaneText({{"d", 16, "D"}}, kOtherCpu), "two");

  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_OP"),
            (Names{"d D 16", "d  8", "x/y/z/c A 4", "x/b B 2", "x/y/a A 1"}));
  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_TYPE"),
            (Names{"D D 16", "(unknown)  8", "A A 5", "B B 2"}));
  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_NAME_SCOPE"),
            (Names{"(root)  24", "x  7"}));
  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_NAME_SCOPE scope_depth: 2"),
            (Names{"(root)  24", "x/y A 5", "x B 2"}));
  EXPECT_EQ(
      Groups(steps, "group_by: GROUP_BY_DEVICE"),
      (Names{absl::StrCat(kOtherCpu, "  24"), absl::StrCat(kSecondTask, " A 4"),
             absl::StrCat(kCpu, "  3")}));
  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_DEVICE_CLASS"),
            (Names{"/b/CPU  24", "/a/CPU  7"}));
  EXPECT_EQ(Groups(steps, "group_by: GROUP_BY_WORKER"),
            (Names{"two  24", "one  7"}));

  const auto workers =
      TableOf(steps, "group_by: GROUP_BY_WORKER sort_by: SORT_BY_RUN_ORDER");
  ASSERT_EQ(NamesOf(workers.rows()), (Names{"one", "two", "IDLE"}));
  EXPECT_EQ(workers.rows(1).self_time_per_step_us(), 12);
  EXPECT_EQ(workers.rows(1).p99_us(), 16);
  // The first task's host waits 1 us for the second's.
  EXPECT_EQ(workers.rows(2).self_time_us(), 1);

  steps.AddGraph(GraphBytes("node { name: 'd' op: 'D' }"));
  EXPECT_EQ(Groups(steps, "name_filter: 'd'"), Names{"d D 24"});
}

TEST(OpTable, FilterPicksOpsBeforeTheyAreGrouped) {
  AggregateBuilder steps;
  steps.AddText(LaneText({{"x/l1/a", 1, "Mul"},
                          {"x/l2/a", 2, "Mul"},
                          {"x/l2/b", 4, "Add"},
                          {"y/c", 8, ""}}),
                "one");
  steps.AddText(LaneText({{"x/l2/a", 16, "Mul"}}), "two");
  const auto groups = [&](std::string_view by, std::string_view filter) {
    return Groups(steps, absl::StrCat("group_by: GROUP_BY_", by,
                                      " name_filter: '", filter, "'"));
  };
  EXPECT_EQ(groups("TYPE", "l2"), (Names{"Mul Mul 18", "Add Add 4"}));
  EXPECT_EQ(groups("TYPE", " l1\\t"), Names{"Mul Mul 1"});
  EXPECT_EQ(groups("OP", "^Add$"), Names{"x/l2/b Add 4"});
  EXPECT_EQ(groups("NAME_SCOPE", "Mul"), Names{"x Mul 19"});
  EXPECT_EQ(groups("WORKER", "l2/a"), (Names{"two Mul 16", "one Mul 2"}));
  // A group's own name picks all of it, and only once.
  EXPECT_EQ(groups("WORKER", "one|l1"), Names{"one  15"});
  EXPECT_EQ(groups("OP", "^$"), Names{});
  EXPECT_EQ(groups("OP", R"(a\\ )"), Names{});

  const auto table = TableOf(
      steps, "group_by: GROUP_BY_TYPE name_filter: 'l2' exclude_idle: true");
  EXPECT_DOUBLE_EQ(table.rows(0).self_time_fraction(), 18.0 / 31);
  EXPECT_EQ(table.rows(1).rank(), 2);
  EXPECT_DOUBLE_EQ(table.rows(1).cumulative_self_time_fraction(), 22.0 / 31);
}

TEST(OpTable, GroupsKeepSidesApartAndPoolKernels) {
  AggregateBuilder steps;
  steps.AddGpuExample();
  const auto table =
      TableOf(steps, "group_by: GROUP_BY_NAME_SCOPE exclude_idle: true");
  ASSERT_EQ(NamesOf(table.rows()),
            (Names{"dense", "(root)", "(root)", "dense"}));
  EXPECT_DOUBLE_EQ(table.rows(0).tensor_core_utilization(), 225.0 / 500);
  EXPECT_EQ(table.rows(0).kind(), v1::OP_KIND_COMPUTE);
  EXPECT_EQ(table.rows(2).kind(), v1::OP_KIND_UNSPECIFIED);
  EXPECT_EQ(table.rows(3).peak_bytes(), 1 << 20);
  const auto classes =
      TableOf(steps, "group_by: GROUP_BY_DEVICE_CLASS side: SIDE_DEVICE");
  ASSERT_EQ(classes.rows_size(), 2);
  EXPECT_TRUE(classes.rows(0).name().ends_with("/GPU"));
}

TEST(OpTable, NamesWorkersByRunWhenThereAreSeveral) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddText(LaneText({{"a"}})).Build();
  const auto request = FromText<v1::GetOpTableRequest>(
      "group_by: GROUP_BY_WORKER exclude_idle: true");
  const auto table = OpTable(request, aggregate, [&](WorkerVisitor visit) {
    visit("old", "w", aggregate);
    visit("new", "w", aggregate);
    return absl::OkStatus();
  });
  EXPECT_EQ(NamesOf(table.value().rows()), (Names{"new/w", "old/w"}));
  const auto failed = OpTable(request, aggregate, [](WorkerVisitor) {
    return absl::DataLossError("torn");
  });
  EXPECT_TRUE(absl::IsDataLoss(failed.status()));
}

TEST(OpTable, LongTablesFitAReplyAndSaySo) {
  AggregateBuilder steps;
  steps.AddText(LongNamesText(1100));
  const auto first = TableOf(steps, "exclude_idle: true");
  EXPECT_LE(first.ByteSizeLong(), kGrpcDefaultLimitBytes);
  EXPECT_EQ(NoteCount(first.notes(), v1::NOTE_CODE_REPLY_CUT),
            1100 - first.rows_size());
  const auto second =
      TableOf(steps, absl::StrCat("exclude_idle: true page_token: '",
                                  first.next_page_token(), "'"));
  EXPECT_EQ(first.rows_size() + second.rows_size(), 1100);
  EXPECT_EQ(second.next_page_token(), "");
}

TEST(TfStats, CapsEachSideBeforeDroppingIdle) {
  std::vector<Node> nodes;
  nodes.reserve(600);
  for (int i = 0; i < 600; ++i) nodes.push_back({absl::StrCat("op", i), 2, ""});
  AggregateBuilder steps;
  const auto stats = TfStats(steps.AddText(LaneText(nodes, kCpu, 1)).Build());
  ASSERT_EQ(stats.with_idle().tf_stats_record_size(), 500);
  ASSERT_EQ(stats.without_idle().tf_stats_record_size(), 499);
  const v1::TfStatsRecord& last = stats.without_idle().tf_stats_record(498);
  EXPECT_DOUBLE_EQ(last.host_cumulative_total_self_time_as_fraction(),
                   499.0 / 600);
  EXPECT_EQ(last.op_type(), "Unknown");
  EXPECT_EQ(stats.device_type(), "CPU");
  EXPECT_EQ(NoteCount(stats.notes(), v1::NOTE_CODE_REPLY_CUT), 101);
}

TEST(Notes, SayWhatWasDroppedInPlainSentences) {
  AggregateBuilder steps;
  EXPECT_TRUE(NoteCount(TableOf(steps).notes(), v1::NOTE_CODE_NO_STEPS));
  EXPECT_TRUE(TableOf(steps).rows().empty());

  const std::string step = LaneText({{"a", 5}, {"b", -1}});
  EXPECT_EQ(TableOf(steps.AddText(step)).notes(0).message(),
            "1 record with a negative duration was dropped.");
  EXPECT_EQ(TableOf(steps.AddText(step)).notes(0).message(),
            "2 records with a negative duration were dropped.");

  Aggregate aggregate = steps.Build();
  aggregate.mixed_devices = true;
  EXPECT_TRUE(
      NoteCount(TfStats(aggregate).notes(), v1::NOTE_CODE_MIXED_DEVICES));
}

TEST(Notes, CountExecutionsPastTheOpLimit) {
  AggregateBuilder steps({.max_ops = 2});
  steps.AddText(LaneText({{"a", 1}, {"b", 2}, {"c", 4}, {"d", 8}}));
  const auto table = TableOf(steps);
  EXPECT_EQ(RowNamed(table, "(other)").self_time_us(), 12);
  EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_OP_LIMIT), 2);
}

TEST(Notes, PointOutAWarmupThreeTimesAsSlow) {
  const auto notes_for = [](int64_t first_us) {
    AggregateBuilder steps;
    for (const int64_t us : {first_us, int64_t{5}, int64_t{15}})
      steps.AddText(LaneText({{"a", us}}));
    return TableOf(steps).notes();
  };
  EXPECT_TRUE(notes_for(29).empty());
  EXPECT_EQ(NoteCount(notes_for(30), v1::NOTE_CODE_SLOW_WARMUP), 1);
  EXPECT_EQ(notes_for(2000).at(0).message(),
            "The first step took 200 times as long as the average later step; "
            "--skip-warmup leaves it out.");
}

}  // namespace
}  // namespace stepscope
