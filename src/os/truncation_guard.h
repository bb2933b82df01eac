#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace wootz {

/// While it lives, a read of a mapped file that would raise SIGBUS turns the mapping into zeros.
class TruncationGuard {
 public:
  explicit TruncationGuard(std::span<std::byte> mapping);
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;
  ~TruncationGuard();

  bool has_faulted() const { return has_faulted_; }

 private:
  friend class BusErrorHandler;

  std::span<std::byte> mapping_;
  std::atomic<bool> has_faulted_ = false;
};

}  // namespace wootz
