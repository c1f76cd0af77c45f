#include "core/analysis/collective_table.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/model/collective.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

using Reply = v1::GetCollectivesResponse;
using Match = MatchedStep::Match;

constexpr uint64_t kUnknown = StepCollectives::kUnknown;
// A group and kind with more has a row for each power of two.
constexpr size_t kMostSizes = 32;

// By how much a link carries more than the buffer, as nccl-tests has it.
std::optional<double> BusFactor(CollectiveKind kind, uint32_t ranks) {
  using enum CollectiveKind;
  if (kind == kBroadcast || kind == kReduce) return 1;
  if (ranks == 0 || kind == kOther || kind == kBarrier) return std::nullopt;
  return (kind == kAllReduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

struct Sums {
  void Add(const Match& match) {
    ++count;
    time_us += match.time_us;
    bytes += static_cast<double>(match.bytes);
    if (!match.transfer_us) return;
    ++split;
    split_time_us += match.time_us;
    transfer_us += *match.transfer_us;
    split_bytes += static_cast<double>(match.bytes);
    if (match.last_worker != MatchedStep::kNobody)
      ++last_counts[match.last_worker];
  }

  uint64_t count = 0;
  double time_us = 0;
  double bytes = 0;
  // These are of those that have a transfer time.
  uint64_t split = 0;
  double split_time_us = 0;
  double transfer_us = 0;
  double split_bytes = 0;
  absl::btree_map<size_t, uint64_t> last_counts;
};

class Tabulator {
 public:
  Tabulator(std::span<const MatchedStep> steps,
            std::span<const std::string_view> names)
      : steps_(steps), names_(names) {
    for (const MatchedStep& step : steps) {
      std::vector<Group*> groups;
      for (const MatchedStep::Group& seen : step.groups) {
        Group& group = groups_.try_emplace(seen.group, seen).first->second;
        group.seen.workers = std::max(group.seen.workers, seen.workers);
        groups.push_back(&group);
      }
      for (const Match& match : step.matches)
        groups[match.group]->by_kind[match.kind].push_back(&match);
    }
    for (const auto& [group, own] : groups_) ++namesakes_[group.name];
  }

  Reply Finish() {
    Reply reply;
    reply.set_steps(steps_.size());
    for (const auto& [key, group] : groups_) {
      for (const auto& [kind, matches] : group.by_kind)
        AddRows(group.seen, kind, matches);
    }
    std::ranges::stable_sort(
        rows_, std::greater(), [](const v1::CollectiveRow& row) {
          return row.time_us() * static_cast<double>(row.count());
        });
    std::vector<v1::WorkerCollectives> workers = Workers();
    const std::optional<CollectiveSplit> split = CollectiveSplit::Of(steps_);
    if (split) {
      reply.set_waiting_per_step_us(split->waiting_us);
      reply.set_transfer_per_step_us(split->transfer_us);
    }
    reply.set_message(split ? Verdict(*split, workers.front())
                            : WithoutMatches());
    Notes& notes = *reply.mutable_notes();
    if (split) AddNotes(notes);
    ReplyBudget budget(kReplyListBytes / 2);
    const size_t rows =
        budget.Append(rows_.size(), *reply.mutable_rows(),
                      [&](size_t i, auto& row) { row = rows_[i]; });
    AddReplyCutNote(rows_.size() - rows, "row", "rows", notes);
    const size_t listed =
        ReplyBudget(kReplyListBytes / 2)
            .Append(workers.size(), *reply.mutable_workers(),
                    [&](size_t i, auto& row) { row = std::move(workers[i]); });
    AddReplyCutNote(workers.size() - listed, "worker", "workers", notes);
    return reply;
  }

 private:
  struct Group {
    MatchedStep::Group seen;
    absl::btree_map<CollectiveKind, std::vector<const Match*>> by_kind = {};
  };

  std::string NameOf(const MatchedStep::Group& seen) {
    const std::string& name = seen.group.name;
    if (name.empty()) return seen.group.size > 0 ? "all" : "(unknown)";
    if (namesakes_[name] == 1) return name;
    return absl::StrCat(name, " of ", names_[seen.first_worker]);
  }

  void AddRows(const MatchedStep::Group& seen, CollectiveKind kind,
               std::span<const Match* const> matches) {
    absl::flat_hash_set<uint64_t> sizes;
    for (const Match* match : matches) sizes.insert(match->bytes);
    absl::btree_map<uint64_t, Sums> by_size;
    for (const Match* match : matches) {
      const bool is_exact =
          sizes.size() <= kMostSizes || match->bytes == kUnknown;
      by_size[is_exact ? match->bytes : std::bit_floor(match->bytes)].Add(
          *match);
    }
    for (const auto& [bytes, sums] : by_size) {
      v1::CollectiveRow& row = rows_.emplace_back();
      const auto count = static_cast<double>(sums.count);
      row.set_group(NameOf(seen));
      row.set_group_size(seen.group.size);
      row.set_kind(static_cast<v1::CollectiveKind>(kind));
      row.set_count(sums.count);
      row.set_time_us(sums.time_us / count);
      if (bytes != kUnknown) row.set_bytes(sums.bytes / count);
      if (kind != CollectiveKind::kSendReceive && seen.workers > 1)
        unmatched_ += sums.count - sums.split;
      if (sums.split > 0) AddSplit(sums, BusFactor(kind, seen.group.size), row);
    }
  }

  void AddSplit(const Sums& sums, std::optional<double> bus_factor,
                v1::CollectiveRow& row) const {
    const auto count = static_cast<double>(sums.split);
    row.set_time_us(sums.split_time_us / count);
    row.set_transfer_us(sums.transfer_us / count);
    row.set_waiting_us(std::max(0.0, sums.split_time_us - sums.transfer_us) /
                       count);
    if (row.bytes() > 0 && sums.transfer_us > 0) {
      const double gb_per_second = sums.split_bytes / sums.transfer_us / 1000;
      row.set_algorithm_gb_per_second(gb_per_second);
      if (bus_factor) row.set_bus_gb_per_second(gb_per_second * *bus_factor);
    }
    for (const auto& [worker, last_count] : sums.last_counts) {
      if (last_count <= row.last_count()) continue;
      row.set_last_worker(names_[worker]);
      row.set_last_count(last_count);
    }
  }

  std::vector<v1::WorkerCollectives> Workers() const {
    std::vector<v1::WorkerCollectives> rows(names_.size());
    std::vector<double> steps(names_.size());
    for (const MatchedStep& step : steps_) {
      for (const MatchedStep::Rank& rank : step.ranks) {
        v1::WorkerCollectives& row = rows[rank.worker];
        steps[rank.worker] += rank.count > 0 ? 1 : 0;
        row.set_count(row.count() + rank.count);
        row.set_last_count(row.last_count() + rank.last_count);
        row.set_waiting_per_step_us(row.waiting_per_step_us() +
                                    rank.waiting_us);
        row.set_transfer_per_step_us(row.transfer_per_step_us() +
                                     rank.transfer_us);
      }
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      if (steps[i] == 0) continue;
      rows[i].set_worker(names_[i]);
      rows[i].set_waiting_per_step_us(rows[i].waiting_per_step_us() / steps[i]);
      rows[i].set_transfer_per_step_us(rows[i].transfer_per_step_us() /
                                       steps[i]);
    }
    std::erase_if(rows, [](const auto& row) { return row.count() == 0; });
    std::ranges::stable_sort(rows, std::greater(), [](const auto& row) {
      return static_cast<double>(row.last_count()) /
             static_cast<double>(row.count());
    });
    return rows;
  }

  static std::string Verdict(const CollectiveSplit& split,
                             const v1::WorkerCollectives& latest) {
    std::string message = absl::StrFormat(
        "Collectives take %s a step on an average worker, some of which "
        "compute "
        "may hide: %s of waiting for the last to join (%s), and %s of "
        "transfer.",
        FormatMicros(split.waiting_us + split.transfer_us),
        FormatMicros(split.waiting_us), FormatFraction(split.waiting_share()),
        FormatMicros(split.transfer_us));
    if (split.point_to_point_us > 0) {
      absl::StrAppend(&message, " Sends and receives take another ",
                      FormatMicros(split.point_to_point_us), ".");
    }
    if (2 * latest.last_count() > latest.count()) {
      absl::StrAppend(&message, " ", latest.worker(),
                      " comes last most often, in ",
                      FormatCount(latest.last_count()), " of ",
                      FormatCount(latest.count()), ".");
    }
    return message;
  }

  std::string WithoutMatches() const {
    if (rows_.empty())
      return "No traced step of the selection has a collective.";
    if (std::ranges::all_of(rows_, [](const v1::CollectiveRow& row) {
          return row.kind() == v1::COLLECTIVE_KIND_SEND_RECEIVE;
        }))
      return "There are only sends and receives, which are not split into "
             "waiting and transfer.";
    return "Waiting cannot be told from transfer: that takes the same step of "
           "every rank. Push all ranks' traces to one run.";
  }

  void AddNotes(Notes& notes) const {
    if (unmatched_ > 0) {
      AddNote(v1::NOTE_CODE_COLLECTIVES_UNMATCHED, unmatched_,
              absl::StrCat(
                  Counted(unmatched_, "collective was", "collectives were"),
                  " not found on all workers, and no waiting or "
                  "transfer was taken from those."),
              notes);
    }
    bool lacks_ranks = false;
    bool is_unnamed = false;
    for (const auto& [key, group] : groups_) {
      lacks_ranks |= group.seen.workers < key.size;
      is_unnamed |= key.size == 0;
    }
    if (lacks_ranks) {
      AddNote(v1::NOTE_CODE_COLLECTIVES_UNMATCHED, 0,
              "Some ranks of a group have no trace here. Any wait for them "
              "counts as transfer, and lowers the bandwidth.",
              notes);
    }
    if (is_unnamed) {
      AddNote(
          v1::NOTE_CODE_NOT_RECORDED, 0,
          "The traces do not say which group ran a collective, so all "
          "workers are taken for one. Any wait for a rank that has no trace "
          "here counts as transfer.",
          notes);
    }
  }

  std::span<const MatchedStep> steps_;
  std::span<const std::string_view> names_;
  std::map<CollectiveGroup, Group> groups_;
  absl::flat_hash_map<std::string, int> namesakes_;
  std::vector<v1::CollectiveRow> rows_;
  uint64_t unmatched_ = 0;
};

}  // namespace

Reply TabulateCollectives(std::span<const MatchedStep> steps,
                          std::span<const std::string_view> names) {
  return Tabulator(steps, names).Finish();
}

std::optional<CollectiveSplit> CollectiveSplit::Of(
    std::span<const MatchedStep> steps) {
  CollectiveSplit split;
  double rank_steps = 0;
  for (const MatchedStep& step : steps) {
    for (const MatchedStep::Rank& rank : step.ranks) {
      rank_steps += rank.count > 0 ? 1 : 0;
      split.waiting_us += rank.waiting_us;
      split.transfer_us += rank.transfer_us;
    }
    for (const Match& match : step.matches) {
      if (match.kind == CollectiveKind::kSendReceive)
        split.point_to_point_us += match.time_us;
      if (!match.transfer_us) continue;
      const MatchedStep::Group& seen = step.groups[match.group];
      split.lacks_ranks |=
          seen.group.size == 0 || seen.workers < seen.group.size;
      if (match.bytes != kUnknown)
        split.bytes += static_cast<double>(match.bytes) *
                       static_cast<double>(seen.workers);
    }
  }
  if (rank_steps == 0) return std::nullopt;
  split.waiting_us /= rank_steps;
  split.transfer_us /= rank_steps;
  split.bytes /= rank_steps;
  split.point_to_point_us /= rank_steps;
  return split;
}

}  // namespace stepscope
