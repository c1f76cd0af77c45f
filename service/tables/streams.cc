#include "service/tables/streams.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/tables/rows.pb.h"

namespace stepscope {
namespace {

// As a stream's last use, it keeps the stream from ever being idle.
constexpr int64_t kUsedForEverUs = INT64_MAX;

}  // namespace

SequenceSet::State SequenceSet::StateOf(uint64_t sequence) const {
  const auto span = std::ranges::lower_bound(spans_, sequence, {}, &Span::last);
  if (span != spans_.end() && span->first <= sequence) return State::kCommitted;
  return sequence < forgotten_below_ ? State::kForgotten : State::kNew;
}

void SequenceSet::Insert(uint64_t sequence) {
  const auto next = std::ranges::lower_bound(spans_, sequence, {}, &Span::last);
  const bool joins_previous =
      next != spans_.begin() && std::prev(next)->last + 1 == sequence;
  const bool joins_next = next != spans_.end() && next->first - 1 == sequence;
  if (joins_previous) {
    std::prev(next)->last = joins_next ? next->last : sequence;
    if (joins_next) spans_.erase(next);
  } else if (joins_next) {
    next->first = sequence;
  } else {
    spans_.insert(next, {sequence, sequence});
  }
  if (spans_.size() > kMaxRanges) {
    forgotten_below_ = spans_.front().last + 1;
    spans_.erase(spans_.begin());
  }
}

std::string SequenceSet::Encode() const {
  rows::Sequences row;
  row.set_forgotten_below(forgotten_below_);
  uint64_t previous = 0;
  for (const Span& span : spans_) {
    rows::Sequences::Span& stored = *row.add_spans();
    stored.set_gap(span.first - std::exchange(previous, span.last));
    stored.set_length(span.last - span.first);
  }
  return BlockOf(row);
}

absl::StatusOr<SequenceSet> SequenceSet::Decode(std::string_view block) {
  rows::Sequences row;
  ByteReader reader(block);
  reader.Message(row);
  SequenceSet set;
  set.forgotten_below_ = row.forgotten_below();
  uint64_t previous = 0;
  for (const rows::Sequences::Span& stored : row.spans()) {
    const uint64_t first = previous + stored.gap();
    const bool ascends = set.spans_.empty() || first > previous;
    previous = first + stored.length();
    if (!ascends || previous < first) reader.Fail();
    set.spans_.push_back({first, previous});
  }
  RETURN_IF_ERROR(reader.Finish("a stream"));
  return set;
}

absl::StatusOr<SequenceSet> GetStream(Transaction& transaction,
                                      const StreamName& stream) {
  ASSIGN_OR_RETURN(
      const std::optional<std::string> block,
      QueryOne(transaction,
               "SELECT sequences FROM streams "
               "WHERE model = $1 AND run = $2 AND worker = $3 AND id = $4",
               {stream.model, stream.run, stream.worker, stream.id},
               FirstBytes));
  return block ? SequenceSet::Decode(*block) : SequenceSet();
}

void PutStream(Transaction& transaction, const StreamName& stream,
               const SequenceSet& sequences, int64_t now_us) {
  transaction.Execute(
      "INSERT INTO streams VALUES ($1, $2, $3, $4, $5, $6) "
      "ON CONFLICT (model, run, worker, id) DO UPDATE "
      "SET used_us = excluded.used_us, sequences = excluded.sequences",
      {stream.model, stream.run, stream.worker, stream.id,
       stream.id.starts_with("content:") ? kUsedForEverUs : now_us,
       sequences.Encode()});
}

void ForgetContent(Transaction& transaction, std::string_view model,
                   std::string_view run) {
  transaction.Execute(
      "DELETE FROM streams WHERE model = $1 AND run = $2 AND used_us = $3",
      {model, run, kUsedForEverUs});
}

absl::StatusOr<int64_t> GetLastBatch(Transaction& transaction, int64_t writer) {
  return QueryIntOrZero(
      transaction, "SELECT number FROM batches WHERE writer = $1", {writer});
}

void PutLastBatch(Transaction& transaction, int64_t writer, int64_t number,
                  int64_t now_us) {
  transaction.Execute(
      "INSERT INTO batches VALUES ($1, $2, $3) ON CONFLICT (writer) DO UPDATE "
      "SET number = excluded.number, used_us = excluded.used_us",
      {writer, number, now_us});
}

}  // namespace stepscope
