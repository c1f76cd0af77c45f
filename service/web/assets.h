#ifndef STEPSCOPE_SERVICE_WEB_ASSETS_H_
#define STEPSCOPE_SERVICE_WEB_ASSETS_H_

#include <string_view>

#include "absl/types/span.h"

namespace stepscope {

struct WebAsset {
  std::string_view path;  // Such as "/index.html".
  std::string_view content_type;
  std::string_view bytes;
};

// The dashboard's files, which are built into the binary.
absl::Span<const WebAsset> WebAssets();

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_WEB_ASSETS_H_
