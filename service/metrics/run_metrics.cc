#include "service/metrics/run_metrics.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/text/printable.h"
#include "service/api/stoppable_store.h"
#include "service/base/log.h"

namespace stepscope {
namespace {

// Each second of work takes this many to pay for, and one can be saved up.
constexpr int kSecondsPerWorkSecond = 50;
constexpr absl::Duration kMostSaved = absl::Seconds(1);
// A scrape then makes do with what it has. Prometheus gives up after 10 s.
constexpr absl::Duration kLongestWait = absl::Seconds(2);
// A run that falls silent keeps its ActivitySeries, for an alert to fire on.
constexpr absl::Duration kShownWhileSilent = absl::Hours(1);

void AddRun(
    const RunRow& run, const std::vector<RunSeries>& all,
    absl::btree_map<std::string_view, prometheus::MetricFamily>& families) {
  for (const RunSeries& series : all) {
    MetricLabels labels = {{"model", run.model}, {"run", run.name}};
    labels.insert(labels.end(), series.labels.begin(), series.labels.end());
    // The format escapes line breaks, but no other control character.
    for (auto& label : labels) label.value = PrintableLines(label.value);
    prometheus::MetricFamily& family = families[series.family->name];
    if (family.metric.empty()) {
      family = OneSeries(series.family->name, series.family->help, series.value,
                         std::move(labels));
    } else {
      AddSeries(family, series.value, std::move(labels));
    }
  }
}

}  // namespace

void RunMetrics::AwaitRefresh() {
  const absl::MutexLock lock(mutex_);
  if (std::exchange(at_rest_, false)) thread_.Run([this] { Refresh(); });
  mutex_.AwaitWithTimeout(absl::Condition(&at_rest_), kLongestWait);
}

std::vector<prometheus::MetricFamily> RunMetrics::Collect(
    const Context::ModelFilter& may_see) {
  const absl::MutexLock lock(mutex_);
  absl::btree_map<std::string_view, prometheus::MetricFamily> of_runs;
  size_t room = options_.max_run_series;
  double dropped = 0;
  double stale = 0;
  // A run is shown whole or not at all. Older runs go first, so that a flood of
  // new ones does not push out those that alerts are watching.
  for (const bool live : {true, false}) {
    for (const auto& [id, entry] : runs_) {
      if (entry.is_live != live || !may_see(entry.row.model)) continue;
      const std::vector<RunSeries> activity = ActivitySeries(entry.row);
      const size_t count = activity.size() + entry.recent.size();
      if (count > room) {
        ++dropped;
        continue;
      }
      room -= count;
      stale += entry.is_stale() || !listed_ ? 1 : 0;
      AddRun(entry.row, activity, of_runs);
      AddRun(entry.row, entry.recent, of_runs);
    }
  }
  std::vector<prometheus::MetricFamily> families = {
      OneSeries("stepscope_metrics_dropped_runs",
                "Runs that this scrape leaves out, to stay within "
                "--max-metric-series.",
                dropped),
      OneSeries("stepscope_metrics_stale_runs",
                "Runs whose figures this scrape could not bring up to date.",
                stale)};
  for (auto& [name, family] : of_runs) families.push_back(std::move(family));
  return families;
}

void RunMetrics::Refresh() {
  const absl::Time start = absl::Now();
  paid_until_ =
      std::max(paid_until_, start - kMostSaved * kSecondsPerWorkSecond);
  const absl::Duration saved = (start - paid_until_) / kSecondsPerWorkSecond;
  bool listed = false;
  if (saved > absl::ZeroDuration()) {
    const absl::Time timed_out = start + context_.options.query_timeout;
    const auto go_on = [&] {
      if (stopping_) return absl::CancelledError("the server is stopping");
      return absl::Now() < timed_out
                 ? absl::OkStatus()
                 : absl::DeadlineExceededError("it passed --query-timeout");
    };
    StoppableStore store(context_.store, go_on);
    Context own(context_, store, context_.may_see);
    const absl::Status status = ReadRuns(own, start + saved);
    listed = status.ok();
    if (!listed)
      Log(LogLevel::kDebug, "could not list runs for /metrics",
          {{"cause", status.message()}});
    paid_until_ += (absl::Now() - start) * kSecondsPerWorkSecond;
    // A stall of the store is not work, and must not silence runs for hours.
    paid_until_ = std::min(paid_until_, absl::Now() + absl::Minutes(1));
  }
  const absl::MutexLock lock(mutex_);
  listed_ = listed;
  at_rest_ = true;
}

absl::Status RunMetrics::ReadRuns(Context& context, absl::Time deadline) {
  std::vector<RunRow> rows;
  RETURN_IF_ERROR(context.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(rows, ListAllRuns(transaction));
    return absl::OkStatus();
  }));
  for (const RunRow& run : TakeRows(std::move(rows))) {
    absl::StatusOr<std::vector<RunSeries>> series =
        RecentSeries(context, run, options_.window);
    if (!series.ok()) {
      Log(LogLevel::kDebug, "could not read a run for /metrics",
          {{"model", run.model},
           {"run", run.name},
           {"cause", series.status().message()}});
    }
    const absl::MutexLock lock(mutex_);
    Entry& entry = runs_.at(run.id);
    entry.tried = absl::Now();
    if (series.ok()) {
      entry.recent = *std::move(series);
      entry.read_serial = run.next_serial;
    }
    if (entry.tried >= deadline || stopping_) break;
  }
  return absl::OkStatus();
}

std::vector<RunRow> RunMetrics::TakeRows(std::vector<RunRow> rows) {
  const absl::Time now = context_.options.clock();
  const absl::MutexLock lock(mutex_);
  std::map<int64_t, Entry> before = std::exchange(runs_, {});
  std::vector<const Entry*> stale;
  for (RunRow& row : rows) {
    const absl::Duration silence =
        now - absl::FromUnixMicros(row.activity.last_push_us);
    if (silence > options_.window + kShownWhileSilent) continue;
    Entry& entry = runs_[row.id];
    if (silence <= options_.window) {
      entry = std::move(before[row.id]);
      entry.is_live = true;
    }
    entry.row = std::move(row);
    if (entry.is_stale()) stale.push_back(&entry);
  }
  std::ranges::stable_sort(stale, {}, &Entry::tried);
  rows.clear();
  for (const Entry* entry : stale) rows.push_back(entry->row);
  return rows;
}

}  // namespace stepscope
