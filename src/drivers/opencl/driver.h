// The OpenCL library, opened when it is first needed so that Wootz runs without it.
#pragma once

#define CL_TARGET_OPENCL_VERSION 200
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

#include <memory>
#include <string>
#include <type_traits>

#include "os/fork.h"

// clang-format off
#define WOOTZ_OPENCL_FUNCTIONS(X) \
  X(BuildProgram) \
  X(CreateBuffer) \
  X(CreateCommandQueue) \
  X(CreateContext) \
  X(CreateKernel) \
  X(CreateProgramWithBinary) \
  X(CreateProgramWithSource) \
  X(EnqueueCopyBuffer) \
  X(EnqueueFillBuffer) \
  X(EnqueueMapBuffer) \
  X(EnqueueMigrateMemObjects) \
  X(EnqueueNDRangeKernel) \
  X(EnqueueReadBuffer) \
  X(EnqueueUnmapMemObject) \
  X(EnqueueWriteBuffer) \
  X(Finish) \
  X(GetDeviceIDs) \
  X(GetDeviceInfo) \
  X(GetKernelArgInfo) \
  X(GetKernelInfo) \
  X(GetKernelWorkGroupInfo) \
  X(GetPlatformIDs) \
  X(GetPlatformInfo) \
  X(GetProgramBuildInfo) \
  X(GetProgramInfo) \
  X(ReleaseCommandQueue) \
  X(ReleaseContext) \
  X(ReleaseKernel) \
  X(ReleaseMemObject) \
  X(ReleaseProgram) \
  X(SetKernelArg)
// clang-format on

namespace wootz::opencl {

/// OpenCL 1.2, and shared virtual memory where the library has it.
struct Driver {
#define WOOTZ_DECLARE(name) \
  decltype(&cl##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  WOOTZ_OPENCL_FUNCTIONS(WOOTZ_DECLARE)
  WOOTZ_DECLARE(SVMAlloc)
  WOOTZ_DECLARE(SVMFree)
#undef WOOTZ_DECLARE
  int opened_at_depth = fork_depth();

  /// False in a forked child, which must not even release what the parent made.
  bool is_usable() const { return opened_at_depth == fork_depth(); }
};

/// Throws an Error that says what to install if there is no library.
const Driver& cl();

bool is_out_of_memory(cl_int status);
/// Throws unless `status` is success. The message reads "OpenCL failed to <action>".
void check(cl_int status, const char* action);

template <class Handle, auto Driver::* Release>
struct Releaser {
  void operator()(Handle handle) const {
    if (cl().is_usable()) (cl().*Release)(handle);
  }
};
template <class Handle, auto Driver::* Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, Release>>;

using OwnedContext = Owned<cl_context, &Driver::ReleaseContext>;
using OwnedQueue = Owned<cl_command_queue, &Driver::ReleaseCommandQueue>;
using OwnedProgram = Owned<cl_program, &Driver::ReleaseProgram>;
using OwnedKernel = Owned<cl_kernel, &Driver::ReleaseKernel>;

/// Calls one of the `clGet...Info` functions, less its last three arguments, for a string or a
/// value of fixed size.
template <class Value, class Function, class... Arguments>
Value query(Function function, Arguments... arguments) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    size_t size = 0;
    check(function(arguments..., 0, nullptr, &size), "answer a query");
    value.resize(size);
    if (size > 0) check(function(arguments..., size, value.data(), nullptr), "answer a query");
    value.resize(value.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
  } else {
    check(function(arguments..., sizeof(value), &value, nullptr), "answer a query");
  }
  return value;
}

template <class Value>
Value device_info(cl_device_id device, cl_device_info what) {
  return query<Value>(cl().GetDeviceInfo, device, what);
}

}  // namespace wootz::opencl
