#include "service/tables/streams.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/tables/sql.h"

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
  ByteWriter writer;
  writer.Uint(forgotten_below_);
  writer.Uint(spans_.size());
  uint64_t previous = 0;
  for (const Span& span : spans_) {
    writer.Uint(span.first - previous);
    writer.Uint(span.last - span.first);
    previous = span.last;
  }
  return writer.Finish();
}

absl::StatusOr<SequenceSet> SequenceSet::Decode(std::string_view block) {
  ByteReader reader(block);
  SequenceSet set;
  set.forgotten_below_ = reader.Uint();
  set.spans_.resize(reader.Count());
  uint64_t previous = 0;
  for (Span& span : set.spans_) {
    span.first = previous + reader.Uint();
    span.last = span.first + reader.Uint();
    const bool ascends = &span == set.spans_.data() || span.first > previous;
    if (!ascends || span.last < span.first) reader.Fail();
    previous = span.last;
  }
  RETURN_IF_ERROR(reader.Finish("a stream"));
  return set;
}

absl::StatusOr<SequenceSet> GetStream(Transaction& transaction,
                                      const StreamName& stream) {
  ASSIGN_OR_RETURN(
      const std::optional<std::string> block,
      QueryBytes(transaction,
                 "SELECT sequences FROM streams "
                 "WHERE model = $1 AND run = $2 AND worker = $3 AND id = $4",
                 {stream.model, stream.run, stream.worker, stream.id}));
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
  ASSIGN_OR_RETURN(
      const std::optional<int64_t> number,
      QueryInt(transaction, "SELECT number FROM batches WHERE writer = $1",
               {writer}));
  return number.value_or(0);
}

void PutLastBatch(Transaction& transaction, int64_t writer, int64_t number,
                  int64_t now_us) {
  transaction.Execute(
      "INSERT INTO batches VALUES ($1, $2, $3) ON CONFLICT (writer) DO UPDATE "
      "SET number = excluded.number, used_us = excluded.used_us",
      {writer, number, now_us});
}

}  // namespace stepscope
