// The input's first part names a kind of stored block. The others are blocks
// without their formats and checksums, which are added here so that the
// decoders get them.

#include <cstdint>
#include <map>
#include <optional>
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
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/tables/collectives.h"
#include "service/tables/dictionary.h"
#include "service/tables/kept_steps.h"
#include "service/tables/kept_traces.h"
#include "service/tables/last_words.h"
#include "service/tables/op_times.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/schema.h"
#include "service/tables/step_blocks.h"
#include "service/tables/streams.h"
#include "service/tables/windows.h"
#include "service/tables/workers.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {
namespace {

// Answers the first query of `table`, or of any, with one row, and keeps the
// last block written.
class OneRowTable : public Transaction, private SqlRow {
 public:
  explicit OneRowTable(std::vector<SqlValue> row, std::string_view table = "")
      : row_(std::move(row)), from_(absl::StrCat("FROM ", table)) {}

  void Execute(const char* /*sql*/, Params params) override {
    for (const SqlValue& value : params) {
      const auto* bytes = std::get_if<std::string_view>(&value);
      if (bytes != nullptr && !bytes->empty()) written_ = *bytes;
    }
  }
  absl::Status Query(
      const char* sql, Params /*params*/,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override {
    if (!absl::StrContains(sql, from_) || std::exchange(answered_, true))
      return absl::OkStatus();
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
  std::string from_;
  bool answered_ = false;
  std::string written_;
};

class OneRowStore : public Store {
 public:
  explicit OneRowStore(OneRowTable& table) : table_(table) {}

  absl::Status Read(Body body) override { return body(table_); }
  absl::Status Write(Body body) override { return body(table_); }
  bool exclusive() const override { return true; }
  std::string Describe() const override { return "one row"; }

 private:
  OneRowTable& table_;
};

// A block without its format and checksum.
std::string_view ValuesOf(std::string_view block) {
  return block.substr(1, block.size() - 1 - sizeof(uint32_t));
}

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

Rewritten RewriteKeptTraces(std::string_view block) {
  OneRowTable table({0, block});
  std::vector<KeptTrace> traces;
  RETURN_IF_ERROR(ForEachKeptTrace(table, 1, 1, {}, [&](const KeptTrace& each) {
    traces.push_back(each);
    return absl::OkStatus();
  }));
  if (traces.empty()) return std::string(block);
  PutKeptTraces(table, 1, 1, traces);
  return table.written();
}

Rewritten RewriteLastWords(std::string_view block) {
  OneRowTable table({1, 1, 0, block});
  RETURN_IF_ERROR(ForEachLastWords(
      table, 1, 1, 1,
      [&](const LastWordsOwner& owner, LastWords kind, std::string_view words) {
        PutLastWords(table, owner, kind, 1, words);
        return absl::OkStatus();
      }));
  return table.written();
}

// A damaged list starts afresh, so none is refused. Each fold chooses anew.
absl::Status CheckKeptSteps(std::string block) {
  RunRow run;
  run.activity.traced_steps = 1;
  for (const uint64_t bytes : {1 << 20, 100}) {
    OneRowTable table({block}, "kept_step_lists");
    KeptStepList::Read(table, run, {.bytes = bytes}).value().Write(table);
    block = table.written();
  }
  return absl::OkStatus();
}

// `calls` is a block within the row's, with a checksum of its own.
absl::Status CheckCollectivesRow(std::string_view figures,
                                 std::string_view calls) {
  ByteWriter writer;
  writer.Raw(ValuesOf(figures));
  writer.Text(calls);
  const std::string block = writer.Finish();
  OneRowTable table({1, 1, 1, 0, block});
  ASSIGN_OR_RETURN(const std::vector<CollectivesRow> rows,
                   ReadCollectivesOfStep(table, 1, 1, {}, 1));
  CheckCollectives(rows.at(0).figures, rows.at(0).collectives);
  return absl::OkStatus();
}

absl::Status CheckOpTimes(std::string_view block, const Catalog& catalog) {
  return CheckStable(block, [&](std::string_view times) -> Rewritten {
    StepRecord step;
    RETURN_IF_ERROR(
        DecodeOpTimes(times, catalog, step, kLimits.max_step_events));
    return EncodeOpTimes(step, catalog);
  });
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

// Converts `values`, a row of `name` in format 1, and reads the result.
absl::Status CheckConversion(std::string_view name, std::string_view values) {
  const auto checksum = static_cast<uint32_t>(HashBytes(values));
  const std::string old = absl::StrCat(
      values, std::string_view(reinterpret_cast<const char*>(&checksum),
                               sizeof(checksum)));
  const std::map<std::string_view, std::vector<SqlValue>> rows = {
      {"runs", {1, old}},
      {"workers", {1, "worker", old}},
      {"streams", {"model", "run", "worker", "id", old}},
      {"records", {1, 1, 1, 1, old, ""}}};
  if (!rows.contains(name)) return absl::OkStatus();
  OneRowTable table(rows.at(name), name);
  OneRowStore store(table);
  CHECK(ConvertFormat1(store).value());
  if (table.written().empty()) return absl::OkStatus();
  if (name == "runs") return CheckStable(table.written(), RewriteRun);
  if (name == "workers") return CheckStable(table.written(), RewriteWorker);
  if (name == "streams") return CheckStable(table.written(), RewriteStream);
  Aggregate aggregate;
  return LoadRecord(table.written(), "", aggregate);
}

// A record, op times or a calculator comes before the chunks of its catalog.
absl::Status TestBlocks(std::string_view kind,
                        std::span<const std::string> blocks) {
  if (kind == "run") return CheckStable(blocks[0], RewriteRun);
  if (kind == "worker") return CheckStable(blocks[0], RewriteWorker);
  if (kind == "costs") return CheckStable(blocks[0], RewriteCostGraph);
  if (kind == "summary") return CheckStable(blocks[0], RewriteSummary);
  if (kind == "steps") return CheckStable(blocks[0], RewriteSteps);
  if (kind == "stream") return CheckStable(blocks[0], RewriteStream);
  if (kind == "traces") return CheckStable(blocks[0], RewriteKeptTraces);
  if (kind == "words") return CheckStable(blocks[0], RewriteLastWords);
  if (kind == "kept") return CheckKeptSteps(blocks[0]);
  if (kind == "collectives" && blocks.size() > 1)
    return CheckCollectivesRow(blocks[0], blocks[1]);
  if (absl::ConsumePrefix(&kind, "old "))
    return CheckConversion(kind, ValuesOf(blocks[0]));

  constexpr int64_t kCatalogChunk = 2;
  Aggregate aggregate;
  if (kind == "graph") {
    RETURN_IF_ERROR(LoadChunks(0, blocks, aggregate));
  } else if (kind == "record" && blocks.size() > 1) {
    RETURN_IF_ERROR(LoadChunks(kCatalogChunk, blocks.subspan(2), aggregate));
    RETURN_IF_ERROR(LoadRecord(blocks[0], blocks[1], aggregate));
  } else if (kind == "times") {
    RETURN_IF_ERROR(LoadChunks(kCatalogChunk, blocks.subspan(1), aggregate));
    return CheckOpTimes(blocks[0], aggregate.catalog);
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
