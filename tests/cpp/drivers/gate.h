#pragma once

#include <latch>
#include <memory>

#include "device/stream.h"

namespace wootz {

/// Holds up a stream until it is opened, so that no test depends on how long anything takes.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.submit({.run = [latch = latch_](Queue*) { latch->wait(); }});
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open() {
    if (!latch_->try_wait()) latch_->count_down();
  }

 private:
  std::shared_ptr<std::latch> latch_ = std::make_shared<std::latch>(1);
};

}  // namespace wootz
