#include "drivers/cuda/nvrtc.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "drivers/cuda/driver.h"
#include "os/fork.h"
#include "os/shared_library.h"

namespace wootz::cuda {
namespace {

struct PackageFolders {
  ForkSafeMutex mutex;
  std::vector<std::string> paths;
};

PackageFolders& package_folders() {
  static auto* const instance = new PackageFolders;
  return *instance;
}

/// The bare name comes first: it also finds the copy that PyTorch has loaded.
std::vector<std::string> candidate_paths(int major_version) {
  std::unique_lock lock(package_folders().mutex);
  std::vector<std::string> packages = package_folders().paths;
  lock.unlock();
  // A wheel's library lies in a package itself, also when no Python runs.
  const std::string own = folder_of_library(reinterpret_cast<const void*>(&package_folders));
  if (own.ends_with("/wootz")) packages.push_back(own + "/..");

  const std::string name = format("libnvrtc.so.{}", major_version);
  std::vector<std::string> paths{name};
  for (const std::string& folder : packages) {
    paths.push_back(format("{}/nvidia/cu{}/lib/{}", folder, major_version, name));
    paths.push_back(format("{}/nvidia/cuda_nvrtc/lib/{}", folder, name));
  }
  const char* toolkit = std::getenv("CUDA_HOME");
  paths.push_back(format("{}/lib64/{}", toolkit != nullptr ? toolkit : "/usr/local/cuda", name));
  return paths;
}

void require(NvrtcStatus status, std::string_view action, std::string_view log = "") {
  if (status == NvrtcStatus::Success) return;
  fail(status == NvrtcStatus::OutOfMemory ? ErrorKind::Memory : ErrorKind::Runtime,
       "NVRTC failed to {} (error {}){}{}", action, static_cast<int>(status),
       log.empty() ? "" : ":\n", log);
}

}  // namespace

void add_package_folder(const std::string& folder) {
  const std::lock_guard lock(package_folders().mutex);
  package_folders().paths.push_back(folder);
}

std::vector<std::string> options_for_generated_code() {
  return {"--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false"};
}

Nvrtc::Nvrtc(int driver_major_version, int compute_capability) {
  for (int major = driver_major_version; major >= kOldestMajorVersion; --major) {
    for (const std::string& path : candidate_paths(major)) {
      if (open(path, compute_capability)) return;
    }
  }
  constexpr int kOldestOfVersion13 = 75;
  const bool needs_12 = driver_major_version == 12 || compute_capability < kOldestOfVersion13;
  fail(ErrorKind::OS,
       "found no NVRTC that compiles for sm_{} and a driver for CUDA {}. Run `pip install {}`, or "
       "put the folder of libnvrtc.so.{} in LD_LIBRARY_PATH",
       compute_capability, driver_major_version,
       needs_12 ? "nvidia-cuda-nvrtc-cu12" : "'nvidia-cuda-nvrtc<14'", needs_12 ? 12 : 13);
}

bool Nvrtc::open(const std::string& path, int compute_capability) {
  const SharedLibrary library = SharedLibrary::open(path);
#define WOOTZ_FIND(name, ...) \
  if (!library.find(name, "nvrtc" #name)) return false;
  WOOTZ_NVRTC_FUNCTIONS(WOOTZ_FIND)
#undef WOOTZ_FIND

  int count = 0;
  require(GetNumSupportedArchs(&count), "list its architectures");
  std::vector<int> known(count);
  require(GetSupportedArchs(known.data()), "list its architectures");
  std::erase_if(known, [&](int architecture) { return architecture > compute_capability; });
  if (known.empty()) return false;
  const int nearest = std::ranges::max(known);
  gives_cubin_ = nearest == compute_capability;
  architecture_ = format("{}_{}", gives_cubin_ ? "sm" : "compute", nearest);

  // NVRTC opens this by its bare name, and some releases do not look in their own folder.
  int major = 0;
  int minor = 0;
  require(Version(&major, &minor), "tell its version");
  const std::string folder = folder_of_library(reinterpret_cast<const void*>(Version));
  SharedLibrary::open(format("{}/libnvrtc-builtins.so.{}.{}", folder, major, minor));
  // The packages for CUDA 12 keep headers such as cuda_fp16.h with the runtime.
  include_folders_ = {folder + "/../include", folder + "/../../cuda_runtime/include"};
  description_ = format("NVRTC {}.{} for {}", major, minor, architecture_);
  return true;
}

Compiled Nvrtc::compile(const std::string& source, std::vector<std::string> options) const {
  if (source.find('\0') != std::string::npos) {
    fail(ErrorKind::Value, "the shader's source has a null byte at position {}", source.find('\0'));
  }
  options.push_back("--gpu-architecture=" + architecture_);
  for (const std::string& folder : include_folders_) options.push_back("--include-path=" + folder);
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());

  _nvrtcProgram* program = nullptr;
  require(CreateProgram(&program, source.c_str(), "shader.cu", 0, nullptr, nullptr),
          "take the source");
  const std::unique_ptr<_nvrtcProgram*, decltype(DestroyProgram)> owner(&program, DestroyProgram);
  const auto fetch = [&](auto get_size, auto get, bool is_text) {
    size_t size = 0;
    require(get_size(program, &size), "give its output");
    std::string bytes(size, '\0');
    if (size > 0) require(get(program, bytes.data()), "give its output");
    if (is_text && size > 0) bytes.pop_back();
    return bytes;
  };
  const NvrtcStatus status = CompileProgram(program, static_cast<int>(words.size()), words.data());
  Compiled compiled{.log = fetch(GetProgramLogSize, GetProgramLog, true)};
  if (status == NvrtcStatus::Compilation) {
    fail(ErrorKind::Value, "the shader does not compile:\n{}", compiled.log);
  }
  require(status, "compile", compiled.log);
  compiled.ptx = fetch(GetPTXSize, GetPTX, true);
  compiled.image = gives_cubin_ ? fetch(GetCUBINSize, GetCUBIN, false) : compiled.ptx;
  return compiled;
}

}  // namespace wootz::cuda
