// How much of some ops' time has a FLOP count, and what their FLOPs are to be
// held against. docs/roofline.md gives the rules.
#ifndef STEPSCOPE_CORE_VIEWS_WORK_H_
#define STEPSCOPE_CORE_VIEWS_WORK_H_

#include <array>
#include <optional>
#include <string_view>

#include "core/base/wide_int.h"
#include "core/cost/hardware.h"
#include "core/cost/kernel_names.h"
#include "core/cost/op_types.h"
#include "core/model/op.h"
#include "core/stats/usage.h"
#include "core/views/parts.h"

namespace stepscope {

// `type` is that of `op`, or else of its node in the graph.
OpWeight WeightOfOp(const Op& op, std::string_view type);

// The class of a kernel of an op that has `weight`.
KernelClass ClassInOp(std::string_view kernel, OpWeight weight);

// The time of some kernels, by what their names tell.
struct KernelTimes {
  void Add(std::string_view kernel, OpWeight weight, Int128 sum_ps);
  void Merge(const KernelTimes& other);

  double of(KernelClass kind) const { return ps[static_cast<int>(kind)]; }
  double total_ps() const;
  // Unset if names do not tell for more than a sliver of the time.
  std::optional<double> tensor_core_share() const;

  std::array<double, kKernelClasses> ps{};
  // Of the time on tensor cores, what would take fp32 as TF32 or as 16 bits.
  double tf32_ps = 0;
  double halved_ps = 0;
};

struct Work {
  // Of a part of `op`. `kernels` are those of its name and type, on all
  // devices.
  static Work Of(const Op& op, std::string_view type, OpWeight weight,
                 const Part& part, const Usage& usage,
                 const KernelTimes& kernels);
  void Merge(const Work& other);

  // The shares of compute time with a FLOP count, and of unknown cost. The
  // rest is light work.
  std::optional<double> coverage() const;
  double unknown_share() const;
  // Whether the FLOPs that are counted can stand for all of the work.
  bool is_known() const;

  double compute_ps = 0;
  double counted_ps = 0;
  double unknown_ps = 0;
  std::array<double, kPrecisions> flops{};  // By Precision.
};

// What some FLOPs are held against.
struct Roof {
  // `gflops_per_second` is their rate, and `kernels` are what did them.
  static Roof Of(const Work& work, std::optional<double> gflops_per_second,
                 const KernelTimes& kernels, const Peaks& device);

  Precision precision = Precision::kUnknown;  // Also when mixed.
  Peaks peaks;  // Whose `gflops_per_second` is for these FLOPs.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_WORK_H_
