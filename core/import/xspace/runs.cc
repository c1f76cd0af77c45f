#include "core/import/xspace/runs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "core/import/xspace/op_names.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

constexpr int64_t kRunLink = 5;  // A link whose id is that of a run.
// Events share names of any length, so only this much of one is read.
constexpr size_t kMaxNameBytes = 128;

// The same for the call "PjitFunction(<lambda>)" and the module "jit__lambda".
std::string FunctionOf(std::string_view name) {
  if (!absl::ConsumePrefix(&name, kJaxCall)) absl::ConsumePrefix(&name, "jit_");
  std::string letters(name.substr(0, kMaxNameBytes));
  std::erase_if(letters, [](char c) { return !absl::ascii_isalnum(c); });
  return letters;
}

}  // namespace

bool Runs::Add(const Event& event, uint32_t thread) {
  const Stats& stats = event.stats;
  const bool is_link = stats.Integer(Stat::kProducerType) == kRunLink;
  const int64_t id =
      stats.Integer(is_link ? Stat::kProducer : Stat::kRun).value_or(0);
  if (id != 0) {
    Run& run = by_id_[id];
    if (is_link) run.asked_ps = event.start_ps;
    if (run.module == 0) run.module = stats.Text(Stat::kHloModule);
    if (event.start_ps < run.start_ps) {
      run.start_ps = event.start_ps;
      run.thread = thread;
    }
    return true;
  }
  const std::string_view name = texts_[event.name].substr(0, kMaxNameBytes);
  if (name.starts_with(kJaxCall)) {
    threads_[thread].calls.Add(event.start_ps, event.end_ps(), event.name);
  } else if (absl::StrContains(name, "Executable::ExecuteHelper")) {
    threads_[thread].dispatches.Add(event.start_ps, event.end_ps(),
                                    dispatches_.size());
    dispatches_.push_back({.start_ps = event.start_ps, .thread = thread});
  } else if (name == "ThunkExecutor::Execute (wait for completion)") {
    without_id_.push_back({.start_ps = event.end_ps(), .thread = thread});
  } else {
    return false;
  }
  return true;
}

void Runs::Finish() {
  for (auto& [id, thread] : threads_) {
    thread.calls.Finish();
    thread.dispatches.Finish();
  }
  std::ranges::sort(without_id_, {}, &Run::start_ps);
  std::erase_if(without_id_, [&](Run& run) { return PairInline(run); });
  std::vector<Run*> queued;
  queued.reserve(without_id_.size() + by_id_.size());
  for (Run& run : without_id_) queued.push_back(&run);
  for (auto& [id, run] : by_id_) {
    if (!run.asked_ps && !PairInline(run)) queued.push_back(&run);
  }
  PairInOrder(queued);
}

uint32_t Runs::DispatchAt(uint32_t thread, absl::int128 time_ps) const {
  const auto found = threads_.find(thread);
  return found == threads_.end() ? kNoIndex
                                 : found->second.dispatches.At(time_ps);
}

// A small program runs within its dispatch, ahead of those that wait.
bool Runs::PairInline(Run& run) {
  const uint32_t index = DispatchAt(run.thread, run.start_ps);
  if (index == kNoIndex) return false;
  run.asked_ps = dispatches_[index].start_ps;
  dispatches_[index].is_paired = true;
  return true;
}

// A dispatch to one device names no run, but a function's runs keep its order.
void Runs::PairInOrder(const std::vector<Run*>& runs) {
  absl::flat_hash_map<std::string, Queue> by_function;
  for (Run* run : runs) {
    by_function[FunctionOf(texts_[run->module])].runs.push_back(run);
  }
  for (const Dispatch& dispatch : dispatches_) {
    if (dispatch.is_paired) continue;
    const TextId call = threads_[dispatch.thread].calls.At(dispatch.start_ps);
    by_function[call == kNoIndex ? "" : FunctionOf(texts_[call])]
        .dispatches_ps.push_back(dispatch.start_ps);
  }
  Queue rest;
  for (auto& [function, queue] : by_function) {
    if (!function.empty() && !queue.runs.empty() &&
        !queue.dispatches_ps.empty()) {
      queue.Pair();
      continue;
    }
    rest.runs.insert(rest.runs.end(), queue.runs.begin(), queue.runs.end());
    rest.dispatches_ps.insert(rest.dispatches_ps.end(),
                              queue.dispatches_ps.begin(),
                              queue.dispatches_ps.end());
  }
  rest.Pair();
}

void Runs::Queue::Pair() {
  if (dispatches_ps.empty()) return;
  std::ranges::sort(runs, {}, &Run::start_ps);
  std::ranges::sort(dispatches_ps);
  size_t next = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    // Runs that are left over were asked for before the trace began.
    const bool is_left_over = runs.size() - i > dispatches_ps.size() - next;
    if (is_left_over) {
      runs[i]->asked_ps = std::min(runs[i]->start_ps, dispatches_ps.front());
    } else if (dispatches_ps[next] <= runs[i]->start_ps) {
      runs[i]->asked_ps = dispatches_ps[next++];
    }
  }
}

void Runs::ForEachEnd(
    absl::FunctionRef<void(absl::int128 asked_ps, absl::int128 end_ps)> visit)
    const {
  for (const Run& run : without_id_) {
    if (run.asked_ps) visit(*run.asked_ps, run.start_ps);
  }
}

std::optional<absl::int128> Runs::AskedPs(int64_t id, uint32_t thread,
                                          absl::int128 start_ps) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) {
    if (DispatchAt(thread, start_ps) != kNoIndex) return start_ps;
    const auto run =
        std::ranges::lower_bound(without_id_, start_ps, {}, &Run::start_ps);
    return run == without_id_.end() ? std::nullopt : run->asked_ps;
  }
  const Run& run = found->second;
  // TensorFlow gives all runs one id, which says nothing.
  if (run.asked_ps || by_id_.size() == 1) return run.asked_ps;
  return run.start_ps;
}

}  // namespace stepscope::xspace
