// A table of items, for the tests of every store.
#ifndef STEPSCOPE_SERVICE_STORE_TEST_ITEMS_H_
#define STEPSCOPE_SERVICE_STORE_TEST_ITEMS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "service/store/store.h"

namespace stepscope {

using Items = std::map<int64_t, std::string>;

// Version 1 has `items (id, data)`; version 2 adds `totals (id, total)`.
Migrations ItemMigrations(int version = 2);

inline constexpr char kInsertItem[] = "INSERT INTO items VALUES ($1, $2)";

// A new, empty folder among the test's temporary files.
std::string NewFolder();

// Opens `location` with ItemMigrations, or ends the test program.
std::unique_ptr<Store> OpenItems(std::string_view location, int version = 2);

absl::Status PutItem(Store& store, int64_t id, std::string_view data);

// These fail the test on an error.
Items ReadItems(Transaction& transaction);
Items ReadItems(Store& store);

// The first column of the last row, or -1 if there is none.
absl::StatusOr<int64_t> LastInt(Transaction& transaction, const char* sql,
                                Transaction::Params params = {});

// Whether `status` has `code` and a one-line message that holds `text`.
testing::AssertionResult FailsWith(const absl::Status& status,
                                   absl::StatusCode code,
                                   std::string_view text = "");

}  // namespace stepscope

#define ASSERT_OK(status) ASSERT_EQ(status, absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ(status, absl::OkStatus())

#endif  // STEPSCOPE_SERVICE_STORE_TEST_ITEMS_H_
