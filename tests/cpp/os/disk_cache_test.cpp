#include "os/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <functional>
#include <string>

#include "os/build_id.h"

namespace wootz {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::byte>;

constexpr uid_t kNobody = 65534;

Bytes filled(int value, size_t size = 1000) { return Bytes(size, static_cast<std::byte>(value)); }

pid_t start_process(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

bool succeeded(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> paths;
    for (const auto& file : fs::directory_iterator(folder_)) {
      if (file.path().filename().native().starts_with("kernel-")) paths.push_back(file.path());
    }
    return paths;
  }

  const fs::path folder_ = fs::temp_directory_path() / ("wootz-cache-" + std::to_string(getpid()));
  const DiskCache cache_{folder_};
};

TEST(BuildId, IsRecorded) { EXPECT_GE(build_id().size(), 8U); }

TEST_F(DiskCacheTest, FindsWhatWasStored) {
  EXPECT_EQ(cache_.find("a"), std::nullopt);
  cache_.store("a", filled(1));
  cache_.store("empty", {});
  EXPECT_EQ(DiskCache(folder_).find("a"), filled(1));
  EXPECT_EQ(cache_.find("empty"), Bytes());
  EXPECT_EQ(cache_.find("b"), std::nullopt);
}

TEST_F(DiskCacheTest, HoldsNothingWithoutAFolder) {
  const DiskCache cache("");
  cache.store("a", filled(1));
  cache.trim();
  EXPECT_EQ(cache.find("a"), std::nullopt);
}

TEST_F(DiskCacheTest, DamagedEntryIsMissingUntilStoredAgain) {
  const std::function<void(const fs::path&)> damages[] = {
      [](const fs::path& path) { fs::resize_file(path, 0); },
      [](const fs::path& path) { fs::resize_file(path, 500); },
      [](const fs::path& path) { fs::resize_file(path, 2000); },
      [](const fs::path& path) { std::fstream(path).seekp(700).put('x'); },
  };
  for (const auto& damage : damages) {
    cache_.store("a", filled(1));
    ASSERT_EQ(cache_.find("a"), filled(1));
    damage(entries().at(0));
    EXPECT_EQ(cache_.find("a"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, ContentsUnderAnotherKeysNameAreDamaged) {
  cache_.store("a", filled(1));
  cache_.store("b", filled(2));
  const auto paths = entries();
  fs::rename(paths.at(0), paths.at(1));
  EXPECT_EQ(cache_.find("a"), std::nullopt);
  EXPECT_EQ(cache_.find("b"), std::nullopt);
}

TEST_F(DiskCacheTest, TrimKeepsTheRecentlyUsedAndLeavesOtherFiles) {
  const DiskCache cache(folder_, int64_t{8} * 4096);
  for (int key = 0; key < 8; ++key) cache.store(std::to_string(key), filled(key));
  std::ofstream(folder_ / "notes.txt") << "not an entry";
  for (const auto& file : fs::directory_iterator(folder_)) {
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }
  cache.trim();
  EXPECT_EQ(entries().size(), 8U);

  ASSERT_TRUE(cache.find("0"));
  for (int key = 8; key < 12; ++key) cache.store(std::to_string(key), filled(key));
  cache.trim();
  EXPECT_LE(entries().size(), 8U);
  for (const int key : {0, 8, 9, 10, 11}) EXPECT_EQ(cache.find(std::to_string(key)), filled(key));
  EXPECT_TRUE(fs::exists(folder_ / "notes.txt"));
}

TEST_F(DiskCacheTest, ProcessesNeverSeeHalfAnEntry) {
  cache_.store("shared", filled(0, 100'000));
  std::vector<pid_t> children;
  for (int writer = 1; writer <= 4; ++writer) {
    children.push_back(start_process([&] {
      for (int round = 0; round < 50; ++round) {
        cache_.store("shared", filled(writer, 100'000));
        const auto found = cache_.find("shared");
        if (!found || *found != filled(static_cast<int>(found->at(0)), 100'000)) return false;
        cache_.trim();
      }
      return true;
    }));
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeded(child));
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(DiskCacheTest, ReadOnlyFolderStillServesItsEntries) {
  cache_.store("a", filled(1));
  fs::permissions(folder_, static_cast<fs::perms>(0555));
  EXPECT_TRUE(succeeded(start_process([&] {
    if (geteuid() == 0 && seteuid(kNobody) != 0) return false;  // root writes anywhere
    cache_.store("b", filled(2));
    cache_.trim();
    return cache_.find("a") == filled(1) && !cache_.find("b");
  })));
  fs::permissions(folder_, fs::perms::owner_all);
}

TEST_F(DiskCacheTest, FolderThatCannotBeMadeIsTolerated) {
  std::ofstream(folder_) << "a file";
  cache_.store("a", filled(1));
  cache_.trim();
  EXPECT_EQ(cache_.find("a"), std::nullopt);
}

TEST_F(DiskCacheTest, IgnoresAnotherUsersEntry) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  cache_.store("a", filled(1));
  ASSERT_EQ(chown(entries().at(0).c_str(), kNobody, kNobody), 0);
  EXPECT_EQ(cache_.find("a"), std::nullopt);
}

}  // namespace
}  // namespace wootz
