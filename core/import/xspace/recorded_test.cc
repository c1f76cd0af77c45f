// Real traces, against the frameworks' own results.
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <ios>
#include <iterator>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/test_space.h"
#include "core/testing/testdata.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stepscope/v1/compat.pb.h"

namespace stepscope::xspace {
namespace {

TEST(RecordedTest, KerasRowsAgreeWithTensorFlowsTable) {
  const Imported trace(ReadTestdata("keras_fit/trace.xplane.pb.gz"));
  v1::GetTfStatsResponse expected;
  ASSERT_TRUE(expected.ParseFromString(
      ReadTestdata("keras_fit/expected.tf_stats.pb.gz")));
  const auto& records = expected.without_idle().tf_stats_record();
  ASSERT_EQ(records.size(), 412);
  EXPECT_EQ(trace.Names(v1::SIDE_HOST).size(), records.size());
  for (const v1::TfStatsRecord& record : records) {
    SCOPED_TRACE(record.op_name());
    const v1::OpRow& row = trace.HostRow(record.op_name());
    EXPECT_EQ(row.type(), record.op_type());
    EXPECT_EQ(row.occurrences(), record.occurrences());
    EXPECT_NEAR(row.total_time_us(), record.total_time_in_us(), 1e-6);
    EXPECT_NEAR(row.self_time_us(), record.total_self_time_in_us(), 1e-6);
    EXPECT_EQ(row.is_eager(), record.is_eager());
  }
  EXPECT_EQ(trace.table.steps(), 5);
  EXPECT_EQ(trace.split.steps.front().number, 3);
  EXPECT_EQ(trace.split.trace.origin.host, "worker-0");
}

// TensorFlow's table for this trace is empty. These figures are the count and
// the durations of the file's events with an `hlo_op` stat.
TEST(RecordedTest, JaxOnACpuGivesItsXlaOps) {
  const Imported trace(ReadTestdata("jax_mlp/trace.xplane.pb.gz"));
  int instructions = 0;
  double time_us = 0;
  for (const std::string& name : trace.Names(v1::SIDE_HOST)) {
    ++instructions;
    time_us += trace.HostRow(name).self_time_us();
    EXPECT_EQ(trace.HostRow(name).occurrences(), 5) << name;
  }
  // What went on in the thread pool has no such event.
  const Trace& spans = trace.split.trace;
  for (const Span& span : spans.spans) {
    if (spans.strings[spans.lanes[span.lane].name] == "asynchronous work")
      time_us -= static_cast<double>(span.duration_ps) / 1e6;
  }
  EXPECT_EQ(instructions, 24);
  EXPECT_NEAR(time_us, 15371.573, 1e-6);
  EXPECT_EQ(trace.table.steps(), 5);
  // A batch of 128 through three layers: each has a product forward and two
  // backward, but the input needs no gradient.
  EXPECT_EQ(trace.summary.flops_per_step(),
            2 * 128 * (2 * 256 * 512 + 3 * 512 * 256 + 3 * 256 * 10));
}

// Other people's traces, in the folder that $STEPSCOPE_PUBLIC_PROFILES names.
// Expected figures were counted in the files by other tools.
class PublicTest : public ::testing::Test {
 protected:
  struct Total {
    int64_t count = 0;
    int64_t time_ps = 0;
  };

  void SetUp() override {
    const char* folder = std::getenv("STEPSCOPE_PUBLIC_PROFILES");
    if (folder == nullptr) GTEST_SKIP() << "no public profiles";
    folder_ = folder;
  }

  Imported Load(std::string_view name) const {
    std::ifstream file(absl::StrCat(folder_, "/xplane/", name, ".xplane.pb"),
                       std::ios::binary);
    return Imported(std::string(std::istreambuf_iterator<char>(file), {}));
  }

  static Total OnDevice(const Imported& imported, std::string_view device,
                        bool with_copies) {
    const Trace& trace = imported.split.trace;
    Total total;
    for (const Span& span : trace.spans) {
      if (trace.strings[trace.lanes[span.lane].device] == device &&
          (with_copies || trace.ops[span.op].kernel != 0)) {
        ++total.count;
        total.time_ps += span.duration_ps;
      }
    }
    return total;
  }

 private:
  std::string folder_;
};

TEST_F(PublicTest, TensorFlowOnNvidiaGpus) {
  const Imported trace = Load("tf2_gpu_multi_worker");
  const Total kernels = OnDevice(trace, "/device:GPU:4", /*with_copies=*/false);
  EXPECT_EQ(kernels.count, 665);
  EXPECT_EQ(kernels.time_ps, 14'825'385'000);
  for (const v1::KernelRow& row : trace.kernels.rows()) {
    EXPECT_NE(row.op_type(), "") << row.kernel();
  }
  EXPECT_EQ(trace.table.steps(), 1);
}

TEST_F(PublicTest, JaxOnTpus) {
  const Imported trace = Load("tpu_inference_2");
  const Total ops = OnDevice(trace, "/device:TPU:0", /*with_copies=*/true);
  EXPECT_EQ(ops.count, 1504);
  EXPECT_EQ(ops.time_ps, 78'783'723'903'750);
  // Three fusions, run 100 times on each of four cores.
  const v1::OpRow& add = trace.DeviceRow("jit(f)/jit(main)/add");
  EXPECT_EQ(add.occurrences(), 400);
  EXPECT_EQ(add.flops(), 1200 * 1'342'177'280.0);
  EXPECT_EQ(trace.DeviceRow("jit(_psum)/jit(main)/reduce_sum").kind(),
            v1::OP_KIND_COMMUNICATION);
}

TEST_F(PublicTest, JaxConvolutionOnAmdGpus) {
  const Imported trace = Load("jax08_conv_mi300");
  for (int gpu = 0; gpu < 8; ++gpu) {
    EXPECT_EQ(
        OnDevice(trace, absl::StrCat("/device:GPU:", gpu), /*with_copies=*/true)
            .count,
        gpu == 0 ? 60 : 25);
  }
  const v1::OpRow& conv =
      trace.DeviceRow("jit(forward_3d_conv)/conv_general_dilated");
  EXPECT_EQ(conv.occurrences(), 8 * 5);
  EXPECT_NEAR(conv.self_time_us(), 26875.756, 1e-6);
  EXPECT_EQ(trace.DeviceRow("MemcpyDToD").kind(), v1::OP_KIND_COPY);
  EXPECT_EQ(trace.split.trace.origin.host, "tw003");
}

TEST_F(PublicTest, JaxAttentionOnAnAmdGpu) {
  const Imported trace = Load("jax_te_fused_attn");
  EXPECT_EQ(OnDevice(trace, "/device:GPU:0", /*with_copies=*/false).count, 150);
  const v1::OpRow& forward =
      trace.DeviceRow("jit(loss_fn)/jvp()/te_fused_attn_forward_ffi");
  EXPECT_EQ(forward.occurrences(), 5);
  EXPECT_NEAR(forward.self_time_us(), 2095.819, 1e-6);
}

}  // namespace
}  // namespace stepscope::xspace
