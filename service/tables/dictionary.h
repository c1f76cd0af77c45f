// A run's catalog and graph: both only grow, and are stored as one numbered
// series of chunks.
#ifndef STEPSCOPE_SERVICE_TABLES_DICTIONARY_H_
#define STEPSCOPE_SERVICE_TABLES_DICTIONARY_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "core/cost/graph.h"
#include "core/record/catalog.h"
#include "core/record/catalog_builder.h"
#include "core/record/step_record.h"
#include "core/step/sites.h"
#include "service/store/store.h"
#include "service/tables/runs.h"

namespace stepscope {

// What a run's first `chunks` chunks say. Cheap to copy.
struct DictionarySnapshot {
  int64_t chunks = 0;
  Catalog catalog;
  Graph graph;
};

// Not thread-safe. After an error, or if the transaction that it wrote to does
// not commit, drop it.
class Dictionary {
 public:
  explicit Dictionary(CatalogLimits limits)
      : builder_(limits), max_nodes_(limits.max_ops) {}

  int64_t chunks() const { return chunks_; }
  DictionarySnapshot Snapshot() const {
    return {chunks_, builder_.catalog(), graph_};
  }
  size_t memory_bytes() const {
    return builder_.memory_bytes() + graph_.memory_bytes();
  }

  // Reads the chunks that `run` has and this lacks. DATA_LOSS unless the two
  // are then level, and so also if this is ahead.
  absl::Status CatchUp(Transaction& transaction, const RunRow& run);

  // These three are for the holder of the run's lock, once caught up.
  StepRecord Bind(const Sites& sites, StepRecord record) {
    return builder_.Bind(sites, std::move(record));
  }
  // Stores the nodes that the graph lacks.
  void AddNodes(Transaction& transaction, RunRow& run, GraphOrigin origin,
                const v1::GraphDef& nodes);
  // Stores what Bind added.
  void SaveCatalog(Transaction& transaction, RunRow& run);

 private:
  absl::Status Load(int64_t kind, std::string_view block);
  void Append(Transaction& transaction, RunRow& run, int64_t kind,
              std::string_view block);

  CatalogBuilder builder_;
  Graph graph_;
  size_t max_nodes_;
  int64_t chunks_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_DICTIONARY_H_
