#ifndef STEPSCOPE_CORE_VIEWS_KERNELS_H_
#define STEPSCOPE_CORE_VIEWS_KERNELS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/model/op.h"
#include "core/stats/stat.h"
#include "core/views/aggregate.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

// One kernel as one op launches it, over all devices. Points into its
// aggregate.
struct Kernel {
  const Op* op = nullptr;  // On one of the devices.
  std::string_view type;
  Stat time_ps;
  uint32_t rank = 0;
  std::optional<double> time_fraction;
};

// By total time, then by kernel, op and launch.
std::vector<Kernel> RankedKernels(const Aggregate& aggregate);

void FillKernelRow(const Kernel& kernel, v1::KernelRow& out);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_KERNELS_H_
