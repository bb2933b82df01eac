#include "drivers/opencl/context.h"

namespace wootz::opencl {

Context::Context(cl_device_id device) : device_(device) {
  cl_int status = CL_SUCCESS;
  handle_.reset(cl().CreateContext(nullptr, 1, &device, nullptr, nullptr, &status));
  check(status, "open the device");
  memory_queue_ = create_queue();
}

OwnedQueue Context::create_queue() const {
  cl_int status = CL_SUCCESS;
  OwnedQueue queue(cl().CreateCommandQueue(handle(), device_, 0, &status));
  check(status, "create a queue");
  return queue;
}

}  // namespace wootz::opencl
