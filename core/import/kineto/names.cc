#include "core/import/kineto/names.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/words.h"
#include "core/import/accelerator_names.h"
#include "core/import/tf_labels.h"
#include "core/model/op.h"
#include "re2/re2.h"

namespace stepscope::kineto {
namespace {

// PyTorch's own tables leave these out.
bool IsBookkeeping(std::string_view name) {
  return name == "aten::is_leaf" || name == "aten::output_nr" ||
         name == "aten::_version" ||
         name.starts_with("profiler::_record_function_");
}

}  // namespace

std::optional<int64_t> StepNumber(std::string_view name) {
  int64_t number = 0;
  if (!absl::ConsumePrefix(&name, "ProfilerStep#") ||
      !absl::SimpleAtoi(name, &number)) {
    return std::nullopt;
  }
  return number;
}

Category CategoryOf(std::string_view category, std::string_view name,
                    bool on_device) {
  const auto is = [category](std::string_view spelling) {
    return absl::EqualsIgnoreCase(category, spelling);
  };
  // Each vendor puts its own name in front.
  const auto ends = [category](std::string_view suffix) {
    return absl::EndsWithIgnoreCase(category, suffix);
  };
  const bool is_annotation = is("user_annotation");
  if (is_annotation || is("cpu_op") || is("operator")) {
    if (StepNumber(name)) return Category::kMarker;
    if (name.starts_with(kModuleRangePrefix)) return Category::kFrame;
    if (IsBookkeeping(name)) return Category::kSkipped;
    // Until 2022, ranges had the category of ops.
    return is_annotation || name.starts_with("Optimizer.") ||
                   name == "DistributedDataParallel.forward"
               ? Category::kAnnotation
               : Category::kOp;
  }
  if (is("python_function")) return Category::kFrame;
  if (ends("runtime") || ends("_driver")) return Category::kCall;
  if (is("kernel")) return Category::kKernel;
  if (ends("memcpy")) return Category::kCopy;
  if (ends("memset")) return Category::kMemset;
  if (is("mtia_ccp_events")) {
    if (name.starts_with("event_")) return Category::kSkipped;
    return name == "dma_request" ? Category::kCopy : Category::kKernel;
  }
  if (is("hpu_op")) return on_device ? Category::kKernel : Category::kCall;
  if (is(kCollectiveCategory))
    return on_device ? Category::kKernel : Category::kOp;
  // A full command buffer is the host's wait for a busy device.
  if (is("overhead") && name != "Command Buffer Full")
    return Category::kOverhead;
  if (is("trace")) return Category::kWholeTrace;
  const bool covers_others = is("overhead") || ends("_annotation") ||
                             ends("_sync") || ends("_profiler_range") ||
                             ends("_profiler") || is("cuda_event") ||
                             is("mtia_insight") || ends("_counters");
  return on_device && !covers_others ? Category::kUnknown : Category::kSkipped;
}

std::string_view AcceleratorOf(std::string_view category) {
  if (category.starts_with("mtia_")) return "MTIA";
  return category.starts_with("hpu_") ? "HPU" : "";
}

OpKind HostKind(std::string_view name) {
  if (StartsWithAny(name, {"enumerate(DataLoader)", "enumerate(DataPipe)"}))
    return OpKind::kInput;
  if (IsDeviceCollective(name) ||
      StartsWithAny(name,
                    {"gloo:", "mpi:", "ucc:", "c10d::", "c10d_functional::",
                     "_c10d_functional", "oneccl_bindings_for_pytorch::"})) {
    return OpKind::kCommunication;
  }
  // Extensions register collectives of their own, as "vllm::all_reduce". Ranges
  // such as "FSDP::all_gather" are capitalised, and hold other work too.
  static const LazyRE2 kOp = {R"(_?[a-z_C][a-z0-9_]*::([a-z0-9_]+))"};
  std::string_view function;
  if (!RE2::FullMatch(name, *kOp, &function) || NamesMultiply(function) ||
      absl::StrContains(function, "copy")) {
    return OpKind::kCompute;
  }
  return name.starts_with("symm_mem::") || NamesCollective(function)
             ? OpKind::kCommunication
             : OpKind::kCompute;
}

std::string_view HostType(std::string_view name) {
  if (!StartsWithAny(name, {"Optimizer.", "enumerate(", "autograd::engine::"}))
    return name;
  return name.substr(0, std::min(name.find('#'), name.find(": ")));
}

bool IsIteration(std::string_view name) {
  // vLLM's, with or without the count of tokens, and SGLang's.
  static const LazyRE2 kRange = {
      R"(execute_(?:\d+_)?(?:context|new)_\d|step\[[A-Z_]+[ \]])"};
  return RE2::Consume(&name, *kRange);
}

bool IsDeviceCollective(std::string_view name) {
  return StartsWithAny(
      name, {"nccl:", "rccl:", "xccl:", "hccl:", "record_param_comms"});
}

bool NeedsAccelerator(std::string_view name) {
  return StartsWithAny(
      name, {"nccl:", "rccl:", "xccl:", "hccl:", "aten::cudnn_convolution",
             "aten::cudnn_batch", "aten::_cudnn_", "aten::miopen_",
             "aten::_flash_attention_", "aten::_efficient_attention_"});
}

bool RunsBackwardNode(std::string_view name) {
  return name.starts_with("autograd::engine::evaluate_function");
}

bool IsWrapperRange(std::string_view name) {
  static const LazyRE2 kRange = {
      R"(\w*DataParallel\b|FSDP::|## |Torch-Compiled Region|TorchDynamo|)"
      R"(AOTDispatcher|Pregraph bytecode|CompiledFunction|compile_fx|)"
      R"(.*\(dynamo_timed\)$)"};
  return RE2::Consume(&name, *kRange);
}

bool IsLibraryFrame(std::string_view name) {
  // PyTorch cuts the folders of sys.path off a file's name.
  static const LazyRE2 kLibrary = {
      R"(^<|(^|-packages/)torch/|/lib/python[\d.]+/[^sd]|)"
      R"(^(_collections_abc|_weakrefset|abc|collections|concurrent|contextlib|)"
      R"(copy|dataclasses|enum|functools|inspect|logging|multiprocessing|os|)"
      R"(queue|random|re|runpy|selectors|threading|typing|warnings|weakref))"
      R"((/|\.py\())"};
  return RE2::PartialMatch(name, *kLibrary);
}

std::string_view CopyType(std::string_view name) {
  name = absl::StripPrefix(name, "Memcpy ");
  const std::string_view type =
      tf::CopyType(absl::StrCat(tf::kMemcpy, name.substr(0, name.find(' '))));
  return type.empty() ? tf::kMemcpy : type;
}

}  // namespace stepscope::kineto
