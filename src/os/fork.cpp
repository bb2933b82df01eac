#include "os/fork.h"

#include <pthread.h>

#include <vector>

namespace wootz {
namespace {

struct ForkState {
  std::mutex mutex;
  std::vector<ForkSafeMutex*> members;
  int depth = 0;
};

ForkState& state();

void lock_all() {
  state().mutex.lock();
  for (ForkSafeMutex* member : state().members) member->lock();
}

void unlock_all() {
  for (ForkSafeMutex* member : state().members) member->unlock();
  state().mutex.unlock();
}

ForkState& state() {
  static ForkState* const instance = [] {
    pthread_atfork(lock_all, unlock_all, [] {
      ++state().depth;
      unlock_all();
    });
    return new ForkState;
  }();
  return *instance;
}

}  // namespace

int fork_depth() { return state().depth; }

void run_in_forked_children(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(state().mutex);
  state().members.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(state().mutex);
  std::erase(state().members, this);
}

}  // namespace wootz
