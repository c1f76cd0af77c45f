#include "service/store/sqlite_store.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "service/store/test_items.h"

namespace stepscope {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

std::map<std::string, std::string> FilesIn(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    std::ostringstream bytes;
    bytes << std::ifstream(entry.path()).rdbuf();
    files[entry.path().filename()] = bytes.str();
  }
  return files;
}

// Makes writes past `bytes` in any file fail, while it lives.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &former_);
    const rlimit limit = {.rlim_cur = bytes, .rlim_max = former_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &former_); }

 private:
  rlimit former_ = {};
};

class SqliteStoreTest : public testing::Test {
 protected:
  // Leaves a closed store of some dozens of pages.
  void Fill() {
    const auto store = OpenItems(folder_);
    for (int id = 0; id < 10; ++id) ASSERT_OK(PutItem(*store, id, blob_));
  }

  // The files as a crash would leave them now.
  std::string CrashImage() const {
    std::string image = NewFolder();
    fs::copy(folder_, image);
    return image;
  }

  void Overwrite(int64_t offset, std::string_view bytes) const {
    std::fstream(database_).seekp(offset) << bytes;
  }

  static void ExpectRefusedUntouched(const std::string& folder,
                                     absl::StatusCode code,
                                     std::string_view text, int version = 2) {
    const auto before = FilesIn(folder);
    const auto store = OpenFolderStore(folder, ItemMigrations(version));
    EXPECT_TRUE(FailsWith(store.status(), code, text));
    EXPECT_TRUE(FailsWith(store.status(), code, folder));
    EXPECT_TRUE(FilesIn(folder) == before);
  }

  const std::string folder_ = NewFolder() + "/made/on/demand";
  const std::string database_ = folder_ + "/stepscope.db";
  const std::string blob_ = std::string(100'000, 'x');
};

TEST_F(SqliteStoreTest, RefusesASecondServerUntilTheFirstIsGone) {
  auto first = OpenItems(folder_);
  EXPECT_TRUE(first->exclusive());
  ExpectRefusedUntouched(folder_, kFailedPrecondition, "another server");
  ASSERT_OK(PutItem(*first, 1, "a"));
  first.reset();
  EXPECT_EQ(ReadItems(*OpenItems(folder_)), (Items{{1, "a"}}));
}

TEST_F(SqliteStoreTest, RefusesABadHeader) {
  Fill();
  Overwrite(0, "not a database");
  ExpectRefusedUntouched(folder_, kDataLoss, "damaged");
}

TEST_F(SqliteStoreTest, RefusesATruncatedFile) {
  Fill();
  const int64_t bytes = fs::file_size(database_);
  for (const int64_t kept : {bytes - 1, bytes / 2, int64_t{100}, int64_t{0}}) {
    fs::resize_file(database_, kept);
    ExpectRefusedUntouched(folder_, kDataLoss, "damaged");
  }
}

TEST_F(SqliteStoreTest, RefusesAFileThatIsMostlyZeros) {
  Fill();
  constexpr int kTwoPages = 8192;
  Overwrite(kTwoPages, std::string(fs::file_size(database_) - kTwoPages, '\0'));
  ExpectRefusedUntouched(folder_, kDataLoss, "damaged");
}

TEST_F(SqliteStoreTest, RefusesAnotherProgramsDatabase) {
  Fill();
  constexpr int kApplicationIdOffset = 68;
  Overwrite(kApplicationIdOffset, std::string(4, '\0'));
  ExpectRefusedUntouched(folder_, kFailedPrecondition, "not a Stepscope");
}

TEST_F(SqliteStoreTest, RefusesANewerFormatWithOrWithoutALog) {
  auto store = OpenItems(folder_);
  ExpectRefusedUntouched(CrashImage(), kFailedPrecondition, "newer", 1);
  store.reset();
  ExpectRefusedUntouched(folder_, kFailedPrecondition, "newer", 1);
}

TEST_F(SqliteStoreTest, RefusesALogWithoutItsDatabase) {
  const auto store = OpenItems(folder_);
  const std::string image = CrashImage();
  fs::remove(image + "/stepscope.db");
  ExpectRefusedUntouched(image, kDataLoss, "missing");
}

TEST_F(SqliteStoreTest, RefusesAFileInPlaceOfTheFolder) {
  Fill();
  EXPECT_TRUE(FailsWith(OpenFolderStore(database_, ItemMigrations()).status(),
                        kUnavailable, "cannot create the folder"));
}

TEST_F(SqliteStoreTest, RecoversFromACrashAndClearsItsLeftovers) {
  const auto store = OpenItems(folder_);
  ASSERT_OK(PutItem(*store, 1, "a"));
  const std::string image = CrashImage();
  std::ofstream(image + "/stepscope.tmp-abcdef") << "half a backup";
  EXPECT_EQ(ReadItems(*OpenItems(image)), (Items{{1, "a"}}));
  EXPECT_EQ(FilesIn(image).size(), 2);  // The database and the lock.
}

TEST_F(SqliteStoreTest, AFullDiskStoresNothingAndWritesResume) {
  const auto store = OpenItems(folder_);
  Items stored;
  {
    const FileSizeLimit limit(1 << 20);
    for (int id = 0; id < 40; ++id) {
      const absl::Status status = PutItem(*store, id, blob_);
      if (status.ok()) {
        stored[id] = blob_;
      } else {
        EXPECT_TRUE(FailsWith(status, kUnavailable, "disk"));
      }
    }
    EXPECT_LE(stored.size(), 20);
    EXPECT_TRUE(ReadItems(*store) == stored);
  }
  EXPECT_TRUE(ReadItems(*OpenItems(CrashImage())) == stored);
  ASSERT_OK(PutItem(*store, 40, blob_));
  EXPECT_EQ(ReadItems(*store).size(), stored.size() + 1);
}

TEST_F(SqliteStoreTest, SteadyTurnoverKeepsTheFilesSmall) {
  auto store = OpenItems(folder_);
  const std::string blob(1 << 20, 'x');
  for (int id = 0; id < 40; ++id) {
    ASSERT_OK(store->Write([&](Transaction& transaction) {
      transaction.Execute("DELETE FROM items WHERE id < $1", {id});
      transaction.Execute(kInsertItem, {id, blob});
      return absl::OkStatus();
    }));
  }
  EXPECT_LT(fs::file_size(database_ + "-wal"), 20 << 20);
  store.reset();
  EXPECT_LT(fs::file_size(database_), 2 << 20);
}

TEST_F(SqliteStoreTest, ALongReadStopsNoWriteAndTheLogShrinksAfterIt) {
  const auto store = OpenItems(folder_);
  const std::string log = database_ + "-wal";
  const std::string blob(10 << 20, 'x');
  ASSERT_OK(store->Read([&](Transaction& transaction) {
    EXPECT_EQ(ReadItems(transaction), Items());
    std::thread([&] {
      for (int id = 0; id < 8; ++id) EXPECT_OK(PutItem(*store, id, blob));
    }).join();
    EXPECT_GT(fs::file_size(log), 80 << 20);
    return absl::OkStatus();
  }));
  for (int id = 8; id < 10; ++id) ASSERT_OK(PutItem(*store, id, "a"));
  EXPECT_LE(fs::file_size(log), 64 << 20);
}

TEST_F(SqliteStoreTest, TheLogIsCopiedWhileAnotherThreadWrites) {
  const auto store = OpenItems(folder_);
  const std::string large(5 << 20, 'x');
  Items expected;
  for (int id = 0; id < 200; ++id) expected[id] = id < 8 ? large : "small";
  std::thread folds([&] {
    for (int id = 0; id < 8; ++id) EXPECT_OK(PutItem(*store, id, large));
  });
  for (int id = 8; id < 200; ++id) EXPECT_OK(PutItem(*store, id, "small"));
  folds.join();
  // A copy that met another is left to the next write.
  ASSERT_OK(PutItem(*store, 200, expected[200] = "last"));
  EXPECT_GT(fs::file_size(database_), 36 << 20);
  ASSERT_OK(store->Read([&](Transaction& transaction) {
    EXPECT_TRUE(ReadItems(transaction) == expected);
    return absl::OkStatus();
  }));
}

// Returns a new folder that holds `backup`.
std::string Restore(StoreBackup& backup) {
  std::string folder = NewFolder();
  std::ofstream file(folder + "/stepscope.db");
  for (std::string piece; !(piece = backup.NextPiece().value()).empty();)
    file << piece;
  EXPECT_EQ(file.tellp(), backup.total_bytes());
  return folder;
}

std::string Restore(Store& store) {
  return Restore(*store.StartBackup().value());
}

TEST_F(SqliteStoreTest, ABackupIsACompactCopyOfWhatWasCommitted) {
  Fill();
  const auto store = OpenItems(folder_);
  ASSERT_OK(store->Write([](Transaction& transaction) {
    transaction.Execute("DELETE FROM items WHERE id > 0", {});
    return absl::OkStatus();
  }));
  std::string restored;
  ASSERT_OK(store->Write([&](Transaction& transaction) {
    transaction.Execute(kInsertItem, {1, "not yet committed"});
    std::thread([&] { restored = Restore(*store); }).join();
    return absl::OkStatus();
  }));
  EXPECT_LT(fs::file_size(restored + "/stepscope.db"), 5 * blob_.size());
  EXPECT_TRUE(ReadItems(*OpenItems(restored)) == (Items{{0, blob_}}));
}

TEST_F(SqliteStoreTest, ABackupOfMemoryOpensFromDisk) {
  const auto store = OpenItems("memory");
  ASSERT_OK(PutItem(*store, 1, "a"));
  EXPECT_EQ(ReadItems(*OpenItems(Restore(*store))), (Items{{1, "a"}}));
}

TEST_F(SqliteStoreTest, ABackupWithoutRoomIsOfOneMomentAndLeavesNoFile) {
  Fill();
  const auto store = OpenItems(folder_);
  // Some of the commits are only in the log.
  for (int id = 10; id < 20; ++id) ASSERT_OK(PutItem(*store, id, blob_));
  const Items expected = ReadItems(*store);
  std::unique_ptr<StoreBackup> backup;
  {
    const FileSizeLimit limit(200'000);
    backup = store->StartBackup().value();
  }
  EXPECT_EQ(FilesIn(folder_).size(), 4);
  // Enough to have the log copied, and started afresh if that were allowed.
  for (int id = 0; id < 20; ++id) {
    ASSERT_OK(store->Write([&](Transaction& transaction) {
      transaction.Execute("UPDATE items SET data = $1 WHERE id = $2",
                          {std::string(500'000, 'y'), id});
      return absl::OkStatus();
    }));
  }
  EXPECT_TRUE(ReadItems(*OpenItems(Restore(*backup))) == expected);
}

TEST_F(SqliteStoreTest, ACrashAtAnyPointOfTheLogsCycleIsNotTakenForARestore) {
  const auto store = OpenItems(folder_);
  const std::string blob(1 << 20, 'x');
  for (int id = 0; id < 12; ++id) {
    ASSERT_OK(PutItem(*store, id, id % 3 == 0 ? "small" : blob));
    if (id == 7) ASSERT_OK(store->Shrink([] { return true; }).status());
    const std::string image = CrashImage();
    EXPECT_EQ(ReadItems(*OpenItems(image)).size(), id + 1);
    fs::remove_all(image);
  }
}

}  // namespace
}  // namespace stepscope
