#include <string>

#include "absl/strings/str_split.h"
#include "client/cli/render/table.h"
#include "client/cli/render/text.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "gtest/gtest.h"
#include "stepscope/v1/history.pb.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope::cli {
namespace {

TEST(TextTest, SpellsOutWhatCouldDriveATerminal) {
  EXPECT_EQ(Printable("a\x1b[2Jb\n"), "a\\x1b[2Jb\\x0a");
  EXPECT_EQ(Printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(Printable(std::string{'\xe2', '\x80', '\xae'}), "\\xe2\\x80\\xae");
  EXPECT_EQ(Printable("\xff \xe6\xa8"), "\\xff \\xe6\\xa8");
  EXPECT_EQ(Printable("模型/é"), "模型/é");
  EXPECT_EQ(PrintableLines("a\tb\r\n"), "a\tb\\x0d\n");
}

TEST(TextTest, CountsColumnsNotBytes) {
  EXPECT_EQ(DisplayWidth("模型"), 4U);
  EXPECT_EQ(DisplayWidth("e\u0301"), 1U);
}

TEST(TextTest, ShortensInTheMiddle) {
  EXPECT_EQ(Shorten("abcdefgh", 8), "abcdefgh");
  EXPECT_EQ(Shorten("abcdefgh", 6), "ab…fgh");
  EXPECT_EQ(Shorten("一二三四五", 7), "一…四五");
  EXPECT_EQ(Shorten("一二", 2), "…");
}

TEST(TextTest, WrapsAtSpaces) {
  EXPECT_EQ(Wrap("one two three four", 9), "one two\n  three\n  four\n");
  EXPECT_EQ(Wrap("one  two", kUnlimitedWidth), "one  two\n");
}

TEST(TextTest, KeepsCommandsFitToPaste) {
  EXPECT_EQ(Wrap("Now try `stepscope top m`. Then stop.", 24),
            "Now try\n  `stepscope top m`.\n  Then stop.\n");
  EXPECT_EQ(Wrap("Try `stepscope top model --run first` now.", 24),
            "Try\n  `stepscope top model \\\n  --run first` now.\n");
  EXPECT_EQ(Wrap(R"(`stepscope top 'it'\''s a  long name'` isn't cut.)", 18),
            "`stepscope top \\\n  'it'\\''s a  long name'`\n  isn't cut.\n");
}

TEST(UnitsTest, KeepThreeDigits) {
  EXPECT_EQ(FormatMicros(0), "0 us");
  EXPECT_EQ(FormatMicros(226), "226 us");
  EXPECT_EQ(FormatMicros(2.5), "2.50 us");
  EXPECT_EQ(FormatMicros(999.9), "1.00 ms");
  EXPECT_EQ(FormatMicros(12'340), "12.3 ms");
  EXPECT_EQ(FormatMicros(90e6), "1.50 min");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(-1536), "-1.50 KiB");
  EXPECT_EQ(FormatGflopsPerSecond(19'500), "19.5 TFLOP/s");
  EXPECT_EQ(FormatMetric(12, "FLOP"), "12 FLOP");
  EXPECT_EQ(FormatFraction(0.125), "12.5%");
}

TEST(UnitsTest, CountsAndTimes) {
  EXPECT_EQ(FormatCount(999), "999");
  EXPECT_EQ(FormatCount(1'234'567), "1,234,567");
  EXPECT_EQ(CountOf(1, "step"), "1 step");
  EXPECT_EQ(CountOf(0, "step"), "0 steps");
  EXPECT_EQ(FormatUtc(absl::FromUnixSeconds(86'461)), "1970-01-02T00:01:01Z");
  EXPECT_EQ(FormatAge(absl::Seconds(-3)), "now");
  EXPECT_EQ(FormatAge(absl::Minutes(90)), "90m ago");
  EXPECT_EQ(FormatAge(absl::Hours(72)), "3d ago");
}

Table Sample(const std::string& name) {
  Table table({{"TIME"},
               {"CALLS", Column::kFigure, Need::kHigh},
               {"EXTRA", Column::kFigure, Need::kLow},
               {"UNSET", Column::kFigure, Need::kHigh},
               {"NAME", Column::kName}});
  table.AddRow({"10 us", "1", "7", "", name});
  table.AddRow({"", "22", "", "", "b"});
  return table;
}

TEST(TableTest, AlignsAndMarksWhatIsUnset) {
  EXPECT_EQ(Sample("a\n").Render(kUnlimitedWidth),
            " TIME  CALLS  EXTRA  NAME\n"
            "10 us      1      7  a\\x0a\n"
            "    -     22      -  b\n");
}

TEST(TableTest, DropsTheLeastNeededColumnFirst) {
  EXPECT_EQ(Sample("a").Render(24),
            " TIME  CALLS  NAME\n"
            "10 us      1  a\n"
            "    -     22  b\n");
}

TEST(TableTest, ShortensNamesOnlyForATerminal) {
  const std::string name = "start/" + std::string(300, 'x') + "/end";
  EXPECT_NE(Sample(name).Render(kUnlimitedWidth).find(name), std::string::npos);
  EXPECT_EQ(Sample(name).Render(18),
            " TIME  NAME\n"
            "10 us  start…x/end\n"
            "    -  b\n");
}

TEST(TableTest, FitsEveryWidthWithWideCharacters) {
  std::string name;
  for (int i = 0; i < 40; ++i) name += "层a";
  const Table table = Sample(name);
  for (size_t width = 12; width < 160; ++width) {
    const std::string text = table.Render(width);
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      EXPECT_LE(DisplayWidth(line), width) << line;
    }
  }
}

TEST(CsvTest, KeepsTextAsText) {
  EXPECT_EQ(CsvText("dense/MatMul"), "dense/MatMul");
  EXPECT_EQ(CsvText("a,\"b\""), R"("a,""b""")");
  EXPECT_EQ(CsvText("=cmd()"), "'=cmd()");
  EXPECT_EQ(CsvText(" @SUM(1,2)"), "\"' @SUM(1,2)\"");
  EXPECT_EQ(CsvText("\t+1"), "\\x09+1");
}

TEST(CsvTest, NumbersAreRaw) {
  EXPECT_EQ(ShortestDigits(3'000'000), "3000000");
  EXPECT_EQ(ShortestDigits(0.1 + 0.2), "0.30000000000000004");
  EXPECT_EQ(ShortestDigits(1e300), "1e+300");
}

TEST(CsvTest, SpreadsNestedMessagesAndLeavesUnsetEmpty) {
  v1::ListStepsResponse reply;
  v1::StepRow& traced = *reply.add_steps();
  traced.set_run("-r");
  traced.set_step(-1);
  traced.mutable_time()->set_seconds(60);
  traced.mutable_breakdown()->set_idle_us(1.5);
  reply.add_steps()->set_examples(0);
  EXPECT_EQ(Csv(reply.steps()),
            "run,worker,step,time,duration_us,examples,breakdown.compute_us,"
            "breakdown.communication_us,breakdown.copy_us,breakdown.input_us,"
            "breakdown.idle_us,breakdown.unknown_us,warmup,tokens,input_us,"
            "between_steps_us,garbage_collection_us,compilation_us,location\n"
            "'-r,,-1,1970-01-01T00:01:00Z,0,,0,0,0,0,1.5,0,false,,,0,0,0,\n"
            ",,,,0,0,,,,,,,false,,,0,0,0,\n");
}

TEST(CsvTest, AMapSharesOneSortedCell) {
  v1::WorkerInfo worker;
  worker.mutable_labels()->insert({{"zone", "b"}, {"host", "a"}});
  EXPECT_TRUE(CsvRow(worker).starts_with(",,host=a zone=b,"));
}

}  // namespace
}  // namespace stepscope::cli
