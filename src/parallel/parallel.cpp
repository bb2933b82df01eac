#include "parallel/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "parallel/thread_pool.h"

namespace wootz {

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& function) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t first_failed = count;
  std::exception_ptr error;
  const auto take_jobs = [&](int64_t /*begin*/, int64_t /*end*/, int /*thread*/) {
    for (int64_t i = next++; i < count; i = next++) {
      try {
        function(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (i < first_failed) {
          first_failed = i;
          error = std::current_exception();
        }
      }
    }
  };
  ThreadTeam(threads).run(std::min<int64_t>(count, std::max(threads, 1)), 1, take_jobs);
  if (error) std::rethrow_exception(error);
}

}  // namespace wootz
