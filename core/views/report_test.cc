// The views that TensorFlow's own output can check: the report, the op table's
// counts and times, and tensor sizes.
#include "core/views/report.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/testing/aggregate_builder.h"
#include "core/testing/testdata.h"
#include "core/views/tensor_sizes.h"
#include "core/views/test_util.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

using Strings = std::vector<std::string>;

enum Column { kType, kFirst, kAvg, kPercent, kCdf, kMemory, kCalls, kName };

std::string ReportText(const AggregateBuilder& steps,
                       std::string_view request) {
  return Report(FromText<v1::GetReportRequest>(request), steps.Build()).text();
}

Strings Sections(std::string_view text) { return absl::StrSplit(text, "\n\n"); }

// The cells of each row of a node table.
std::vector<Strings> Rows(std::string_view section, bool csv) {
  const Strings lines = absl::StrSplit(section, '\n');
  std::vector<Strings> rows;
  for (size_t i = 2; i < lines.size(); ++i) {
    rows.push_back(
        absl::StrSplit(lines[i], csv ? ", " : "\t", absl::SkipEmpty()));
  }
  return rows;
}

Strings ColumnOf(const std::vector<Strings>& rows, Column column) {
  Strings cells;
  cells.reserve(rows.size());
  for (const Strings& row : rows) cells.push_back(row.at(column));
  return cells;
}

std::map<std::string, Strings> ByNameWithoutCdf(std::vector<Strings> rows) {
  std::map<std::string, Strings> by_name;
  for (Strings& row : rows) {
    row.at(kCdf).clear();
    by_name[row.at(kName)] = row;
  }
  return by_name;
}

class Recorded : public testing::TestWithParam<const char*> {
 protected:
  static std::string Expected(std::string_view file) {
    return ReadTestdata(absl::StrCat(GetParam(), "/expected.", file, ".gz"));
  }
};
INSTANTIATE_TEST_SUITE_P(All, Recorded, testing::ValuesIn(kRecordedCases),
                         [](const auto& param) {
                           return std::string(param.param);
                         });

// TensorFlow breaks ties at random, so a top table's rows must agree exactly
// only up to the first tie, and after it in `key`.
void ExpectSameTop(const std::vector<Strings>& ours,
                   const std::vector<Strings>& theirs, Column key) {
  ASSERT_EQ(ColumnOf(ours, key), ColumnOf(theirs, key));
  for (size_t i = 0; i < ours.size() && ours[i][kName] == theirs[i][kName];
       ++i) {
    EXPECT_EQ(ours[i], theirs[i]);
  }
}

TEST_P(Recorded, ReportIsTensorFlows) {
  AggregateBuilder steps;
  steps.AddRecorded(GetParam());
  // TensorFlow scrambles the run order when names repeat within a step.
  const bool scrambled =
      std::set<std::string_view>{"rnn_loop", "distributed"}.contains(
          GetParam());
  for (const bool csv : {false, true}) {
    const Strings ours =
        Sections(ReportText(steps, csv ? "format_as_csv: true" : ""));
    const Strings theirs =
        Sections(Expected(csv ? "stat_summarizer.csv" : "stat_summarizer.txt"));
    ASSERT_EQ(ours.size(), theirs.size());
    EXPECT_EQ(ByNameWithoutCdf(Rows(ours[0], csv)),
              ByNameWithoutCdf(Rows(theirs[0], csv)));
    if (!scrambled) EXPECT_EQ(ours[0], theirs[0]);
    for (const size_t i : {1, 2}) {
      EXPECT_EQ(ours[i].substr(0, ours[i].find('\n')),
                theirs[i].substr(0, theirs[i].find('\n')));
      ExpectSameTop(Rows(ours[i], csv), Rows(theirs[i], csv),
                    i == 1 ? kAvg : kMemory);
    }
    for (size_t i = 3; i < ours.size(); ++i) EXPECT_EQ(ours[i], theirs[i]);
  }
}

TEST_P(Recorded, OpTableAgreesWithTensorFlowOnEveryNode) {
  AggregateBuilder steps;
  const auto table =
      TableOf(steps.AddRecorded(GetParam()), "exclude_idle: true");
  const auto theirs = ByNameWithoutCdf(
      Rows(Sections(Expected("stat_summarizer.csv"))[0], true));
  ASSERT_EQ(table.rows_size(), theirs.size());
  for (const v1::OpRow& row : table.rows()) {
    SCOPED_TRACE(row.name());
    const Strings& cells = theirs.at(row.name());
    EXPECT_EQ(row.type(), cells[kType] == "<>" ? "RecvTensor" : cells[kType]);
    EXPECT_EQ(absl::StrCat(row.occurrences() / table.steps()), cells[kCalls]);
    // The CSV has six digits.
    const auto expect_near = [&](double value, Column column) {
      EXPECT_NEAR(value, std::stod(cells[column]), value * 1e-5);
    };
    expect_near(row.first_us() / 1000, kFirst);
    expect_near(row.avg_time_us() / 1000, kAvg);
    expect_near(row.self_time_fraction() * 100, kPercent);
  }
}

// TensorFlow writes a section's blocks in the order of a hash table.
std::vector<std::multiset<std::string>> Blocks(std::string_view text) {
  std::vector<std::multiset<std::string>> sections;
  for (const std::string_view section : absl::StrSplit(text, "\nAggregated")) {
    sections.push_back(absl::StrSplit(section, "Device: "));
  }
  return sections;
}

TEST_P(Recorded, TensorSizesAreTensorFlows) {
  AggregateBuilder steps;
  const Aggregate aggregate =
      steps.AddRunMetadata(ReadRecordedSteps(GetParam()).back()).Build();
  for (const bool verbose : {false, true}) {
    v1::GetTensorSizesRequest request;
    request.set_verbose(verbose);
    std::string ours = TensorSizes(request, aggregate).text();
    std::string theirs =
        Expected(verbose ? "stats_string.verbose.txt" : "stats_string.txt");
    // The last newline belongs to no block.
    ASSERT_TRUE(ours.ends_with("\n\n\n"));
    ours.pop_back();
    theirs.pop_back();
    EXPECT_EQ(Blocks(ours), Blocks(theirs));
  }
}

constexpr std::string_view kRunOrderCsv =
    "format_as_csv: true show_time: false show_memory: false show_type: false "
    "show_summary: false";

Strings RunOrderLines(const AggregateBuilder& steps) {
  const Strings lines =
      absl::StrSplit(ReportText(steps, kRunOrderCsv), '\n', absl::SkipEmpty());
  return {lines.begin() + 2, lines.end()};
}

TEST(Report, NamesGpuRecordsAsTensorFlowDoes) {
  AggregateBuilder steps;
  const auto rows =
      Rows(Sections(ReportText(steps.AddGpuExample(), kRunOrderCsv))[0], true);
  EXPECT_EQ(ColumnOf(rows, kName),
            (Strings{"input", "count", "dense/MatMul", "dense/Relu",
                     "dense/MatMul [Kernel]", "dense/Relu [Kernel]",
                     "edge_1_loss [MemCpy]"}));
  EXPECT_EQ(rows.at(4)[kType], "gpu:MatMul");
  EXPECT_EQ(rows.at(4)[kAvg], "0.15");
  EXPECT_EQ(rows.at(4)[kCalls], "2");
}

TEST(Report, KeepsTheFirstTypeTheNewestMemoryAndNegativeTimes) {
  AggregateBuilder steps;
  steps.AddGraph(GraphBytes("node { name: 'a' op: 'FromGraph' }"));
  steps.AddText(LaneText({{"a", 30, "", "", MemoryText(9000)}, {"b", -10}}));
  steps.AddText(LaneText({{"a", 20, "Later", "", MemoryText(500)}}, "/cpu:1"));
  EXPECT_EQ(RunOrderLines(steps),
            (Strings{"<>, 0.03, 0.025, 125%, 125%, 0.5, 1, a",
                     "Op, -0.01, -0.01, -25%, 100%, 0, 0, b"}));
}

TEST(Report, SortsByNumberThenNameAndObeysLimits) {
  AggregateBuilder steps;
  steps.AddText(LaneText({{"small", 5, "Op", "", MemoryText(200'000'000)},
                          {"large", 5, "Op", "", MemoryText(1'000'000'000)},
                          {"slow", 6}}));
  const Strings sections = Sections(ReportText(
      steps,
      "format_as_csv: true run_order_limit: 1 time_limit: -1 memory_limit: 2"));
  EXPECT_EQ(ColumnOf(Rows(sections[0], true), kName), Strings{"small"});
  EXPECT_EQ(ColumnOf(Rows(sections[1], true), kName),
            (Strings{"slow", "large", "small"}));
  EXPECT_EQ(ColumnOf(Rows(sections[2], true), kName),
            (Strings{"large", "small"}));
}

TEST(Report, SummarisesStepsInEachOfTensorFlowsForms) {
  AggregateBuilder steps;
  const auto timings = [&] {
    const std::string text =
        ReportText(steps,
                   "show_run_order: false show_time: false show_memory: false "
                   "show_type: false");
    return text.substr(0, text.find('\n'));
  };
  EXPECT_EQ(timings(), "Timings (microseconds): count=0");
  steps.AddText(LaneText({{"a", 62}}));
  EXPECT_EQ(timings(), "Timings (microseconds): count=1 curr=62");
  steps.AddText(LaneText({{"a", 62}}));
  EXPECT_EQ(timings(), "Timings (microseconds): count=2 curr=62(all same)");
  // The deviation of two values is half their distance, which is whole here.
  for (int64_t half = 1'234'567; half < 1'234'667; ++half) {
    steps = AggregateBuilder();
    steps.AddText(LaneText({{"a", 2 * half}})).AddText(LaneText({{"a", 0}}));
    EXPECT_EQ(
        timings(),
        absl::StrFormat("Timings (microseconds): count=2 first=%d curr=0 min=0 "
                        "max=%d avg=%g std=%d",
                        2 * half, 2 * half, static_cast<double>(half), half));
  }
}

TEST(Report, HoldsNoNanAndKeepsNamesAsText) {
  AggregateBuilder steps;
  steps.AddText(LaneText({{"@a,b\\n\\033", 0, "+T"}}));
  EXPECT_EQ(RunOrderLines(steps),
            Strings{"'+T, 0, 0, 0%, 0%, 0, 1, '@a\tb\\x0a\\x1b"});
  EXPECT_FALSE(absl::StrContains(ReportText(steps, ""), "nan"));
}

TEST(Report, CutsLongTablesButKeepsEverySection) {
  AggregateBuilder steps;
  const auto reply = Report(FromText<v1::GetReportRequest>("time_limit: 0"),
                            steps.AddText(LongNamesText(600)).Build());
  EXPECT_LE(reply.ByteSizeLong(), kGrpcDefaultLimitBytes);
  const Strings sections = Sections(reply.text());
  EXPECT_EQ(
      NoteCount(reply.notes(), v1::NOTE_CODE_REPLY_CUT),
      1200 - Rows(sections[0], false).size() - Rows(sections[1], false).size());
  EXPECT_TRUE(reply.text().ends_with("600 nodes observed\n\n"));
}

TEST(TensorSizes, WritesLargeSizesUnsigned) {
  AggregateBuilder steps;
  steps.AddText(LaneText({{"a", 1, "Op", "",
                           OutputText({}, 0, "DT_FLOAT", 3 << 20) +
                               OutputText({}, 1, "DT_FLOAT", INT64_MAX)}}));
  const auto reply = TensorSizes({}, steps.Build());
  EXPECT_TRUE(absl::StrContains(
      reply.text(), "Count: 2, Average: 4.00EiB, Min: 3.00MiB, Max: 8.00EiB\n"))
      << reply.text();
  EXPECT_TRUE(absl::StrContains(
      reply.text(), "[      4.00EiB,      8.00EiB)       1  50.000% 100.000% "))
      << reply.text();
  ASSERT_EQ(NamesOf(reply.device_classes()), Strings{"/a/CPU"});
  ASSERT_EQ(NamesOf(reply.devices()), Strings{std::string(kCpu)});
  EXPECT_EQ(reply.devices(0).min_bytes(), 3 << 20);
  EXPECT_EQ(reply.devices(0).buckets(0).min_bytes(), 2 << 20);
}

TEST(TensorSizes, ReportsTransfersByChannel) {
  AggregateBuilder steps;
  steps.AddRunMetadata(ReadRecordedSteps("distributed").back());
  const auto reply = TensorSizes({}, steps.Build());
  ASSERT_EQ(reply.transfers_size(), 3);
  EXPECT_EQ(reply.transfers(0).sizes().name(),
            "Channel: /ps/CPU -> /worker/CPU");
  // Two workers each send a gradient for every weight of the layers
  // 128 x 256, 256 x 128 and 128 x 10, and their loss.
  constexpr double kWeights = 129 * 256 + 257 * 128 + 129 * 10;
  const v1::Transfer& gradients = reply.transfers(1);
  EXPECT_EQ(gradients.source(), "/worker/CPU");
  EXPECT_EQ(gradients.destination(), "/ps/CPU");
  EXPECT_EQ(gradients.sizes().count(), 2 * 7);
  EXPECT_EQ(gradients.sizes().total_bytes(),
            2 * (kWeights + 1) * sizeof(float));

  double total_us = 0;
  for (const v1::Transfer& transfer : reply.transfers())
    total_us += transfer.total_time_us();
  EXPECT_EQ(total_us, RowNamed(TableOf(steps), "RecvTensor").total_time_us());
}

}  // namespace
}  // namespace stepscope
