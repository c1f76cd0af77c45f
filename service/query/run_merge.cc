#include "service/query/run_merge.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/record/catalog_builder.h"

namespace stepscope {
namespace {

using Runs = std::vector<const SelectedRun*>;

// The runs that pushed last are read for each query: they may well be live.
constexpr size_t kNewestRuns = 16;
// A run that has pushed nothing for this long has probably ended.
constexpr int64_t kQuietUs = 15 * kUsPerMinute;

// Aggregates of different runs, added up.
class Sum {
 public:
  explicit Sum(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t ops() const { return catalog_.catalog().op_count(); }
  size_t memory_bytes() const {
    return catalog_.memory_bytes() + aggregate_.stats.memory_bytes();
  }

  void Add(const Sum& other) { Add(other.aggregate_, other.graph_push_us_); }

  // Gives the ops ids, as far as there is room. Each run numbers its own.
  IdMapping Name(const Catalog& ops_to_name) {
    // Weighing the figures themselves for each run would take quadratic time.
    constexpr size_t kFiguresBytesPerOp = 512;
    const bool is_full = catalog_.memory_bytes() + ops() * kFiguresBytesPerOp >
                         max_bytes_ / 4 * 3;
    IdMapping mapping = catalog_.Absorb(
        ops_to_name, is_full ? CatalogBuilder::Growth::kWithinLimits
                             : CatalogBuilder::Growth::kUnlimited);
    std::ignore = catalog_.TakeChunk();
    aggregate_.catalog = catalog_.catalog();
    return mapping;
  }

  void Add(const Aggregate& aggregate, int64_t last_push_us) {
    aggregate_.stats.Merge(aggregate.stats, aggregate.catalog,
                           Name(aggregate.catalog));
    aggregate_.warmup_step_ps.Merge(aggregate.warmup_step_ps);
    // Graphs do not merge: the latest run's is the one that users have in mind.
    if (!aggregate.graph.empty() && last_push_us > graph_push_us_) {
      aggregate_.graph = aggregate.graph;
      graph_push_us_ = last_push_us;
    }
  }

  Aggregate Finish() && { return std::move(aggregate_); }
  size_t graph_bytes() const { return aggregate_.graph.memory_bytes(); }

 private:
  size_t max_bytes_;
  // Within these limits it takes nothing new.
  CatalogBuilder catalog_{{.max_ops = 0, .max_detail_bytes = 0}};
  Aggregate aggregate_;
  int64_t graph_push_us_ = -1;
};

using Version = std::pair<int64_t, int64_t>;

Version VersionOf(const RunRow& run) { return {run.next_serial, run.chunks}; }

int64_t LastPushUs(const SelectedRun* run) {
  return run->row.activity.last_push_us;
}

}  // namespace

struct KeptMerge {
  Sum sum;
  absl::flat_hash_map<int64_t, Version> members;  // By run id.
  // Members once, until they pushed again. A sum cannot give a run back.
  absl::flat_hash_set<int64_t> restless;
};

namespace {

// What becomes of the runs that could be in a kept merge.
struct Parts {
  bool kept_is_valid = false;
  Runs members;  // Of the kept merge, and unchanged.
  Runs joining;
  Runs outside;
  absl::flat_hash_set<int64_t> restless;
};

// `runs` are newest first. `kept` may be null.
Parts Divide(const Runs& runs, const KeptMerge* kept, int64_t now_us) {
  Parts parts;
  Runs recent;
  for (size_t i = 0; i < runs.size(); ++i) {
    const RunRow& row = runs[i]->row;
    bool has_changed = kept != nullptr && kept->restless.contains(row.id);
    if (kept != nullptr && kept->members.contains(row.id)) {
      if (kept->members.at(row.id) == VersionOf(row)) {
        parts.members.push_back(runs[i]);
        continue;
      }
      has_changed = true;
    }
    const bool is_quiet = now_us - LastPushUs(runs[i]) > kQuietUs;
    if (has_changed && !is_quiet) parts.restless.insert(row.id);
    if (i < kNewestRuns || (has_changed && !is_quiet)) {
      parts.outside.push_back(runs[i]);
    } else {
      (is_quiet ? parts.joining : recent).push_back(runs[i]);
    }
  }
  parts.kept_is_valid =
      kept != nullptr && parts.members.size() == kept->members.size();
  // One that proves live costs a whole new merge, so they join only in numbers.
  Runs& target =
      recent.size() > parts.members.size() / 8 ? parts.joining : parts.outside;
  target.insert(target.end(), recent.begin(), recent.end());
  return parts;
}

absl::Status AddRuns(const Runs& runs, Rereading rereading, RunReader read,
                     size_t other_ops, Sum& sum) {
  for (const SelectedRun* run : runs) {
    ASSIGN_OR_RETURN(const Aggregate aggregate,
                     read(*run, rereading, other_ops + sum.ops()));
    sum.Add(aggregate, LastPushUs(run));
  }
  return absl::OkStatus();
}

// Runs that are whole and wholly in a range give the same for every range. The
// oldest of them tells such sets apart well enough.
std::string KeyOf(uint64_t incarnation, const Selection& selection,
                  const Runs& runs) {
  const RunRow& oldest = std::ranges::min(runs, {}, [](const auto* run) {
                           return run->row.id;
                         })->row;
  return absl::StrCat(incarnation, " ", oldest.id,
                      selection.skip_warmup ? "s" : "",
                      selection.keep_first_traces ? "k" : "");
}

}  // namespace

absl::StatusOr<Aggregate> MergeRuns(Context& context,
                                    const Transaction& transaction,
                                    const Selection& selection, Range range,
                                    RunReader read) {
  const size_t max_bytes = context.options.Memory().merged_runs_bytes;
  Runs entire;
  Runs partial;
  for (const SelectedRun& run : selection.runs) {
    if (!run.HasStepsIn(range)) continue;
    const bool is_entire = run.whole &&
                           range.Contains(run.row.activity.first_time_us) &&
                           range.Contains(run.row.activity.last_time_us);
    (is_entire ? entire : partial).push_back(&run);
  }
  std::ranges::stable_sort(entire, std::greater(), LastPushUs);

  std::shared_ptr<const KeptMerge> kept;
  Runs outside = entire;
  if (entire.size() > kNewestRuns) {
    std::string key = KeyOf(transaction.incarnation(), selection, entire);
    kept = context.merges.Find(key);
    Parts parts = Divide(entire, kept.get(), context.options.NowUs());
    outside = std::move(parts.outside);
    if (!parts.kept_is_valid || !parts.joining.empty()) {
      auto merge = std::make_shared<KeptMerge>(KeptMerge{
          .sum = Sum(max_bytes), .restless = std::move(parts.restless)});
      if (parts.kept_is_valid) {
        merge->sum.Add(kept->sum);
        merge->members = kept->members;
      } else {
        parts.joining.insert(parts.joining.end(), parts.members.begin(),
                             parts.members.end());
        // Should room run out, the newest runs are the ones to keep names.
        for (const SelectedRun* run : std::span(entire).first(kNewestRuns)) {
          ASSIGN_OR_RETURN(const Aggregate aggregate,
                           read(*run, Rereading::kLikely, merge->sum.ops()));
          merge->sum.Name(aggregate.catalog);
        }
      }
      kept.reset();
      RETURN_IF_ERROR(
          AddRuns(parts.joining, Rereading::kUnlikely, read, 0, merge->sum));
      for (const SelectedRun* run : parts.joining)
        merge->members[run->row.id] = VersionOf(run->row);
      constexpr size_t kBytesPerMember = 64;
      context.merges.Keep(std::move(key), merge,
                          merge->sum.memory_bytes() + merge->sum.graph_bytes() +
                              entire.size() * kBytesPerMember);
      kept = std::move(merge);
    }
  }

  Sum sum(max_bytes);
  // It comes first, or an op that it had no room for could get a row of its own
  // with only part of its time.
  if (kept) sum.Add(kept->sum);
  outside.insert(outside.end(), partial.begin(), partial.end());
  RETURN_IF_ERROR(AddRuns(outside, Rereading::kLikely, read, sum.ops(), sum));
  return std::move(sum).Finish();
}

}  // namespace stepscope
