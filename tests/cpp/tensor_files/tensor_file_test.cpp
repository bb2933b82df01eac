#include "tensor_files/tensor_file.h"

#include <csignal>
#include <filesystem>
#include <fstream>

#include "buffer_testing.h"
#include "formats/borrowed_file.h"
#include "formats/mapped_file.h"
#include "formats/raw_bytes.h"
#include "os/atomic_file.h"
#include "os/file_error.h"
#include "tensor_files/zip_reader.h"

namespace wootz {
namespace {

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  std::string write(const std::string& name, const std::string& contents) const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }
  std::string read(const std::string& name) const {
    return std::string(as_text(read_file(OpenFile(path(name)))));
  }
  int64_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(folder_), {});
  }

 private:
  std::string folder_ = testing::TempDir() + "wootz-XXXXXX";
};

TEST_F(Files, AnAtomicFileChangesNothingUntilCommitted) {
  const Buffer old_mapping = map_file(OpenFile(write("file", "old")));
  AtomicFile(path("file")).write("abandoned");
  EXPECT_EQ(read("file"), "old");
  AtomicFile file(path("file"));
  file.write("new");
  file.write_zeros(10000);
  file.commit();
  EXPECT_EQ(read("file"), "new" + std::string(10000, '\0'));
  EXPECT_EQ(as_text(old_mapping), "old");
  EXPECT_EQ(file_count(), 1);
  EXPECT_THROW(AtomicFile(path("absent/file")), FileError);
}

TEST_F(Files, ReleasedPagesKeepTheirContents) {
  write("file", std::string(20000, 'a'));
  for (const MapMode mode : {MapMode::ReadOnly, MapMode::CopyOnWrite, MapMode::ReadWrite}) {
    const OpenFile file(path("file"), /*writable=*/true);
    const Buffer view = map_file(file, mode).reinterpret(5000, DType::UInt8, {10000});
    if (!view.read_only()) view.bytes()[6000] = std::byte{'b'};
    const std::string before(as_text(view));
    view.release_pages();
    EXPECT_EQ(as_text(view), before);
  }
}

TEST_F(Files, AWriteToAnOpenFileIsNoticedButARenameIsNot) {
  const std::string name = write("file", "first");
  std::filesystem::last_write_time(name, std::filesystem::file_time_type());
  const OpenFile file(name);
  std::filesystem::rename(name, path("moved"));
  EXPECT_EQ(as_text(read_file(file)), "first");
  for (const char* contents : {"other", "cut"}) {
    write("moved", contents);
    EXPECT_TRUE(raises(ErrorKind::OS, "was written to", [&] { read_file(file); }));
  }
}

TEST_F(Files, ABorrowedFileThatIsTruncatedReadsAsZerosAndIsRefused) {
  const BorrowedFile file(write("file", std::string(200000, 'a')));
  const BorrowedFile other(write("other", "intact"));
  write("file", "");
  EXPECT_EQ(as_text(file.bytes()), std::string(200000, '\0'));
  EXPECT_TRUE(raises(ErrorKind::OS, "was written to", [&] { file.require_unchanged(); }));
  EXPECT_EQ(as_text(other.bytes()), "intact");
  other.require_unchanged();
}

TEST_F(Files, OtherBusErrorsReachTheApplication) {
  const Buffer mapping = map_file(OpenFile(write("mapped", "contents")));
  write("mapped", "");
  const auto leave = +[](int) { _exit(7); };
  const auto previous = std::signal(SIGBUS, leave);
  {
    const BorrowedFile file(write("file", "contents"));
    EXPECT_EXIT(_exit(as_text(mapping)[0]), testing::ExitedWithCode(7), "");
    EXPECT_EXIT(std::raise(SIGBUS), testing::ExitedWithCode(7), "");
  }
  EXPECT_EQ(std::signal(SIGBUS, previous), leave);
}

TEST_F(Files, TensorsOfAnyStridesComeBack) {
  const std::vector<NamedTensor> saved{{"a", counting({2, 3}).as_strided({3, 2}, {1, 3})},
                                       {"empty", counting({0, 2})},
                                       {"scalar", counting({})}};
  for (const char* name : {"t.npz", "t.safetensors"}) {
    save_tensors(path(name), saved);
    const std::vector<NamedTensor> loaded = load_tensors(path(name)).tensors;
    ASSERT_EQ(loaded.size(), saved.size());
    for (size_t i = 0; i < saved.size(); ++i) {
      EXPECT_EQ(loaded[i].name, saved[i].name);
      EXPECT_EQ(loaded[i].tensor.shape(), saved[i].tensor.shape());
      EXPECT_EQ(integers_of(loaded[i].tensor), integers_of(saved[i].tensor));
    }
  }
}

TEST_F(Files, EveryTruncationIsRefusedAndNoDamageCrashes) {
  const std::vector<NamedTensor> saved{{"a", counting({2, 3})}};
  for (const char* name : {"t.npy", "t.npz", "t.safetensors"}) {
    save_tensors(path(name), saved);
    const std::string intact = read(name);
    for (size_t i = 0; i < intact.size(); ++i) {
      const std::string cut = write("cut", intact.substr(0, i));
      EXPECT_TRUE(raises(ErrorKind::Value, "cut", [&] { load_tensors(cut); })) << name << i;
      std::string damaged = intact;
      damaged[i] ^= 0x11;
      try {
        for (const NamedTensor& entry : load_tensors(write("damaged", damaged)).tensors)
          entry.tensor.copy();
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), ErrorKind::Internal) << error.what();
      }
    }
  }
}

TEST_F(Files, ZipEntriesCannotMultiplyTheSameBytes) {
  save_tensors(path("t.npz"),
               std::vector<NamedTensor>{{"a", counting({1000})}, {"b", counting({1000})}});
  std::string archive = read("t.npz");
  archive[archive.rfind("b.npy")] = 'a';
  EXPECT_EQ(load_tensors(write("twice", archive)).tensors.size(), 1);

  // The directory lists both entries, but the file has room for only one.
  archive = read("t.npz");
  const size_t directory = archive.find("PK\1\2");
  std::string cut = archive.substr(0, directory / 2 + 64);
  const auto start = static_cast<uint32_t>(cut.size());
  cut += archive.substr(directory,
                        std::min(archive.find("PK\6\6"), archive.find("PK\5\6")) - directory);
  append_integers(cut, uint32_t{0x06054b50}, uint64_t{0}, static_cast<uint32_t>(cut.size() - start),
                  start, uint16_t{0});
  EXPECT_TRUE(raises(ErrorKind::Value, "entries claim more bytes than it has",
                     [&] { load_tensors(write("cut", cut)); }));
}

TEST_F(Files, ADeepSafetensorsHeaderIsRefusedButBracketsInNamesAreNot) {
  std::string file;
  append_integers(file, uint64_t{1005});
  file += "{\"a\":" + std::string(1000, '[');
  EXPECT_TRUE(raises(ErrorKind::Value, "16 levels", [&] { load_tensors(write("deep", file)); }));
  const std::string name = "\"" + std::string(100, '[');
  save_tensors(path("t.safetensors"), std::vector<NamedTensor>{{name, counting({1})}});
  EXPECT_EQ(load_tensors(path("t.safetensors")).tensors.at(0).name, name);
}

}  // namespace
}  // namespace wootz
