#ifndef STEPSCOPE_SERVICE_STORE_OPEN_STORE_H_
#define STEPSCOPE_SERVICE_STORE_OPEN_STORE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

// Opens `location`: a folder, "memory" or a postgresql:// URL. Creates or
// migrates the tables, going on from where a kill stopped that. A store that
// another server holds, that is damaged beyond use, that is not Stepscope's or
// whose format is newer is refused with one line that says so, and left
// untouched.
absl::StatusOr<std::unique_ptr<Store>> OpenStore(std::string_view location,
                                                 Migrations migrations);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_OPEN_STORE_H_
