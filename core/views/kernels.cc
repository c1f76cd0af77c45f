#include "core/views/kernels.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/base/wide_int.h"
#include "core/cost/kernel_names.h"
#include "core/cost/op_types.h"
#include "core/views/conversions.h"
#include "core/views/rows.h"
#include "core/views/work.h"

namespace stepscope {
namespace {

void FillLaunch(const KernelLaunch& launch, v1::KernelRow& out) {
  if (launch.grid)
    out.mutable_grid()->Add(launch.grid->begin(), launch.grid->end());
  if (launch.block)
    out.mutable_block()->Add(launch.block->begin(), launch.block->end());
  if (launch.registers_per_thread)
    out.set_registers_per_thread(*launch.registers_per_thread);
  if (launch.static_shared_bytes)
    out.set_static_shared_bytes(*launch.static_shared_bytes);
  if (launch.dynamic_shared_bytes)
    out.set_dynamic_shared_bytes(*launch.dynamic_shared_bytes);
}

}  // namespace

std::vector<Kernel> RankedKernels(const Aggregate& aggregate) {
  using Key = std::tuple<std::string_view, std::string_view, std::string_view,
                         KernelLaunch>;
  std::map<Key, Kernel> merged;
  Int128 total_ps = 0;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.shown_in != ShownIn::kKernels) continue;
    const std::string_view type = TypeOf(op, aggregate.graph);
    Kernel& kernel = merged[{op.kernel, op.name, type, op.launch}];
    kernel.op = &op;
    kernel.type = type;
    kernel.time_ps.Merge(stats.time_ps.stat());
    total_ps += stats.time_ps.stat().sum();
  }

  std::vector<Kernel> kernels;
  kernels.reserve(merged.size());
  for (const auto& [key, kernel] : merged) kernels.push_back(kernel);
  std::ranges::stable_sort(kernels, std::greater(), [](const Kernel& kernel) {
    return kernel.time_ps.sum();
  });
  uint32_t rank = 0;
  for (Kernel& kernel : kernels) {
    kernel.rank = ++rank;
    kernel.time_fraction = Ratio(kernel.time_ps.sum(), total_ps);
  }
  return kernels;
}

void FillKernelRow(const Kernel& kernel, v1::KernelRow& out) {
  out.set_rank(kernel.rank);
  out.set_kernel(kernel.op->kernel);
  out.set_op_name(kernel.op->name);
  out.set_op_type(kernel.type);
  FillLaunch(kernel.op->launch, out);
  out.set_occurrences(kernel.time_ps.count());
  out.set_total_time_us(PsToUs(kernel.time_ps.sum()));
  out.set_avg_time_us(PsToUs(kernel.time_ps.mean()));
  out.set_min_us(PsToUs(kernel.time_ps.min()));
  out.set_max_us(PsToUs(kernel.time_ps.max()));
  if (kernel.time_fraction) out.set_time_fraction(*kernel.time_fraction);
  const KernelClass kind =
      ClassInOp(kernel.op->kernel, WeightOfOp(*kernel.op, kernel.type));
  out.set_uses_tensor_cores(kind == KernelClass::kTensorCores);
  out.set_tensor_core_use_unknown(kind == KernelClass::kUnknown ||
                                  kind == KernelClass::kMatrix);
  out.set_tensor_core_eligible(out.uses_tensor_cores() ||
                               TensorCoreEligible(kernel.type));
}

}  // namespace stepscope
