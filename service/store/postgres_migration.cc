#include "service/store/postgres_migration.h"

#include <cstdint>
#include <iterator>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

// Locks with two keys never collide with those of Transaction::Lock. The first
// key spells "StpS".
constexpr char kLockFormat[] = "SELECT pg_advisory_xact_lock(0x53747053, 0)";

// Our blobs are dense already and most live for a minute, so the columns that
// this transaction made are stored without compression.
constexpr char kStoreBlobsUncompressed[] = R"(
  DO $$ DECLARE blob record; BEGIN
    FOR blob IN
      SELECT attrelid::regclass AS owner, attname FROM pg_attribute
      JOIN pg_class ON pg_class.oid = attrelid
      WHERE pg_attribute.xmin = pg_current_xact_id()::xid
        AND relkind = 'r' AND atttypid = 'bytea'::regtype
    LOOP
      EXECUTE format('ALTER TABLE %s ALTER %I SET STORAGE EXTERNAL',
                     blob.owner, blob.attname);
    END LOOP;
  END $$)";

}  // namespace

absl::StatusOr<Migrations> FindPendingMigrations(Transaction& transaction,
                                                 Migrations migrations) {
  ASSIGN_OR_RETURN(
      const int64_t tables,
      QueryIntOrZero(transaction,
                     "SELECT COUNT(*) FROM pg_tables "
                     "WHERE tablename = 'stepscope_format' "
                     "AND schemaname = ANY (current_schemas(false))"));
  if (tables == 0) return migrations;
  ASSIGN_OR_RETURN(
      const int64_t version,
      QueryIntOrZero(transaction, "SELECT MAX(version) FROM stepscope_format"));
  return PendingMigrations(version, migrations);
}

absl::Status ApplyMigrations(Transaction& transaction, Migrations migrations) {
  transaction.Execute(kLockFormat, {});
  ASSIGN_OR_RETURN(const Migrations pending,
                   FindPendingMigrations(transaction, migrations));
  if (pending.empty()) return absl::OkStatus();
  for (const Migration& migration : pending) {
    // A pipeline takes one statement at a time, but EXECUTE takes several.
    const std::string block =
        absl::StrCat("DO $block$ BEGIN EXECUTE $script$", migration.sql,
                     "$script$; END $block$");
    transaction.Execute(block.c_str(), {});
  }
  transaction.Execute(kStoreBlobsUncompressed, {});
  transaction.Execute(
      "CREATE TABLE IF NOT EXISTS stepscope_format (version BIGINT PRIMARY "
      "KEY)",
      {});
  transaction.Execute("INSERT INTO stepscope_format VALUES ($1)",
                      {std::ssize(migrations)});
  return absl::OkStatus();
}

}  // namespace stepscope
