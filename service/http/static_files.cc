#include "service/http/static_files.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/hash.h"

namespace stepscope {
namespace {

// Nothing inline and nothing from elsewhere, so a name can never run as code.
constexpr char kPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

}  // namespace

StaticFiles::StaticFiles() {
  for (const WebAsset& asset : WebAssets()) {
    // Weak, since the bytes may or may not be sent compressed.
    const File file{
        asset, absl::StrCat("W/\"", absl::Hex(HashBytes(asset.bytes)), "\"")};
    files_[asset.path] = file;
    if (asset.path == "/index.html") files_["/"] = file;
  }
}

HttpResponse StaticFiles::Serve(const HttpRequest& request) const {
  const File& file = files_.at(request.path);
  HttpResponse response{.content_type = std::string(file.asset.content_type),
                        .headers = {{"Content-Security-Policy", kPolicy},
                                    {"Referrer-Policy", "same-origin"},
                                    {"Cache-Control", "no-cache"},
                                    {"ETag", file.tag}}};
  if (absl::StrContains(request.Header("If-None-Match"), file.tag)) {
    response.status = 304;
  } else {
    response.body = file.asset.bytes;
  }
  return response;
}

}  // namespace stepscope
