// What a kernel's name tells of its work.
#ifndef STEPSCOPE_CORE_COST_KERNEL_NAMES_H_
#define STEPSCOPE_CORE_COST_KERNEL_NAMES_H_

#include <cstdint>
#include <string_view>

#include "core/model/op.h"

namespace stepscope {

// "Tensor cores" stands for any vendor's matrix units.
enum class KernelClass : uint8_t {
  kUnknown,      // The name tells nothing.
  kLight,        // It multiplies no matrices.
  kMatrix,       // It may multiply matrices, on units that it does not name.
  kPlainMatrix,  // It does so without tensor cores.
  kTensorCores,
};
inline constexpr int kKernelClasses = 5;

KernelClass ClassOfKernel(std::string_view kernel);

// What `kernel` multiplies in, when it is given 32-bit floats.
Precision PrecisionForFp32(std::string_view kernel);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_KERNEL_NAMES_H_
