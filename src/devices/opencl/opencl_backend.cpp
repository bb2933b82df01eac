#include "devices/opencl/opencl_backend.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "devices/opencl/opencl_code.h"
#include "devices/opencl/opencl_queue.h"

namespace wootz::opencl {
namespace {

/// Whether the host and the device work in the same memory, and see each other's writes.
bool shares_host_memory(cl_device_id device) {
  cl_device_svm_capabilities capabilities = 0;
  return cl().SVMAlloc != nullptr &&
         query<cl_bool>(cl().GetDeviceInfo, device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE &&
         cl().GetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof(capabilities), &capabilities,
                            nullptr) == CL_SUCCESS &&
         (capabilities & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0;
}

GpuTarget target_of(cl_device_id device) {
  const auto ask = [&]<class Value>(Value /*type*/, cl_device_info what) {
    return query<Value>(cl().GetDeviceInfo, device, what);
  };
  std::vector<size_t> axes(std::max(ask(cl_uint(), CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS), 1U));
  check(cl().GetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, axes.size() * sizeof(size_t),
                           axes.data(), nullptr),
        "answer a query");
  const bool is_cpu = (ask(cl_device_type(), CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  const cl_uint lanes = std::max(ask(cl_uint(), CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 1U);
  return {
      .language = GpuLanguage::OpenCL,
      .max_group_size = static_cast<int>(
          std::min({ask(size_t(), CL_DEVICE_MAX_WORK_GROUP_SIZE), axes[0], size_t{1} << 30})),
      .group_memory_bytes = ask(int64_t(), CL_DEVICE_LOCAL_MEM_SIZE),
      .max_parameter_bytes = static_cast<int64_t>(ask(size_t(), CL_DEVICE_MAX_PARAMETER_SIZE)),
      .float64 = ask(std::string(), CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos,
      .compute_units = static_cast<int>(ask(cl_uint(), CL_DEVICE_MAX_COMPUTE_UNITS)),
      .cpu_lanes = is_cpu ? static_cast<int>(lanes) : 0};
}

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(cl_device_id device)
      : device_(device), shares_host_memory_(shares_host_memory(device)) {}

  std::string name() const override {
    return query<std::string>(cl().GetDeviceInfo, device_, CL_DEVICE_NAME);
  }

  int64_t recommended_memory() const override {
    return query<int64_t>(cl().GetDeviceInfo, device_, CL_DEVICE_GLOBAL_MEM_SIZE);
  }

  std::optional<GpuTarget> gpu_target() const override { return target_of(device_); }

  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    cl_context owner = context().handle();
    cl_mem_flags flags = CL_MEM_READ_WRITE | (pinned ? CL_MEM_ALLOC_HOST_PTR : 0);
    void* address = nullptr;
    if (shares_host_memory_ && !pinned) {
      address = cl().SVMAlloc(owner, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes, 0);
      if (address == nullptr) return std::nullopt;
      flags |= CL_MEM_USE_HOST_PTR;
    }
    cl_int status = CL_SUCCESS;
    cl_mem buffer = cl().CreateBuffer(owner, flags, bytes, address, &status);
    if (status == CL_SUCCESS && pinned) {
      address =
          cl().EnqueueMapBuffer(context().mapping_queue(), buffer, CL_TRUE,
                                CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, nullptr, nullptr, &status);
    }
    const DeviceMemory memory{buffer, static_cast<std::byte*>(address)};
    if (status == CL_SUCCESS) return memory;
    free(memory, bytes, pinned);
    if (!is_out_of_memory(status) && status != CL_OUT_OF_RESOURCES) check(status, "allocate");
    return std::nullopt;
  }

  void free(const DeviceMemory& memory, int64_t /*bytes*/, bool pinned) noexcept override {
    if (!cl().is_usable()) return;
    auto* buffer = static_cast<cl_mem>(memory.handle);
    if (pinned && memory.host != nullptr) {
      cl().EnqueueUnmapMemObject(context_->mapping_queue(), buffer, memory.host, 0, nullptr,
                                 nullptr);
      cl().Finish(context_->mapping_queue());
    }
    if (buffer != nullptr) cl().ReleaseMemObject(buffer);
    if (!pinned && memory.host != nullptr) cl().SVMFree(context_->handle(), memory.host);
  }

  std::unique_ptr<Queue> open_queue() override {
    return std::make_unique<OpenClQueue>(context(), copy_kernel_);
  }

  std::unique_ptr<DeviceCode> compile(const std::string& source,
                                      const std::vector<std::string>& include_folders) override {
    return compile_code(context(), source, include_folders);
  }

  std::unique_ptr<DeviceCode> compile_generated(const std::string& source) override {
    return compile_generated_code(context(), source);
  }

  std::string compiler_version() const override {
    // PoCL has a disk cache of its own, and compiles each kernel a second time to export it.
    auto* platform = query<cl_platform_id>(cl().GetDeviceInfo, device_, CL_DEVICE_PLATFORM);
    if (query<std::string>(cl().GetPlatformInfo, platform, CL_PLATFORM_NAME) ==
        "Portable Computing Language") {
      return {};
    }
    return join(std::array{CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION}, "\n",
                [&](int what) { return query<std::string>(cl().GetDeviceInfo, device_, what); });
  }

  std::unique_ptr<DeviceCode> load(std::span<const std::byte> binary) override {
    return load_code(context(), binary);
  }

 private:
  /// Made on first use, since a context takes memory on a GPU that may only have been listed.
  const Context& context() {
    const std::lock_guard lock(mutex_);
    if (context_ == nullptr) context_ = std::make_unique<Context>(device_);
    return *context_;
  }

  cl_device_id device_;
  bool shares_host_memory_;
  std::mutex mutex_;
  std::unique_ptr<Context> context_;
  CopyKernel copy_kernel_;
};

std::vector<cl_device_id> devices_of(cl_platform_id platform, cl_device_type types) {
  cl_uint count = 0;
  if (cl().GetDeviceIDs(platform, types, 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<cl_device_id> devices(count);
  check(cl().GetDeviceIDs(platform, types, count, devices.data(), nullptr), "list its devices");
  return devices;
}

}  // namespace

std::vector<std::unique_ptr<Backend>> probe() {
  cl_uint count = 0;
  if (cl().GetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    fail(ErrorKind::OS,
         "no OpenCL driver is installed. Install one, such as Debian's pocl-opencl-icd");
  }
  std::vector<cl_platform_id> platforms(count);
  check(cl().GetPlatformIDs(count, platforms.data(), nullptr), "list its platforms");
  std::vector<std::unique_ptr<Backend>> backends;
  for (const cl_device_type types :
       {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
    for (cl_platform_id platform : platforms) {
      for (cl_device_id device : devices_of(platform, types)) {
        backends.push_back(std::make_unique<OpenClBackend>(device));
      }
    }
  }
  return backends;
}

}  // namespace wootz::opencl
