#include "core/cost/hardware.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/model/op.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

// FLOPs of one multiprocessor in one cycle, on its fastest unit for each type.
// 0 stands for unknown. The figures are AMD's (see below) and XProf's:
// https://github.com/openxla/xprof/blob/2b7c2687251d23e8585a1e889082b3f7259411fe/xprof/utils/hardware_type_utils.cc
struct Cycle {
  int fp64 = 0;
  int fp32 = 0;
  int tf32 = 0;
  int in_16_bits = 0;
  int in_8_bits = 0;
};

constexpr Cycle kVolta = {64, 128, 0, 1024, 0};
constexpr Cycle kTuring = {0, 128, 0, 1024, 2048};
constexpr Cycle kAmpere = {128, 128, 1024, 2048, 4096};
constexpr Cycle kAda = {0, 256, 512, 1024, 2048};  // Also the smaller Amperes.
constexpr Cycle kHopper = {256, 256, 2048, 4096, 8192};
constexpr Cycle kBlackwell = {148, 296, 4096, 8192, 16384};
constexpr Cycle kBlackwellUltra = {0, 296, 4096, 8192, 16384};
constexpr Cycle kCdna2 = {256, 256, 0, 1024, 1024};
constexpr Cycle kCdna3 = {256, 256, 1024, 2048, 4096};
constexpr Cycle kCdna4 = {128, 256, 0, 4096, 8192};
// Only the ratios of these two are meant.
constexpr Cycle kH20 = {.in_16_bits = 1, .in_8_bits = 2};
constexpr Cycle kTpu = {.in_16_bits = 1};

// 0 stands for unknown.
struct Accelerator {
  std::string_view words;  // All must be words of the model's name.
  double dense_16_bit_tflops = 0;
  double memory_gb_per_second = 0;
  Cycle cycle{};
};

// The first match wins. The figures come from these sources.
//
// A100 80GB, L4, L40S, H100 SXM, H200, H20, B200, B300, GB200, GB300 (Nvidia):
// https://github.com/ai-dynamo/aiconfigurator/tree/main/src/aiconfigurator/systems
// V100 (Nvidia; its bandwidth from a third party):
// https://developer.nvidia.com/programming-tensor-cores-cuda-9-0
// https://github.com/fanghostt/transformers-benchmarks
// T4, A100 40GB (third parties):
// https://sysrqmts.com/en/gpus/nvidia/tesla/t4
// https://glennklockwood.com/garden/processors/A100
// H100 PCIe (half of a reseller's sparse rate):
// https://archive-lib.hpctech.co.jp/gpuproduct/nvidia-h100.html
// A6000, H100 NVL (torchtitan; their bandwidths from third parties, the
// A6000's as bus width times clock):
// https://huggingface.co/spaces/lambdabrendan/Lambda-LLM-Calculator/blame/main/data/gpu_specs.csv
// https://www.aiminingco.com/gpu/h100-nvl/specs
// MI250, MI300X (AMD). The MI250X has torchtitan's rate, and that bandwidth:
// https://github.com/ROCm/ROCm/blob/96e12c945eb7b21c7f9e79295d889abc91cbf965/docs/conceptual/gpu-arch/mi250.md
// https://github.com/ROCm/ROCm/blob/41a18f236b83ad9844019fbfbb07eef68bb437f8/docs/conceptual/gpu-arch/mi300.md
// MI325X, MI355X (a third party):
// https://rooflinenotes.dev/accelerators/
// TPU v5e (Google):
// https://docs.cloud.google.com/tpu/docs/v5e
constexpr Accelerator kAccelerators[] = {
    {"MIG"},  // A slice has only a part of its GPU's peaks.
    {"V100 SXM2", 125, 900, kVolta},
    {"T4", 65, 320, kTuring},
    {"A100 SXM4 80GB", 312, 2039, kAmpere},
    {"A100 PCIE 80GB", 312, 1935, kAmpere},
    {"A100 40GB", 312, 1555, kAmpere},
    {"A100", 312, 0, kAmpere},
    {"A6000", 154.85, 768, kAda},
    {"L4", 121, 300, kAda},
    {"L40S", 362.05, 864, kAda},
    {"H100 NVL", 835, 3900, kHopper},
    {"H100 PCIE", 756.5, 2000, kHopper},
    {"H100 80GB HBM3", 989, 3350, kHopper},
    {"H100 SXM", 989, 3350, kHopper},
    {"H100 SXM5", 989, 3350, kHopper},
    {"H200 NVL"},  // Clocked below the next one.
    {"H200", 989, 4800, kHopper},
    {"H20 3E", 148, 0, kH20},
    {"H20", 148, 4000, kH20},
    {"B200", 2250, 8000, kBlackwell},
    {"GB200", 2500, 8000, kBlackwell},
    {"B300", 2250, 7750, kBlackwellUltra},
    {"GB300", 2500, 8000, kBlackwellUltra},
    // A device is one of the two dies.
    {"MI250X", 191.5, 1600, kCdna2},
    {"MI250", 181.05, 1600, kCdna2},
    {"MI300X", 1307.4, 5300, kCdna3},
    {"MI325X", 1300, 6000, kCdna3},
    {"MI355X", 2500, 8000, kCdna4},
    {"TPU V5E", 197, 819, kTpu},
    {"TPU V5 LITE", 197, 819, kTpu},
};

Accelerator FindAccelerator(std::string_view model) {
  const std::string upper = absl::AsciiStrToUpper(model);
  const std::vector<std::string_view> words =
      absl::StrSplit(upper, absl::ByAnyChar(" -_"), absl::SkipEmpty());
  const auto in_model = [&words](std::string_view word) {
    return std::ranges::find(words, word) != words.end();
  };
  for (const Accelerator& accelerator : kAccelerators) {
    const std::vector<std::string_view> wanted =
        absl::StrSplit(accelerator.words, ' ');
    if (std::ranges::all_of(wanted, in_model)) return accelerator;
  }
  return {};
}

using Capability = std::pair<int, int>;  // Major and minor.

bool IsNvidia(const v1::DeviceProperties& device) {
  return absl::StrContainsIgnoreCase(device.vendor(), "nvidia") ||
         absl::StrContainsIgnoreCase(device.model(), "nvidia");
}

bool IsAmd(const v1::DeviceProperties& device) {
  return absl::StartsWithIgnoreCase(device.vendor(), "amd") ||
         absl::StartsWithIgnoreCase(device.vendor(), "advanced micro") ||
         absl::StartsWithIgnoreCase(device.model(), "amd");
}

std::string_view ArchitectureOf(const v1::DeviceProperties& device) {
  const auto found = device.environment().find("architecture");
  return found == device.environment().end() ? std::string_view()
                                             : found->second;
}

// ROCm often gives no model, a generic one, or only the instruction set. Empty
// unless the compute units, with memory or clock, single one out.
std::string_view UnnamedAmdModel(const v1::DeviceProperties& device) {
  const auto is = [&](std::string_view gfx, std::string_view capability) {
    return device.model().starts_with(gfx) ||
           (IsAmd(device) && ArchitectureOf(device) == capability);
  };
  const auto has_gib = [&](double gib) {
    return std::abs(static_cast<double>(device.memory_size()) / 0x1p30 - gib) <
           gib / 10;
  };
  const int64_t units = device.num_cores();
  if (is("gfx90a", "9.0") && units == 110) return "MI250X";
  if (is("gfx90a", "9.0") && units == 104) return "MI250";
  if (is("gfx942", "9.4") && units == 304) {
    if (has_gib(192)) return "MI300X";
    if (has_gib(256)) return "MI325X";
  }
  // The MI350X differs only in its clock.
  if (is("gfx950", "9.5") && units == 256 && device.frequency() == 2400)
    return "MI355X";
  return "";
}

// Older profiles name no vendor, and all of them are from Nvidia's GPUs.
std::optional<Capability> CapabilityOf(const v1::DeviceProperties& device) {
  const bool nvidia =
      IsNvidia(device) || (device.vendor().empty() && !IsAmd(device));
  if (!nvidia) return std::nullopt;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(ArchitectureOf(device), absl::MaxSplits('.', 1));
  Capability capability;
  if (!absl::SimpleAtoi(parts.first, &capability.first) ||
      (!parts.second.empty() &&
       !absl::SimpleAtoi(parts.second, &capability.second)) ||
      capability.first <= 0) {
    return std::nullopt;
  }
  return capability;
}

// A capability that is not listed takes the next higher one's. Before Volta,
// 16 bits stand for the better of fp16 and fp32.
Cycle CycleOf(const v1::DeviceProperties& device) {
  static constexpr std::pair<Capability, Cycle> kCycles[] = {
      {{2, 0}, {0, 64, 0, 64}},
      {{3, 0}, {0, 384, 0, 384}},
      {{5, 3}, {0, 256, 0, 256}},
      {{6, 0}, {64, 128, 0, 256}},
      {{6, 1}, {0, 256, 0, 256}},
      {{7, 0}, kVolta},
      {{7, 5}, kTuring},
      {{8, 0}, kAmpere},
      {{8, 9}, kAda},
      {{9, 0}, kHopper},
      {{10, 0}, kBlackwell}};
  const std::optional<Capability> capability = CapabilityOf(device);
  if (!capability || device.num_cores() <= 0) return {};
  for (const auto& [up_to, cycle] : kCycles) {
    if (*capability <= up_to) return cycle;
  }
  return {};
}

// By Precision. `cycle` has a 16-bit rate.
std::array<double, kPrecisions> RatiosOf(const Cycle& cycle) {
  const double unit = cycle.in_16_bits;
  return {1, cycle.fp64 / unit,     cycle.fp32 / unit, cycle.tf32 / unit,
          1, cycle.in_8_bits / unit};
}

std::string_view ArchitectureName(Capability capability) {
  switch (capability.first) {
    case 2:
      return "Fermi";
    case 3:
      return "Kepler";
    case 5:
      return "Maxwell";
    case 6:
      return "Pascal";
    case 7:
      return capability.second < 5 ? "Volta" : "Turing";
    case 8:
      return capability.second < 9 ? "Ampere" : "Ada Lovelace";
    case 9:
      return "Hopper";
    case 10:
    case 12:
      return "Blackwell";
    default:
      return "";
  }
}

std::optional<double> FirstUsable(std::initializer_list<double> candidates) {
  // No device is outside these, and ratios to such a peak could overflow.
  constexpr double kLeast = 1e-9;
  constexpr double kMost = 1e18;
  for (const double candidate : candidates) {
    if (candidate >= kLeast && candidate <= kMost) return candidate;
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> Peaks::In(Precision precision) const {
  const double ratio = ratios[static_cast<size_t>(precision)];
  if (!gflops_per_second || ratio == 0) return std::nullopt;
  return *gflops_per_second * ratio;
}

Peaks PeaksOf(const v1::DeviceProperties& device) {
  Accelerator listed = FindAccelerator(device.model());
  if (listed.words.empty()) listed = FindAccelerator(UnnamedAmdModel(device));
  Peaks peaks = {
      .gflops_per_second = FirstUsable({device.peak_gflops_per_second()}),
      .memory_gb_per_second = FirstUsable(
          {device.peak_memory_gb_per_second(), listed.memory_gb_per_second,
           static_cast<double>(device.bandwidth()) / 1e6})};
  if (peaks.gflops_per_second) return peaks;

  const Cycle cycle =
      listed.dense_16_bit_tflops > 0 ? listed.cycle : CycleOf(device);
  peaks.gflops_per_second = FirstUsable(
      {listed.dense_16_bit_tflops * 1e3,
       static_cast<double>(device.num_cores()) *
           static_cast<double>(device.frequency()) * cycle.in_16_bits / 1e3});
  if (peaks.gflops_per_second) peaks.ratios = RatiosOf(cycle);
  return peaks;
}

std::string DeviceTypeName(const v1::DeviceProperties& device) {
  std::string type = absl::AsciiStrToUpper(device.type());
  if (type == "TPU" && !device.model().empty()) return device.model();
  if (!type.empty() && type != "GPU") return type;
  if (!IsNvidia(device)) return type;
  const std::string_view architecture =
      ArchitectureName(CapabilityOf(device).value_or(Capability()));
  return architecture.empty() ? "Nvidia GPU"
                              : absl::StrCat("Nvidia GPU (", architecture, ")");
}

std::string_view BoundBy(double flops, double bytes, const Peaks& peaks) {
  if (!peaks.gflops_per_second || !peaks.memory_gb_per_second) return "Unknown";
  if (!(flops > 0 || bytes > 0)) return "Unknown";
  // Whichever would take longer at its peak.
  return flops / *peaks.gflops_per_second >= bytes / *peaks.memory_gb_per_second
             ? "Compute"
             : "Memory";
}

}  // namespace stepscope
