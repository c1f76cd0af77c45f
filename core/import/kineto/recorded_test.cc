// A real trace, against PyTorch's own `key_averages()`.
#include <algorithm>
#include <string>

#include "core/import/json/test_util.h"
#include "core/import/kineto/kineto.h"
#include "core/import/trace/trace.h"
#include "core/testing/aggregate_builder.h"
#include "core/testing/testdata.h"
#include "core/views/summary.h"
#include "google/protobuf/struct.pb.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

constexpr double kRoundingUs = 1e-6;

class TorchConvnet : public ::testing::Test {
 protected:
  TorchConvnet() {
    steps_.AddTrace(std::move(
        ReadKineto(ReadTestdata("torch_convnet/trace.pt.trace.json.gz"), {})
            .value()
            .at(0)));
    rows_ = RowsOf(steps_, v1::SIDE_HOST);
  }

  double Expected(const std::string& name, const std::string& figure) const {
    const auto& rows = expected_.list_value().values();
    return At(*std::ranges::find(rows, name,
                                 [](const auto& row) {
                                   return At(row, "name").string_value();
                                 }),
              figure)
        .number_value();
  }

  const google::protobuf::Value expected_ =
      ParseJson(ReadTestdata("torch_convnet/expected.key_averages.json.gz"));
  AggregateBuilder steps_;
  Rows rows_;
};

TEST_F(TorchConvnet, HasPyTorchsRowsWithoutTheMarker) {
  ASSERT_EQ(rows_.size(), expected_.list_value().values_size() - 1);
  for (const google::protobuf::Value& expected :
       expected_.list_value().values()) {
    const std::string name = At(expected, "name").string_value();
    if (name == "ProfilerStep*") continue;
    SCOPED_TRACE(name);
    ASSERT_TRUE(rows_.contains(name));
    const v1::OpRow& row = rows_.at(name);
    EXPECT_EQ(row.occurrences(), At(expected, "count").number_value());
    EXPECT_NEAR(row.self_time_us(),
                At(expected, "self_cpu_time_total").number_value(),
                kRoundingUs);
    EXPECT_NEAR(row.total_time_us(),
                At(expected, "cpu_time_total").number_value(), kRoundingUs);
  }
}

// Under a sanitizer, this also finds a view of a piece that is gone.
TEST_F(TorchConvnet, IsTheSameWhenReadInPieces) {
  const std::string text = ReadTestdata("torch_convnet/trace.pt.trace.json.gz");
  size_t position = 0;
  const auto read = [&](std::string& bytes, size_t size) {
    const std::string piece = text.substr(position, size - bytes.size());
    bytes += piece;
    position += piece.size();
  };
  AggregateBuilder pieces;
  pieces.AddTrace(std::move(ReadKineto("", {}, {}, {read, 256}).value().at(0)));
  const Rows rows = RowsOf(pieces, v1::SIDE_HOST);
  ASSERT_EQ(rows.size(), rows_.size());
  for (const auto& [name, row] : rows_)
    EXPECT_EQ(rows.at(name).SerializeAsString(), row.SerializeAsString())
        << name;
}

TEST_F(TorchConvnet, HasTheMarkersTimeAsStepsAndIdle) {
  const v1::GetSummaryResponse summary = Summary(steps_.Build());
  EXPECT_EQ(summary.steps(), 5);
  EXPECT_NEAR(5 * summary.traced_step_time().avg_us(),
              Expected("ProfilerStep*", "cpu_time_total"), kRoundingUs);
  EXPECT_NEAR(5 * summary.breakdown().idle_us(),
              Expected("ProfilerStep*", "self_cpu_time_total"), kRoundingUs);
}

TEST_F(TorchConvnet, HasPyTorchsFlops) {
  EXPECT_EQ(rows_.at("aten::addmm").flops(), Expected("aten::addmm", "flops"));
  EXPECT_EQ(rows_.at("aten::mm").flops(), Expected("aten::mm", "flops"));
  const double forward = Expected("aten::conv2d", "flops");
  EXPECT_EQ(rows_.at("aten::mkldnn_convolution").flops(), forward);
  // The first layer's input needs no gradient.
  constexpr double kFirstLayer = 5.0 * 2 * (16 * 16 * 30 * 30) * (3 * 3 * 3);
  EXPECT_EQ(rows_.at("aten::convolution_backward").flops(),
            2 * forward - kFirstLayer);
}

// PyTorch gives allocations less releases, so these are ops that release none.
TEST_F(TorchConvnet, HasPyTorchsMemory) {
  for (const std::string name :
       {"aten::empty", "aten::clamp_min", "aten::mm", "aten::linear"}) {
    EXPECT_EQ(rows_.at(name).allocated_bytes(),
              Expected(name, "self_cpu_memory_usage"))
        << name;
  }
}

}  // namespace
}  // namespace stepscope
