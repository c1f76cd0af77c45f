// Writes steps as Chrome trace JSON, in pieces; docs/steps.md describes it.
#ifndef STEPSCOPE_CORE_VIEWS_CHROME_JSON_H_
#define STEPSCOPE_CORE_VIEWS_CHROME_JSON_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/cost/graph.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"

namespace stepscope {

// Where in the file a piece starts.
struct ChromeCursor {
  uint32_t worker = 0;
  uint32_t item = 0;  // Among that worker's rows, events and arrows.
  // How many the workers before have.
  uint32_t processes = 0;
  uint32_t threads = 0;
};

// The file is the head, each worker's items, and then kChromeTail.
std::string ChromeHead(std::string_view model, std::string_view run,
                       std::optional<int64_t> step);
inline constexpr std::string_view kChromeTail = "\n]}\n";

// Appends items of `record`, which is the cursor's worker's, until `json` has
// `max_bytes`. After the last, the cursor is at the next worker. Its events are
// drawn from `start_ns` on.
absl::Status AppendChromeItems(std::string_view worker,
                               const StepRecord& record, const Catalog& catalog,
                               const Graph& graph, int64_t start_ns,
                               size_t max_bytes, ChromeCursor& cursor,
                               std::string& json);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_CHROME_JSON_H_
