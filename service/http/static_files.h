#ifndef STEPSCOPE_SERVICE_HTTP_STATIC_FILES_H_
#define STEPSCOPE_SERVICE_HTTP_STATIC_FILES_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "service/http/message.h"
#include "service/web/assets.h"

namespace stepscope {

// The dashboard's files. Thread-safe.
class StaticFiles {
 public:
  StaticFiles();

  bool Has(const std::string& path) const { return files_.contains(path); }
  // The path is one that it has.
  HttpResponse Serve(const HttpRequest& request) const;

 private:
  struct File {
    WebAsset asset;
    std::string tag;
  };

  absl::flat_hash_map<std::string, File> files_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_STATIC_FILES_H_
