#include "formats/borrowed_file.h"

#include <sys/mman.h>

#include <csignal>
#include <vector>

#include "formats/file_error.h"
#include "formats/mapped_file.h"
#include "runtime/fork.h"

namespace wootz {

/// Installed only while some file is borrowed.
class BusErrorHandler {
 public:
  static BusErrorHandler& instance() {
    static auto* const handler = new BusErrorHandler;
    return *handler;
  }

  void add(BorrowedFile* file) {
    const std::lock_guard lock(mutex_);
    files_.push_back(file);
    if (files_.size() > 1 || is_installed()) return;
    struct sigaction action{};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_);
  }

  void remove(BorrowedFile* file) {
    const std::lock_guard lock(mutex_);
    std::erase(files_, file);
    if (files_.empty() && is_installed()) sigaction(SIGBUS, &previous_, nullptr);
  }

 private:
  /// The application may have put a handler of its own in this one's place.
  static bool is_installed() {
    struct sigaction current{};
    sigaction(SIGBUS, nullptr, &current);
    return current.sa_sigaction == handle;
  }

  static void handle(int signal, siginfo_t* info, void* /*context*/) {
    const bool is_fault = info->si_code > 0;  // as opposed to one that a process sent
    if (is_fault && instance().replace_with_zeros(static_cast<std::byte*>(info->si_addr))) return;
    // It is the application's. A fault comes again when this returns.
    sigaction(signal, &instance().previous_, nullptr);
    if (!is_fault) raise(signal);
  }

  /// The lock is safe to take in a fault, since no file is read under it.
  bool replace_with_zeros(const std::byte* address) {
    const std::lock_guard lock(mutex_);
    for (BorrowedFile* file : files_) {
      const std::span<std::byte> bytes = file->bytes_.bytes();
      if (address < bytes.data() || address >= bytes.data() + bytes.size()) continue;
      file->has_faulted_ = true;
      return mmap(bytes.data(), bytes.size(), PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                  -1, 0) != MAP_FAILED;
    }
    return false;
  }

  ForkSafeMutex mutex_;
  std::vector<BorrowedFile*> files_;
  struct sigaction previous_{};
};

BorrowedFile::BorrowedFile(const std::string& path) : file_(path), bytes_(map_file(file_)) {
  BusErrorHandler::instance().add(this);
}

BorrowedFile::~BorrowedFile() { BusErrorHandler::instance().remove(this); }

void BorrowedFile::require_unchanged() const {
  file_.require_unchanged();
  if (has_faulted_) throw FileError("read", file_.path(), EIO);
}

}  // namespace wootz
