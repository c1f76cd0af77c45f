#include "core/import/xspace/host.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/import/accelerator_names.h"
#include "core/import/trace/gaps.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/op_names.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

// All of tf.data's threads work ahead, but those that serve a step's request.
bool IsPipelineThread(std::string_view name) {
  return name.starts_with("tf_data_") &&
         !name.starts_with("tf_data_iterator_get_next");
}

bool IsPipelineWork(std::string_view name) {
  return name.starts_with("InstantiatedCapturedFunction::") ||
         name == "PrefetchProduce" || name == "ParallelMapProduce" ||
         name == "ParallelInterleaveProduce" || name == "MapAndBatchProduce" ||
         name == "ParallelBatchProduce";
}

// A _Recv waits from the start of a step until its tensor has been computed.
// TensorFlow's own collectives have an event on the thread that runs them.
bool IsUntimedCollective(const Identity& op, std::string_view type) {
  return op.kind == OpKind::kCommunication && !type.ends_with("Recv") &&
         !type.ends_with("Send") && !type.starts_with("Collective");
}

// Keras unwraps each batch and each step's result, which does no work.
bool OnlyWraps(std::string_view type) { return type.starts_with("Optional"); }

}  // namespace

absl::Status Host::Read(const Plane& plane) {
  for (const Line& line : plane.lines) {
    if (IsDerived(line)) continue;
    const uint32_t thread =
        threads_.try_emplace(line.id, threads_.size()).first->second;
    if (thread == thread_names_.size())
      thread_names_.push_back(context_.trace.strings.Intern(line.name));
    if (IsPipelineThread(line.name)) {
      context_.causes.AddPipelineFunction(
          {absl::Int128Min(), absl::Int128Max(), thread});
    }
    RETURN_IF_ERROR(context_.space.ForEachEvent(
        plane, line, [&](const Event& event) { return Add(event, thread); }));
  }
  return absl::OkStatus();
}

bool Host::Add(const Event& event, uint32_t thread) {
  const Stats& stats = event.stats;
  const bool is_chosen =
      !context_.step_marker.empty() && is_chosen_.Get(event.name, [&] {
        return context_.step_marker.Matches(context_.texts[event.name]);
      });
  if (is_chosen) {
    context_.markers.Add({.marker = {event.start_ps, event.end_ps(),
                                     stats.Integer(Stat::kStepNumber)},
                          .source = MarkerSource::kChosen,
                          .group = stats.Integer(Stat::kGroup)});
    AddLinks(event, {event.start_ps, event.end_ps(), thread});
    return true;
  }
  if (const auto correlation = stats.Integer(Stat::kCorrelation)) {
    calls_[*correlation] = {event.start_ps, thread, event.name};
    return true;
  }
  if (stats.Text(Stat::kHloOp) != 0) {
    AddInstruction(event, thread);
    return true;
  }
  if (const auto candidate = HostCandidate(event, context_.texts)) {
    candidates_.emplace_back(*candidate, thread);
    AddLinks(event, {event.start_ps, event.end_ps(), thread});
    return true;
  }
  const std::optional<Identity> op =
      names_an_op_.Get(event.name,
                       [&] { return NamesAHostOp(context_.texts[event.name]); })
          ? context_.identities.OfOp(event.name)
          : std::nullopt;
  if (op) {
    AddOp(event, thread, *op);
    return true;
  }
  return AddRuntimeEvent(event, thread);
}

bool Host::AddRuntimeEvent(const Event& event, uint32_t thread) {
  const Stats& stats = event.stats;
  const std::string_view name = context_.texts[event.name];
  const ThreadRange range = {event.start_ps, event.end_ps(), thread};
  if (name == "MemoryAllocation" || name == "MemoryDeallocation") {
    allocations_.Add(event, thread, name == "MemoryDeallocation");
    return true;
  }
  if (name.starts_with("end: ") ||
      name == "ExecutorState::ProcessAsync::Done") {
    const std::optional<Link> link = ConsumerLink(stats);
    if (link) ends_.AddEnd(*link, thread, event.start_ps);
    return link.has_value();
  }

  const bool is_linked = AddLinks(event, range);
  const bool is_in_run = runs_.Add(event, thread);
  if (name == "EagerExecute" || name.starts_with(kJaxCall)) {
    python_calls_.emplace_back(thread, event.start_ps);
  }
  if (name == "ThunkExecutor::Execute") {
    ends_.AddSuccessors(range);
  } else if (name == "EagerExecute") {
    AddEagerCall(event, thread);
  } else if (IsPipelineWork(name)) {
    context_.causes.AddPipelineFunction(range);
  } else if (name == "ExecutorState::ProcessAsync::Start") {
    const TextId type = stats.Text(Stat::kKernelType);
    const Identity identity =
        context_.identities.OfOp(stats.Text(Stat::kName), type);
    if (!IsUntimedCollective(identity, context_.texts[type])) return is_linked;
    HostOp& op = AddOp(event, thread, identity);
    op.has_own_row = false;
    AwaitEnd(event, op);
  } else {
    return is_linked || is_in_run;
  }
  return true;
}

bool Host::AddLinks(const Event& event, const ThreadRange& range) {
  const std::optional<Link> produces = ProducerLink(event.stats);
  const std::optional<Link> consumes = ConsumerLink(event.stats);
  Causes& causes = context_.causes;
  if (produces) causes.AddProducer(*produces, range.thread, range.start_ps);
  if (consumes) causes.AddConsumer(*consumes, range);
  return produces || consumes;
}

Host::HostOp& Host::AddOp(const Event& event, uint32_t thread,
                          const Identity& identity) {
  return ops_.emplace_back(
      HostOp{.start_ps = event.start_ps,
             .duration_ps = event.duration_ps,
             .thread = thread,
             .identity = identity,
             .inputs = event.stats.Text(Stat::kShape),
             .equation = event.stats.Text(Stat::kEquation),
             .is_eager = event.stats.Integer(Stat::kIsEager).value_or(0) != 0});
}

void Host::AddInstruction(const Event& event, uint32_t thread) {
  const TextId name = event.stats.Text(Stat::kHloOp);
  const Instruction* instruction =
      context_.programs.Find(event.stats.Integer(Stat::kProgram), name);
  const Identity identity = context_.identities.OfInstruction(
      name, instruction == nullptr ? 0 : instruction->opcode);
  HostOp& op = AddOp(event, thread, identity);
  op.instruction = instruction;
  op.run = event.stats.Integer(Stat::kRun).value_or(0);
  if (op.run != 0) runs_.Add(event, thread);
  if (!IsControlFlow(context_.trace.strings[identity.type])) {
    AwaitEnd(event, op);
  }
}

void Host::AddEagerCall(const Event& event, uint32_t thread) {
  const bool is_op = event.stats.Integer(Stat::kIsFunction) == 0;
  context_.causes.AddCall({event.start_ps, event.end_ps(), thread}, is_op);
  const TextId type = event.stats.Text(Stat::kEagerOp);
  if (!is_op) {
    context_.markers.AddGraphRun(event.start_ps, type);
  } else if (type != 0) {
    AddOp(event, thread, context_.identities.OfOp(type, type)).is_eager_call =
        true;
  }
}

// An eager op on a CPU has no event but its call, which stands in for it.
void Host::ChooseEagerCalls() {
  if (std::ranges::none_of(ops_, &HostOp::is_eager_call)) return;
  absl::flat_hash_set<StringId> types_with_events;
  for (const HostOp& op : ops_) {
    if (!op.is_eager_call &&
        context_.causes.At(op.thread, op.start_ps).is_eager) {
      types_with_events.insert(op.identity.type);
    }
  }
  for (HostOp& op : ops_) {
    if (op.is_eager_call &&
        (OnlyWraps(context_.trace.strings[op.identity.type]) ||
         types_with_events.contains(op.identity.type))) {
      op.has_own_row = false;
      ++context_.trace.anomalies[Anomaly::kRuntimeEventsSkipped];
    }
  }
}

// "phase:Forward" reads as an op, but Python's calls are within it and it is
// within none of the runtime's.
void Host::DropUserRanges() {
  std::ranges::sort(python_calls_);
  context_.trace.anomalies[Anomaly::kRuntimeEventsSkipped] +=
      std::erase_if(ops_, [&](const HostOp& op) {
        if (op.is_eager_call || op.run ||
            op.identity.kind != OpKind::kCompute) {
          return false;
        }
        const auto call = std::ranges::lower_bound(
            python_calls_, std::pair(op.thread, op.start_ps));
        const std::string_view type = context_.trace.strings[op.identity.type];
        return call != python_calls_.end() &&
               *call < std::pair(op.thread, op.end_ps()) &&
               !type.starts_with("PyFunc") && type != "EagerPyFunc" &&
               !context_.causes.At(op.thread, op.start_ps).in_runtime;
      });
}

void Host::FindGradients() {
  Memo<bool> ops;
  Memo<bool> origins;
  for (const HostOp& op : ops_) {
    const StringId name = op.identity.name;
    const TextId origin =
        op.instruction == nullptr ? 0 : op.instruction->op_name;
    if (ops.Get(name,
                [&] { return IsGradient(context_.trace.strings[name]); }) ||
        origins.Get(origin,
                    [&] { return IsGradient(context_.texts[origin]); })) {
      const Cause cause = context_.causes.At(op.thread, op.start_ps);
      context_.markers.AddGradient(cause.asked_ps.value_or(op.start_ps));
    }
  }
}

void Host::AwaitEnd(const Event& event, HostOp& op) {
  if (const std::optional<Link> link = ProducerLink(event.stats)) {
    op.link = static_cast<uint32_t>(links_.size());
    links_.push_back(*link);
  }
}

void Host::Connect() {
  context_.causes.Finish();
  ends_.Finish();
  runs_.Finish();
  DropUserRanges();
  ChooseEagerCalls();
  FindGradients();
  for (const auto& [candidate, thread] : std::exchange(candidates_, {})) {
    // The runtime runs functions for tf.data and for single ops too.
    const Cause cause = context_.causes.At(thread, candidate.marker.start_ps);
    if (candidate.source == MarkerSource::kNumbered ||
        !(cause.in_pipeline || cause.is_eager)) {
      context_.markers.Add(candidate);
    }
  }

  ops_by_thread_.resize(threads_.size());
  if (calls_.empty() && allocations_.empty()) return;
  for (uint32_t i = 0; i < ops_.size(); ++i) {
    const HostOp& op = ops_[i];
    if (op.has_own_row) {
      ops_by_thread_[op.thread].Add(op.start_ps, op.end_ps(), i);
    }
  }
  for (Nesting& thread : ops_by_thread_) thread.Finish();
  allocations_.Finish([this](uint32_t thread, absl::int128 time_ps) {
    return OpAt(thread, time_ps);
  });
}

uint32_t Host::OpAt(uint32_t thread, absl::int128 time_ps) const {
  return ops_by_thread_[thread].At(time_ps);
}

Tensors Host::TensorsOf(uint32_t index) const {
  Tensors tensors = {ops_[index].inputs, ops_[index].equation};
  const Usage* usage = allocations_.Of(index);
  if (usage != nullptr && !usage->outputs.empty()) {
    tensors.output_dims = usage->first_output_dims;
    tensors.output_dtype = usage->outputs.front().dtype;
  }
  return tensors;
}

std::optional<Launch> Host::ClaimLaunch(std::optional<int64_t> correlation) {
  const auto found = correlation ? calls_.find(*correlation) : calls_.end();
  if (found == calls_.end()) return std::nullopt;
  auto& [time_ps, thread, name, is_claimed] = found->second;
  is_claimed = true;
  const Cause cause = context_.causes.At(thread, time_ps);
  // A pipeline's thread may have been set to work many steps ago.
  Launch launch = {.asked_ps = cause.in_pipeline
                                   ? time_ps
                                   : cause.asked_ps.value_or(time_ps),
                   .call_ps = time_ps,
                   .call = name,
                   .is_eager = cause.is_eager,
                   .op = OpAt(thread, time_ps)};
  if (launch.op != kNoIndex) {
    ops_[launch.op].launches = true;
    launch.op_name = ops_[launch.op].identity.name;
    launch.tensors = TensorsOf(launch.op);
  }
  return launch;
}

std::vector<absl::int128> Host::UnclaimedLaunches() {
  Memo<bool> is_launch;
  std::vector<absl::int128> times_ps;
  for (const auto& [correlation, call] : calls_) {
    const std::string_view name = context_.texts[call.name];
    if (!call.is_claimed &&
        is_launch.Get(call.name, [&] { return IsLaunch(name); }))
      times_ps.push_back(call.time_ps);
  }
  return times_ps;
}

TraceOp Host::Describe(uint32_t index) {
  const HostOp& source = ops_[index];
  const Cause cause = context_.causes.At(source.thread, source.start_ps);
  TraceOp op = source.identity.ToOp();
  op.is_eager = source.is_eager || cause.is_eager;
  if (source.launches && op.kind == OpKind::kCommunication)
    op.role = OpRole::kLaunch;
  if (cause.in_pipeline) {
    op.kind = OpKind::kInput;
    op.role = OpRole::kBackground;
  }
  if (const Usage* usage = allocations_.Of(index)) {
    op.memory = usage->memory;
    op.outputs = usage->outputs;
  }
  if (!source.launches) {
    op.cost = source.instruction != nullptr
                  ? source.instruction->cost
                  : context_.costs.Of(op.type, TensorsOf(index));
  }
  // A call has no shapes, so the step's FLOPs fall short of its work.
  if (has_shapes_ && source.is_eager_call && source.has_own_row && !op.cost) {
    context_.costs.CountUnknown(op.type);
  }
  return op;
}

// JAX returns before a program has run, so its ops may start in a later step.
uint32_t Host::MarkerOf(const HostOp& op) const {
  if (context_.markers.are_devices()) return kAheadOfMarkers;
  return op.run ? context_.markers.Of(
                      runs_.AskedPs(*op.run, op.thread, op.start_ps))
                : kNoIndex;
}

// How long the op's work went on after its event.
int64_t Host::RemainderPs(const HostOp& op, uint32_t marker) {
  if (op.link == kNoIndex) return 0;
  absl::int128 end_ps = ends_.Of(links_[op.link]).value_or(op.end_ps());
  // Older versions of JAX may record an op's end as late as the next run.
  if (const auto run = run_ends_ps_.find(marker); run != run_ends_ps_.end()) {
    end_ps = std::min(end_ps, run->second);
  }
  const absl::int128 rest_ps = end_ps - op.end_ps();
  return rest_ps > 0 && context_.trace.Admit(rest_ps)
             ? static_cast<int64_t>(rest_ps)
             : 0;
}

void Host::AddSpans() {
  Trace& trace = context_.trace;
  const auto first_lane = static_cast<uint32_t>(trace.lanes.size());
  const StringId host = trace.strings.Intern(kHostDevice);
  for (const StringId name : thread_names_)
    trace.lanes.push_back({.device = host, .name = name});
  runs_.ForEachEnd([this](absl::int128 asked_ps, absl::int128 end_ps) {
    const uint32_t marker = context_.markers.Of(asked_ps);
    if (marker != kNoIndex) run_ends_ps_[marker] = end_ps;
  });
  has_shapes_ = std::ranges::any_of(
      ops_, [](const HostOp& op) { return op.inputs != 0; });
  std::vector<Span> remainders;
  absl::flat_hash_map<StringId, StringId> remainder_names;
  for (uint32_t i = 0; i < ops_.size(); ++i) {
    const HostOp& source = ops_[i];
    const uint32_t marker = MarkerOf(source);
    TraceOp op = Describe(i);
    uint32_t execution = 0;
    if (const int64_t rest_ps = RemainderPs(source, marker); rest_ps > 0) {
      StringId& name = remainder_names[op.name];
      if (name == 0) {
        name = trace.strings.Intern(
            absl::StrCat(trace.strings[op.name], " (async)"));
      }
      TraceOp rest = {
          .name = name, .type = op.type, .kind = op.kind, .role = op.role};
      // The two parts are one execution, as an op's kernels are.
      if (source.has_own_row) {
        rest.kernel = std::exchange(rest.name, op.name);
        op.kernel = op.name;
        execution = i + 1;
      }
      remainders.push_back({.start_ps = source.end_ps(),
                            .duration_ps = rest_ps,
                            .op = trace.ops.Intern(rest),
                            .marker = marker,
                            .execution = execution});
    }
    if (!source.has_own_row) continue;
    trace.spans.push_back({.start_ps = source.start_ps,
                           .duration_ps = source.duration_ps,
                           .lane = first_lane + source.thread,
                           .op = trace.ops.Intern(op),
                           .marker = marker,
                           .execution = execution,
                           .call = context_.costs.CallOf({source.inputs}),
                           .launch = source.launches ? i + 1 : 0});
  }
  AddRemainders(std::move(remainders));
}

// Spans that overlap on a host's lane would nest, so each takes a free lane.
void Host::AddRemainders(std::vector<Span> spans) {
  StringTable& strings = context_.trace.strings;
  const TraceLane lane = {.device = strings.Intern(kHostDevice),
                          .name = strings.Intern("asynchronous work")};
  using BusyUntil = std::pair<absl::int128, uint32_t>;
  std::priority_queue<BusyUntil, std::vector<BusyUntil>, std::greater<>> lanes;
  std::ranges::stable_sort(spans, {}, &Span::start_ps);
  for (Span& span : spans) {
    if (lanes.empty() || lanes.top().first > span.start_ps) {
      span.lane = context_.AddLane(lane);
    } else {
      span.lane = lanes.top().second;
      lanes.pop();
    }
    lanes.emplace(span.start_ps + span.duration_ps, span.lane);
    context_.trace.spans.push_back(span);
  }
}

}  // namespace stepscope::xspace
