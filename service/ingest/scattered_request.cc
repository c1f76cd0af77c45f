#include "service/ingest/scattered_request.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/import/piece_reader.h"
#include "core/import/wire_reader.h"

namespace stepscope {
namespace {

constexpr uint32_t kStepStats = BytesTag(6);

// Passes over the fields with tags from `first` up to but not including `end`.
void SkipFields(PieceReader& reader, uint32_t first, uint32_t end) {
  for (uint32_t tag = reader.Peek(); first <= tag && tag < end;
       tag = reader.Peek()) {
    PieceReader after = reader;
    const bool whole = WireTypeOf(tag) == WireType::kVarint
                           ? after.Varint() && after.Varint()
                           : WireTypeOf(tag) == WireType::kBytes &&
                                 after.Field(tag).has_value();
    if (!whole) return;
    reader = after;
  }
}

}  // namespace

std::optional<ScatteredRequest> ScatteredRequest::Split(Pieces pieces) {
  const PieceReader all(pieces);
  PieceReader reader = all;
  SkipFields(reader, VarintTag(1), VarintTag(6));
  const size_t head_bytes = all.size() - reader.size();
  const std::optional<PieceReader> payload = reader.Field(kStepStats);
  if (!payload) return std::nullopt;
  const PieceReader tail = reader;
  SkipFields(reader, BytesTag(11), VarintTag(13));  // The graph and the device.
  if (!reader.empty()) return std::nullopt;

  ScatteredRequest request;
  const auto append = [&](std::string_view piece) { request.rest += piece; };
  all.ForEachPiece(head_bytes, append);
  request.rest += {static_cast<char>(kStepStats), '\0'};
  tail.ForEachPiece(tail.size(), append);
  payload->ForEachPiece(payload->size(), [&](std::string_view piece) {
    request.step_stats.push_back(piece);
  });
  return request;
}

}  // namespace stepscope
