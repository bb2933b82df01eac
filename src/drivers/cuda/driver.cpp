#include "drivers/cuda/driver.h"

#include "base/error.h"
#include "os/shared_library.h"

namespace wootz::cuda {
namespace {

std::string describe(const Driver& driver, Status status) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver.GetErrorName(status, &name) != Status::Success ||
      driver.GetErrorString(status, &meaning) != Status::Success) {
    return format("error {}", static_cast<int>(status));
  }
  return format("{} ({})", meaning, name);
}

/// Whether the context gives this error for every later call.
bool is_sticky(Status status) {
  return status == Status::IllegalAddress || status == Status::LaunchTimeout ||
         status == Status::Assert || status == Status::EccUncorrectable ||
         (status >= Status::HardwareStackError && status <= Status::LaunchFailed);
}

const char* remedy_for_start(Status status) {
  switch (status) {
    case Status::NoDevice: return "Check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case Status::NotInitialized:
      return "If this process was forked after its parent used CUDA, use the 'spawn' method";
    default: return "Check that nvidia-smi works";
  }
}

Driver open_driver() {
  constexpr const char* kInstall = "Install NVIDIA's driver, release 525 or later";
  const SharedLibrary library = SharedLibrary::open("libcuda.so.1");
  if (!library) fail(ErrorKind::OS, "{}. {}", library.error(), kInstall);

  Driver driver;
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name, bool required) {
    if (!library.find(function, name) && required) missing = name;
  };
#define WOOTZ_FIND(name, suffix, ...) find(driver.name, "cu" #name #suffix, true);
  WOOTZ_CUDA_FUNCTIONS(WOOTZ_FIND)
#undef WOOTZ_FIND
#define WOOTZ_FIND(name, suffix, ...) find(driver.name, "cu" #name #suffix, false);
  WOOTZ_CUDA_OPTIONAL_FUNCTIONS(WOOTZ_FIND)
#undef WOOTZ_FIND
  if (missing != nullptr) fail(ErrorKind::OS, "libcuda.so.1 lacks {}. {}", missing, kInstall);

  const Status status = driver.Init(0);
  if (status == Status::StubLibrary) {
    fail(ErrorKind::OS, "libcuda.so.1 is the toolkit's stub for linking. {}", kInstall);
  }
  if (status != Status::Success) {
    fail(ErrorKind::OS, "NVIDIA's driver did not start: {}. {}", describe(driver, status),
         remedy_for_start(status));
  }
  int version = 0;
  driver.DriverGetVersion(&version);
  driver.major_version = version / 1000;
  if (driver.major_version < kOldestMajorVersion) {
    fail(ErrorKind::OS, "the driver is for CUDA {}. {}", driver.major_version, kInstall);
  }
  return driver;
}

}  // namespace

const Driver& cu() {
  static const Driver driver = open_driver();
  return driver;
}

void check(Status status, std::string_view action) {
  if (status == Status::Success) return;
  fail(status == Status::OutOfMemory ? ErrorKind::Memory : ErrorKind::Runtime,
       "CUDA failed to {}: {}{}", action, describe(cu(), status),
       is_sticky(status) ? ". A kernel has faulted, now or earlier, and this process cannot use "
                           "the GPU again; NVIDIA's compute-sanitizer finds the kernel"
                         : "");
}

}  // namespace wootz::cuda
