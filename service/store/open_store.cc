#include "service/store/open_store.h"

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/store/postgres_store.h"
#include "service/store/sql.h"
#include "service/store/sqlite_store.h"

namespace stepscope {
namespace {

absl::StatusOr<std::unique_ptr<Store>> OpenTables(std::string_view location,
                                                  Migrations migrations) {
  if (location == "memory") return OpenMemoryStore(migrations);
  if (location.starts_with("postgresql://") ||
      location.starts_with("postgres://")) {
    return OpenPostgresStore(location, migrations);
  }
  // The message leaves out a mistyped URL, which may hold a password.
  if (location.empty() || absl::StrContains(location, ":/") ||
      location.starts_with("postgresql:") ||
      location.starts_with("postgres:")) {
    return absl::InvalidArgumentError(
        "the store must be a folder, \"memory\" or a postgresql:// URL");
  }
  return OpenFolderStore(location, migrations);
}

absl::Status Convert(Store& store, const Migration& migration, int64_t format) {
  const std::array<SqlValue, 1> params = {format};
  ASSIGN_OR_RETURN(
      const auto due,
      ReadValue(store, QueryInt, "SELECT 1 FROM conversions WHERE format = $1",
                params));
  if (!due) return absl::OkStatus();
  Log(LogLevel::kInfo, "migrating the store", {{"format", format}});
  ASSIGN_OR_RETURN(const bool whole, migration.convert(store));
  if (!whole) {
    Log(LogLevel::kError, "some rows are damaged, and were not migrated");
    return absl::OkStatus();
  }
  return WriteValue(store, QueryInt,
                    "DELETE FROM conversions WHERE format = $1", params)
      .status();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenStore(std::string_view location,
                                                 Migrations migrations) {
  ASSIGN_OR_RETURN(auto store, OpenTables(location, migrations));
  int64_t format = 0;
  for (const Migration& migration : migrations) {
    ++format;
    if (migration.convert != nullptr)
      RETURN_IF_ERROR(Convert(*store, migration, format));
  }
  return store;
}

}  // namespace stepscope
