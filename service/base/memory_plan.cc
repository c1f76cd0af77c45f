#include "service/base/memory_plan.h"

#include <algorithm>
#include <cstddef>

namespace stepscope {
namespace {

constexpr size_t kMiB = 1 << 20;

// In 64ths of what the server's own use leaves.
constexpr size_t kArriving = 3;
constexpr size_t kWaiting = 8;
constexpr size_t kDecoding = 5;
constexpr size_t kSmallQueries = 3;
constexpr size_t kLargeWork = 30;
constexpr size_t kRuns = 6;
constexpr size_t kMergedRuns = 3;
constexpr size_t kPages = 2;
constexpr size_t kGrpcReplies = 2;
constexpr size_t kHttp = 2;
constexpr size_t kWhole = 64;
static_assert(kArriving + kWaiting + kDecoding + kSmallQueries + kLargeWork +
                  kRuns + kMergedRuns + kPages + kGrpcReplies + kHttp ==
              kWhole);

}  // namespace

MemoryPlan::MemoryPlan(size_t limit_bytes, size_t threads)
    : limit_bytes(limit_bytes),
      own_bytes(std::min(limit_bytes / 8, 128 * kMiB)) {
  const auto share = [&](size_t parts, size_t least_bytes = 0) {
    return std::max(least_bytes, (limit_bytes - own_bytes) / kWhole * parts);
  };
  arriving_bytes = share(kArriving, 8 * kMiB);
  waiting_bytes = share(kWaiting);
  // The most is enough for 8 MiB of a real profile, all of it new.
  constexpr size_t kLeastDecodeBytes = 16 * kMiB;
  constexpr size_t kMostDecodeBytes = 32 * kMiB;
  const size_t decoding_bytes = share(kDecoding, 2 * kLeastDecodeBytes);
  decode_threads =
      std::clamp<size_t>(threads, 2, decoding_bytes / kLeastDecodeBytes);
  decode_thread_bytes =
      std::min(decoding_bytes / decode_threads, kMostDecodeBytes);
  small_query_bytes = share(kSmallQueries) / kSmallQueryThreads;
  // So that the least limit still takes a real model.
  large_work_bytes = share(kLargeWork, 64 * kMiB);
  runs_bytes = share(kRuns);
  merged_runs_bytes = share(kMergedRuns, 16 * kMiB);
  pages_bytes = share(kPages);
  grpc_replies_bytes = share(kGrpcReplies, 12 * kMiB);
  http_bytes = share(kHttp);
}

void MemoryPlan::Fit(CatalogLimits& limits) const {
  constexpr size_t kLeastBytes = 48 * kMiB;
  limits.max_text_bytes = std::max(kLeastBytes, limit_bytes / 8);
  limits.max_detail_bytes = std::max(kLeastBytes, limit_bytes / 16);
}

}  // namespace stepscope
