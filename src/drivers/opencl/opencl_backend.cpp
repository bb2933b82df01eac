#include "drivers/opencl/opencl_backend.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"
#include "drivers/opencl/opencl_code.h"
#include "drivers/opencl/opencl_queue.h"

namespace wootz::opencl {
namespace {

/// Whether the host and the device work in the same memory, and see each other's writes.
bool shares_host_memory(cl_device_id device) {
  cl_device_svm_capabilities capabilities = 0;
  return cl().SVMAlloc != nullptr &&
         device_info<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE &&
         cl().GetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof(capabilities), &capabilities,
                            nullptr) == CL_SUCCESS &&
         (capabilities & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0;
}

/// NVIDIA's compiler adds a few bytes of its own to each kernel's. A device with just what the
/// portable target counts on keeps it all, or it could run no saved model.
int64_t usable_group_memory(int64_t reported) {
  constexpr int64_t kKeptBack = 64;
  return std::max(reported - kKeptBack, std::min(reported, GpuTarget().group_memory_bytes));
}

GpuTarget target_of(cl_device_id device) {
  std::vector<size_t> axes(
      std::max(device_info<cl_uint>(device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS), 1U));
  check(cl().GetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, axes.size() * sizeof(size_t),
                           axes.data(), nullptr),
        "answer a query");
  return {
      .language = GpuLanguage::OpenCL,
      .max_group_size = static_cast<int>(std::min(
          {device_info<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), axes[0], size_t{1} << 30})),
      .group_memory_bytes =
          usable_group_memory(device_info<int64_t>(device, CL_DEVICE_LOCAL_MEM_SIZE)),
      .max_parameter_bytes =
          static_cast<int64_t>(device_info<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE)),
      .float64 = device_info<std::string>(device, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") !=
                 std::string::npos,
      .compute_units = static_cast<int>(device_info<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS))};
}

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(cl_device_id device)
      : device_(device), shares_host_memory_(shares_host_memory(device)) {}

  std::string name() const override { return device_info<std::string>(device_, CL_DEVICE_NAME); }

  int64_t recommended_memory() const override {
    return device_info<int64_t>(device_, CL_DEVICE_GLOBAL_MEM_SIZE);
  }

  std::optional<GpuTarget> gpu_target() const override { return target_of(device_); }

  bool is_emulated() const override {
    return (device_info<cl_device_type>(device_, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  }

  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    cl_context owner = context().handle();
    cl_mem_flags flags = CL_MEM_READ_WRITE | (pinned ? CL_MEM_ALLOC_HOST_PTR : 0);
    void* address = nullptr;
    if (shares_host_memory_ && !pinned) {
      address = cl().SVMAlloc(owner, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes, 0);
      if (address == nullptr) return refuse(bytes);
      flags |= CL_MEM_USE_HOST_PTR;
    }
    cl_int status = CL_SUCCESS;
    cl_mem buffer = cl().CreateBuffer(owner, flags, bytes, address, &status);
    if (status == CL_SUCCESS && pinned) {
      address =
          cl().EnqueueMapBuffer(context().memory_queue(), buffer, CL_TRUE,
                                CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, nullptr, nullptr, &status);
    } else if (status == CL_SUCCESS && address == nullptr) {
      status = commit(buffer);
    }
    const DeviceMemory memory{buffer, static_cast<std::byte*>(address)};
    if (status == CL_SUCCESS) return memory;
    free(memory, bytes, pinned);
    if (!is_out_of_memory(status) && status != CL_OUT_OF_RESOURCES) check(status, "allocate");
    return refuse(bytes);
  }

  void free(const DeviceMemory& memory, int64_t /*bytes*/, bool pinned) noexcept override {
    if (!cl().is_usable()) return;
    auto* buffer = static_cast<cl_mem>(memory.handle);
    if (pinned && memory.host != nullptr) {
      cl().EnqueueUnmapMemObject(context_->memory_queue(), buffer, memory.host, 0, nullptr,
                                 nullptr);
      cl().Finish(context_->memory_queue());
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
    auto* platform = device_info<cl_platform_id>(device_, CL_DEVICE_PLATFORM);
    if (query<std::string>(cl().GetPlatformInfo, platform, CL_PLATFORM_NAME) ==
        "Portable Computing Language") {
      return {};
    }
    return join(std::array{CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION}, "\n",
                [&](int what) { return device_info<std::string>(device_, what); });
  }

  std::unique_ptr<DeviceCode> load(std::span<const std::byte> binary) override {
    return load_code(context(), binary);
  }

 private:
  /// Some drivers find a buffer's memory only at its first use, too late to empty the cache for it.
  cl_int commit(cl_mem buffer) {
    cl_command_queue queue = context().memory_queue();
    const cl_int status = cl().EnqueueMigrateMemObjects(
        queue, 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
    if (status == CL_SUCCESS) return cl().Finish(queue);
    // A driver that cannot migrate still has a good buffer.
    return is_out_of_memory(status) || status == CL_OUT_OF_RESOURCES ? status : CL_SUCCESS;
  }

  /// A block that the device has room for may still be more than it gives at once.
  std::nullopt_t refuse(int64_t bytes) const {
    const auto most = device_info<int64_t>(device_, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    if (bytes > most && bytes <= recommended_memory()) {
      fail(ErrorKind::Memory,
           "{} is out of memory: a block of {} bytes is needed, and its driver gives at most {} "
           "in one piece",
           name(), bytes, most);
    }
    return std::nullopt;
  }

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

/// Empty if it can be used. The library jumps to null for a function that an old driver lacks.
std::string why_unusable(cl_device_id device) {
  const auto name = device_info<std::string>(device, CL_DEVICE_NAME);
  const auto version = device_info<std::string>(device, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
    return format("{} has {}, and 1.2 or later is needed", name, version);
  }
  return device_info<cl_bool>(device, CL_DEVICE_AVAILABLE) == CL_TRUE
             ? ""
             : format("{} is not available", name);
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
  std::vector<std::string> reasons;
  std::set<cl_device_id> seen;  // one may be of several types
  for (const cl_device_type types :
       {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU}) {
    for (cl_platform_id platform : platforms) {
      for (cl_device_id device : devices_of(platform, types)) {
        if (!seen.insert(device).second) continue;
        if (std::string reason = why_unusable(device); !reason.empty()) {
          reasons.push_back(std::move(reason));
          continue;
        }
        backends.push_back(std::make_unique<OpenClBackend>(device));
      }
    }
  }
  if (backends.empty() && !reasons.empty()) fail(ErrorKind::OS, "{}", join(reasons, "; "));
  return backends;
}

}  // namespace wootz::opencl
