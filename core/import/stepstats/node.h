#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_NODE_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_NODE_H_

#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/model/op.h"

namespace stepscope::stepstats {

// A tensor, with the port at which other nodes take it.
struct Output {
  auto Fields() const { return std::tie(slot, shape); }

  int32_t slot = 0;
  Shape shape;
};

// What is used of a NodeExecStats. Strings are views of the input.
struct Node {
  // From the micros fields, unless `from_nanos`. Unchecked.
  absl::int128 start_ps = 0;
  absl::int128 duration_ps = 0;
  bool from_nanos = false;
  int64_t all_end_rel_micros = 0;

  std::string_view name;
  std::string_view label;
  uint32_t thread_id = 0;
  MemoryUse memory;
  std::vector<Output> outputs;
  std::vector<int64_t> allocated_bytes;  // For each output. Never negative.
  uint32_t negative_sizes = 0;           // How many of those were.
  int64_t requested_bytes = 0;           // Of the first output. Unchecked.
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_NODE_H_
