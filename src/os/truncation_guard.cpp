#include "os/truncation_guard.h"

#include <sys/mman.h>

#include <csignal>
#include <vector>

#include "os/fork.h"

namespace wootz {

/// Installed only while there is a guard.
class BusErrorHandler {
 public:
  static BusErrorHandler& instance() {
    static auto* const handler = new BusErrorHandler;
    return *handler;
  }

  void add(TruncationGuard* guard) {
    const std::lock_guard lock(mutex_);
    guards_.push_back(guard);
    if (guards_.size() > 1 || is_installed()) return;
    struct sigaction action{};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_);
  }

  void remove(TruncationGuard* guard) {
    const std::lock_guard lock(mutex_);
    std::erase(guards_, guard);
    if (guards_.empty() && is_installed()) sigaction(SIGBUS, &previous_, nullptr);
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
    for (TruncationGuard* guard : guards_) {
      const std::span<std::byte> bytes = guard->mapping_;
      if (address < bytes.data() || address >= bytes.data() + bytes.size()) continue;
      guard->has_faulted_ = true;
      return mmap(bytes.data(), bytes.size(), PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                  -1, 0) != MAP_FAILED;
    }
    return false;
  }

  ForkSafeMutex mutex_;
  std::vector<TruncationGuard*> guards_;
  struct sigaction previous_{};
};

TruncationGuard::TruncationGuard(std::span<std::byte> mapping) : mapping_(mapping) {
  BusErrorHandler::instance().add(this);
}

TruncationGuard::~TruncationGuard() { BusErrorHandler::instance().remove(this); }

}  // namespace wootz
