#include "core/analysis/peers.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/model/peer_group.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

// How many groups have a worker's ops read. The others stay as their hashes
// made them.
constexpr size_t kMostExamined = 16;
// Ops that take less of a worker's time, such as logging, do not set it apart.
constexpr double kNegligibleShare = 0.02;
// A worker with extra work still shares this many of its ops with its peers.
constexpr double kLeastSharedOps = 2.0 / 3;
// Unless it alone differs from this many.
constexpr size_t kLeastClearMajority = 3;

struct OpSet {
  static OpSet Of(const Aggregate& aggregate) {
    OpSet set;
    for (const auto& [id, stats] : aggregate.stats.ops()) {
      const Op& op = aggregate.catalog.op(id);
      if (!InTables(op.shown_in)) continue;
      double& self_ps = set.self_ps[aggregate.catalog.name_group(id)];
      if (op.kind != OpKind::kCommunication) {
        self_ps += static_cast<double>(stats.self_time_ps());
      } else if (IsPointToPoint(op)) {
        set.point_to_point.insert(aggregate.catalog.name_group(id));
      }
    }
    return set;
  }

  // Outside communication, by name group.
  absl::flat_hash_map<OpId, double> self_ps;
  absl::btree_set<OpId> point_to_point;
};

// The shares of one set's ops, and of their time, that another has too.
struct Shared {
  static Shared Of(const OpSet& set, const OpSet& other) {
    double total_ps = 0;
    double shared_ps = 0;
    double shared_ops = 0;
    for (const auto& [op, self_ps] : set.self_ps) {
      total_ps += self_ps;
      if (!other.self_ps.contains(op)) continue;
      shared_ps += self_ps;
      ++shared_ops;
    }
    if (total_ps == 0) return {};
    return {shared_ops / static_cast<double>(set.self_ps.size()),
            shared_ps / total_ps};
  }
  bool all_time() const { return time >= 1 - kNegligibleShare; }

  double ops = 0;
  double time = 0;
};

struct Candidate {
  PeerGroup workers;
  OpSet ops;
};

// Whether `guest` does all that `host` does, and sends to no one else.
bool Extends(const Candidate& guest, const Candidate& host) {
  return Shared::Of(host.ops, guest.ops).all_time() &&
         guest.ops.point_to_point == host.ops.point_to_point;
}

bool Joins(const Candidate& guest, const Candidate& host) {
  const Shared shared = Shared::Of(guest.ops, host.ops);
  if (shared.all_time()) return Shared::Of(host.ops, guest.ops).all_time();
  if (!Extends(guest, host)) return false;
  const size_t guests = guest.workers.size();
  const size_t hosts = host.workers.size();
  if (guests == 1 && hosts >= kLeastClearMajority) return true;
  // Two workers that send to each other are likely the stages of a pipeline.
  if (hosts == 1 && !guest.ops.point_to_point.empty()) return false;
  // Extra work that many have is a role.
  const bool is_rare = guests == 1 || 4 * guests <= hosts;
  return is_rare && shared.ops >= kLeastSharedOps;
}

bool LacksPeerGroup(const WorkerSteps& worker) {
  return !worker.Label(kPeerGroupLabel);
}

absl::StatusOr<Peers> MergeSimilar(std::span<const WorkerSteps> workers,
                                   std::vector<PeerGroup> groups,
                                   AggregateOfWorkers aggregate_of) {
  std::vector<Candidate> candidates;
  for (PeerGroup& group : groups) {
    ASSIGN_OR_RETURN(const Aggregate aggregate,
                     aggregate_of(std::span(group).first(1)));
    candidates.push_back({std::move(group), OpSet::Of(aggregate)});
  }
  // Hosts before their guests.
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(-std::ssize(candidate.workers),
                     candidate.ops.self_ps.size());
  });
  const auto lacks_peer_group = [&](size_t worker) {
    return LacksPeerGroup(workers[worker]);
  };
  const bool has_stages =
      std::ranges::any_of(candidates, [&](const Candidate& candidate) {
        return candidate.ops.point_to_point != candidates[0].ops.point_to_point;
      });
  std::vector<Candidate> hosts;
  absl::btree_map<std::pair<size_t, std::vector<OpId>>, PeerGroup> stages;
  for (Candidate& guest : candidates) {
    const auto host = std::ranges::find_if(
        hosts, [&](const Candidate& other) { return Joins(guest, other); });
    if (const auto& ops = guest.ops.point_to_point;
        has_stages && !ops.empty()) {
      PeerGroup& stage = stages[{static_cast<size_t>(host - hosts.begin()),
                                 std::vector(ops.begin(), ops.end())}];
      std::ranges::copy_if(guest.workers, std::back_inserter(stage),
                           lacks_peer_group);
    }
    if (host == hosts.end()) {
      hosts.push_back(std::move(guest));
    } else {
      host->workers.insert(host->workers.end(), guest.workers.begin(),
                           guest.workers.end());
    }
  }
  Peers peers;
  for (auto& [key, stage] : stages) {
    if (!stage.empty()) peers.roles.push_back(std::move(stage));
  }
  for (const Candidate& group : hosts) {
    peers.groups.push_back(group.workers);
    // A lone worker is reported as having no peers.
    if (group.workers.size() > 1 &&
        std::ranges::any_of(hosts, [&](const Candidate& other) {
          return &other != &group && Extends(group, other);
        })) {
      peers.with_extra_work +=
          std::ranges::count_if(group.workers, lacks_peer_group);
    }
  }
  return peers;
}

}  // namespace

std::vector<PeerGroup> PeersByLabel(std::span<const WorkerSteps> workers,
                                    std::string_view key) {
  std::vector<PeerGroup> groups;
  absl::btree_map<std::pair<std::string_view, bool>, PeerGroup> labelled;
  for (size_t i = 0; i < workers.size(); ++i) {
    const WorkerSteps& worker = workers[i];
    if (!worker.is_comparable()) continue;
    if (const std::optional<std::string_view> value = worker.Label(key)) {
      labelled[{*value, worker.is_traced()}].push_back(i);
    } else {
      groups.push_back({i});
    }
  }
  for (auto& [value, group] : labelled) groups.push_back(std::move(group));
  return groups;
}

absl::StatusOr<Peers> InferPeers(std::span<const WorkerSteps> workers,
                                 AggregateOfWorkers aggregate_of) {
  PeerGroup untraced;
  absl::btree_map<uint64_t, PeerGroup> by_hash;
  for (size_t i = 0; i < workers.size(); ++i) {
    const WorkerSteps& worker = workers[i];
    if (!worker.is_comparable()) continue;
    (worker.is_traced() ? by_hash[worker.summary.op_set_hash] : untraced)
        .push_back(i);
  }
  std::vector<PeerGroup> groups;
  for (auto& [hash, group] : by_hash) groups.push_back(std::move(group));

  Peers peers;
  if (groups.size() > 1) {
    // The largest are the likely hosts, and the slowest the likely stragglers.
    std::ranges::stable_sort(groups, {}, [&](const PeerGroup& group) {
      return std::pair(-std::ssize(group), -workers[group[0]].time_ps().mean());
    });
    const auto end = groups.begin() + std::min(groups.size(), kMostExamined);
    ASSIGN_OR_RETURN(
        peers, MergeSimilar(workers, {groups.begin(), end}, aggregate_of));
    groups.erase(groups.begin(), end);
  }
  std::ranges::move(groups, std::back_inserter(peers.groups));
  if (!untraced.empty()) peers.groups.push_back(std::move(untraced));
  for (PeerGroup& role : PeersByLabel(workers, kPeerGroupLabel)) {
    if (!LacksPeerGroup(workers[role[0]]))
      peers.roles.push_back(std::move(role));
  }
  return peers;
}

bool IsPointToPoint(const Op& op) {
  return InTables(op.shown_in) && op.kind == OpKind::kCommunication &&
         (absl::StrContainsIgnoreCase(op.name, "send") ||
          absl::StrContainsIgnoreCase(op.name, "recv"));
}

bool SendsOrReceives(const Aggregate& aggregate) {
  return std::ranges::any_of(aggregate.stats.ops(), [&](const auto& op) {
    return IsPointToPoint(aggregate.catalog.op(op.first));
  });
}

std::string_view LabelThatParts(std::span<const WorkerSteps> workers,
                                size_t index, double least_us) {
  std::string_view best;
  size_t most_sharing = 1;
  for (const auto& [key, value] : workers[index].labels) {
    size_t sharing = 0;
    bool parts = true;
    for (const WorkerSteps& other : workers) {
      if (!other.is_comparable() || other.Label(key) != value) continue;
      ++sharing;
      parts &= PsToUs(other.time_ps().mean()) >= least_us;
    }
    // A machine's name may part it too, but fewer share that than a role's.
    if (parts && sharing > most_sharing) {
      best = key;
      most_sharing = sharing;
    }
  }
  return best;
}

}  // namespace stepscope
