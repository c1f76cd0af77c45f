// What Kineto's categories and PyTorch's names mean, in every year's spelling.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_NAMES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_NAMES_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/model/op.h"

namespace stepscope::kineto {

enum class Category : uint8_t {
  // On the host. Of two events that are equal in time, the parent is first.
  kMarker,
  kAnnotation,
  kOp,
  kCall,  // To the device's runtime or driver.
  // On a device.
  kKernel,
  kCopy,
  kMemset,
  kUnknown,
  kOverhead,  // The profiler's own work.
  kFrame,     // A call of a Python function or of a module.
  // No work: they cover other events.
  kSkipped,
  kWholeTrace,
};

// That of events which their backend calls collectives.
inline constexpr std::string_view kCollectiveCategory = "collective_comm";

// The hooks name the range around a module with this, and then its path.
inline constexpr std::string_view kModuleRangePrefix = "stepscope.module: ";

// N, of "ProfilerStep#N".
std::optional<int64_t> StepNumber(std::string_view name);

// Some categories are used on both sides. Given `on_device`, one that is not
// known is kUnknown, and otherwise kSkipped.
Category CategoryOf(std::string_view category, std::string_view name,
                    bool on_device);
// "MTIA" for a category that only such a device has, and so on; mostly empty.
std::string_view AcceleratorOf(std::string_view category);

OpKind HostKind(std::string_view name);
// "Optimizer.step" for "Optimizer.step#SGD.step". Mostly the name itself.
std::string_view HostType(std::string_view name);
// The range around one iteration of a serving engine.
bool IsIteration(std::string_view name);
// A collective of a library that runs them on accelerators.
bool IsDeviceCollective(std::string_view name);
// An op that has no form for the CPU.
bool NeedsAccelerator(std::string_view name);

// What the autograd engine runs for one node of the backward pass.
bool RunsBackwardNode(std::string_view name);
// A range that PyTorch or its compiler opens, which tells nothing of the model.
bool IsWrapperRange(std::string_view name);
// Whether the frame "path.py(12): function" is PyTorch's or Python's own.
bool IsLibraryFrame(std::string_view name);

// "MemcpyHToD" for "Memcpy HtoD (Pinned -> Device)".
std::string_view CopyType(std::string_view name);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_NAMES_H_
