// How pushes, deletions and time change the reference.
#include "service/testing/reference.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "service/testing/requests.h"

namespace stepscope {
namespace {

using Step = Reference::Step;

std::vector<Step> StepsOf(const v1::PushRequest& request, int64_t time_us) {
  const Step blank{.run = request.source().run(),
                   .worker = request.source().worker(),
                   .time_us = time_us,
                   .sequence = request.sequence()};
  std::vector<Step> steps;
  for (const v1::DeviceStepStats& lane : request.step_stats().dev_stats()) {
    Step& step = steps.emplace_back(blank);
    step.traced = true;
    if (request.has_step()) step.number = request.step();
    for (const v1::NodeExecStats& node : lane.node_stats()) {
      step.op_us[node.node_name()] = node.all_end_rel_micros();
      step.duration_us = node.all_start_micros() + node.all_end_rel_micros() -
                         lane.node_stats(0).all_start_micros();
    }
  }
  for (const v1::StepTiming& timing : request.timings().steps()) {
    Step& step = steps.emplace_back(blank);
    if (timing.has_time()) step.time_us = UsOf(timing.time());
    if (timing.has_step()) step.number = timing.step();
    if (timing.has_examples()) step.examples = timing.examples();
    step.duration_us = static_cast<int64_t>(timing.duration_us());
  }
  return steps;
}

// The first trace and the first timing; of equals, the one that came first.
void MarkWarmups(std::vector<Step>& steps) {
  for (const bool traced : {false, true}) {
    Step* first = nullptr;
    for (Step& step : steps) {
      if (step.traced != traced) continue;
      step.warmup = false;
      if (first == nullptr || step.Order() < first->Order()) first = &step;
    }
    if (first != nullptr) first->warmup = true;
  }
}

}  // namespace

int64_t Step::BusyUs() const {
  int64_t sum_us = 0;
  for (const auto& [name, us] : op_us) sum_us += us;
  return sum_us;
}

v1::Outcome Reference::Push(const v1::PushRequest& request,
                            ReferenceCalendar::Now now) {
  const int64_t now_us = now.latest_us;
  const int64_t time_us = request.has_time() ? UsOf(request.time()) : now_us;
  const std::vector<Step> steps = StepsOf(request, time_us);
  const auto is_refused = [&](int64_t us) {
    return us > now_us + kHourUs ||
           (retention_us_ && us < now.earliest_us - *retention_us_);
  };
  if (is_refused(time_us) ||
      std::ranges::any_of(steps, is_refused, &Step::time_us)) {
    return v1::OUTCOME_REJECTED;
  }
  const v1::Source& source = request.source();
  const std::string id =
      absl::StrCat(source.model(), "/", source.run(), "/", source.worker(), "/",
                   request.stream_id(), "/", request.sequence());
  const bool is_file = request.stream_id().starts_with("content:");
  if (!is_file && !request.stream_id().empty() &&
      !committed_.insert(id).second) {
    return v1::OUTCOME_DUPLICATE;
  }

  Worker& worker = models_[source.model()][source.run()][source.worker()];
  if (is_file && !worker.files.insert(id).second) return v1::OUTCOME_DUPLICATE;
  worker.run = source.run();
  worker.name = source.worker();
  worker.last_push_us = std::max(worker.last_push_us, now_us);
  worker.steps.insert(worker.steps.end(), steps.begin(), steps.end());
  MarkWarmups(worker.steps);
  for (const auto& [key, value] : source.labels()) {
    auto& label = worker.labels[key];
    if (time_us >= label.first) label = {time_us, value};
  }
  return v1::OUTCOME_COMMITTED;
}

Facts Reference::Delete(const std::string& model, const std::string& run) {
  v1::Selector selector;
  selector.set_model(model);
  selector.set_run(run);
  Facts summary = Summary(selector);
  if (summary.contains("error")) return summary;
  models_[model].erase(run);
  if (run.empty() || models_[model].empty()) models_.erase(model);
  return {{"steps", summary["steps"]}};
}

void Reference::DropExpiredRuns(ReferenceCalendar::Now now) {
  const int64_t expired_us = std::min(
      KeptFromUs(kDayUs, false), calendar_.RetainedFromUs(now.earliest_us));
  const auto is_active = [&](const auto& named_worker) {
    const Worker& worker = named_worker.second;
    return worker.last_push_us >= expired_us ||
           std::ranges::any_of(worker.steps, [&](const Step& step) {
             return step.time_us >= expired_us;
           });
  };
  for (auto& [model, runs] : models_) {
    std::erase_if(runs, [&](const auto& run) {
      return std::ranges::none_of(run.second, is_active);
    });
  }
  std::erase_if(models_,
                [](const auto& model) { return model.second.empty(); });
}

std::set<int64_t> Reference::StepTimesUs() const {
  std::set<int64_t> times_us;
  for (const auto& [model, runs] : models_) {
    for (const auto& [run_name, run] : runs) {
      for (const auto& [name, worker] : run) {
        for (const Step& step : worker.steps) times_us.insert(step.time_us);
      }
    }
  }
  return times_us;
}

std::optional<Reference::Selected> Reference::Select(
    const v1::Selector& selector) const {
  const auto model = models_.find(selector.model());
  if (model == models_.end()) return std::nullopt;
  if (!selector.run().empty() && !model->second.contains(selector.run())) {
    return std::nullopt;
  }
  const std::set<std::string> named(selector.workers().begin(),
                                    selector.workers().end());
  std::set<std::string> missing = named;
  Selected selected;
  for (const auto& [run_name, run] : model->second) {
    if (!selector.run().empty() && run_name != selector.run()) continue;
    bool has_any = false;
    for (const auto& [name, worker] : run) {
      missing.erase(name);
      bool matches = named.empty() || named.contains(name);
      for (const auto& [key, value] : selector.labels()) {
        matches &= worker.labels.contains(key) &&
                   worker.labels.at(key).second == value;
      }
      if (matches) selected.workers.push_back(&worker);
      has_any |= matches;
    }
    for (const auto& [name, worker] : run) {
      if (has_any) selected.workers_of_runs.push_back(&worker);
    }
  }
  if (!missing.empty()) return std::nullopt;
  return selected;
}

}  // namespace stepscope
