// What the runtime needs to carry on in the child of a `fork`.
#pragma once

#include <mutex>

namespace wootz {

/// The number of forks between this process and the one that loaded the library.
int fork_depth();
/// The child of every later fork calls `handler` first.
void run_in_forked_children(void (*handler)());

/// A mutex that `fork` waits for, so the child finds it free and what it guards in one piece.
/// While one is held, no other may be locked, made or destroyed.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();
};

}  // namespace wootz
