// Collectives are matched within a step and a process group: by sequence number
// if all have one, and otherwise by kind, size and order. The order is checked
// against their ends, so a lost event costs only its own collective.
#include "core/analysis/matched_step.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/analysis/collective_pairing.h"
#include "core/base/hash.h"

namespace stepscope {
namespace {

using Call = StepCollectives::Call;
using Pairing = CollectiveList::Pairing;

double NsToUs(int64_t time_ns) { return static_cast<double>(time_ns) / 1000; }

// A rank's calls in one group.
struct Member {
  size_t rank = 0;
  std::vector<Call> calls = {};
};

// By rank: others whose clocks are known, with theirs less its own.
using ClockLinks = std::vector<std::vector<std::pair<size_t, int64_t>>>;

class GroupMatcher {
 public:
  GroupMatcher(std::vector<Member> members, MatchedStep& step)
      : step_(step), group_(step.groups.size() - 1) {
    for (Member& member : members) TakeSendsAndReceives(member.calls);
    std::erase_if(members,
                  [](const Member& member) { return member.calls.empty(); });
    const bool by_sequence =
        std::ranges::all_of(members, [](const Member& member) {
          return std::ranges::count(member.calls, StepCollectives::kUnknown,
                                    &Call::sequence) == 0;
        });
    for (Member& member : members) {
      ranks_.push_back(member.rank);
      lists_.emplace_back(std::move(member.calls), by_sequence);
    }
  }

  void Match(bool is_whole, ClockLinks& links) {
    if (lists_.empty()) return;
    const auto longest = std::ranges::max_element(
        lists_, {},
        [](const CollectiveList& list) { return list.calls().size(); });
    const size_t reference = ranks_[longest - lists_.begin()];
    for (size_t i = 0; i < lists_.size(); ++i) {
      const Pairing& pairing = pairings_.emplace_back(longest->Pair(lists_[i]));
      if (!pairing.offset_ns) continue;
      links[reference].emplace_back(ranks_[i], *pairing.offset_ns);
      links[ranks_[i]].emplace_back(reference, -*pairing.offset_ns);
    }
    has_clocks_ = std::ranges::all_of(pairings_, [](const Pairing& pairing) {
      return pairing.offset_ns.has_value();
    });
    for (size_t i = 0; i < longest->calls().size(); ++i)
      AddMatch(i, is_whole && lists_.size() > 1);
  }

 private:
  // They have two members each, whom traces seldom name.
  void TakeSendsAndReceives(std::vector<Call>& calls) {
    std::erase_if(calls, [&](const Call& call) {
      if (call.kind != CollectiveKind::kSendReceive) return false;
      step_.matches.push_back(
          {group_, call.kind, call.bytes, NsToUs(call.duration_ns)});
      return true;
    });
  }

  // Greater for one that joined later. The root of a broadcast may leave before
  // the others come, so there the shortest stay says nothing.
  int64_t Lateness(size_t member) const {
    const Call& call = *calls_[member];
    return EndsTogether(call.kind) || !has_clocks_
               ? -call.duration_ns
               : call.start_ns - pairings_[member].offset_ns.value_or(0);
  }

  void AddMatch(size_t index, bool can_split) {
    calls_.clear();
    MatchedStep::Match& match = step_.matches.emplace_back(group_);
    for (size_t i = 0; i < lists_.size(); ++i) {
      const uint32_t partner = pairings_[i].partners[index];
      if (partner == Pairing::kNone) continue;
      const Call& call = *calls_.emplace_back(&lists_[i].calls()[partner]);
      match.kind = call.kind;
      // What is unknown wraps round to the least.
      match.bytes = std::max(match.bytes + 1, call.bytes + 1) - 1;
      match.time_us += NsToUs(call.duration_ns);
    }
    if (calls_.empty()) return step_.matches.pop_back();
    match.time_us /= static_cast<double>(calls_.size());
    if (can_split && calls_.size() == lists_.size()) Split(match);
  }

  void Split(MatchedStep::Match& match) {
    size_t last = 0;
    bool is_tied = false;
    for (size_t i = 1; i < calls_.size(); ++i) {
      if (Lateness(i) < Lateness(last)) continue;
      is_tied = Lateness(i) == Lateness(last);
      last = i;
    }
    const int64_t transfer_ns = calls_[last]->duration_ns;
    double waiting_us = 0;
    for (size_t i = 0; i < calls_.size(); ++i) {
      MatchedStep::Rank& rank = step_.ranks[ranks_[i]];
      const int64_t own_ns = std::min(calls_[i]->duration_ns, transfer_ns);
      ++rank.count;
      rank.transfer_us += NsToUs(own_ns);
      rank.waiting_us += NsToUs(calls_[i]->duration_ns - own_ns);
      waiting_us += NsToUs(calls_[i]->duration_ns - own_ns);
    }
    waiting_us /= static_cast<double>(calls_.size());
    match.transfer_us = NsToUs(transfer_ns);
    match.time_us = NsToUs(transfer_ns) + waiting_us;
    // The ranks of a slow machine are late together.
    constexpr double kNearlyLast = 0.1;
    for (size_t i = 0; i < calls_.size(); ++i) {
      MatchedStep::Rank& rank = step_.ranks[ranks_[i]];
      rank.group_waiting_us += waiting_us;
      if (NsToUs(Lateness(last) - Lateness(i)) <= kNearlyLast * waiting_us)
        rank.caused_waiting_us += waiting_us;
    }
    if (is_tied) return;
    MatchedStep::Rank& late = step_.ranks[ranks_[last]];
    match.last_worker = late.worker;
    ++late.last_count;
  }

  MatchedStep& step_;
  size_t group_;
  // These three are by member.
  std::vector<size_t> ranks_;
  std::vector<CollectiveList> lists_;
  std::vector<Pairing> pairings_;
  bool has_clocks_ = false;
  std::vector<const Call*> calls_;  // Of the collective at hand.
};

void AlignClocks(const ClockLinks& links,
                 std::vector<MatchedStep::Rank>& ranks) {
  std::vector<bool> is_placed(ranks.size());
  for (size_t first = 0; first < ranks.size(); ++first) {
    if (is_placed[first]) continue;
    is_placed[first] = true;
    std::vector<size_t> placed = {first};
    for (size_t i = 0; i < placed.size(); ++i) {
      const size_t from = placed[i];
      for (const auto [to, offset_ns] : links[from]) {
        if (is_placed[to]) continue;
        is_placed[to] = true;
        ranks[to].shift_ns = ranks[from].shift_ns - offset_ns;
        placed.push_back(to);
      }
    }
  }
}

}  // namespace

void CountGroupWorkers(std::span<const RankStep> ranks, GroupWorkers& most) {
  GroupWorkers counts;
  for (const RankStep& rank : ranks) {
    for (const CollectiveGroup& group : rank.collectives.groups)
      ++counts[group];
  }
  for (const auto& [group, count] : counts)
    most[group] = std::max(most[group], count);
}

MatchedStep MatchedStep::Of(std::span<const RankStep> ranks,
                            const GroupWorkers& expected) {
  MatchedStep step;
  absl::btree_map<CollectiveGroup, std::vector<Member>> groups;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto& [worker, figures, own] = ranks[i];
    step.ranks.push_back({worker, figures});
    std::vector<Member> members(own.groups.size(), {i});
    for (const Call& call : own.calls)
      members[call.group].calls.push_back(call);
    for (size_t j = 0; j < members.size(); ++j)
      groups[own.groups[j]].push_back(std::move(members[j]));
  }
  ClockLinks links(ranks.size());
  std::vector<size_t> cohort_sizes(ranks.size());
  for (auto& [group, members] : groups) {
    const size_t workers = members.size();
    for (const Member& member : members) {
      if (workers <= cohort_sizes[member.rank]) continue;
      cohort_sizes[member.rank] = workers;
      step.ranks[member.rank].cohort = HashMix(group.id, group.size);
    }
    step.groups.push_back({group, workers, ranks[members[0].rank].worker});
    const auto most = expected.find(group);
    GroupMatcher(std::move(members), step)
        .Match(most == expected.end() || workers >= most->second, links);
  }
  AlignClocks(links, step.ranks);
  return step;
}

}  // namespace stepscope
