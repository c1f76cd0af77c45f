#include "core/views/work.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "core/base/wide_int.h"
#include "core/cost/hardware.h"
#include "core/cost/kernel_names.h"
#include "core/cost/op_types.h"
#include "core/model/op.h"
#include "core/model/op_call.h"

namespace stepscope {
namespace {

using FlopsByPrecision = std::array<double, kPrecisions>;

constexpr double kMostUnknownShare = 0.2;
constexpr double kMostUnnamedUnitsShare = 0.05;
// Of the FLOPs. A 16-bit model's optimizer does not make it a mixed one.
constexpr double kLeastPrecisionShare = 0.05;

double& At(FlopsByPrecision& flops, Precision precision) {
  return flops[static_cast<size_t>(precision)];
}

template <size_t kSize>
double Sum(const std::array<double, kSize>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

void MoveFp32(Precision to, FlopsByPrecision& flops) {
  At(flops, to) += std::exchange(At(flops, Precision::kFp32), 0);
}

// Of the time of an op's executions that have no cost.
double UnknownShare(OpWeight weight, const KernelTimes& kernels) {
  const double total_ps = kernels.total_ps();
  if (total_ps <= 0) return weight >= OpWeight::kUnknown ? 1 : 0;
  const double share = 1 - kernels.of(KernelClass::kLight) / total_ps;
  // The transposes around a convolution are part of its work.
  return weight == OpWeight::kHeavy && share > 0 ? 1 : share;
}

FlopsByPrecision FlopsOf(const Usage& usage, const KernelTimes& kernels) {
  FlopsByPrecision flops{};
  std::ranges::transform(usage.flops_by_precision, flops.begin(),
                         [](Int128 sum) { return static_cast<double>(sum); });
  // Executions whose precision is not kept are taken to be like the others.
  const auto all = static_cast<double>(usage.flops);
  if (const double kept = Sum(flops); kept > 0) {
    for (double& part : flops) part *= all / kept;
  } else {
    At(flops, Precision::kUnknown) = all;
  }
  // With no other type in it, the op's tensor cores were given its fp32.
  const double fp32 = At(flops, Precision::kFp32);
  if (fp32 > 0 && fp32 == Sum(flops) &&
      kernels.tf32_ps + kernels.halved_ps >
          kernels.of(KernelClass::kPlainMatrix)) {
    MoveFp32(kernels.tf32_ps > kernels.halved_ps ? Precision::kTf32
                                                 : Precision::k16Bit,
             flops);
  }
  return flops;
}

}  // namespace

OpWeight WeightOfOp(const Op& op, std::string_view type) {
  if (op.kind != OpKind::kCompute) return OpWeight::kLight;
  if (!type.empty()) return WeightOfType(type);
  // An unfamiliar name, unlike an unfamiliar type, need not be a framework's.
  const OpWeight weight = WeightOfType(op.name);
  return weight == OpWeight::kOrdinary ? OpWeight::kUnknown : weight;
}

KernelClass ClassInOp(std::string_view kernel, OpWeight weight) {
  const KernelClass kind = ClassOfKernel(kernel);
  return kind == KernelClass::kUnknown && weight == OpWeight::kLight
             ? KernelClass::kLight
             : kind;
}

void KernelTimes::Add(std::string_view kernel, OpWeight weight, Int128 sum_ps) {
  const auto time_ps = static_cast<double>(sum_ps);
  const KernelClass kind = ClassInOp(kernel, weight);
  ps[static_cast<size_t>(kind)] += time_ps;
  if (kind != KernelClass::kTensorCores) return;
  const Precision precision = PrecisionForFp32(kernel);
  if (precision == Precision::kTf32) tf32_ps += time_ps;
  if (precision == Precision::k16Bit) halved_ps += time_ps;
}

void KernelTimes::Merge(const KernelTimes& other) {
  for (size_t i = 0; i < ps.size(); ++i) ps[i] += other.ps[i];
  tf32_ps += other.tf32_ps;
  halved_ps += other.halved_ps;
}

double KernelTimes::total_ps() const { return Sum(ps); }

std::optional<double> KernelTimes::tensor_core_share() const {
  const double all_ps = total_ps();
  if (all_ps <= 0 || of(KernelClass::kUnknown) + of(KernelClass::kMatrix) >
                         kMostUnnamedUnitsShare * all_ps) {
    return std::nullopt;
  }
  return of(KernelClass::kTensorCores) / all_ps;
}

Work Work::Of(const Op& op, std::string_view type, OpWeight weight,
              const Part& part, const Usage& usage,
              const KernelTimes& kernels) {
  Work work = {.flops = FlopsOf(usage, kernels)};
  if (op.kind != OpKind::kCompute || IsInterpreted(type)) return work;
  const double counted = usage.flops == 0 && IsOpaqueToCompiler(type)
                             ? 0
                             : static_cast<double>(usage.costed) /
                                   static_cast<double>(part.occurrences);
  work.compute_ps = static_cast<double>(part.self_ps);
  // A cost covers the ops that are nested in its own.
  work.counted_ps = counted * static_cast<double>(part.total_ps);
  work.unknown_ps =
      (1 - counted) * work.compute_ps * UnknownShare(weight, kernels);
  return work;
}

void Work::Merge(const Work& other) {
  compute_ps += other.compute_ps;
  counted_ps += other.counted_ps;
  unknown_ps += other.unknown_ps;
  for (size_t i = 0; i < flops.size(); ++i) flops[i] += other.flops[i];
}

std::optional<double> Work::coverage() const {
  if (compute_ps <= 0) return std::nullopt;
  return std::min(counted_ps / compute_ps, 1.0);
}

double Work::unknown_share() const {
  const std::optional<double> covered = coverage();
  // A heavy op without a cost may be nested in one that has it.
  return covered ? std::min(unknown_ps / compute_ps, 1 - *covered) : 0;
}

bool Work::is_known() const { return unknown_share() <= kMostUnknownShare; }

Roof Roof::Of(const Work& work, std::optional<double> gflops_per_second,
              const KernelTimes& kernels, const Peaks& device) {
  FlopsByPrecision flops = work.flops;
  const double all = Sum(flops);
  Roof roof = {.peaks = device};
  if (all <= 0) return roof;

  // Where no kernel says so, a rate that fp32 cannot reach shows TF32.
  const std::optional<double> fp32_peak = device.In(Precision::kFp32);
  if (gflops_per_second && fp32_peak &&
      device.In(Precision::kTf32) > fp32_peak &&
      kernels.of(KernelClass::kPlainMatrix) == 0 &&
      *gflops_per_second * At(flops, Precision::kFp32) / all > *fp32_peak) {
    MoveFp32(Precision::kTf32, flops);
  }

  // A mixture's peak is its rate if each part ran at its own.
  int parts = 0;
  double held_flops = 0;
  std::optional<double> least_ns = 0;
  for (size_t i = 0; i < flops.size(); ++i) {
    if (flops[i] < kLeastPrecisionShare * all) continue;
    ++parts;
    roof.precision = static_cast<Precision>(i);
    const std::optional<double> peak = device.In(roof.precision);
    held_flops += flops[i];
    least_ns = least_ns && peak ? std::optional(*least_ns + flops[i] / *peak)
                                : std::nullopt;
    roof.peaks.gflops_per_second = least_ns ? peak : std::nullopt;
  }
  if (parts == 1) return roof;
  roof.precision = Precision::kUnknown;
  if (least_ns) roof.peaks.gflops_per_second = held_flops / *least_ns;
  return roof;
}

}  // namespace stepscope
