// All that knows the blocks of format 1: their conversion to format 2.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/base/wide_int.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/tables/schema.h"

namespace stepscope {
namespace {

static_assert(kBlockFormat == 2, "This file must go on writing format 2");

// Small rows were values without tags. The n-th value of a layout becomes field
// n of its message in rows.proto. `*` marks a list or an optional value, whose
// count comes first, and a digit is a fixed count.
constexpr auto kLayouts = std::to_array<std::array<std::string_view, 2>>({
    {"run", "int int int int int int int activity newest int"},
    {"worker", "int activity int* newest label* key* key*"},
    {"activity", "int int int int int"},
    {"newest", "text int"},
    {"label", "text newest"},
    {"key", "int int* text int int"},
    {"sequences", "int span*"},
    {"span", "int int"},
    {"head", "key figures* timing*"},
    {"figures", "round round4 round int2 wide2 int* int"},
    {"timing", "int int* round int*"},
});

// In place of a layout, for a block that starts with a summary.
constexpr char kSummary[] = "summary";

// Reads a value of `type`, and writes it as protobuf's field `number`, or
// without a tag if that is 0.
void Transcode(std::string_view type, uint64_t number, ByteReader& from,
               ByteWriter& to) {
  const auto put_varint = [&](Int128 value) {
    to.Uint(number << 3);
    to.Uint(static_cast<uint64_t>(value));
  };
  if (type == "int") return put_varint(from.Uint());
  if (type == "round") return put_varint(from.Round());
  if (type == "wide") {
    const Int128 value = from.Round();
    put_varint(value);
    return put_varint(value >> 64);
  }
  if (number != 0) to.Uint(number << 3 | 2);
  if (type == "text") return to.Text(from.Text());

  ByteWriter message;
  number = 0;
  const auto* layout = std::ranges::find(
      kLayouts, type, [](const auto& entry) { return entry.front(); });
  for (std::string_view field : absl::StrSplit(layout->back(), ' ')) {
    size_t count = 1;
    if (const char mark = field.back(); !absl::ascii_islower(mark)) {
      count = mark == '*' ? from.Count() : mark - '0';
      field.remove_suffix(1);
    }
    for (++number; count > 0; --count) Transcode(field, number, from, message);
  }
  to.Text(message.view());
}

// Returns whether `block` was a sound one of format 1, whose checksum is not
// inverted as later ones are. Any other stays as it is, damaged or converted.
bool Convert(std::string& block, std::string_view layout) {
  const auto values = std::string_view(block).substr(0, block.size() - 4);
  const auto checksum = static_cast<uint32_t>(HashBytes(values));
  if (!block.ends_with({reinterpret_cast<const char*>(&checksum), 4}))
    return false;
  ByteWriter writer;
  // A summary now starts with a list, which is empty here.
  if (layout == kSummary) writer.Uint(0);
  writer.Raw(values);
  if (!layout.empty() && layout != kSummary) {
    const std::string labelled = writer.Finish();
    ByteReader reader(labelled);
    Transcode(layout, 0, reader, writer);
    if (!reader.Finish(layout).ok()) return false;
  }
  block = writer.Finish();
  return true;
}

// Any number that is unlikely to be a run's lock.
constexpr int64_t kConversionLock = 0x666f726d61742031;
// These bound a transaction, and so the server's memory and the database's log.
constexpr int64_t kBatchRows = 256;
constexpr size_t kBatchBytes = 1 << 20;
// More unreadable rows in a row than a few broken pages hold.
constexpr int64_t kMostFailures = 4096;

struct Table {
  const char* name;
  const char* key;
  std::vector<SqlValue> least_key;  // Below every row's.
  std::vector<const char*> blocks = {"data"};
  const char* layout = "";  // Of the first. Other blocks keep their values.
};

// A row's key and then its blocks. Its values point into `texts`.
struct Row {
  std::vector<SqlValue> values;
  std::deque<std::string> texts;
  bool changed = false;
};

// Converts up to `limit` rows, from the `offset`-th after the key of `last`.
absl::StatusOr<std::deque<Row>> ConvertBatch(Transaction& transaction,
                                             const Table& table,
                                             const Row& last, int64_t limit,
                                             int64_t offset) {
  const size_t keys = table.least_key.size();
  std::string key = "$1";
  for (size_t i = 2; i <= keys; ++i) absl::StrAppend(&key, ", $", i);
  const std::string select = absl::StrCat(
      "SELECT ", table.key, ", ", absl::StrJoin(table.blocks, ", "), " FROM ",
      table.name, " WHERE (", table.key, ") > (", key, ") ORDER BY ", table.key,
      " LIMIT $", keys + 1, " OFFSET $", keys + 2);
  std::vector<SqlValue> params(last.values.data(), last.values.data() + keys);
  params.insert(params.end(), {limit, offset});

  // A replica that has finished may rewrite rows, so none may be stale here.
  transaction.Lock(kConversionLock);
  std::deque<Row> rows;
  size_t bytes = 0;
  RETURN_IF_ERROR(
      transaction.Query(select.c_str(), params, [&](const SqlRow& stored) {
        if (bytes >= kBatchBytes) return absl::OkStatus();
        Row& row = rows.emplace_back();
        for (size_t i = 0; i < keys + table.blocks.size(); ++i) {
          if (i < keys && std::holds_alternative<int64_t>(table.least_key[i])) {
            row.values.emplace_back(stored.Int(i));
            continue;
          }
          std::string& text = row.texts.emplace_back(stored.Bytes(i));
          if (i >= keys)
            row.changed |= Convert(text, i == keys ? table.layout : "");
          row.values.emplace_back(text);
          bytes += text.size();
        }
        return absl::OkStatus();
      }));

  std::string update = absl::StrCat("UPDATE ", table.name, " SET");
  for (size_t i = 0; i < table.blocks.size(); ++i) {
    absl::StrAppend(&update, i == 0 ? " " : ", ", table.blocks[i], " = $",
                    keys + i + 1);
  }
  absl::StrAppend(&update, " WHERE (", table.key, ") = (", key, ")");
  for (const Row& row : rows) {
    if (row.changed) transaction.Execute(update.c_str(), row.values);
  }
  return rows;
}

// Returns whether it could read every row. Those on a broken page are passed
// over one by one, so that they cost only their own runs.
absl::StatusOr<bool> ConvertTable(Store& store, const Table& table) {
  Row last{.values = table.least_key};
  bool whole = true;
  for (int64_t limit = 1, failures = 0; failures < kMostFailures;) {
    const int64_t offset = std::max<int64_t>(failures - 1, 0);
    auto rows = WriteValue(store, ConvertBatch, table, last, limit, offset);
    if (absl::IsDataLoss(rows.status())) {
      // That mends a page which no run needs, such as one of an index.
      if (failures++ == 0) store.Repair([] { return true; }).IgnoreError();
      limit = 1;
      continue;
    }
    RETURN_IF_ERROR(rows.status());
    whole &= offset == 0;
    if (rows->empty()) return whole;
    last = std::move(rows->back());
    // Rows past kBatchBytes are read in vain, so ask for about as many as fit.
    limit = std::min(std::ssize(*rows) * 5 / 4 + 1, kBatchRows);
    failures = 0;
  }
  return false;
}

}  // namespace

absl::StatusOr<bool> ConvertFormat1(Store& store) {
  // Run ids start at 1, and no model's name is empty.
  const auto tables = std::to_array<Table>({
      {"runs", "id", {0}, {"state"}, "run"},
      {"workers", "run_id, name", {0, ""}, {"state"}, "worker"},
      {"streams",
       "model, run, worker, id",
       {"", "", "", ""},
       {"sequences"},
       "sequences"},
      {"records",
       "run_id, worker_id, serial, time_us",
       {0, 0, 0, 0},
       {"head", "events"},
       "head"},
      {"chunks", "run_id, number", {0, 0}},
      {"cost_graphs", "run_id, worker_id", {0, 0}},
      {"calculators",
       "run_id, worker_id, level, start_us",
       {0, 0, 0, 0},
       {"data"},
       kSummary},
      {"summaries",
       "run_id, level, start_us, worker_id",
       {0, 0, 0, 0},
       {"data"},
       kSummary},
      {"step_blocks", "run_id, minute_us, worker_id, serial", {0, 0, 0, 0}},
  });
  bool whole = true;
  for (const Table& table : tables) {
    ASSIGN_OR_RETURN(const bool converted, ConvertTable(store, table));
    whole &= converted;
  }
  return whole;
}

}  // namespace stepscope
