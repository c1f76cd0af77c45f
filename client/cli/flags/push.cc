// The flags of `push`.
#include "client/cli/commands/push.h"

#include <memory>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "client/cli/flags/parser.h"

namespace stepscope::cli {
namespace {

// As the server's flags take it.
absl::StatusOr<size_t> ParseSize(std::string_view text) {
  std::string digits(text);
  try {
    CLI::AsSizeValue(/*kb_is_1000=*/true)(digits);
  } catch (const CLI::ValidationError&) {
    digits.clear();
  }
  if (size_t bytes = 0; absl::SimpleAtoi(digits, &bytes) && bytes > 0)
    return bytes;
  return absl::InvalidArgumentError(absl::StrCat(
      "expected a whole number of bytes, MB, MiB or the like, not '", text,
      "'"));
}

void AddDeviceFlags(CLI::App* app, v1::DeviceProperties& device) {
  app->option_defaults()->group("The worker's hardware, for the roofline");
  AddChoice<const char*>(app, "--device-type", "What it computes on",
                         {{"cpu", "CPU"}, {"gpu", "GPU"}, {"tpu", "TPU"}},
                         [&](const char* type) { device.set_type(type); });
  AddValue(app, "--device-model", "NAME",
           "Such as 'NVIDIA A100-SXM4-80GB'; a known model implies its peaks",
           ParseName, Into(*device.mutable_model()));
  AddValue(app, "--peak-tflops", "X", "One device's peak rate, in TFLOP/s",
           ParsePositive, [&](double tflops) {
             device.set_peak_gflops_per_second(tflops * 1000);
           });
  AddValue(app, "--peak-memory-gb-per-second", "X",
           "One device's peak memory bandwidth, in GB/s", ParsePositive,
           [&](double peak) { device.set_peak_memory_gb_per_second(peak); });
}

}  // namespace

void AddPush(Parser& parser) {
  const auto push = std::make_shared<PushCommand>();
  CLI::App* app = parser.AddCommand(
      "push", "Send profiles: traces, steps or a TensorBoard folder",
      [=](const Query& query) { return Push(query.server, *push); },
      [=] {
        if (push->inputs.paths.empty() && push->inputs.graph_path.empty() &&
            push->device.ByteSizeLong() == 0) {
          throw CLI::RequiredError("PATH, a file or folder,");
        }
      });
  app->footer(
      "Reads .xplane.pb (TensorFlow 2, JAX), the JSON of PyTorch, ONNX "
      "Runtime and TensorFlow timelines, StepStats, RunMetadata and neutral "
      "steps, as they are or compressed with gzip or zstd. A file is known by "
      "its "
      "content, and counts once "
      "for a model, run and worker.");
  PusherOptions& source = push->pusher;
  AddValue(app, "PATH", "", "Files, folders of them, or - for standard input",
           ParseInputPath,
           [=](const std::string& path) { push->inputs.paths.push_back(path); })
      ->expected(1, -1)
      ->allow_extra_args();
  AddValue(app, "--model", "MODEL", "The model", ParseName, Into(source.model))
      ->required();
  AddValue(app, "--run", "RUN", "The run [default: default]", ParseName,
           Into(source.run));
  AddValue(app, "--worker", "WORKER",
           "The worker [default: a trace's rank or host, else default]",
           ParseName, Into(source.worker));
  Repeatable(AddValue(
      app, "--label", "KEY=VALUE", "A label of the worker; may be repeated",
      ParseLabel,
      [&](const auto& label) { source.labels[label.first] = label.second; }));
  AddValue(app, "--graph", "FILE",
           "The GraphDef [default: a graph.pb beside the steps]", ParsePath,
           Into(push->inputs.graph_path));
  AddValue(app, "--time", "TIME",
           "When the steps ran: RFC 3339, a date (UTC), or ago, as 2h",
           ParseMoment,
           [=](Moment time) { push->time = time.At(absl::Now()); });
  AddValue(app, "--steps", "A:B", "Only the steps numbered from A to before B",
           ParseStepRange, Into(push->inputs.steps));
  AddValue(app, "--step-marker", "RE",
           "Ranges whose name matches are the steps [default: the trace's own]",
           StepMarker::Parse, Into(push->step_marker));
  AddValue(app, "--stream-id", "ID", "Has no effect: every file counts once",
           ParseName, [](const std::string& /*id*/) {})
      ->group("");
  AddFlag(app, "--gzip", "Compress on the wire", [&] { source.gzip = true; });
  AddValue(app, "--max-request-bytes", "SIZE",
           "The server's flag of this name [default: 64MiB]", ParseSize,
           Into(source.max_request_bytes));
  AddValue(app, "--max-file-bytes", "SIZE",
           "The largest file to read, unpacked [default: 4GiB]", ParseSize,
           Into(push->inputs.max_file_bytes));
  AddDeviceFlags(app, push->device);
}

}  // namespace stepscope::cli
