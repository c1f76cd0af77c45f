// The text in TensorFlow's names and labels of ops, kernels and copies, in any
// format. Results are views of the arguments, or constants, and are empty where
// the text does not say.
#ifndef STEPSCOPE_CORE_IMPORT_TF_LABELS_H_
#define STEPSCOPE_CORE_IMPORT_TF_LABELS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/model/op.h"

namespace stepscope::tf {

// "[cpu 0.2MB] name = Type(inputs)"
struct ExecutorLabel {
  std::string_view type;
  std::string_view inputs;
};

// Inline because it runs for every node. It searches for `=`, since spaces
// are common.
inline ExecutorLabel ParseExecutorLabel(std::string_view label) {
  size_t equals = 0;
  do {
    equals = label.find('=', equals + 1);
    if (equals >= label.size() - 1) return {};
  } while (label[equals - 1] != ' ' || label[equals + 1] != ' ');
  label.remove_prefix(equals + 2);
  const size_t open = label.find('(');
  if (open == std::string_view::npos) return {};
  if (label.back() == ')') label.remove_suffix(1);
  return {.type = label.substr(0, open), .inputs = label.substr(open + 1)};
}

// The name of the node of a tensor that arrives from another task.
inline constexpr std::string_view kRecvTensor = "RecvTensor";

// "[1.5MB] [812.3Mb/s] tensor from SOURCE to DESTINATION"
struct TransferLabel {
  std::string_view source_device;
  int64_t bytes = 0;  // Rounded by the label, from 0.1 MiB on.
};
TransferLabel ParseTransferLabel(std::string_view label);

// "name:Type#key=value#::detail", where only the name must be there. `@@` may
// stand for `::`, and after a type so may `:`.
struct Annotation {
  std::string_view name;
  std::string_view type;
  std::string_view detail;  // A kernel, or a copy's direction.
};
Annotation ParseAnnotation(std::string_view text);

inline constexpr std::string_view kMemcpy = "Memcpy";
inline constexpr std::string_view kMemset = "Memset";

// One spelling, such as "MemcpyHToD", for "MEMCPYHtoDAsync", "MemcpyH2D" and
// the like. kMemcpy for an unknown direction, kMemset, or empty for no copy.
std::string_view CopyType(std::string_view word);

// What a node of a GPU's tracer is about.
struct TracedWork {
  std::string_view op_name;  // The kernel's or copy's, when it names no op.
  std::string_view op_type;
  std::string_view kernel;
  std::string_view copy_type;  // As CopyType.
};
TracedWork ParseTracedWork(std::string_view name, std::string_view label);

// "kernel regs:32 shm:0 grid:64,1,1 block:128,1,1"
KernelLaunch ParseKernelLaunch(std::string_view label);

}  // namespace stepscope::tf

#endif  // STEPSCOPE_CORE_IMPORT_TF_LABELS_H_
