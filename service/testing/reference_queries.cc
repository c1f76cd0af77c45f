// How the reference answers queries.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "service/testing/reference.h"
#include "service/testing/requests.h"

namespace stepscope {
namespace {

using Span = Reference::Span;
using Step = Reference::Step;
using StepList = std::vector<Step>;
using Worker = Reference::Worker;
using WorkerList = Reference::WorkerList;

// Every number here is far below 2^53.
template <typename Number>
double Real(Number number) {
  return static_cast<double>(number);
}

Facts Refusal(absl::StatusCode code = absl::StatusCode::kNotFound) {
  return {{"error", static_cast<int>(code)}};
}

bool HasRange(const v1::Selector& selector) {
  return selector.has_start_time() || selector.has_end_time();
}

Span AskedSpan(const v1::Selector& selector) {
  return {UsOf(selector.start_time()),
          selector.has_end_time() ? UsOf(selector.end_time()) : INT64_MAX};
}

StepList StepsIn(const WorkerList& workers, Span span = {},
                 bool skip_warmup = false) {
  StepList steps;
  for (const Worker* worker : workers) {
    for (const Step& step : worker->steps) {
      if (step.time_us >= span.start_us && step.time_us < span.end_us &&
          !(skip_warmup && step.warmup)) {
        steps.push_back(step);
      }
    }
  }
  return steps;
}

StepList Only(StepList steps, bool traced) {
  std::erase_if(steps, [&](const Step& step) { return step.traced != traced; });
  return steps;
}

// Step time comes from timings where there are any.
StepList ForStepTime(const StepList& steps) {
  return Only(steps, /*traced=*/Only(steps, false).empty());
}

// From the first step to just after the last.
Span SpanOf(const StepList& steps) {
  const auto [first, last] = std::ranges::minmax(steps, {}, &Step::time_us);
  return {first.time_us, last.time_us + 1};
}

template <typename Figure>
double Mean(const StepList& steps, Figure figure) {
  double sum = 0;
  for (const Step& step : steps) sum += Real(figure(step));
  return sum / Real(steps.size());
}

int64_t DurationUs(const Step& step) { return step.duration_us; }
int64_t BusyUs(const Step& step) { return step.BusyUs(); }
int64_t IdleUs(const Step& step) { return step.duration_us - step.BusyUs(); }

double LongestUs(const StepList& steps) {
  return Real(std::ranges::max(steps, {}, DurationUs).duration_us);
}

// Workers' rates add up within a run, and runs are averaged.
std::optional<double> Throughput(const StepList& steps) {
  std::map<std::pair<std::string, std::string>, std::pair<double, double>> sums;
  std::set<std::string> runs;
  for (const Step& step : steps) {
    if (!step.examples) continue;
    runs.insert(step.run);
    sums[{step.run, step.worker}].first += Real(*step.examples);
    sums[{step.run, step.worker}].second += Real(step.duration_us) / 1e6;
  }
  if (runs.empty()) return std::nullopt;
  double rate = 0;
  for (const auto& [worker, sum] : sums) rate += sum.first / sum.second;
  return rate / Real(runs.size());
}

void TellCounts(const std::string& name, const StepList& steps, Facts& facts) {
  facts[name + "steps"] = Real(Only(steps, true).size());
  facts[name + "timed_steps"] = Real(Only(steps, false).size());
  if (steps.empty()) return;
  facts[name + "first"] = Real(SpanOf(steps).start_us);
  facts[name + "last"] = Real(SpanOf(steps).end_us - 1);
}

void TellSpan(Span span, Facts& facts) {
  if (span.start_us > 0) facts["range start"] = Real(span.start_us);
  if (span.end_us < INT64_MAX) facts["range end"] = Real(span.end_us);
}

void TellDurations(const std::string& name, const StepList& steps,
                   Facts& facts) {
  if (steps.empty()) return;
  facts[name + " avg"] = Mean(steps, DurationUs);
  facts[name + " max"] = LongestUs(steps);
}

void TellActivity(const std::string& name, const WorkerList& workers,
                  Facts& facts) {
  TellCounts(name + " ", StepsIn(workers), facts);
  facts[name + " last_push"] =
      Real(std::ranges::max(workers, {}, &Worker::last_push_us)->last_push_us);
}

bool SpansSomeOf(const Worker& worker, const v1::Selector& selector) {
  const Span own = SpanOf(worker.steps);
  const Span asked = AskedSpan(selector);
  return own.start_us < asked.end_us && own.end_us > asked.start_us;
}

bool HasOp(const StepList& steps, const std::string& op) {
  return std::ranges::any_of(
      steps, [&](const Step& step) { return step.op_us.contains(op); });
}

// One window of a subject's series. `all` is the subject's in every window.
void TellPoint(const v1::GetTimeSeriesRequest& request,
               const std::string& subject, int64_t start_us,
               const StepList& steps, const StepList& all, Facts& facts) {
  const auto tell = [&](const std::string& series, const StepList& basis,
                        double value) {
    const std::string name = absl::StrCat(subject, " ", series, "@", start_us);
    facts[name] = value;
    facts[name + " steps"] = Real(basis.size());
  };
  const StepList traces = Only(steps, true);
  if (request.metric() == v1::METRIC_STEP_TIME) {
    const StepList basis = ForStepTime(steps);
    tell("step_time_avg", basis, Mean(basis, DurationUs));
    tell("step_time_max", basis, LongestUs(basis));
  } else if (request.metric() == v1::METRIC_THROUGHPUT) {
    if (const std::optional<double> rate = Throughput(steps)) {
      tell("examples_per_second", Only(steps, false), *rate);
    }
  } else if (request.metric() == v1::METRIC_BREAKDOWN && !traces.empty()) {
    tell("compute", traces, Mean(traces, BusyUs));
    tell("idle", traces, Mean(traces, IdleUs));
  }
  for (const std::string& op : request.ops()) {
    if (traces.empty() || !HasOp(all, op)) continue;
    tell(op, traces, Mean(traces, [&](const Step& step) {
           return step.op_us.contains(op) ? step.op_us.at(op) : 0;
         }));
  }
}

// A timing takes in the trace with its number, if that is within a minute.
StepList JoinedSteps(const Worker& worker) {
  StepList rows = Only(worker.steps, false);
  for (const Step& trace : Only(worker.steps, true)) {
    const auto timing = std::ranges::find_if(rows, [&](const Step& row) {
      return !row.traced && row.number && row.number == trace.number &&
             std::abs(row.time_us - trace.time_us) <= Reference::kMinuteUs;
    });
    if (timing == rows.end()) {
      rows.push_back(trace);
    } else {
      timing->op_us = trace.op_us;
      timing->warmup |= trace.warmup;
    }
  }
  return rows;
}

}  // namespace

Span Reference::Widen(const v1::Selector& selector, bool of_worker_ops) const {
  if (!HasRange(selector)) return {};
  const auto window_of = [&](int64_t time_us) {
    int64_t length_us = kDayUs;
    for (const int64_t finer_us : {kHourUs, kMinuteUs}) {
      if (time_us >= KeptFromUs(finer_us, of_worker_ops)) length_us = finer_us;
    }
    const int64_t start_us = time_us / length_us * length_us;
    return Span{start_us, start_us + length_us};
  };
  Span span = AskedSpan(selector);
  span.start_us = std::max(span.start_us, KeptFromUs(kDayUs, of_worker_ops));
  if (span.start_us >= span.end_us) {
    span.end_us = span.start_us;
  } else {
    span.start_us = window_of(span.start_us).start_us;
    if (selector.has_end_time())
      span.end_us = window_of(span.end_us - 1).end_us;
  }
  return span;
}

Span Reference::StepSpan(const v1::Selector& selector,
                         const WorkerList& workers) const {
  if (!HasRange(selector)) return {};
  const Span wide = Widen(selector, false);
  if (wide.start_us == wide.end_us) return wide;
  const auto cuts_old_day = [&](int64_t time_us) {
    if (time_us >= KeptFromUs(kHourUs, false)) return false;
    const int64_t day_us = time_us / kDayUs * kDayUs;
    return std::ranges::any_of(workers, [&](const Worker* worker) {
      const auto has_steps = [&](Span part) {
        return !StepsIn({worker}, part, selector.skip_warmup()).empty();
      };
      return has_steps({day_us, time_us}) &&
             has_steps({time_us, day_us + kDayUs});
    });
  };
  Span span = AskedSpan(selector);
  span.start_us = std::max(span.start_us, wide.start_us);
  return {cuts_old_day(span.start_us) ? wide.start_us : span.start_us,
          cuts_old_day(span.end_us) ? wide.end_us : span.end_us};
}

Facts Reference::OpTable(const v1::Selector& selector) const {
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  Facts facts;
  const Span span = Widen(selector, selected->is_partial());
  TellSpan(span, facts);
  StepList steps =
      Only(StepsIn(selected->workers, span, selector.skip_warmup()), true);
  std::ranges::stable_sort(steps, {}, &Step::Order);
  facts["steps"] = Real(steps.size());
  for (const Step& step : steps) {
    facts["IDLE self"] += Real(IdleUs(step));
    for (const auto& [op, us] : step.op_us) {
      facts[op + " self"] += Real(us);
      facts[op + " occurrences"] += 1;
      facts[op + " max"] = std::max(facts[op + " max"], Real(us));
      facts.emplace(op + " first", Real(us));
    }
  }
  return facts;
}

Facts Reference::Summary(const v1::Selector& selector) const {
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  Facts facts;
  const Span span = StepSpan(selector, selected->workers);
  TellSpan(span, facts);
  const StepList steps =
      StepsIn(selected->workers, span, selector.skip_warmup());
  TellCounts("", steps, facts);
  TellDurations("step_time", ForStepTime(steps), facts);
  TellDurations("traced_step_time", Only(steps, true), facts);
  std::set<std::string> workers;
  for (const Step& step : steps) workers.insert(step.run + "/" + step.worker);
  facts["workers"] = Real(workers.size());
  if (const std::optional<double> rate = Throughput(steps)) {
    facts["examples_per_second"] = *rate;
  }
  return facts;
}

int64_t Reference::WindowLengthUs(v1::Resolution resolution, Span span,
                                  bool of_worker_ops) const {
  if (resolution == v1::RESOLUTION_MINUTE) return kMinuteUs;
  if (resolution == v1::RESOLUTION_HOUR) return kHourUs;
  if (resolution == v1::RESOLUTION_DAY) return kDayUs;
  for (const int64_t length_us : {kMinuteUs, kHourUs}) {
    if (span.start_us >= KeptFromUs(length_us, of_worker_ops) &&
        span.end_us - span.start_us <= 720 * length_us) {
      return length_us;
    }
  }
  return kDayUs;
}

Facts Reference::TimeSeries(const v1::GetTimeSeriesRequest& request) const {
  const v1::Selector& selector = request.selector();
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  const bool of_worker_ops = request.metric() == v1::METRIC_OP_TIME &&
                             (request.per_worker() || selected->is_partial());
  if (of_worker_ops && request.resolution() == v1::RESOLUTION_MINUTE) {
    return Refusal(absl::StatusCode::kInvalidArgument);
  }
  const StepList of_runs = StepsIn(selected->workers_of_runs);
  for (const std::string& op : request.ops()) {
    if (!HasOp(of_runs, op)) return Refusal();
  }
  if (of_runs.empty()) return {};

  Span span = AskedSpan(selector);
  span = {std::max(span.start_us, SpanOf(of_runs).start_us),
          std::min(span.end_us, SpanOf(of_runs).end_us)};
  const int64_t length_us =
      WindowLengthUs(request.resolution(), span, of_worker_ops);
  span.start_us = std::max(span.start_us, KeptFromUs(length_us, of_worker_ops));
  if (span.start_us >= span.end_us) return {};
  span = {span.start_us / length_us * length_us,
          (span.end_us + length_us - 1) / length_us * length_us};
  if (request.metric() != v1::METRIC_OP_TIME) {
    const Span exact = StepSpan(selector, selected->workers);
    span = {std::max(span.start_us, exact.start_us),
            std::min(span.end_us, exact.end_us)};
  }

  std::map<std::string, StepList> subjects;
  for (const Step& step :
       StepsIn(selected->workers, span, selector.skip_warmup())) {
    subjects[request.per_worker() ? step.run + "/" + step.worker : "/"]
        .push_back(step);
  }
  Facts facts;
  for (const auto& [subject, all] : subjects) {
    std::map<int64_t, StepList> windows;
    for (const Step& step : all) {
      windows[step.time_us / length_us * length_us].push_back(step);
    }
    for (const auto& [start_us, steps] : windows) {
      TellPoint(request, subject, start_us, steps, all, facts);
    }
  }
  return facts;
}

Facts Reference::Steps(const v1::Selector& selector) const {
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  Span span = AskedSpan(selector);
  // Single steps last as long as hours do.
  span.start_us = std::max(span.start_us, KeptFromUs(kHourUs, false));
  StepList rows;
  for (const Worker* worker : selected->workers) {
    // A step's trace may be warm-up while its timing is not.

    Worker counted_steps = *worker;
    std::erase_if(counted_steps.steps, [&](const Step& step) {
      return step.warmup && selector.skip_warmup();
    });
    const Worker joined{.steps = JoinedSteps(counted_steps)};
    const StepList own = StepsIn({&joined}, span, /*skip_warmup=*/false);
    rows.insert(rows.end(), own.begin(), own.end());
  }
  std::ranges::sort(rows, {}, [](const Step& row) {
    return std::tie(row.time_us, row.run, row.worker, row.number,
                    row.duration_us);
  });
  Facts facts;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Step& row = rows[i];
    const std::string name = absl::StrCat(i, " ", row.run, "/", row.worker);
    facts[name + " time"] = Real(row.time_us);
    facts[name + " duration"] = Real(row.duration_us);
    facts[name + " warmup"] = Real(row.warmup);
    if (row.number) facts[name + " step"] = Real(*row.number);
    if (row.examples) facts[name + " examples"] = Real(*row.examples);
    if (!row.op_us.empty()) facts[name + " compute"] = Real(row.BusyUs());
  }
  return facts;
}

Facts Reference::Models() const {
  Facts facts;
  for (const auto& [name, runs] : models_) {
    WorkerList workers;
    for (const auto& [run_name, run] : runs) {
      for (const auto& [worker_name, worker] : run) workers.push_back(&worker);
    }
    facts[name + " runs"] = Real(runs.size());
    facts[name + " workers"] = Real(workers.size());
    TellActivity(name, workers, facts);
  }
  return facts;
}

Facts Reference::Runs(const v1::Selector& selector) const {
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  Facts facts;
  for (const Worker* worker : selected->workers) {
    if (!SpansSomeOf(*worker, selector)) continue;
    WorkerList all = selected->workers_of_runs;
    std::erase_if(
        all, [&](const Worker* other) { return other->run != worker->run; });
    facts[worker->run + " workers"] = Real(all.size());
    TellActivity(worker->run, all, facts);
  }
  return facts;
}

Facts Reference::Workers(const v1::Selector& selector) const {
  const std::optional<Selected> selected = Select(selector);
  if (!selected) return Refusal();
  Facts facts;
  for (const Worker* worker : selected->workers) {
    if (!SpansSomeOf(*worker, selector)) continue;
    const std::string name = worker->run + "/" + worker->name;
    TellActivity(name, {worker}, facts);
    for (const auto& [key, label] : worker->labels) {
      facts[absl::StrCat(name, " ", key, "=", label.second)] = 1;
    }
    if (const std::optional<int64_t> last =
            std::ranges::max(worker->steps, {}, &Step::number).number) {
      facts[name + " last_step"] = Real(*last);
    }
  }
  return facts;
}

}  // namespace stepscope
