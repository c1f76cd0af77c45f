// The input's first part names a kind of stored block. The others are blocks
// without their formats and checksums, which are added here so that the
// decoders get them.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/tables/dictionary.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/step_blocks.h"
#include "service/tables/streams.h"
#include "service/tables/windows.h"
#include "service/tables/workers.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {
namespace {

// Answers every query with one row, and keeps the last block written.
class OneRowTable : public Transaction, private SqlRow {
 public:
  explicit OneRowTable(std::vector<SqlValue> row) : row_(std::move(row)) {}

  void Execute(const char* /*sql*/, Params params) override {
    for (const SqlValue& value : params) {
      const auto* bytes = std::get_if<std::string_view>(&value);
      if (bytes != nullptr && !bytes->empty()) written_ = *bytes;
    }
  }
  absl::Status Query(
      const char* /*sql*/, Params /*params*/,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override {
    return on_row(*this);
  }
  void Lock(int64_t /*key*/) override {}

  const std::string& written() const { return written_; }

 private:
  int64_t Int(int column) const override {
    return std::get<int64_t>(row_[column]);
  }
  std::string_view Bytes(int column) const override {
    return std::get<std::string_view>(row_[column]);
  }

  std::vector<SqlValue> row_;
  std::string written_;
};

using Rewritten = absl::StatusOr<std::string>;

// `rewrite` decodes a block and encodes it again. What it writes, it must read.
absl::Status CheckStable(
    std::string_view block,
    absl::FunctionRef<Rewritten(std::string_view)> rewrite) {
  ASSIGN_OR_RETURN(const std::string once, rewrite(block));
  CHECK(SameButForOrder(rewrite(once).value(), once));
  return absl::OkStatus();
}

Rewritten RewriteRun(std::string_view block) {
  OneRowTable table({1, "model", "run", block});
  ASSIGN_OR_RETURN(const auto run, FindRun(table, 1));
  PutRun(table, *run);
  return table.written();
}

Rewritten RewriteWorker(std::string_view block) {
  OneRowTable table({block});
  ASSIGN_OR_RETURN(const auto worker, FindWorker(table, 1, "worker"));
  PutWorker(table, 1, *worker);
  return table.written();
}

Rewritten RewriteCostGraph(std::string_view block) {
  OneRowTable table({1, 0, block});
  RETURN_IF_ERROR(
      ForEachCostGraph(table, 1, [&](int64_t, int64_t, std::string_view costs) {
        OfferCostGraph(table, 1, 1, {}, costs);
        return absl::OkStatus();
      }));
  return table.written();
}

Rewritten RewriteSummary(std::string_view block) {
  OneRowTable table({1, 0, block});
  RETURN_IF_ERROR(ForEachSummary(table, 1, {}, Window().span(),
                                 [&](Window window, StepSummary& summary) {
                                   PutSummary(table, 1, window, summary);
                                   summary.Merge(StepSummary(summary));
                                 }));
  return table.written();
}

Rewritten RewriteSteps(std::string_view block) {
  OneRowTable table({1, 0, 1, block});
  std::vector<StepEntry> entries;
  RETURN_IF_ERROR(
      ForEachStepIn(table, 1, {}, {}, [&](int64_t, const StepEntry& entry) {
        entries.push_back(entry);
        return absl::OkStatus();
      }));
  if (entries.empty()) return std::string(block);
  InsertStepBlock(table, 1, 1, 1, entries);
  return table.written();
}

Rewritten RewriteStream(std::string_view block) {
  ASSIGN_OR_RETURN(const SequenceSet stored, SequenceSet::Decode(block));
  SequenceSet grown = stored;
  for (const char byte : block.substr(0, 16)) {
    // The smallest wrap to the largest.
    const uint64_t sequence = uint64_t{static_cast<uint8_t>(byte)} - 2;
    if (grown.StateOf(sequence) != SequenceSet::State::kNew) continue;
    grown.Insert(sequence);
    CHECK(grown.StateOf(sequence) != SequenceSet::State::kNew);
  }
  CHECK_OK(SequenceSet::Decode(grown.Encode()).status());
  return stored.Encode();
}

absl::Status LoadChunks(int64_t kind, std::span<const std::string> chunks,
                        Aggregate& aggregate) {
  Dictionary dictionary({});
  for (const std::string& chunk : chunks) {
    OneRowTable table({kind, chunk});
    RETURN_IF_ERROR(
        dictionary.CatchUp(table, {.chunks = dictionary.chunks() + 1}));
  }
  aggregate.catalog = dictionary.Snapshot().catalog;
  aggregate.graph = dictionary.Snapshot().graph;
  return absl::OkStatus();
}

absl::Status LoadRecord(std::string_view head, std::string_view events,
                        Aggregate& aggregate) {
  OneRowTable table({1, 1, 0, head, events});
  RecordBatch batch(aggregate.stats, aggregate.catalog);
  return ForEachRecord(table, 1, {}, {}, Events::kRead,
                       [&](const Record& record, std::string_view block) {
                         RETURN_IF_ERROR(batch.Add(record, block));
                         StepRecord step;
                         if (!record.has_timeline || !record.figures)
                           return absl::OkStatus();
                         CHECK_OK(step.DecodeEvents(block, aggregate.catalog));
                         return CheckTimeline(step, aggregate.catalog);
                       });
}

// A record or a calculator comes before the chunks of its catalog.
absl::Status TestBlocks(std::string_view kind,
                        std::span<const std::string> blocks) {
  if (kind == "run") return CheckStable(blocks[0], RewriteRun);
  if (kind == "worker") return CheckStable(blocks[0], RewriteWorker);
  if (kind == "costs") return CheckStable(blocks[0], RewriteCostGraph);
  if (kind == "summary") return CheckStable(blocks[0], RewriteSummary);
  if (kind == "steps") return CheckStable(blocks[0], RewriteSteps);
  if (kind == "stream") return CheckStable(blocks[0], RewriteStream);

  constexpr int64_t kCatalogChunk = 2;
  Aggregate aggregate;
  if (kind == "graph") {
    RETURN_IF_ERROR(LoadChunks(0, blocks, aggregate));
  } else if (kind == "record" && blocks.size() > 1) {
    RETURN_IF_ERROR(LoadChunks(kCatalogChunk, blocks.subspan(2), aggregate));
    RETURN_IF_ERROR(LoadRecord(blocks[0], blocks[1], aggregate));
  } else if (kind == "calculator") {
    RETURN_IF_ERROR(LoadChunks(kCatalogChunk, blocks.subspan(1), aggregate));
    ASSIGN_OR_RETURN(aggregate.stats,
                     StatsCalculator::Decode(blocks[0], aggregate.catalog));
  } else {
    return absl::OkStatus();
  }
  CheckCalculator(aggregate);
  if (blocks[0].size() % 2 == 0) CheckViews(aggregate);
  return absl::OkStatus();
}

}  // namespace

void TestInput(std::string_view input) {
  const std::vector<std::string_view> parts = PartsOf(input);
  if (parts.size() < 2) return;
  std::vector<std::string> blocks;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    ByteWriter writer;
    writer.Raw(part);
    blocks.push_back(writer.Finish());
    blocks.back().shrink_to_fit();  // So that ASan sees its end.
  }
  const absl::Status status = TestBlocks(parts[0], blocks);
  CHECK(status.ok() || absl::IsDataLoss(status)) << status;
}

}  // namespace stepscope::fuzz
