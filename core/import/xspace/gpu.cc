#include "core/import/xspace/gpu.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/import/accelerator_names.h"
#include "core/import/tf_labels.h"
#include "core/import/trace/overruns.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/context.h"
#include "core/import/xspace/costs.h"
#include "core/import/xspace/executions.h"
#include "core/import/xspace/host.h"
#include "core/import/xspace/identities.h"
#include "core/import/xspace/op_names.h"
#include "core/import/xspace/programs.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

// What the name of a stream's event says.
struct KernelName {
  StringId copy_type = 0;  // Empty for a kernel.
  OpKind kind = OpKind::kCompute;
  bool fills = false;  // It only clears memory for the kernels after it.
  TextId bare = 0;     // Without the suffix of AMD's kernels.
};

// One event of a stream. Its stats are few, and kept until the plane is read.
struct Work {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  std::optional<int64_t> correlation;
  std::optional<int64_t> group;
  std::optional<int64_t> program;
  uint32_t lane = 0;
  TextId kernel = 0;
  TextId details = 0;
  TextId tf_op = 0;
  TextId hlo_op = 0;
  TextId path = 0;
  Tensors tensors;
  bool is_eager = false;
  bool has_copy_details = false;
  bool has_fill_details = false;
};

// A stream's latest run of an XLA instruction, which may take many kernels.
struct Run {
  TextId instruction = 0;
  int64_t program = 0;
  uint32_t marker = kNoIndex;
  uint32_t execution = 0;
  TextId first_kernel = 0;
  bool has_other_kernels = false;
};

class GpuReader {
 public:
  GpuReader(Context& context, Host& host)
      : context_(context), identities_(context.identities), host_(host) {}

  absl::Status Read(const Plane& plane) {
    const StringId device = context_.trace.strings.Intern(plane.name);
    std::deque<Work> works;
    for (const Line& line : plane.lines) {
      if (IsDerived(line) || line.name == kStepsLine) continue;
      const uint32_t lane =
          context_.AddLane({.side = Side::kDevice,
                            .device = device,
                            .name = context_.trace.strings.Intern(line.name)});
      const bool is_stream = line.name.starts_with("Stream");
      RETURN_IF_ERROR(
          context_.space.ForEachEvent(plane, line, [&](const Event& event) {
            if (!IsWork(event.stats, is_stream)) return false;
            works.push_back(WorkOf(event, lane));
            return true;
          }));
    }
    std::ranges::stable_sort(works, {}, &Work::start_ps);
    executions_ = {};
    for (const Work& work : works) Add(work);
    return absl::OkStatus();
  }

  void CutOverruns() {
    stepscope::CutOverruns(context_.trace, [this](uint32_t span) {
      const auto found = correlations_.find(span);
      return found == correlations_.end() ? -int64_t{span} : found->second;
    });
  }

 private:
  static bool IsWork(const Stats& stats, bool is_stream) {
    return !stats.Has(Stat::kMemoryDetails) &&
           (is_stream || stats.Has(Stat::kCorrelation) ||
            stats.Has(Stat::kKernelDetails) || stats.Has(Stat::kCopyDetails) ||
            stats.Has(Stat::kTfOp));
  }

  static Work WorkOf(const Event& event, uint32_t lane) {
    const Stats& stats = event.stats;
    return {.start_ps = event.start_ps,
            .duration_ps = event.duration_ps,
            .correlation = stats.Integer(Stat::kCorrelation),
            .group = stats.Integer(Stat::kGroup),
            .program = stats.Integer(Stat::kProgram),
            .lane = lane,
            .kernel = event.name,
            .details = stats.Text(Stat::kKernelDetails),
            .tf_op = stats.Text(Stat::kTfOp),
            .hlo_op = stats.Text(Stat::kHloOp),
            .path = stats.Text(Stat::kName),
            .tensors = {stats.Text(Stat::kShape), stats.Text(Stat::kEquation)},
            .is_eager = stats.Integer(Stat::kIsEager).value_or(0) != 0,
            .has_copy_details = stats.Has(Stat::kCopyDetails),
            .has_fill_details = stats.Has(Stat::kFillDetails)};
  }

  KernelName NameOf(TextId kernel) {
    return names_.Get(kernel, [&] {
      const std::string_view text = context_.texts[kernel];
      const std::string_view copy = CopyTypeOfEvent(text);
      return KernelName{
          .copy_type = context_.trace.strings.Intern(copy),
          .kind = IsCollectiveKernel(text) ? OpKind::kCommunication
                                           : OpKind::kCompute,
          .fills = copy == tf::kMemset || text.starts_with("__amd_rocclr_fill"),
          .bare = context_.texts.Intern(absl::StripSuffix(text, ".kd"))};
    });
  }

  // Tracers keep changing the names of copies, but not their stats.
  KernelName NameOf(const Work& work) {
    KernelName name = NameOf(work.kernel);
    if (name.copy_type == 0 && work.details == 0 &&
        (work.has_copy_details || work.has_fill_details)) {
      name.fills = work.has_fill_details;
      name.copy_type =
          context_.trace.strings.Intern(name.fills ? tf::kMemset : tf::kMemcpy);
    }
    return name;
  }

  // AMD's driver copies with a kernel, and only its launch has the direction.
  StringId CopyTypeOf(const KernelName& name,
                      const std::optional<Launch>& launch) {
    StringTable& strings = context_.trace.strings;
    if (!launch || strings[name.copy_type] != tf::kMemcpy) {
      return name.copy_type;
    }
    const std::string_view type =
        tf::CopyType(absl::StripPrefix(context_.texts[launch->call], "hip"));
    return type.empty() ? name.copy_type : strings.Intern(type);
  }

  KernelLaunch LaunchOf(TextId details) {
    return launches_.Get(details, [&] {
      return tf::ParseKernelLaunch(
          absl::StrReplaceAll(context_.texts[details], {{"\n", " "}}));
    });
  }

  // "while.1::fusion.2" is fusion.2, run by a loop.
  TextId Innermost(TextId hlo_op) {
    return innermost_.Get(hlo_op, [&] {
      const std::string_view text = context_.texts[hlo_op];
      return context_.texts.Intern(text.substr(text.rfind(':') + 1));
    });
  }

  std::optional<Identity> TensorFlowOp(TextId tf_op) {
    if (tf_op == 0 || context_.texts[tf_op] == "XlaModule:")
      return std::nullopt;
    return identities_.OfOp(tf_op).value_or(
        Identity{.name = identities_.String(tf_op)});
  }

  // Within a machine, a collective may move its data with plain copies. Those
  // of TensorFlow's _Send and _Recv are just copies.
  bool IsOfACollective(const Work& work, const std::optional<Identity>& tf_op) {
    if (work.hlo_op == 0) {
      if (!tf_op || tf_op->kind != OpKind::kCommunication) return false;
      const std::string_view type = context_.trace.strings[tf_op->type];
      return !type.starts_with('_') || type.starts_with("_Nccl");
    }
    const TextId hlo_op = Innermost(work.hlo_op);
    const Instruction* instruction =
        context_.programs.Find(work.program, hlo_op);
    return identities_
               .OfInstruction(hlo_op,
                              instruction == nullptr ? 0 : instruction->opcode)
               .kind == OpKind::kCommunication;
  }

  void Add(const Work& work) {
    const std::optional<Launch> launch = host_.ClaimLaunch(work.correlation);
    Span span = {.start_ps = work.start_ps,
                 .duration_ps = work.duration_ps,
                 .lane = work.lane,
                 .marker = context_.markers.Of(
                     launch ? std::optional(launch->asked_ps) : std::nullopt,
                     work.group)};
    if (launch && launch->op != kNoIndex) span.launch = launch->op + 1;
    const KernelName name = NameOf(work);
    if (launch && name.copy_type == 0)
      context_.kernels.push_back({launch->call_ps, work.start_ps, work.lane});
    const std::optional<Identity> tf_op = TensorFlowOp(work.tf_op);
    const bool has_op = tf_op || work.hlo_op != 0;
    TraceOp op;
    if (name.copy_type != 0 && !(name.fills && has_op) &&
        !IsOfACollective(work, tf_op)) {
      const StringId type = CopyTypeOf(name, launch);
      op = {.name = tf_op ? tf_op->name : type,
            .type = type,
            .kind = OpKind::kCopy};
    } else {
      if (work.hlo_op != 0) {
        op = XlaOp(work, name, span);
      } else if (tf_op) {
        op = LaunchedOp(work, *tf_op, launch, span);
      } else {
        op = {.name = identities_.String(work.kernel)};
      }
      // A collective's helper kernels communicate too.
      if (op.kind != OpKind::kCommunication)
        op.kind = name.copy_type != 0 ? OpKind::kCopy : name.kind;
      op.kernel = identities_.String(work.kernel);
      op.launch = LaunchOf(work.details);
    }
    op.is_eager = work.is_eager || (launch && launch->is_eager);
    span.op = context_.trace.ops.Intern(op);
    if (work.correlation > 0)
      correlations_[context_.trace.spans.size()] = *work.correlation;
    context_.trace.spans.push_back(span);
  }

  TraceOp LaunchedOp(const Work& work, const Identity& identity,
                     const std::optional<Launch>& launch, Span& span) {
    TraceOp op = identity.ToOp();
    const uint32_t last = executions_.last();
    const bool is_linked =
        launch && launch->op_name == op.name && launch->op != kNoIndex;
    span.execution = is_linked
                         ? executions_.OfLauncher(launch->op)
                         : executions_.OfPart(op, work.kernel, 0, span.marker);
    if (span.execution > last) {
      const bool host_knows = is_linked && launch->tensors.inputs != 0;
      const Tensors& tensors = host_knows ? launch->tensors : work.tensors;
      op.cost = context_.costs.Of(op.type, tensors);
      span.call = context_.costs.CallOf(tensors);
    }
    return op;
  }

  TraceOp XlaOp(const Work& work, const KernelName& name, Span& span) {
    TextId hlo_op = Innermost(work.hlo_op);
    // A CUDA graph hides its instructions, but a fusion names its kernel.
    const bool is_graph = context_.texts[hlo_op].starts_with("command_buffer");
    if (is_graph) hlo_op = name.bare;
    const Instruction* instruction =
        context_.programs.Find(work.program, hlo_op);
    const Identity own = identities_.OfInstruction(
        hlo_op, instruction == nullptr ? 0 : instruction->opcode);
    std::optional<Identity> origin = identities_.OfOrigin(instruction);
    if (!origin && work.path != 0 && !is_graph) {
      origin = identities_.OfPath(work.path);
    }
    TraceOp op = origin.value_or(own).ToOp();
    if (own.kind == OpKind::kCommunication) op.kind = own.kind;

    const int64_t program = work.program.value_or(0);
    Run& run = runs_[work.lane];
    const bool repeats = !name.fills && work.kernel == run.first_kernel &&
                         !run.has_other_kernels;
    if (repeats || run.instruction != hlo_op || run.program != program ||
        run.marker != span.marker || run.execution == 0) {
      run = {hlo_op, program, span.marker,
             executions_.OfPart(op, hlo_op, program, span.marker)};
      if (instruction != nullptr) op.cost = instruction->cost;
    }
    if (!name.fills) {
      run.has_other_kernels = run.first_kernel != 0;
      if (run.first_kernel == 0) run.first_kernel = work.kernel;
    }
    span.execution = run.execution;
    return op;
  }

  Context& context_;
  Identities& identities_;
  Host& host_;
  Memo<KernelName> names_;
  Memo<KernelLaunch> launches_;
  Memo<TextId> innermost_;
  Executions executions_;
  absl::flat_hash_map<uint32_t, Run> runs_;              // By lane.
  absl::flat_hash_map<uint32_t, int64_t> correlations_;  // By span.
};

}  // namespace

absl::Status ReadGpus(Context& context, Host& host) {
  GpuReader reader(context, host);
  for (const Plane& plane : context.space.planes()) {
    if (plane.kind == PlaneKind::kGpu) RETURN_IF_ERROR(reader.Read(plane));
  }
  reader.CutOverruns();
  return absl::OkStatus();
}

}  // namespace stepscope::xspace
