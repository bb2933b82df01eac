#include "runtime/threads.h"

#include <pthread.h>

#include <cfenv>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

namespace wootz {

bool start_background_thread(const char* name, std::function<void()> body) {
  // A thread inherits its creator's mask. Faults stay unblocked, so that crash handlers see them.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, signal);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  bool started = true;
  try {
    std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      std::fesetenv(FE_DFL_ENV);
      body();
    }).detach();
  } catch (const std::system_error&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return started;
}

}  // namespace wootz
