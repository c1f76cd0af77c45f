#include "core/import/stepstats/skim.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/import/digest.h"
#include "core/import/in_order_reader.h"
#include "core/import/tf_labels.h"
#include "core/import/wire_fields.h"
#include "core/model/op.h"

namespace stepscope::stepstats {
namespace {

using wire::Integer;
using wire::kAnySize;
using wire::Message;
using wire::ReadFields;
using wire::ReadSome;
using wire::Repeated;
using wire::String;
using wire::UnwantedBytes;
using wire::UnwantedInteger;

static_assert(InOrderReader::kSlackBytes >= Digest::kReadBytes + 12);

[[gnu::always_inline]] inline void SkimOutput(InOrderReader& reader,
                                              Digest& digest) {
  const char* const begin = reader.position();
  const char* stable_end = nullptr;
  const auto allocation = [&] {
    // Its sizes, and its allocator's name.
    ReadSome(reader, UnwantedInteger<1>(), UnwantedInteger<2>(),
             UnwantedBytes<3>());
    stable_end = reader.position();
    ReadFields(reader, UnwantedInteger<4, 1>(), UnwantedInteger<5, 1>(),
               UnwantedInteger<6, 7>());
  };
  std::string_view shape;
  ReadFields(reader, UnwantedInteger<1, 1>(), Message<3>([&] {
               ReadFields(reader, UnwantedInteger<1, 1>(), String<2>(shape),
                          Message<4>(allocation));
             }));
  digest.AddShort(
      {begin, stable_end != nullptr ? stable_end : reader.position()});
}

[[gnu::always_inline]] inline void SkimMemory(InOrderReader& reader,
                                              Digest& digest,
                                              AllocatorTracker& allocators) {
  const char* const begin = reader.position();
  std::string_view name;
  int64_t peak_bytes = 0;
  int64_t bytes_in_use = 0;
  ReadSome(reader, String<1>(name), UnwantedInteger<2>(),
           Integer<3, kAnySize>(peak_bytes));
  digest.AddShort({begin, reader.position()});
  ReadFields(reader, UnwantedInteger<4, 1>(), Integer<5>(bytes_in_use),
             Repeated<6>([&] {
               int64_t micros = 0;
               int64_t bytes = 0;
               ReadFields(reader, Integer<1, 8>(micros),
                          Integer<2, kAnySize>(bytes));
               allocators.AddChange(micros, bytes);
             }));
  if (reader.ok())
    allocators.Attribute(name, std::max(peak_bytes, bytes_in_use));
}

}  // namespace

std::optional<Skimmed> Skim(std::string_view part, std::string_view bytes,
                            AllocatorTracker& allocators) {
  if (!InOrderReader::CanRead(part, bytes)) return std::nullopt;
  InOrderReader reader(bytes);
  Digest digest;
  // Empty, but where a Digest may read.
  std::string_view name = bytes.substr(0, 0);
  std::string_view label = name;
  std::string_view memory_stats = name;
  int64_t start_micros = 0;
  int64_t duration_micros = 0;
  size_t memories = 0;
  ReadSome(reader, String<1>(name));
  digest.Add(name);
  ReadSome(reader, Integer<2, 8>(start_micros), UnwantedInteger<3, 1>(),
           UnwantedInteger<4, 1>(), Integer<5>(duration_micros),
           Repeated<6>([&] {
             ++memories;
             SkimMemory(reader, digest, allocators);
           }),
           Repeated<7>([&] { SkimOutput(reader, digest); }), String<8>(label));
  digest.Add(label);
  ReadFields(reader, UnwantedInteger<9, 8>(), UnwantedInteger<10>(),
             UnwantedBytes<11>(), String<12>(memory_stats),
             UnwantedInteger<13>(), UnwantedInteger<14>(),
             UnwantedInteger<15>(), UnwantedInteger<16>(),
             UnwantedInteger<17>());
  if (!reader.ok() || start_micros == 0 || duration_micros < 0 ||
      duration_micros > kPsPerDay / kPsPerUs || name == tf::kRecvTensor)
      [[unlikely]] {
    return std::nullopt;
  }
  if (!memory_stats.empty()) digest.AddShort(memory_stats);
  // The last terms tell which runs of bytes were which fields.
  return Skimmed{
      start_micros, duration_micros,
      digest.Finish() + 2 * memories + (memory_stats.empty() ? 0 : 1)};
}

}  // namespace stepscope::stepstats
