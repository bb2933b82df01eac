#include "drivers/opencl/driver.h"

#include "base/error.h"
#include "os/shared_library.h"

namespace wootz::opencl {
namespace {

Driver open_driver() {
  const SharedLibrary library = SharedLibrary::open("libOpenCL.so.1");
  if (!library) {
    fail(ErrorKind::OS, "{}. Install an OpenCL driver, such as Debian's pocl-opencl-icd",
         library.error());
  }
  const auto find = [&]<class Function>(Function& function, const char* name, bool required) {
    if (library.find(function, name) || !required) return;
    fail(ErrorKind::OS, "libOpenCL.so.1 lacks {}; OpenCL 1.2 or later is needed", name);
  };
  Driver driver;
#define WOOTZ_FIND(name) find(driver.name, "cl" #name, true);
  WOOTZ_OPENCL_FUNCTIONS(WOOTZ_FIND)
#undef WOOTZ_FIND
  find(driver.SVMAlloc, "clSVMAlloc", false);
  find(driver.SVMFree, "clSVMFree", false);
  return driver;
}

const char* status_name(cl_int status) {
#define WOOTZ_NAME(code) \
  case code: return #code;
  switch (status) {
    WOOTZ_NAME(CL_DEVICE_NOT_AVAILABLE)
    WOOTZ_NAME(CL_COMPILER_NOT_AVAILABLE)
    WOOTZ_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    WOOTZ_NAME(CL_OUT_OF_RESOURCES)
    WOOTZ_NAME(CL_OUT_OF_HOST_MEMORY)
    WOOTZ_NAME(CL_BUILD_PROGRAM_FAILURE)
    WOOTZ_NAME(CL_INVALID_VALUE)
    WOOTZ_NAME(CL_INVALID_BINARY)
    WOOTZ_NAME(CL_INVALID_BUILD_OPTIONS)
    WOOTZ_NAME(CL_INVALID_ARG_SIZE)
    WOOTZ_NAME(CL_INVALID_KERNEL_ARGS)
    WOOTZ_NAME(CL_INVALID_WORK_GROUP_SIZE)
    WOOTZ_NAME(CL_INVALID_WORK_ITEM_SIZE)
    WOOTZ_NAME(CL_INVALID_GLOBAL_WORK_SIZE)
    WOOTZ_NAME(CL_INVALID_BUFFER_SIZE)
    default: return "error";
  }
#undef WOOTZ_NAME
}

}  // namespace

const Driver& cl() {
  static const Driver driver = open_driver();
  return driver;
}

bool is_out_of_memory(cl_int status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
         status == CL_INVALID_BUFFER_SIZE;
}

void check(cl_int status, const char* action) {
  if (status == CL_SUCCESS) return;
  fail(is_out_of_memory(status) ? ErrorKind::Memory : ErrorKind::Runtime,
       "OpenCL failed to {}: {} ({})", action, status_name(status), status);
}

}  // namespace wootz::opencl
