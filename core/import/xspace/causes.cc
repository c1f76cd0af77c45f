#include "core/import/xspace/causes.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/xspace/nesting.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

// A thread pool's links show who woke a thread. That is often the end of the
// step before, and not the step whose work the thread then does.
constexpr int64_t kThreadPoolLink = 15;

std::optional<Link> LinkOf(const Stats& stats, Stat type_stat, Stat id_stat) {
  const std::optional<int64_t> id = stats.Integer(id_stat);
  const int64_t type = stats.Integer(type_stat).value_or(0);
  if (!id || type == kThreadPoolLink) return std::nullopt;
  return Link{type, *id};
}

constexpr auto kByLinkAndTime = [](const auto& producer) {
  return std::pair(producer.link, producer.time_ps);
};

}  // namespace

std::optional<Link> ProducerLink(const Stats& stats) {
  return LinkOf(stats, Stat::kProducerType, Stat::kProducer);
}

std::optional<Link> ConsumerLink(const Stats& stats) {
  return LinkOf(stats, Stat::kConsumerType, Stat::kConsumer);
}

void Causes::AddProducer(Link link, uint32_t thread, absl::int128 time_ps) {
  producers_.push_back({link, time_ps, thread});
}

void Causes::AddConsumer(Link link, const ThreadRange& range) {
  Add(Kind::kConsumer, range, link);
}

void Causes::AddCall(const ThreadRange& range, bool is_eager) {
  Add(is_eager ? Kind::kEager : Kind::kFunction, range);
}

void Causes::AddPipelineFunction(const ThreadRange& range) {
  Add(Kind::kPipeline, range);
}

void Causes::Add(Kind kind, const ThreadRange& range, Link link) {
  if (range.thread >= threads_.size()) threads_.resize(range.thread + 1);
  threads_[range.thread].Add(range.start_ps, range.end_ps, regions_.size());
  regions_.push_back({.start_ps = range.start_ps, .kind = kind, .link = link});
}

void Causes::Finish() {
  std::ranges::sort(producers_, {}, kByLinkAndTime);
  for (Nesting& thread : threads_) {
    thread.Finish(
        [&](uint32_t id, uint32_t parent) { regions_[id].parent = parent; });
  }

  // A cause comes before its effect, so one pass in order of time finds all.
  std::vector<uint32_t> order(regions_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](uint32_t id) { return regions_[id].start_ps; });
  for (const uint32_t id : order) {
    Region& region = regions_[id];
    Cause& cause = region.cause;
    if (region.parent != kNoIndex) cause = regions_[region.parent].cause;
    if (region.kind == Kind::kConsumer) {
      cause = OfConsumer(region.link, region.start_ps).value_or(cause);
    } else if (region.kind == Kind::kPipeline) {
      cause.in_pipeline = true;
      cause.is_eager = false;
    } else {
      cause.is_eager = region.kind == Kind::kEager;
    }
    cause.in_runtime = true;
  }
}

Cause Causes::At(uint32_t thread, absl::int128 time_ps) const {
  if (thread >= threads_.size()) return {};
  const uint32_t region = threads_[thread].At(time_ps);
  return region == kNoIndex ? Cause() : regions_[region].cause;
}

std::optional<Cause> Causes::OfConsumer(Link link, absl::int128 time_ps) const {
  const auto after = std::ranges::upper_bound(
      producers_, std::pair(link, time_ps), {}, kByLinkAndTime);
  if (after == producers_.begin()) return std::nullopt;
  const Producer& producer = *std::prev(after);
  if (producer.link != link) return std::nullopt;
  Cause cause = At(producer.thread, producer.time_ps);
  cause.asked_ps = cause.asked_ps.value_or(producer.time_ps);
  return cause;
}

}  // namespace stepscope::xspace
