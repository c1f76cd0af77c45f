#include "core/import/xspace/allocations.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/shape_cost.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

constexpr int64_t kMaxBytes = int64_t{1}
                              << 61;  // So that sums do not overflow.
constexpr size_t kMaxOutputs = 64;

int64_t Bounded(int64_t bytes) {
  return std::clamp<int64_t>(bytes, 0, kMaxBytes);
}

}  // namespace

void Allocations::Add(const Event& event, uint32_t thread, bool is_release) {
  const Stats& stats = event.stats;
  Trace& trace = context_.trace;
  StringId allocator = context_.identities.String(stats.Text(Stat::kAllocator));
  if (const auto index = stats.Integer(Stat::kAllocatorIndex);
      index && allocator == 0) {
    allocator = trace.strings.Intern(absl::StrCat("TPU_", *index));
  }
  if (const auto level = stats.Integer(Stat::kBytesInUse);
      level && allocator != 0) {
    trace.memory_levels.push_back({event.start_ps, Bounded(*level), allocator});
  }

  const int64_t bytes =
      Bounded(stats.Integer(Stat::kAllocationBytes).value_or(0));
  const bool is_output =
      !is_release && context_.texts[stats.Text(Stat::kRegionType)] == "output";
  changes_.push_back(
      {.time_ps = event.start_ps,
       .bytes = is_release ? -bytes : bytes,
       .thread = thread,
       .dtype = static_cast<int32_t>(stats.Integer(Stat::kDtype).value_or(0)),
       .output_dims = is_output ? stats.Text(Stat::kShape) : 0});
}

void Allocations::Finish(
    absl::FunctionRef<uint32_t(uint32_t, absl::int128)> op_at) {
  std::ranges::stable_sort(changes_, {}, &Change::time_ps);
  for (const Change& change : changes_) {
    const uint32_t op = op_at(change.thread, change.time_ps);
    if (op != kNoIndex && (change.bytes > 0 || usages_.contains(op))) {
      Apply(change, usages_[op]);
    }
  }
  changes_.clear();
}

void Allocations::Apply(const Change& change, Usage& usage) const {
  MemoryUse& memory = usage.memory;
  usage.held_bytes = Bounded(usage.held_bytes + change.bytes);
  memory.peak_bytes = std::max(memory.peak_bytes, usage.held_bytes);
  memory.allocated_bytes =
      Bounded(memory.allocated_bytes + Bounded(change.bytes));
  auto dims = ParseDims(context_.texts[change.output_dims]);
  if (!dims || usage.outputs.size() == kMaxOutputs) return;
  if (usage.outputs.empty()) usage.first_output_dims = change.output_dims;
  usage.outputs.push_back({change.dtype, *std::move(dims), change.bytes});
}

const Usage* Allocations::Of(uint32_t op) const {
  const auto found = usages_.find(op);
  return found == usages_.end() ? nullptr : &found->second;
}

}  // namespace stepscope::xspace
