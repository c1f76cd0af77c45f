#include "service/tables/dictionary.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/cost/graph.h"
#include "service/store/store.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {
namespace {

// The kinds of a graph's chunks are the numbers of GraphOrigin.
constexpr int64_t kCatalogChunk = 2;

}  // namespace

absl::Status Dictionary::CatchUp(Transaction& transaction, const RunRow& run) {
  if (chunks_ == run.chunks) return absl::OkStatus();
  // Not the query's error, so that one damaged run does not fail a shared
  // commit.
  absl::Status loaded;
  const auto load = [&](const SqlRow& row) {
    if (loaded.ok()) loaded = Load(row.Int(0), row.Bytes(1));
    ++chunks_;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      transaction.Query("SELECT kind, data FROM chunks WHERE run_id = $1 "
                        "AND number >= $2 AND number < $3 ORDER BY number",
                        {run.id, chunks_, run.chunks}, load));
  if (chunks_ != run.chunks) {
    return absl::DataLossError(
        "the store is damaged: part of a run's catalog is missing");
  }
  return loaded;
}

absl::Status Dictionary::Load(int64_t kind, std::string_view block) {
  if (kind == kCatalogChunk) return builder_.Load(block);
  ByteReader reader(block);
  auto nodes = std::make_shared<v1::GraphDef>();
  reader.Message(*nodes);
  if (kind < 0 || kind > kCatalogChunk) reader.Fail();
  RETURN_IF_ERROR(reader.Finish("a run's graph"));
  graph_ = graph_.With(static_cast<GraphOrigin>(kind), std::move(nodes));
  return absl::OkStatus();
}

void Dictionary::AddNodes(Transaction& transaction, RunRow& run,
                          GraphOrigin origin, const v1::GraphDef& nodes) {
  uint64_t cut = 0;
  auto missing = std::make_shared<v1::GraphDef>(
      graph_.Missing(origin, nodes, max_nodes_, cut));
  if (missing->node().empty()) return;
  Append(transaction, run, static_cast<int64_t>(origin), BlockOf(*missing));
  graph_ = graph_.With(origin, std::move(missing));
}

void Dictionary::SaveCatalog(Transaction& transaction, RunRow& run) {
  if (const std::optional<std::string> chunk = builder_.TakeChunk()) {
    Append(transaction, run, kCatalogChunk, *chunk);
  }
}

void Dictionary::Append(Transaction& transaction, RunRow& run, int64_t kind,
                        std::string_view block) {
  transaction.Execute("INSERT INTO chunks VALUES ($1, $2, $3, $4)",
                      {run.id, chunks_, kind, block});
  run.chunks = ++chunks_;
}

}  // namespace stepscope
