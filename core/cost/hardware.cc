#include "core/cost/hardware.h"

#include <algorithm>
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
#include "absl/strings/strip.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

// 0 stands for unknown.
struct Accelerator {
  std::string_view words;  // All must be words of the model's name.
  double dense_16_bit_tflops;
  double memory_gb_per_second;
};

// The first match wins. docs/roofline.md gives the source of each figure.
constexpr Accelerator kAccelerators[] = {
    {"MIG", 0, 0},  // A slice has only a part of its GPU's peaks.
    {"V100 SXM2", 125, 900},
    {"T4", 65, 320},
    {"A100 SXM4 80GB", 312, 2039},
    {"A100 PCIE 80GB", 312, 1935},
    {"A100 40GB", 312, 1555},
    {"A100", 312, 0},
    {"L4", 121, 300},
    {"L40S", 362.05, 864},
    {"H100 PCIE", 756.5, 2000},
    {"H100 80GB HBM3", 989, 3350},
    {"H100 SXM", 989, 3350},
    {"H100 SXM5", 989, 3350},
    {"H200 NVL", 0, 0},  // Clocked below the next one.
    {"H200", 989, 4800},
    {"B200", 2250, 8000},
    {"MI300X", 1307.4, 5300},
    {"TPU V5E", 197, 819},
    {"TPU V5 LITE", 197, 819},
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

// Older profiles name no vendor, and all of them are from Nvidia's GPUs.
std::optional<Capability> CapabilityOf(const v1::DeviceProperties& device) {
  const bool nvidia =
      IsNvidia(device) || (device.vendor().empty() && !IsAmd(device));
  const auto found = device.environment().find("architecture");
  if (!nvidia || found == device.environment().end()) return std::nullopt;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(found->second, absl::MaxSplits('.', 1));
  Capability capability;
  if (!absl::SimpleAtoi(parts.first, &capability.first) ||
      (!parts.second.empty() &&
       !absl::SimpleAtoi(parts.second, &capability.second)) ||
      capability.first <= 0) {
    return std::nullopt;
  }
  return capability;
}

// The best fp16 or fp32 rate of one multiprocessor. A capability that is not
// listed takes the next higher one's.
int FlopsPerCycle(Capability capability) {
  static constexpr std::pair<Capability, int> kRates[] = {
      {{2, 0}, 64},   {{3, 0}, 384},  {{6, 1}, 256}, {{7, 5}, 1024},
      {{8, 0}, 2048}, {{8, 9}, 1024}, {{9, 0}, 4096}};
  for (const auto& [up_to, flops] : kRates) {
    if (capability <= up_to) return flops;
  }
  return 0;
}

double GflopsFromClock(const v1::DeviceProperties& device) {
  const std::optional<Capability> capability = CapabilityOf(device);
  if (!capability || device.num_cores() <= 0) return 0;
  return static_cast<double>(device.num_cores()) *
         static_cast<double>(device.frequency()) * FlopsPerCycle(*capability) /
         1e3;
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

bool ContainsAny(std::string_view text,
                 std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [text](std::string_view part) {
    return absl::StrContains(text, part);
  });
}

}  // namespace

Peaks PeaksOf(const v1::DeviceProperties& device) {
  const Accelerator listed = FindAccelerator(device.model());
  return {.gflops_per_second = FirstUsable({device.peak_gflops_per_second(),
                                            listed.dense_16_bit_tflops * 1e3,
                                            GflopsFromClock(device)}),
          .memory_gb_per_second = FirstUsable(
              {device.peak_memory_gb_per_second(), listed.memory_gb_per_second,
               static_cast<double>(device.bandwidth()) / 1e6})};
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

bool UsesTensorCores(std::string_view kernel) {
  // These name the ordinary floating-point units, in families that otherwise
  // use tensor cores.
  if (ContainsAny(kernel, {"_ffma", "_simt_"})) return false;
  // What TensorFlow's profiler looks for.
  if (ContainsAny(
          kernel,
          {"16816", "c1688", "conv1x1", "conv2d_c1_k1", "dgrad_1x1_stride_2x2",
           "direct_group", "first_layer_wgrad_kernel", "h1688", "h884", "hmma",
           "i16832", "i8816", "s884", "s1688", "xmma_gemm",
           "xmma_implicit_gemm", "xmma_sparse_conv", "xmma_sparse_gemm",
           "xmma_warp_specialized_implicit_gemm"})) {
    return true;
  }
  // Newer cuBLAS, cuDNN and CUTLASS kernels.
  if (ContainsAny(kernel, {"nvjet", "xmma_fprop", "xmma_dgrad", "xmma_wgrad",
                           "tensorop", "MmaTensorOp", "wmma", "gmma", "GMMA",
                           "UMMA::", "tcgen05"})) {
    return true;
  }
  // Fused attention, less the helpers that only scale, convert or add up.
  return ContainsAny(kernel,
                     {"flash_fwd", "flash_bwd", "FlashAttnFwd", "FlashAttnBwd",
                      "flash_fprop", "flash_bprop", "fmha_"}) &&
         !ContainsAny(kernel, {"combine", "Combine", "convert_d", "dot_do_o",
                               "clear_dkvaccum", "Preprocess", "Postprocess"});
}

bool TensorCoreEligible(std::string_view type) {
  if (absl::ConsumePrefix(&type, "aten::")) {
    return type.ends_with("mm") || type.ends_with("_rnn") ||
           ContainsAny(type, {"addmm_", "bmm_", "convolution", "attention",
                              "_rnn_backward"});
  }
  return ContainsAny(type, {"MatMul", "Conv2D", "Conv3D", "DepthwiseConv2d",
                            "Einsum", "XlaDot", "XlaConv"}) ||
         type == "Conv" ||
         (type.starts_with("CudnnRNN") && !absl::StrContains(type, "Params"));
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
