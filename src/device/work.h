// What is submitted to a Stream.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace wootz {

class Queue;
class Storage;

enum class Access : uint8_t { Read, Write };
enum class Activity : uint8_t { Kernel, Copy, Allocation };

struct Work {
  struct Use {
    std::shared_ptr<Storage> storage;
    Access access;
  };

  /// They are kept alive, and the work is ordered after conflicting work on other streams.
  std::vector<Use> uses;
  /// The Queue is null on the CPU.
  std::function<void(Queue*)> run;

  // For the profiler, which leaves out work that has no name.
  Activity activity = Activity::Kernel;
  std::string name;
  int64_t bytes = 0;
};

}  // namespace wootz
