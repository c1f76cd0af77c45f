#include "core/record/step_record.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/record/sample_codec.h"

namespace stepscope {

int64_t StepFigures::idle_ps() const {
  Int128 idle_ps = Int128{duration_ps} - unknown_ps;
  for (const int64_t part_ps : busy_ps) idle_ps -= part_ps;
  return static_cast<int64_t>(idle_ps);
}

void StepRecord::WriteDetails(ByteWriter& writer) const {
  writer.Uint(allocator_peaks.size());
  for (const AllocatorPeak& peak : allocator_peaks) {
    writer.Uint(peak.allocator);
    writer.Int(peak.bytes);
  }
  writer.Uint(unlisted.size());
  for (const Variant& variant : unlisted)
    Catalog::WriteVariant(variant, writer);
  writer.Uint(unit_ps);
}

void StepRecord::ReadDetails(ByteReader& reader, const Catalog& catalog) {
  allocator_peaks.resize(reader.Count());
  for (AllocatorPeak& peak : allocator_peaks) {
    peak = {reader.Below(catalog.op_count()), reader.Int()};
  }
  unlisted.resize(reader.Count());
  for (Variant& variant : unlisted) variant = catalog.ReadVariant(reader);
  unit_ps = reader.Below(kPsPerUs + 1);
}

std::string StepRecord::EncodeEvents() const {
  ByteWriter writer;
  WriteAnomalies(anomalies, writer);
  WriteDetails(writer);
  writer.Uint(samples.size());
  writer.Text(EncodeSamples(samples, unit_ps));
  writer.Uint(layout.lanes.size());
  for (const Layout::Lane& lane : layout.lanes) {
    writer.Uint(static_cast<uint64_t>(lane.side) << 1 | (lane.nests ? 1 : 0));
    writer.Uint(lane.device);
    writer.Uint(lane.name);
  }
  writer.Text(layout.placements);
  writer.Text(layout.collectives);
  return writer.Finish();
}

absl::Status StepRecord::DecodeEvents(std::string_view block,
                                      const Catalog& catalog) {
  ByteReader reader(block);
  anomalies = ReadAnomalies(reader);
  ReadDetails(reader, catalog);
  samples.resize(reader.Count());
  if (!DecodeSamples(reader.Text(), catalog.variant_count(), *this))
    reader.Fail();
  // One from format 1 ends here.
  const bool has_layout = !reader.AtEnd();
  layout.lanes.resize(has_layout ? reader.Count() : 0);
  for (Layout::Lane& lane : layout.lanes) {
    const uint32_t kind = reader.Below(4);
    lane = {static_cast<Side>(kind >> 1), (kind & 1) != 0,
            reader.Below(catalog.text_count()),
            reader.Below(catalog.text_count())};
  }
  layout.placements = has_layout ? reader.Text() : "";
  layout.collectives = reader.AtEnd() ? "" : reader.Text();
  return reader.Finish("a step's events");
}

void WriteAnomalies(const Anomalies& anomalies, ByteWriter& writer) {
  size_t size = anomalies.counts.size();
  while (size > 0 && anomalies.counts[size - 1] == 0) --size;
  writer.Uint(size);
  for (size_t i = 0; i < size; ++i) writer.Uint(anomalies.counts[i]);
}

Anomalies ReadAnomalies(ByteReader& reader) {
  Anomalies anomalies;
  const size_t size = reader.Below(kAnomalies + 1);
  for (size_t i = 0; i < size; ++i) anomalies.counts[i] = reader.Uint();
  return anomalies;
}

}  // namespace stepscope
