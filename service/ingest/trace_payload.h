// Unwraps the `trace` of a PushRequest.
#ifndef STEPSCOPE_SERVICE_INGEST_TRACE_PAYLOAD_H_
#define STEPSCOPE_SERVICE_INGEST_TRACE_PAYLOAD_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/import/formats/formats.h"
#include "service/base/options.h"
#include "service/ingest/allowance.h"

namespace stepscope {

// How much work a PushRequest is, as the bytes of an unpacked trace. It unpacks
// nothing, so compressed data can make it say too little.
size_t WorkBytes(std::string_view request);

struct TracePayload {
  TraceFormat format = TraceFormat::kXSpace;
  std::string bytes;  // Unpacked.
  int64_t input_wait_ps = 0;
};

// `parts` are the occurrences of the field.
absl::StatusOr<TracePayload> ReadTracePayload(
    std::span<const std::string_view> parts, const Options& options,
    const Allowance& allowance);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_TRACE_PAYLOAD_H_
