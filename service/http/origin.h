// Without tokens, all that guards a server on loopback is that others cannot
// reach it. A web page can, through its visitor's browser.
#ifndef STEPSCOPE_SERVICE_HTTP_ORIGIN_H_
#define STEPSCOPE_SERVICE_HTTP_ORIGIN_H_

#include <span>
#include <string>

#include "absl/status/status.h"
#include "service/http/message.h"

namespace stepscope {

// Refuses a request that a page of another origin made.
absl::Status CheckOrigin(const HttpRequest& request);

// Refuses a name that a stranger's DNS could have pointed here: all but
// `localhost`, addresses and `allowed`, which may hold `*`.
absl::Status CheckHost(const HttpRequest& request,
                       std::span<const std::string> allowed);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_ORIGIN_H_
