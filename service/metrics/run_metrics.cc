#include "service/metrics/run_metrics.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "core/text/printable.h"
#include "re2/re2.h"
#include "service/api/stoppable_store.h"
#include "service/base/log.h"
#include "service/metrics/run_order.h"

namespace stepscope {
namespace {

// Each second of work takes this many to pay for, and one can be saved up.
constexpr int kSecondsPerWorkSecond = 50;
constexpr absl::Duration kMostSaved = absl::Seconds(1);
// A scrape then makes do with what it has. Prometheus gives up after 10 s.
constexpr absl::Duration kLongestWait = absl::Seconds(2);
// A run that falls silent keeps its ActivitySeries, for an alert to fire on.
constexpr absl::Duration kShownWhileSilent = absl::Hours(1);

// The format escapes line breaks, but no other control character. Text that is
// spelled as one of our escapes has its backslash escaped, so that no two names
// give one label.
std::string LabelValue(std::string name) {
  static const LazyRE2 kEscape = {R"(\\(x[0-9a-f]{2}))", RE2::Latin1};
  if (absl::StrContains(name, '\\'))
    RE2::GlobalReplace(&name, *kEscape, R"(\\x5c\1)");
  return PrintableLines(name);
}

void AddRun(
    const RunRow& run, const std::vector<RunSeries>& all,
    absl::btree_map<std::string_view, prometheus::MetricFamily>& families) {
  for (const RunSeries& series : all) {
    MetricLabels labels = {{"model", run.model}, {"run", run.name}};
    labels.insert(labels.end(), series.labels.begin(), series.labels.end());
    for (auto& label : labels) label.value = LabelValue(std::move(label.value));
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

void RunMetrics::AwaitRefresh(const Context::ModelFilter& may_see) {
  const absl::MutexLock lock(mutex_);
  const auto scrape = scrapes_.insert(scrapes_.end(), &may_see);
  if (std::exchange(at_rest_, false)) thread_.Run([this] { Refresh(); });
  mutex_.AwaitWithTimeout(absl::Condition(&at_rest_), kLongestWait);
  scrapes_.erase(scrape);
}

std::vector<prometheus::MetricFamily> RunMetrics::Collect(
    const Context::ModelFilter& may_see) {
  const absl::MutexLock lock(mutex_);
  absl::btree_map<std::string_view, prometheus::MetricFamily> of_runs;
  size_t room = options_.max_run_series;
  double dropped = 0;
  double stale = 0;
  // A run is shown whole or not at all, and those after it are not read.
  for (const Entry* entry : order_) {
    if (!may_see(entry->row.model)) continue;
    const size_t count = entry->series();
    if (dropped > 0 || count > room) {
      ++dropped;
      continue;
    }
    room -= count;
    stale += entry->is_stale() || !listed_ ? 1 : 0;
    AddRun(entry->row, ActivitySeries(entry->row), of_runs);
    AddRun(entry->row, entry->state.series, of_runs);
    AddRun(entry->row, entry->recent, of_runs);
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
  TakeRows(std::move(rows));
  for (rows = RunsToRead(); !rows.empty(); rows = RunsToRead()) {
    for (const RunRow& run : rows) {
      ReadRun(context, run);
      if (absl::Now() >= deadline || stopping_) return absl::OkStatus();
    }
  }
  return absl::OkStatus();
}

void RunMetrics::ReadRun(Context& context, const RunRow& run) {
  bool reads_steps = false;
  bool reads_state = false;
  {
    const absl::MutexLock lock(mutex_);
    reads_steps = runs_.at(run.id).has_stale_steps();
    reads_state = runs_.at(run.id).has_stale_state();
  }
  absl::StatusOr<StateSeries> state = StateSeries();
  if (reads_state) state = ReadStateSeries(context, run);
  absl::StatusOr<std::vector<RunSeries>> series = std::vector<RunSeries>();
  if (reads_steps) series = RecentSeries(context, run, options_.window);
  if (!series.ok() || !state.ok()) {
    Log(LogLevel::kDebug, "could not read a run for /metrics",
        {{"model", run.model},
         {"run", run.name},
         {"cause", (state.ok() ? series.status() : state.status()).message()}});
  }
  const absl::MutexLock lock(mutex_);
  Entry& entry = runs_.at(run.id);
  entry.turn = ++last_turn_;
  entry.was_tried = true;
  if (reads_state && state.ok()) {
    entry.state = *std::move(state);
    entry.read_heard_us = run.heard_us;
  }
  if (reads_steps && series.ok()) {
    entry.recent = *std::move(series);
    entry.read_serial = run.next_serial;
  }
}

void RunMetrics::TakeRows(std::vector<RunRow> rows) {
  const absl::Time now = context_.options.clock();
  const absl::MutexLock lock(mutex_);
  std::map<int64_t, Entry> before = std::exchange(runs_, {});
  const uint64_t turn = ++last_turn_;
  std::vector<RunClaim> claims;
  for (RunRow& row : rows) {
    const absl::Duration silence =
        now - absl::FromUnixMicros(row.last_news_us());
    if (silence > options_.window + kShownWhileSilent) continue;
    const bool is_live =
        now - absl::FromUnixMicros(row.activity.last_push_us) <=
        options_.window;
    const auto known = before.find(row.id);
    Entry& entry = runs_[row.id];
    entry =
        known != before.end() && known->second.row.identity() == row.identity()
            ? std::move(known->second)
            : Entry{.turn = turn};
    if (std::exchange(entry.is_live, is_live) != is_live) {
      entry.recent = {};
      entry.read_serial = -1;
    }
    entry.row = std::move(row);
    entry.was_tried = false;
    const Activity& activity = entry.row.activity;
    claims.push_back({.id = entry.row.id,
                      .model = entry.row.model,
                      .silence = silence,
                      .persistence = absl::Microseconds(
                          activity.has_steps()
                              ? activity.last_time_us - activity.first_time_us
                              : 0)});
  }
  order_.clear();
  for (const size_t index : OrderRuns(claims))
    order_.push_back(&runs_.at(claims[index].id));
}

std::vector<RunRow> RunMetrics::RunsToRead() {
  const absl::MutexLock lock(mutex_);
  std::vector<const Entry*> wanted;
  absl::flat_hash_set<const Entry*> seen;
  for (const Context::ModelFilter* may_see : scrapes_) {
    size_t series = 0;
    for (const Entry* entry : order_) {
      if (!(*may_see)(entry->row.model)) continue;
      series += entry->series();
      if (series > options_.max_run_series) break;
      if (!entry->is_stale() || entry->was_tried) continue;
      if (seen.insert(entry).second) wanted.push_back(entry);
      if (entry->is_live && entry->read_serial < 0) series += kMostRecentSeries;
    }
  }
  std::ranges::stable_sort(wanted, {}, &Entry::turn);
  std::vector<RunRow> rows;
  rows.reserve(wanted.size());
  for (const Entry* entry : wanted) rows.push_back(entry->row);
  return rows;
}

}  // namespace stepscope
