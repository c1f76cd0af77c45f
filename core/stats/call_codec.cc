// The part of a stored calculator that holds its calls, in the notation of
// docs/storage.md. A model has ten times as many calls as ops, so each byte
// here counts. A call has an entry for each of its variants, by id, and one for
// all that are unlisted.
//
//   calls = unit:u listed:[entry] unlisted:[entry usage]    unit in picoseconds
//   entry = head:u       head >> 4 is the number of variants skipped, or for
//                        an unlisted entry the call's id
//           count:u      if head & 3 is 0; otherwise that many in each step
//           self_time:w  only in a call's first entry, as are the next two
//           nested:w     if head & 4
//           spread:w     if head & 8: the squares, less
//                        floor(self_time / steps) × self_time
//   w     = u            2^64 - 1 means that an r follows instead
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/id_map.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/stats/stats_calculator.h"

namespace stepscope {
namespace {

// The bits of an entry's head. The lowest two are its executions in each step,
// or 0 if a count follows.
constexpr uint64_t kPerStep = 3;
constexpr uint64_t kHasNested = 4;
constexpr uint64_t kHasSpread = 8;
constexpr int kGapShift = 4;

void WriteWide(Uint192 value, ByteWriter& writer) {
  writer.Uint(static_cast<uint64_t>(std::min<Uint192>(value, UINT64_MAX)));
  if (value >= UINT64_MAX) writer.RoundSquares(value);
}

Uint192 ReadWide(ByteReader& reader) {
  const uint64_t value = reader.Uint();
  return value < UINT64_MAX ? value : reader.RoundSquares();
}

// A call's times, in the unit.
struct Sums {
  uint64_t flags() const {
    return (nested != 0 ? kHasNested : 0) | (spread != 0 ? kHasSpread : 0);
  }

  Uint128 self = 0;
  Uint128 nested = 0;
  // Its squares beyond those of steps that are all alike: a far smaller number.
  // If a step's time was clamped, it wraps around, and back again when read.
  Uint192 spread = 0;
};

struct Scale {
  bool Divides(const CallStats& call) const {
    return call.time_ps % unit_ps == 0 && call.nested_ps % unit_ps == 0 &&
           call.squares >> 128 == 0 &&
           static_cast<Uint128>(call.squares) % (unit_ps * unit_ps) == 0;
  }
  Uint192 SquaresIfAlike(Uint128 self) const {
    return Uint192{self / steps} * self;
  }

  Sums Shrink(const CallStats& call) const {
    const Uint128 self =
        static_cast<Uint128>(call.time_ps - call.nested_ps) / unit_ps;
    const Uint192 squares =
        unit_ps == 1
            ? call.squares
            : Uint192{static_cast<Uint128>(call.squares) / (unit_ps * unit_ps)};
    return {self, static_cast<Uint128>(call.nested_ps) / unit_ps,
            squares - SquaresIfAlike(self)};
  }

  void Read(uint64_t head, ByteReader& reader, CallStats& call) const {
    const Uint192 self = ReadWide(reader);
    const Uint192 nested = (head & kHasNested) != 0 ? ReadWide(reader) : 0;
    const Uint192 spread = (head & kHasSpread) != 0 ? ReadWide(reader) : 0;
    // Far more than any run takes, and it leaves room to add.
    if ((self | nested) >> 96 != 0) return reader.Fail();
    call.nested_ps = static_cast<Int128>(nested * unit_ps);
    call.time_ps = static_cast<Int128>((self + nested) * unit_ps);
    call.squares = (SquaresIfAlike(static_cast<Uint128>(self)) + spread) *
                   unit_ps * unit_ps;
  }

  uint64_t steps = 1;
  uint64_t unit_ps = 1;
};

}  // namespace

void StatsCalculator::WriteCalls(const Catalog& catalog,
                                 ByteWriter& writer) const {
  if (calls_.size() == 0) return;
  Scale scale = {std::max<uint64_t>(summary_.traced_steps(), 1), kPsPerUs};
  for (const auto& [id, call] : calls_) {
    while (scale.unit_ps > 1 && !scale.Divides(call)) scale.unit_ps /= kPsPerNs;
  }
  writer.Uint(scale.unit_ps);

  IdMap<uint64_t> written;  // Executions, by call.
  const auto write = [&](uint64_t gap, CallId id, uint64_t count) {
    const bool is_first = written[id] == 0;
    written[id] += count;
    const Sums sums = is_first ? scale.Shrink(*calls_.Find(id)) : Sums();
    const uint64_t per_step =
        count % scale.steps == 0 && count / scale.steps <= kPerStep
            ? count / scale.steps
            : 0;
    writer.Uint(gap << kGapShift | sums.flags() | per_step);
    if (per_step == 0) writer.Uint(count);
    if (is_first) WriteWide(sums.self, writer);
    if (sums.nested != 0) WriteWide(sums.nested, writer);
    if (sums.spread != 0) WriteWide(sums.spread, writer);
  };

  std::vector<std::pair<VariantId, uint64_t>> listed;
  for (const auto& entry : variant_counts_) {
    if (catalog.variant(entry.first).call != kNoCall) listed.push_back(entry);
  }
  std::ranges::sort(listed);
  writer.Uint(listed.size());
  for (VariantId next = 0; const auto [id, count] : listed)
    write(id - std::exchange(next, id + 1), catalog.variant(id).call, count);

  writer.Uint(unlisted_by_call_.size());
  for (const auto& [id, usage] : unlisted_by_call_) {
    write(id, id, calls_.Find(id)->occurrences - written[id]);
    usage.Write(writer);
  }
}

void StatsCalculator::ReadCalls(const Catalog& catalog, ByteReader& reader) {
  if (reader.AtEnd()) return;
  const Scale scale = {std::max<uint64_t>(summary_.traced_steps(), 1),
                       reader.Below(kPsPerUs + 1)};
  // Gives the entry's executions, or 0 if it is damaged.
  const auto read = [&](uint64_t head, CallId id) -> uint64_t {
    const uint64_t count = (head & kPerStep) != 0
                               ? (head & kPerStep) * scale.steps
                               : reader.Uint();
    const OpStats* op = ops_.Find(catalog.call(id).op);
    CallStats& call = calls_[id];
    if (op == nullptr || count > op->occurrences() - call.occurrences) return 0;
    if (call.occurrences == 0) scale.Read(head, reader, call);
    call.occurrences += count;
    return count;
  };

  size_t size = reader.Count();
  calls_.Reserve(size);
  for (uint64_t next = 0; size > 0 && reader.ok(); --size) {
    const uint64_t head = reader.Uint();
    next += head >> kGapShift;
    if (next >= catalog.variant_count()) return reader.Fail();
    const auto id = static_cast<VariantId>(next++);
    const Variant& variant = catalog.variant(id);
    const uint64_t count =
        variant.call != kNoCall ? read(head, variant.call) : 0;
    if (count == 0) return reader.Fail();
    CountVariant(id, count, ops_[variant.op]);
  }

  for (size = reader.Count(); size > 0 && reader.ok(); --size) {
    const uint64_t head = reader.Uint();
    if (head >> kGapShift >= catalog.call_count()) return reader.Fail();
    const auto id = static_cast<CallId>(head >> kGapShift);
    if (unlisted_by_call_.Find(id) != nullptr || read(head, id) == 0)
      return reader.Fail();
    unlisted_by_call_[id] = Usage::Read(reader);
  }
}

}  // namespace stepscope
