#ifndef STEPSCOPE_SERVICE_TABLES_SCHEMA_H_
#define STEPSCOPE_SERVICE_TABLES_SCHEMA_H_

#include "absl/status/statusor.h"
#include "service/store/store.h"

namespace stepscope {

// Creates the tables, for OpenStore. docs/storage.md describes them.
Migrations SchemaMigrations();

// The `convert` of the migration to format 2, in format1.cc.
absl::StatusOr<bool> ConvertFormat1(Store& store);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_SCHEMA_H_
