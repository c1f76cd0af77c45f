#include "service/store/test_items.h"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "service/store/open_store.h"

namespace stepscope {

Migrations ItemMigrations(int version) {
  static constexpr std::array kMigrations = {
      Migration{
          "CREATE TABLE items (id BIGINT PRIMARY KEY, data BYTEA NOT NULL)"},
      Migration{
          "CREATE TABLE totals (id BIGINT PRIMARY KEY, total BIGINT NOT NULL);"
          "INSERT INTO totals VALUES (1, 0)"}};
  return Migrations(kMigrations).first(version);
}

std::string NewFolder() {
  std::string path = testing::TempDir() + "store-XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr);
  return path;
}

std::unique_ptr<Store> OpenItems(std::string_view location, int version) {
  return OpenStore(location, ItemMigrations(version)).value();
}

absl::Status PutItem(Store& store, int64_t id, std::string_view data) {
  return store.Write([&](Transaction& transaction) {
    transaction.Execute(kInsertItem, {id, data});
    return absl::OkStatus();
  });
}

Items ReadItems(Transaction& transaction) {
  Items items;
  EXPECT_OK(transaction.Query("SELECT id, data FROM items", {},
                              [&](const SqlRow& row) {
                                items[row.Int(0)] = row.Bytes(1);
                                return absl::OkStatus();
                              }));
  return items;
}

Items ReadItems(Store& store) {
  Items items;
  EXPECT_OK(store.Read([&](Transaction& transaction) {
    items = ReadItems(transaction);
    return absl::OkStatus();
  }));
  return items;
}

absl::StatusOr<int64_t> LastInt(Transaction& transaction, const char* sql,
                                Transaction::Params params) {
  int64_t value = -1;
  absl::Status status = transaction.Query(sql, params, [&](const SqlRow& row) {
    value = row.Int(0);
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return value;
}

testing::AssertionResult FailsWith(const absl::Status& status,
                                   absl::StatusCode code,
                                   std::string_view text) {
  return testing::AssertionResult(status.code() == code &&
                                  absl::StrContains(status.message(), text) &&
                                  !absl::StrContains(status.message(), '\n'))
         << status;
}

}  // namespace stepscope
