#include "core/import/json/chrome_trace.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/import/json/recognise.h"
#include "core/import/json/value.h"
#include "core/import/limits.h"
#include "core/testing/plain_status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stepscope::json {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::Status StatusOf(std::string text, const ImportLimits& limits = {}) {
  Anomalies anomalies;
  return ReadChromeTrace(text, limits, anomalies,
                         [](const ChromeEvent&) { return absl::OkStatus(); });
}

std::vector<std::string> NamesIn(std::string text) {
  std::vector<std::string> names;
  Anomalies anomalies;
  EXPECT_EQ(ReadChromeTrace(text, {}, anomalies,
                            [&](const ChromeEvent& event) {
                              names.emplace_back(event.name);
                              return absl::OkStatus();
                            }),
            absl::OkStatus());
  return names;
}

TEST(Value, KeepsEveryDigitOfATime) {
  const std::pair<std::string_view, std::optional<absl::int128>> cases[] = {
      {"12", 12'000'000},
      {"-0.5", -500'000},
      {"1.2e3", 1'200'000'000},
      {"15E-1", 1'500'000},
      {"0.0000004", 0},
      {"0.0000005", 1},
      {"1e-400", 0},
      {"1695835535123456.789", absl::int128(1'695'835'535'123'456'789) * 1000},
      {"1e300", std::nullopt},
      {"NaN", std::nullopt},
      {"1,5", std::nullopt},
      {"", std::nullopt}};
  for (const auto& [text, ps] : cases)
    EXPECT_EQ(Value(Token{.text = text}).MicrosAsPs(), ps) << text;
}

TEST(Value, ReadsWholeNumbersInAnySpelling) {
  const std::pair<std::string_view, std::optional<int64_t>> cases[] = {
      {"-7", -7},
      {"7.0", 7},
      {"7e2", 700},
      {"9223372036854775807", INT64_MAX},
      {"9223372036854775808", std::nullopt},
      {"7.5", std::nullopt},
      {"stream 7", std::nullopt}};
  for (const auto& [text, number] : cases)
    EXPECT_EQ(Value(Token{.text = text}).Integer(), number) << text;
  EXPECT_EQ(Value(Token{.text = "-1"}).Uint32(), std::nullopt);
}

TEST(ChromeTrace, GivesEventsAndMembers) {
  std::string text = R"({"a": {"traceEvents": [1]}, "traceEvents": [
      {"args": {"x": [1, [2, 3], "4"], "name": "inner"}, "tid": "stream 7",
       "name": "op", "ph": "X", "pid": 3, "cat": "c", "ts": 1.5, "dur": "2"}],
      "b": 5})";
  const size_t offset = text.find(R"({"args")");
  std::vector<std::string> seen;
  const auto on_event = [&](const ChromeEvent& event) {
    EXPECT_TRUE(event.is_span());
    EXPECT_EQ(event.offset, offset);
    EXPECT_EQ(event.start_us.MicrosAsPs(), 1'500'000);
    EXPECT_EQ(event.duration_us.MicrosAsPs(), 2'000'000);
    EXPECT_FALSE(event.args["y"]["z"].exists());
    seen.push_back(absl::StrCat(event.category, "/", event.name, "/", event.pid,
                                "/", event.tid));
    for (const Value element : event.args["x"])
      seen.emplace_back(element.text());
    return absl::OkStatus();
  };
  Anomalies anomalies;
  EXPECT_EQ(
      ReadChromeTrace(text, {}, anomalies, on_event,
                      [&](Value member) { seen.emplace_back(member.key()); }),
      absl::OkStatus());
  EXPECT_THAT(seen, ElementsAre("a", "c/op/3/stream 7", "1", "", "4", "b"));
}

TEST(ChromeTrace, ReadsFilesAsTheyAreSaved) {
  EXPECT_THAT(NamesIn("\xEF\xBB\xBF[\r\n\t{\"name\": \"a\"}\r\n]\r\n"),
              ElementsAre("a"));
  EXPECT_THAT(NamesIn(R"([{"name": "\u00e9\/\""}, {"name": "b", "x": NaN}])"),
              ElementsAre("é/\"", "b"));
  EXPECT_THAT(NamesIn("[{\"name\": \"a\xFF\"}]"), ElementsAre("a\xFF"));
}

TEST(ChromeTrace, FindsEscapesAndSpacesAtAnyPlace) {
  for (size_t size = 0; size < 40; ++size) {
    const std::string run(size, 'a');
    const std::string gap = absl::StrCat(std::string(size, ' '), "\t\r\n ");
    EXPECT_THAT(NamesIn(absl::StrCat("[", gap, R"({"name":)", gap, "\"", run,
                                     R"(\n)", run, "é", run, R"("}])", gap)),
                ElementsAre(absl::StrCat(run, "\n", run, "é", run)));
    EXPECT_EQ(StatusOf(absl::StrCat("[\"", run, "\x1f", run, "\"]")).message(),
              absl::StrCat(kInvalidJson, size + 2,
                           ": a string has a control character"));
  }
}

TEST(ChromeTrace, GivesTheCauseAndOffsetOfAFault) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"", "0: the text is cut short"},
      {R"([{"a": 1 "b": 2}])", "9: expected ',' or '}'"},
      {R"([{"a" 1}])", "6: expected ':'"},
      {R"([{a: 1}])", "2: expected a key in quotes"},
      {R"([{} {}])", "4: expected ',' or ']'"},
      {R"([{}, , {}])", "5: expected a value"},
      {R"([{}, lost, {}])", "5: expected a value"},
      {R"([{"a": b", "c": 1}])", "7: expected a value"},
      {R"([{"a": "b"c", "pid": 1}])", "10: expected ',' or '}'"},
      {R"([{"name": "a"b, "ts": 1}, {"name": "c", "pid": 1}])",
       "13: expected ',' or '}'"},
      {R"([{"c:\dir": 1}])", "5: a string has an invalid escape"},
      {std::string("[{\"a\": \"b\0c\"}]", 14),
       "9: a string has a control character"},
      {R"(["\udc80"])", "2: a string has half of a surrogate pair"},
      {R"([{"a": 1.}])", "9: a number is malformed"},
      {"[] []", "3: more text follows the trace"},
      {std::string("[]\0[]", 5), "3: more text follows the trace"}};
  for (const auto& [text, fault] : cases) {
    EXPECT_EQ(StatusOf(text), absl::InvalidArgumentError(
                                  absl::StrCat("invalid JSON at byte ", fault)))
        << text;
  }
  EXPECT_THAT(StatusOf(R"({"traceEvents": 1})").message(),
              HasSubstr("no `traceEvents` array"));
}

TEST(ChromeTrace, RefusesATextThatIsCutAnywhere) {
  const std::string text =
      R"({"traceEvents": [{"name": "a", "ts": 1.5e1, "args": {"b": [true]}}]})";
  ASSERT_EQ(StatusOf(text), absl::OkStatus());
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_EQ(StatusOf(text.substr(0, size)).message(),
              absl::StrCat(kInvalidJson, size, ": the text is cut short"));
  }
}

// All that a reader is told of `text`, which comes in pieces unless
// `ahead_bytes` is 0.
std::string AllRead(std::string_view text, size_t ahead_bytes) {
  MoreText more = {.ahead_bytes = ahead_bytes};
  std::string start(ahead_bytes == 0 ? text : text.substr(0, 5));
  text.remove_prefix(start.size());
  if (ahead_bytes > 0) {
    more.read = [&](std::string& bytes, size_t size) {
      const std::string_view piece = text.substr(0, size - bytes.size());
      bytes += piece;
      text.remove_prefix(piece.size());
    };
  }
  std::string seen;
  const auto add = [&](Value value) {
    absl::StrAppend(&seen, value.key(), "=", value.text());
    for (const Value part : value)
      absl::StrAppend(&seen, part.key(), ":", part.text());
  };
  Anomalies anomalies;
  const absl::Status status = ReadChromeTrace(
      start, {}, anomalies,
      [&](const ChromeEvent& event) {
        absl::StrAppend(&seen, event.offset, event.name, event.pid);
        add(event.args);
        return absl::OkStatus();
      },
      add, more);
  return absl::StrCat(seen, status.message(), anomalies[Anomaly::kJsonRepaired],
                      anomalies[Anomaly::kJsonUnclosed]);
}

TEST(ChromeTrace, ReadsATextInPiecesAsAWholeOne) {
  std::string events;
  for (int i = 0; i < 12; ++i) {
    // Values and gaps of up to several pieces.
    std::string quotes;
    for (int j = 0; j < 11 * i; ++j) quotes += R"(\")";
    absl::StrAppend(
        &events, i > 0 ? "," : "", R"({"name": "\u00e9)",
        std::string(31 * i, 'n'), R"(", "pid":)", std::string(17 * i, ' '), i,
        R"(, "args": {"a": inf, "b": ")", quotes, R"(", "c": [1, 2.5]}})");
  }
  for (const std::string& text :
       {absl::StrCat(R"({"a": {"b": 1}, "traceEvents": [)", events,
                     R"(], "z": "last"})", std::string(300, '\0'), "x"),
        absl::StrCat("[", events, "]", std::string(300, ' '))}) {
    for (size_t size = 1; size <= text.size(); size += 3) {
      const std::string whole = AllRead(text.substr(0, size), 0);
      for (const size_t ahead_bytes : {40, 53, 67})
        ASSERT_EQ(AllRead(text.substr(0, size), ahead_bytes), whole) << size;
    }
  }
}

struct Mended {
  std::vector<std::string> names;
  Anomalies anomalies;
};

Mended Mend(std::string text) {
  Mended mended;
  EXPECT_EQ(ReadChromeTrace(text, {}, mended.anomalies,
                            [&](const ChromeEvent& event) {
                              mended.names.emplace_back(event.name);
                              EXPECT_EQ(event.pid, "1");
                              return absl::OkStatus();
                            }),
            absl::OkStatus());
  return mended;
}

TEST(ChromeTrace, ReadsWhatIsNoValueAsMissing) {
  for (const std::string_view word :
       {"", "\n  ", "inf", "-inf", "nan", "-nan", "-nan(ind)", "NaN",
        "Infinity", "-Infinity", "N/A", "None", "False", "default_pg"}) {
    const Mended mended = Mend(absl::StrCat(
        R"({"x": )", word, R"(, "traceEvents": [{"args": {"a": [)", word,
        R"(, 2], "b": )", word, R"(}, "name": )", word,
        R"(, "pid": 1}, {"name": "b", "c": [null, true , false], "pid": 1,}]})"));
    EXPECT_THAT(mended.names, ElementsAre("", "b")) << word;
    EXPECT_EQ(mended.anomalies[Anomaly::kJsonRepaired], 4) << word;
  }
}

TEST(ChromeTrace, ReadsANameThatIsNotEscapedAsItStands) {
  for (const std::string_view name :
       {R"(torch\cuda\__init__.py)", R"(torch\utils\data)",
        "a\n(1): \x01<module>", R"(Library("test", "IMPL"))", "a\tb = \"c\"",
        R"("a")"}) {
    const Mended mended = Mend(absl::StrCat(
        R"([{"name": ")", name, R"(", "pid": 1}, {"name": "b", "pid": 1}])"));
    EXPECT_THAT(mended.names, ElementsAre(name, "b"));
    EXPECT_EQ(mended.anomalies[Anomaly::kJsonRepaired], 1) << name;
  }
  EXPECT_THAT(Mend(R"([{"name": "\u00e9 \d", "pid": 1}])").names,
              ElementsAre(R"(é \d)"));
  EXPECT_THAT(Mend(R"([{"name": "\u00e9 "d"", "pid": 1}])").names,
              ElementsAre(R"(é "d")"));
}

TEST(ChromeTrace, TakesAnArrayThatEndsAfterAWholeEventOnly) {
  const std::string event = R"({"name": "a}", "args": {"b": {}}, "pid": 1})";
  for (const std::string_view end : {"", "\n", ",", " ,\r\n"}) {
    const Mended mended = Mend(absl::StrCat("[", event, ",", event, end));
    EXPECT_THAT(mended.names, ElementsAre("a}", "a}"));
    EXPECT_EQ(mended.anomalies[Anomaly::kJsonUnclosed], 1);
  }
  EXPECT_EQ(Mend("[" + event + "]").anomalies[Anomaly::kJsonUnclosed], 0);
  for (size_t size = 1; size < event.size(); ++size) {
    EXPECT_THAT(StatusOf("[" + event + "," + event.substr(0, size)).message(),
                HasSubstr("cut short"));
  }
  EXPECT_THAT(StatusOf(R"([{}, "a})").message(), HasSubstr("cut short"));
}

TEST(ChromeTrace, LimitsNesting) {
  EXPECT_EQ(StatusOf("[[[]]]", {.max_nesting = 3}), absl::OkStatus());
  EXPECT_EQ(Plain(StatusOf(std::string(1'000'000, '['), {.max_nesting = 3})),
            absl::ResourceExhaustedError("the JSON at byte 3 passes the limit "
                                         "of 3 levels (--max-nesting)"));
}

TEST(ChromeTrace, KeepsTheMembersAfterAHugeList) {
  std::string text = R"([{"args": {"ranks": [0)";
  for (int i = 0; i < 200'000; ++i) text += ",[1]";
  text += R"(]}, "name": "a"}, {"name": "b"}])";
  EXPECT_THAT(NamesIn(text), ElementsAre("a", "b"));
}

TEST(Recognise, TellsTheWritersApart) {
  const std::pair<std::string_view, JsonTrace> cases[] = {
      {R"({"schemaVersion": 1, "deviceProperties": [], "tra)",
       JsonTrace::kKineto},
      {R"({"schemaVersion": 1, "deviceProperties": [{"id")",
       JsonTrace::kKineto},
      {R"({"distributedInfo": {}, "traceEvents": [{"ph": "M"}, )",
       JsonTrace::kKineto},
      {R"({"traceEvents": [{"ph": "M"}, {"ph": "X", "cat": "cpu_op"}, {)",
       JsonTrace::kKineto},
      {R"([{"ph": "X", "cat": "Operator", "name": "aten::mm"}])",
       JsonTrace::kKineto},
      {R"([{"args": {"a": , "b": -inf}, "ph": "X", "cat": "cpu_op"},)",
       JsonTrace::kKineto},
      {R"([{"cat": "Session", "ph": "X", "name": "model_run"}, )",
       JsonTrace::kOnnxRuntime},
      {R"([{"cat": "Node", "ph": "X", "args": {"op_name": "Conv"}}])",
       JsonTrace::kOnnxRuntime},
      {R"({"traceEvents": [{"ph": "M", "name": "process_name",
           "args": {"name": "Allocators"}}, )",
       JsonTrace::kTimeline},
      {R"({"traceEvents": [{"ph": "X", "cat": "Op", "args": {"op": "A"}}]})",
       JsonTrace::kTimeline},
      {R"({"displayTimeUnit": "ns", "traceEvents": [{"ph": "X", "name": "a"}]})",
       JsonTrace::kNone},
      {R"({"schemaVersion": 2, "layers": []})", JsonTrace::kNone},
      {R"({"devStats": []})", JsonTrace::kNone},
      {"\n\x05hello", JsonTrace::kNone},
      {"", JsonTrace::kNone}};
  for (const auto& [text, writer] : cases)
    EXPECT_EQ(RecogniseJsonTrace(text), writer) << text;
}

TEST(Recognise, LooksNoFurtherThanTheHead) {
  EXPECT_EQ(
      RecogniseJsonTrace(absl::StrCat(
          R"({"schemaVersion": 2,)", std::string(kJsonTraceHeadBytes, ' '),
          R"("traceEvents": [{"ph": "X", "cat": "cpu_op"}]})")),
      JsonTrace::kNone);
}

}  // namespace
}  // namespace stepscope::json
