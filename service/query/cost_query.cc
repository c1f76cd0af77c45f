#include "service/query/cost_query.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/cost/graph.h"
#include "core/cost/op_performance.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "service/query/aggregate_reader.h"
#include "service/query/item_room.h"
#include "service/query/selection.h"
#include "service/query/table_pages.h"

namespace stepscope {
namespace {

struct Measured {
  int64_t time_us = 0;
  const RunRow* run = nullptr;
  v1::CostGraphDef costs;
  std::shared_ptr<const v1::DeviceProperties> device;
};

// Keeps a node only if none of its name is newer, so that a thousand workers or
// runs cost the memory of one.
class CostReader {
 public:
  explicit CostReader(Context& context) : context_(context) {}

  // Newest first.
  absl::StatusOr<std::vector<Measured>> Read(Transaction& transaction,
                                             const Selection& selection) && {
    std::vector<const SelectedRun*> runs;
    runs.reserve(selection.runs.size());
    for (const SelectedRun& run : selection.runs) runs.push_back(&run);
    std::ranges::stable_sort(runs, std::greater(), [](const SelectedRun* run) {
      return run->row.activity.last_push_us;
    });
    const Range range = selection.range.value_or(Range());
    for (const SelectedRun* run : runs) {
      RETURN_IF_ERROR(ForEachCostGraph(
          transaction, run->row.id,
          [&](int64_t worker_id, int64_t time_us, std::string_view bytes) {
            const WorkerRow* worker = run->FindWorker(worker_id);
            return worker != nullptr && range.Contains(time_us)
                       ? Add(*run, *worker, time_us, bytes)
                       : absl::OkStatus();
          }));
    }
    std::ranges::stable_sort(all_, std::greater(), &Measured::time_us);
    return std::move(all_);
  }

 private:
  absl::Status Add(const SelectedRun& run, const WorkerRow& worker,
                   int64_t time_us, std::string_view bytes) {
    v1::CostGraphDef costs;
    RETURN_IF_ERROR(ParseCostGraph(
        bytes, context_.options.import_limits.max_nesting, costs));
    Measured measured{.time_us = time_us,
                      .run = &run.row,
                      .device = ParseDevice(run.DeviceOf(worker))};
    for (const v1::CostGraphDef::Node& node : costs.node()) {
      const auto newest = newest_us_.find(node.name());
      if (newest == newest_us_.end() || newest->second < time_us)
        *measured.costs.add_node() = node;
    }
    if (measured.costs.node().empty()) return absl::OkStatus();
    for (const v1::CostGraphDef::Node& node : measured.costs.node())
      newest_us_[node.name()] = time_us;
    nodes_ += measured.costs.node_size();
    all_.push_back(std::move(measured));
    return room_.Reserve(nodes_);
  }

  static constexpr size_t kBytesPerNode = 1 << 10;

  Context& context_;
  ItemRoom room_{context_, kBytesPerNode};
  absl::flat_hash_map<std::string, int64_t> newest_us_;
  size_t nodes_ = 0;
  std::vector<Measured> all_;
};

absl::StatusOr<v1::GetOpPerformanceResponse> ReadPage(
    Context& context, const v1::GetOpPerformanceRequest& request,
    TableObserver* observer) {
  ASSIGN_OR_RETURN(
      const Page page,
      Page::Parse(request.page_size(), request.page_token(), observer));
  std::vector<Measured> all;
  Graph graph;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        ASSIGN_OR_RETURN(all, CostReader(context).Read(transaction, selection));
        if (all.empty()) return absl::OkStatus();
        const RunRow& run = *all.front().run;
        ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                         context.registry.DictionaryOf(transaction, run));
        graph = dictionary.graph;
        return absl::OkStatus();
      }));

  v1::GetOpPerformanceResponse response;
  Notes& notes = *response.mutable_notes();
  if (all.empty() || graph.empty()) {
    AddNote(v1::NOTE_CODE_NO_GRAPH, 1,
            all.empty()
                ? "No cost graph was pushed for this selection. TensorFlow "
                  "adds one to "
                  "RunMetadata when GraphOptions.build_cost_model is set."
                : "No graph was pushed for this run. Push one with --graph.",
            notes);
    return response;
  }
  std::vector<WorkerCosts> workers;
  workers.reserve(all.size());
  for (const Measured& measured : all)
    workers.push_back({&measured.costs, measured.device.get()});
  const OpPerformanceList list(graph, workers);
  if (list.broken_inputs() > 0) {
    AddNote(v1::NOTE_CODE_BROKEN_GRAPH, list.broken_inputs(),
            absl::StrCat(
                Counted(list.broken_inputs(), "input names", "inputs name"),
                " no node or no output, so its shape is unknown."),
            notes);
  }
  response.set_next_page_token(
      page.Append(list.size(), *response.mutable_op_performance(), notes,
                  [&](size_t index, v1::OpPerformance& entry) {
                    entry = list.Entry(index);
                  }));
  return response;
}

}  // namespace

absl::StatusOr<v1::GetOpPerformanceResponse> GetOpPerformance(
    Context& context, const v1::GetOpPerformanceRequest& request) {
  return AnswerInPages(
      context, request, &v1::GetOpPerformanceResponse::mutable_op_performance,
      [](const v1::OpPerformance& row) { return RowKey(row.node()); },
      [&](const v1::GetOpPerformanceRequest& page, TableObserver* observer) {
        return ReadPage(context, page, observer);
      });
}

}  // namespace stepscope
