#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/cli/files/file_names.h"
#include "client/cli/files/input_file.h"
#include "client/cli/files/profile_file.h"
#include "client/cli/files/push_plan.h"
#include "core/base/hash.h"
#include "core/testing/testdata.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/message_differencer.h"
#include "gtest/gtest.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope::cli {
namespace {

namespace fs = std::filesystem;
using google::protobuf::Message;
using Numbers = std::vector<int64_t>;
using PassedOver = decltype(PushPlan::passed_over);

constexpr char kStep[] = R"(dev_stats { device: "cpu" })";
constexpr char kTrace[] = R"({"traceEvents": [
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 2}]})";
constexpr char kGraph[] = R"(node { name: "a" op: "Const" })";

class FilesTest : public testing::Test {
 protected:
  FilesTest() {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
  }

  std::string Write(const std::string& name, std::string_view bytes) {
    const fs::path path = folder_ / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  std::string WriteGzip(const std::string& name, std::string_view bytes) {
    const fs::path path = folder_ / name;
    gzFile file = gzopen(path.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return path;
  }

  absl::StatusOr<ProfileFile> Read(std::string_view bytes) {
    return ReadProfileFile(Write("file", bytes));
  }

  void ExpectEveryEncodingGives(const Message& message, Content content) {
    std::string text;
    ASSERT_TRUE(google::protobuf::TextFormat::PrintToString(message, &text));
    std::string json;
    ASSERT_TRUE(
        google::protobuf::json::MessageToJsonString(message, &json).ok());
    const std::string windows_text =
        "\xef\xbb\xbf# Saved\r\n" + absl::StrReplaceAll(text, {{"\n", "\r\n"}});
    for (const std::string& bytes : {message.SerializeAsString(), "\n" + text,
                                     windows_text, "\xef\xbb\xbf" + json}) {
      const auto file = ReadProfileFile(WriteGzip("file", bytes));
      ASSERT_TRUE(file.ok()) << file.status();
      EXPECT_EQ(file->content, content);
      const std::unique_ptr<Message> read(message.New());
      ASSERT_TRUE(read->ParseFromString(file->payload));
      EXPECT_TRUE(
          google::protobuf::util::MessageDifferencer::Equals(*read, message));
    }
  }

  absl::StatusOr<PushPlan> Plan(PushInputs inputs = {}) {
    if (inputs.paths.empty()) inputs.paths = {folder_};
    return PlanPush(inputs, [](std::string_view) {});
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / "steps";
};

Numbers StepsOf(const PushPlan& plan) {
  Numbers steps;
  for (const PlannedStep& step : plan.steps) steps.push_back(step.step);
  return steps;
}

template <typename T>
testing::AssertionResult FailsWith(const absl::StatusOr<T>& result,
                                   std::string_view part) {
  if (absl::StrContains(result.status().message(), part)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << result.status();
}

TEST_F(FilesTest, RecognisesEachMessageInEachEncoding) {
  v1::RunMetadata metadata;
  ASSERT_TRUE(metadata.ParseFromString(ReadRecordedSteps("mlp")[0]));
  metadata.DiscardUnknownFields();
  v1::GraphDef graph;
  ASSERT_TRUE(graph.ParseFromString(ReadTestdata("mlp/graph.pb.gz")));
  graph.DiscardUnknownFields();
  ExpectEveryEncodingGives(metadata, Content::kRunMetadata);
  ExpectEveryEncodingGives(metadata.step_stats(), Content::kStepStats);
  ExpectEveryEncodingGives(graph, Content::kGraph);
}

TEST_F(FilesTest, TellsApartStepsWithoutRecords) {
  v1::RunMetadata metadata;
  metadata.mutable_step_stats()->add_dev_stats()->set_device(
      "/job:localhost/replica:0/task:0/device:CPU:0");
  ExpectEveryEncodingGives(metadata, Content::kRunMetadata);
  ExpectEveryEncodingGives(metadata.step_stats(), Content::kStepStats);
}

TEST_F(FilesTest, BinaryFilesGoOutAsTheyAre) {
  for (const std::string name : kRecordedCases) {
    std::string step = ReadTestdata(name + "/step-000.run_metadata.pb.gz");
    step[step.find("_SOURCE")] = '\xff';
    const ProfileFile file = Read(step).value();
    EXPECT_EQ(file.content, Content::kRunMetadata) << name;
    EXPECT_TRUE(file.payload == step) << name;
    EXPECT_EQ(Read(ReadTestdata(name + "/graph.pb.gz")).value().content,
              Content::kGraph);
  }
}

TEST_F(FilesTest, SkipsUnknownFieldsAndDataTypes) {
  for (const char* text :
       {R"(future { x: 1 } dev_stats { node_stats { node_name: "a" new: 2
           output { tensor_description { dtype: DT_FLOAT2 } } } })",
        R"({"future": {"x": 1}, "dev_stats": [{"nodeStats": [{"nodeName": "a",
           "output": [{"tensorDescription": {"dtype": "DT_FLOAT2"}}]}]}]})"}) {
    v1::StepStats step;
    ASSERT_TRUE(step.ParseFromString(Read(text).value().payload));
    EXPECT_EQ(step.dev_stats(0).node_stats(0).node_name(), "a");
  }
}

TEST_F(FilesTest, OtherFilesAreUnknown) {
  for (const std::string& bytes :
       {std::string(), std::string("{}"), std::string("\nSome notes.\n"),
        std::string(R"({"steps": [1, 2], "ops": ["a"]})"),
        std::string(100, '\0'),
        ReadTestdata("convnet/expected.op_performance.pbtxt.gz"),
        ReadTestdata("mlp/expected.stat_summarizer.csv.gz")}) {
    EXPECT_EQ(Read(bytes).value().content, Content::kUnknown)
        << bytes.substr(0, 40);
  }
}

TEST_F(FilesTest, TruncationIsAnErrorThatNamesTheFile) {
  const std::string step = ReadRecordedSteps("mlp")[0];
  for (const size_t size : {size_t{100}, step.size() / 2, step.size() - 1}) {
    EXPECT_TRUE(FailsWith(Read(step.substr(0, size)), "file: a truncated"));
  }
  const std::string gzip = WriteGzip("file", step);
  fs::resize_file(gzip, fs::file_size(gzip) - 1);
  EXPECT_TRUE(FailsWith(ReadProfileFile(gzip), "file: truncated gzip"));
  EXPECT_TRUE(FailsWith(Read("dev_stats {\n device: 'a'"), "line 2"));
  EXPECT_TRUE(FailsWith(Read(R"({"devStats": [{"dev)"), "StepStats in JSON"));
  EXPECT_TRUE(FailsWith(Read(R"({"x": {"devStats": []}})"), "none of its"));
  EXPECT_TRUE(FailsWith(ReadProfileFile(folder_ / "absent"), "No such file"));
}

TEST_F(FilesTest, WalksAFolderInNaturalOrderAndFindsItsGraph) {
  for (const char* name : {"step-10.pbtxt", "step-2.pbtxt", "step-009.pbtxt"}) {
    Write(name, kStep);
  }
  const std::string graph = WriteGzip("graph.pbtxt.gz", kGraph);
  Write("notes.txt", "Some notes.");
  const PushPlan plan = Plan().value();
  EXPECT_EQ(StepsOf(plan), (Numbers{2, 9, 10}));
  EXPECT_EQ(plan.graph_path, graph);
  EXPECT_EQ(plan.passed_over,
            (PassedOver{{PassOver::kNotAProfile, {"notes.txt"}}}));

  const std::string other = Write("other", kGraph);
  EXPECT_EQ(Plan({.graph_path = other}).value().graph_path, other);
}

TEST_F(FilesTest, SelectionKeepsNumbers) {
  for (const char* name : {"a", "c", "d"}) Write(name, kStep);
  Write("b", "Some notes.");
  const PushPlan all = Plan().value();
  const PushPlan some = Plan({.steps = {1, 2}}).value();
  EXPECT_EQ(StepsOf(all), (Numbers{0, 1, 2}));
  ASSERT_EQ(StepsOf(some), Numbers{1});
  EXPECT_EQ(some.steps[0].path, folder_ / "c");
  EXPECT_TRUE(FailsWith(Plan({.steps = {5, 9}}), "from 0 to 2"));
}

TEST_F(FilesTest, CopiesAreToldByContentAndNotByNumber) {
  Write("a-step-1", kStep);
  Write("b-step-1", R"(dev_stats { device: "gpu" })");
  WriteGzip("c-step-2", kStep);
  Write("0-latest", kStep);
  PushPlan plan = Plan().value();
  PassOverCopies(plan);
  EXPECT_EQ(StepsOf(plan), (Numbers{1, 1}));
  EXPECT_EQ(plan.passed_over,
            (PassedOver{{PassOver::kRepeat, {"0-latest", "c-step-2"}}}));
}

TEST_F(FilesTest, StepsThatWereLetGoAreReadAgain) {
  Write("step-1", kStep);
  PushPlan plan = Plan({.max_kept_bytes = 0}).value();
  EXPECT_FALSE(plan.steps[0].file.has_value());
  EXPECT_EQ(TakeStep(plan.steps[0]).value().payload,
            "\x0a\x05\x0a\x03"
            "cpu");
}

TEST_F(FilesTest, WhatCannotBePushedIsAnError) {
  EXPECT_TRUE(FailsWith(Plan(), "no traces or steps"));
  EXPECT_TRUE(FailsWith(Plan({.paths = {Write("g", kGraph)}}), "--graph"));
  EXPECT_TRUE(FailsWith(Plan({.paths = {Write("x", "?")}}), "not recognised"));
  const std::string step = Write("step-1.pb", kStep);
  EXPECT_TRUE(FailsWith(Plan({.graph_path = step}), "as a GraphDef"));
  Write("step-2.pb", "");
  EXPECT_TRUE(FailsWith(Plan(), "step-2.pb: the file is empty"));
  Write("step-2.pb", "dev_stats {");
  EXPECT_TRUE(FailsWith(Plan(), "step-2.pb: cannot be read"));
}

TEST_F(FilesTest, TellsTracesFromMessages) {
  EXPECT_EQ(Read(kTrace).value().content, Content::kKineto);
  EXPECT_EQ(Read(ReadTestdata("jax_mlp/trace.xplane.pb.gz")).value().content,
            Content::kXSpace);
  EXPECT_EQ(
      Read(R"({"traceEvents": [{"args": {"node": {}}}]})").value().content,
      Content::kOtherChromeTrace);
  // An empty StepStats starts a RunMetadata as the empty string starts Steps.
  v1::RunMetadata metadata;
  metadata.mutable_step_stats();
  metadata.add_partition_graphs()->add_node()->set_name("a");
  EXPECT_EQ(Read(metadata.SerializeAsString()).value().content,
            Content::kRunMetadata);
}

TEST_F(FilesTest, ReadsEveryMemberOfAGzipFileAcrossBlocks) {
  std::string text = kTrace;
  const std::string path = WriteGzip("trace", text);
  std::string more;
  for (size_t i = 0; more.size() < size_t{40} << 20; ++i) {
    more.append(i % 9973, ' ').push_back('\n');
  }
  gzFile file = gzopen(path.c_str(), "ab1");
  gzfwrite(more.data(), 1, more.size(), file);
  gzclose(file);
  text += more;
  EXPECT_TRUE(InputFile(path, 1).ReadAll(text.size()).value() == text);
  EXPECT_TRUE(
      FailsWith(InputFile(path, 1).ReadAll(text.size() - 1), "larger than"));

  // A trace of PyTorch is read in pieces instead.
  const auto rest = ReadProfileFile(path, text.size()).value().rest;
  EXPECT_EQ(rest->Finish(), absl::OkStatus());
  EXPECT_EQ(rest->digest(), HashBytes(text));
  EXPECT_EQ(ReadProfileFile(path, text.size() - 1).value().rest->Finish(),
            FileTooLarge(text.size() - 1));
}

TEST_F(FilesTest, TakesOnlyTracesFromSubfolders) {
  Write("step-1.pbtxt", kStep);
  Write("a/b/trace.json", kTrace);
  Write("a/step-2.pbtxt", kStep);
  Write("a/graph.pbtxt", kGraph);
  Write("a/step-3.pb", "");
  Write(".git/trace.json", kTrace);
  const PushPlan plan = Plan().value();
  EXPECT_EQ(StepsOf(plan), Numbers{1});
  ASSERT_EQ(plan.traces.size(), 1);
  EXPECT_EQ(plan.traces[0].name, "a/b/trace.json");
  EXPECT_EQ(plan.passed_over,
            (PassedOver{{PassOver::kEmpty, {"a/step-3.pb"}},
                        {PassOver::kHidden, {".git"}},
                        {PassOver::kInSubfolder, {"a/step-2.pbtxt"}},
                        {PassOver::kOtherGraph, {"a/graph.pbtxt"}}}));
}

TEST_F(FilesTest, ABrokenStepHoldsBackStepsButNotTraces) {
  Write("step-1.pbtxt", kStep);
  Write("step-2.pbtxt", "dev_stats {");
  Write("trace.json", kTrace);
  const PushPlan plan = Plan().value();
  EXPECT_TRUE(plan.steps.empty());
  EXPECT_EQ(plan.traces.size(), 1);
  EXPECT_TRUE(absl::StrContains(plan.faults.at(0), "step-2.pbtxt"));
}

TEST(FileNamesTest, GiveRanksAndWorkers) {
  EXPECT_EQ(RankIn("rank-34.Jul_15.1074.pt.trace.json.gz"), 34);
  EXPECT_EQ(RankIn("step5_Rank007.json"), 7);
  EXPECT_EQ(RankIn("frank1.json"), std::nullopt);
  EXPECT_EQ(WorkerIn("10.0.0.1_6003.xplane.pb"), "10.0.0.1_6003");
  EXPECT_EQ(WorkerIn("n.1_42.1623143089861.pt.trace.json.gz"), "n.1_42");
  EXPECT_EQ(WorkerIn("trace.pt.trace.json"), "");
}

TEST(StepNumberTest, ComesOnlyFromNamesThatGiveOne) {
  EXPECT_EQ(StepNumberIn("step-007.run_metadata.pb.gz"), 7);
  EXPECT_EQ(StepNumberIn("rank3_Step12.json"), 12);
  EXPECT_EQ(StepNumberIn("010.pb"), 10);
  for (const char* name : {"resnet50.pb", "2024-01-02.pb", "gpu_step.json",
                           "step-1234567890123456789012.pb"}) {
    EXPECT_EQ(StepNumberIn(name), std::nullopt) << name;
  }
}

}  // namespace
}  // namespace stepscope::cli
