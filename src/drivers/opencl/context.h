#pragma once

#include "drivers/opencl/driver.h"

namespace wootz::opencl {

/// What the queues and programs of one device share.
class Context {
 public:
  explicit Context(cl_device_id device);

  cl_device_id device() const { return device_; }
  cl_context handle() const { return handle_.get(); }
  OwnedQueue create_queue() const;
  /// For the commands that allocate and free memory.
  cl_command_queue memory_queue() const { return memory_queue_.get(); }

 private:
  cl_device_id device_;
  OwnedContext handle_;
  OwnedQueue memory_queue_;
};

}  // namespace wootz::opencl
