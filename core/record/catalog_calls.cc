// The part of CatalogBuilder that lists calls, and rolls them up past a limit.
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/bytes.h"
#include "core/base/fingerprint.h"
#include "core/base/hash.h"
#include "core/model/op_call.h"
#include "core/model/scope.h"
#include "core/record/catalog.h"
#include "core/record/catalog_builder.h"
#include "core/record/op_codec.h"

namespace stepscope {
namespace {

// A job whose batches vary brings new shapes to every place in every step. They
// are listed up to this many calls, and two for each place.
constexpr size_t kCallsForAnyShapes = 16'384;

std::string_view OtherOrEmpty(std::string_view text) {
  return text.empty() ? text : kOtherOps;
}

}  // namespace

uint64_t CatalogBuilder::SpelledCall::PlaceHash() const {
  return Fingerprint(op, scope, source, pass);
}

CallId CatalogBuilder::InternCall(SpelledCall call, Growth growth) {
  if (IsOtherOp(catalog_.op(call.op)))
    call.input_shapes = OtherOrEmpty(call.input_shapes);
  if (growth == Growth::kUnlimited) return FindOrAddCall(call, true);
  const size_t calls = catalog_.call_count();
  const size_t most = limits_.max_ops;
  const bool has_bytes = detail_bytes_ < limits_.max_detail_bytes;
  // The last fifth is for what rolls up.
  const bool has_room = has_bytes && calls < most - most / 5;
  const bool may_vary =
      calls < most / 2 && calls < kCallsForAnyShapes + 2 * places_.size();
  CallId id = FindOrAddCall(
      call, has_room && (may_vary || !places_.contains(call.PlaceHash())));
  if (id != kNoCall) return id;

  call.is_rolled_up = true;
  call.input_shapes = OtherOrEmpty(call.input_shapes);
  id = FindOrAddCall(call, has_room);
  if (id != kNoCall) return id;

  call.source = OtherOrEmpty(call.source);
  // Its op's name must not stand in for the scope that it loses.
  if (!call.scope.empty() && call.pass == Pass::kUnknown)
    call.pass = Pass::kOther;
  for (call.scope = FirstSegments(call.scope, kMaxScopeDepth);
       !call.scope.empty(); call.scope = ParentScope(call.scope)) {
    id = FindOrAddCall(call, has_bytes && calls < most &&
                                 scopes_.contains(HashBytes(call.scope)));
    if (id != kNoCall) return id;
  }
  // An op has only a few of these.
  return FindOrAddCall(call, true);
}

CallId CatalogBuilder::FindOrAddCall(const SpelledCall& call, bool may_add) {
  const uint64_t hash = Fingerprint(kCallEntry, call);
  if (const auto found = ids_.find(hash); found != ids_.end())
    return found->second;
  if (!may_add) return kNoCall;

  const CatalogCall added = {
      {InternText(call.scope, Growth::kUnlimited),
       InternText(call.source, Growth::kUnlimited),
       InternText(call.input_shapes, Growth::kUnlimited), call.pass},
      call.op,
      call.is_rolled_up};
  for (const uint32_t value :
       {uint32_t{kCallEntry}, added.op, added.scope, added.source,
        added.input_shapes, static_cast<uint32_t>(added.pass),
        static_cast<uint32_t>(added.is_rolled_up)}) {
    chunk_.Uint(value);
  }
  if (!scopes_.contains(HashBytes(call.scope))) {
    for (const std::string_view scope : ScopesDownTo(call.scope))
      scopes_.insert(HashBytes(scope));
  }
  places_.insert(call.PlaceHash());
  call_variants_.emplace_back();
  detail_bytes_ += sizeof(added);
  return ids_[hash] = catalog_.calls_.Append(added);
}

void CatalogBuilder::LoadCall(ByteReader& reader) {
  const auto text = [&] {
    return catalog_.text(reader.Below(catalog_.text_count()));
  };
  const SpelledCall call = {reader.Below(catalog_.op_count()),
                            text(),
                            text(),
                            text(),
                            static_cast<Pass>(reader.Below(kPasses)),
                            reader.Below(2) != 0};
  if (reader.ok()) FindOrAddCall(call, true);
}

uint32_t CatalogBuilder::InternText(std::string_view text, Growth growth) {
  if (text.empty()) return 0;
  const uint64_t hash = Fingerprint(kTextEntry, text);
  if (const auto found = ids_.find(hash); found != ids_.end())
    return found->second;
  // Threads may come and go without end, and must leave room for calls.
  if (growth == Growth::kWithinLimits &&
      (catalog_.text_count() > limits_.max_ops ||
       detail_bytes_ >= limits_.max_detail_bytes / 2)) {
    return 0;
  }
  chunk_.Uint(kTextEntry);
  chunk_.Text(text);
  detail_bytes_ += sizeof(std::string) + text.size();
  return ids_[hash] = catalog_.texts_.Append(std::string(text)) + 1;
}

}  // namespace stepscope
