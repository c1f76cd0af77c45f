#include "core/analysis/collective_pairing.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/model/collective.h"

namespace stepscope {
namespace {

using Call = CollectiveList::Call;
using Pairing = CollectiveList::Pairing;

// What partners have in common.
std::pair<CollectiveKind, uint64_t> KeyOf(const Call& call, bool by_sequence) {
  if (by_sequence) return {call.kind, call.sequence};
  const bool may_differ = call.kind == CollectiveKind::kAllToAll ||
                          call.kind == CollectiveKind::kGather ||
                          call.kind == CollectiveKind::kScatter;
  return {call.kind, may_differ ? 0 : call.bytes};
}

// The calls of one key on both sides.
struct Run {
  bool is_even() const { return own.size() == other.size(); }
  bool ends_together() const { return EndsTogether(own[0].kind); }

  std::span<const Call> own;
  std::span<const Call> other;
};

// Needs a value. It is always one of them.
int64_t Middle(std::vector<int64_t> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Most collectives end on all ranks at once. So the right pairs are those whose
// ends differ alike, and that difference is the clocks'.
class Pairer {
 public:
  Pairer(std::span<const Call> own, std::span<const Call> other,
         bool by_sequence)
      : own_(own), other_(other) {
    const auto key_of = [=](const Call& call) {
      return KeyOf(call, by_sequence);
    };
    const auto take = [&](std::span<const Call>& calls) {
      size_t size = 1;
      while (size < calls.size() && key_of(calls[size]) == key_of(calls[0]))
        ++size;
      return std::exchange(calls, calls.subspan(size)).first(size);
    };
    while (!own.empty() && !other.empty()) {
      const auto order = key_of(own[0]) <=> key_of(other[0]);
      const Run run = {std::is_lteq(order) ? take(own) : own,
                       std::is_gteq(order) ? take(other) : other};
      if (std::is_eq(order)) runs_.push_back(run);
    }
  }

  Pairing Pair(bool by_sequence) && {
    Pairing pairing = {.partners = std::vector(own_.size(), Pairing::kNone)};
    bool all_are_even = true;
    for (const Run& run : runs_) {
      all_are_even &= run.is_even() || !run.ends_together();
      for (size_t i = 0; run.is_even() && i < run.own.size(); ++i)
        pairing.partners[IndexOf(run.own[i])] = &run.other[i] - other_.data();
    }
    pairing.offset_ns = Offset(pairing);
    if (by_sequence || (all_are_even && IsSettled(pairing))) return pairing;

    const std::optional<int64_t> best_ns = BestOffset(pairing.offset_ns);
    if (!best_ns) return pairing;
    Pairing nearest = pairing;
    for (const Run& run : runs_) {
      if (run.ends_together()) PairNearest(run, *best_ns, nearest.partners);
    }
    nearest.offset_ns = Offset(nearest);
    DropStrangers(nearest);
    if (best_ns != pairing.offset_ns || !all_are_even) return nearest;
    // Threads may run two at once, and then their ends come in any order.
    DropStrangers(pairing);
    return std::ranges::count(nearest.partners, Pairing::kNone) <
                   std::ranges::count(pairing.partners, Pairing::kNone)
               ? nearest
               : pairing;
  }

 private:
  size_t IndexOf(const Call& call) const { return &call - own_.data(); }

  // Of the pairs that end together.
  std::vector<int64_t> Measure(const Pairing& pairing,
                               const auto& measure) const {
    std::vector<int64_t> values;
    values.reserve(own_.size());
    for (size_t i = 0; i < own_.size(); ++i) {
      if (pairing.partners[i] != Pairing::kNone && EndsTogether(own_[i].kind))
        values.push_back(measure(own_[i], other_[pairing.partners[i]]));
    }
    return values;
  }

  std::optional<int64_t> Offset(const Pairing& pairing) const {
    std::vector<int64_t> offsets_ns = Measure(
        pairing,
        [](const Call& a, const Call& b) { return b.end_ns() - a.end_ns(); });
    if (offsets_ns.empty()) return std::nullopt;
    return Middle(std::move(offsets_ns));
  }

  static int64_t MissNs(const Call& own, const Call& other, int64_t offset_ns) {
    return std::abs(other.end_ns() - offset_ns - own.end_ns());
  }

  // Whether no search could do better: the ends agree well, or two pairs are
  // all there is, of which neither can outvote the other.
  bool IsSettled(const Pairing& pairing) const {
    constexpr int64_t kParts = 10;
    const std::vector<int64_t> margins_ns =
        Measure(pairing, [&](const Call& a, const Call& b) {
          return std::min(a.duration_ns, b.duration_ns) -
                 kParts * MissNs(a, b, *pairing.offset_ns);
        });
    return margins_ns.size() <= 2 || std::ranges::min(margins_ns) >= 0;
  }

  // Gives each of the other's calls to the own one that ends nearest. Of
  // several, that keeps the nearest.
  void PairNearest(const Run& run, int64_t offset_ns,
                   std::vector<uint32_t>& partners) const {
    std::fill_n(&partners[IndexOf(run.own[0])], run.own.size(), Pairing::kNone);
    size_t at = 0;
    for (const Call& call : run.other) {
      const auto miss_ns = [&](size_t i) {
        return MissNs(run.own[i], call, offset_ns);
      };
      while (at + 1 < run.own.size() && miss_ns(at + 1) <= miss_ns(at)) ++at;
      uint32_t& partner = partners[IndexOf(run.own[at])];
      if (partner == Pairing::kNone ||
          miss_ns(at) < MissNs(run.own[at], other_[partner], offset_ns))
        partner = &call - other_.data();
    }
  }

  // How unlikely the pairs are that this offset gives, in logarithms.
  double Cost(int64_t offset_ns, std::vector<uint32_t>& partners) const {
    constexpr double kPrecisionNs = 1000;
    constexpr double kRarityOfLoss = 4;
    double cost = 0;
    for (const Run& run : runs_) {
      if (!run.ends_together()) continue;
      PairNearest(run, offset_ns, partners);
      const int64_t span_ns =
          std::abs(run.own.back().end_ns() - run.own.front().start_ns);
      const double spacing_ns =
          static_cast<double>(span_ns) / static_cast<double>(run.own.size());
      for (const Call& call : run.own) {
        const uint32_t partner = partners[IndexOf(call)];
        cost += partner == Pairing::kNone
                    ? kRarityOfLoss + std::log1p(spacing_ns / kPrecisionNs)
                    : std::log1p(static_cast<double>(
                                     MissNs(call, other_[partner], offset_ns)) /
                                 kPrecisionNs);
      }
    }
    return cost;
  }

  // Tries what some calls of the longest run would give, were a few before them
  // lost on either side.
  std::optional<int64_t> BestOffset(std::optional<int64_t> by_order_ns) const {
    constexpr int64_t kMostLost = 8;
    // Another must be clearly better than what the order gives.
    constexpr double kTrustInOrder = 2;
    const auto longest =
        std::ranges::max_element(runs_, {}, [](const Run& run) {
          return run.ends_together() ? run.own.size() : 0;
        });
    if (longest == runs_.end() || !longest->ends_together())
      return std::nullopt;
    const auto& [own, other] = *longest;
    std::vector<uint32_t> partners(own_.size());
    std::optional<int64_t> best_ns = by_order_ns;
    double least =
        best_ns ? Cost(*best_ns, partners) - kTrustInOrder : HUGE_VAL;
    const int64_t reach =
        std::min(std::abs(std::ssize(own) - std::ssize(other)) + 1, kMostLost);
    for (const int64_t i :
         {int64_t{0}, std::ssize(other) / 2, std::ssize(other) - 1}) {
      for (int64_t j = std::max<int64_t>(i - reach, 0);
           j <= std::min(i + reach, std::ssize(own) - 1); ++j) {
        const int64_t offset_ns = other[i].end_ns() - own[j].end_ns();
        const double cost = Cost(offset_ns, partners);
        // Steps begin at about the same time.
        if (cost < least ||
            (cost == least && std::abs(offset_ns) < std::abs(*best_ns))) {
          least = cost;
          best_ns = offset_ns;
        }
      }
    }
    return best_ns;
  }

  // Parts the pairs that neither ended together nor ran at the same time.
  void DropStrangers(Pairing& pairing) const {
    constexpr int64_t kTimesUsualMiss = 8;
    constexpr int64_t kParts = 10;
    if (!pairing.offset_ns) return;
    const int64_t offset_ns = *pairing.offset_ns;
    const int64_t usual_ns =
        Middle(Measure(pairing, [&](const Call& a, const Call& b) {
          return MissNs(a, b, offset_ns);
        }));
    for (size_t i = 0; i < own_.size(); ++i) {
      if (pairing.partners[i] == Pairing::kNone || !EndsTogether(own_[i].kind))
        continue;
      const Call& a = own_[i];
      const Call& b = other_[pairing.partners[i]];
      const int64_t shared_ns = std::min(a.end_ns(), b.end_ns() - offset_ns) -
                                std::max(a.start_ns, b.start_ns - offset_ns);
      if (MissNs(a, b, offset_ns) > kTimesUsualMiss * usual_ns &&
          kParts * shared_ns <= std::min(a.duration_ns, b.duration_ns))
        pairing.partners[i] = Pairing::kNone;
    }
  }

  std::span<const Call> own_;
  std::span<const Call> other_;
  std::vector<Run> runs_;
};

}  // namespace

CollectiveList::CollectiveList(std::vector<Call> calls, bool by_sequence)
    : calls_(std::move(calls)), by_sequence_(by_sequence) {
  std::ranges::sort(calls_, {}, [=](const Call& call) {
    return std::pair(KeyOf(call, by_sequence), call.start_ns);
  });
}

Pairing CollectiveList::Pair(const CollectiveList& other) const {
  return Pairer(calls_, other.calls_, by_sequence_).Pair(by_sequence_);
}

}  // namespace stepscope
