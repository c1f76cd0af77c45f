// How --memory-limit is divided. Every buffer, cache and query takes its bound
// from here.
#ifndef STEPSCOPE_SERVICE_BASE_MEMORY_PLAN_H_
#define STEPSCOPE_SERVICE_BASE_MEMORY_PLAN_H_

#include <cstddef>

#include "core/record/catalog_builder.h"

namespace stepscope {

// The shares add up to the limit. Some have a least size, so under a limit of
// less than 512 MiB they add up to more.
struct MemoryPlan {
  // Each has a store reader too, which leaves two for ingest and upkeep.
  static constexpr size_t kSmallQueryThreads = 3;
  static constexpr size_t kLargeQueryThreads = 3;

  // `threads` is --threads.
  MemoryPlan(size_t limit_bytes, size_t threads);

  // Bounds what one run keeps, which is for good and so is no share.
  void Fit(CatalogLimits& limits) const;

  size_t limit_bytes;
  size_t own_bytes;       // The program, folding, and the store's connections.
  size_t arriving_bytes;  // Requests on their way in from a socket.
  size_t waiting_bytes;   // Requests that wait to be decoded or committed.
  size_t decode_threads;
  size_t decode_thread_bytes;  // For each.
  size_t small_query_bytes;    // For each thread.
  size_t large_work_bytes;     // Large requests and queries: see LargeWork.
  size_t runs_bytes;           // The registry.
  size_t merged_runs_bytes;    // Totals of many runs.
  size_t pages_bytes;          // Tables that are kept between their pages.
  size_t grpc_replies_bytes;   // That their clients have not taken.
  size_t http_bytes;           // The same, and requests' bodies.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_MEMORY_PLAN_H_
