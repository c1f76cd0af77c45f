#ifndef STEPSCOPE_SERVICE_INGEST_SCATTERED_REQUEST_H_
#define STEPSCOPE_SERVICE_INGEST_SCATTERED_REQUEST_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/import/piece_reader.h"

namespace stepscope {

// A PushRequest whose step_stats stay in the pieces that they arrived in.
struct ScatteredRequest {
  // Nothing unless the request is an ordinary one with step_stats, and not
  // compressed. It views `pieces`' bytes.
  static std::optional<ScatteredRequest> Split(Pieces pieces);

  // The request with its step_stats emptied.
  std::string rest;
  std::vector<std::string_view> step_stats;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_SCATTERED_REQUEST_H_
