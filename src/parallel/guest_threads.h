// Lets a ThreadTeam work with another library's threads, such as PyTorch's. Those spin after their
// own work, and would otherwise compete with the pool's workers for the cores.
#pragma once

namespace wootz {

struct GuestThreads {
  /// Makes up to `threads - 1` other threads call `serve(data)`, and returns at once.
  void (*start)(void (*serve)(void*), void* data, unsigned threads) = nullptr;
  /// Waits until those calls have returned.
  void (*join)() = nullptr;
};

/// While it lives, the teams that this thread makes use `guests`, unless that is null.
class UsingGuestThreads {
 public:
  explicit UsingGuestThreads(const GuestThreads* guests);
  UsingGuestThreads(const UsingGuestThreads&) = delete;
  UsingGuestThreads& operator=(const UsingGuestThreads&) = delete;
  ~UsingGuestThreads();

 private:
  const GuestThreads* outer_;
};

}  // namespace wootz
