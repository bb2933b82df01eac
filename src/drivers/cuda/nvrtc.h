// NVIDIA's compiler of CUDA C++, opened when it is first needed. It needs no driver or GPU.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

struct _nvrtcProgram;

namespace wootz::cuda {

enum class NvrtcStatus : int { Success = 0, OutOfMemory = 1, Compilation = 6 };

// Each function's name less "nvrtc", and its parameters.
// clang-format off
#define WOOTZ_NVRTC_FUNCTIONS(X) \
  X(CompileProgram, _nvrtcProgram*, int, const char* const*) \
  X(CreateProgram, _nvrtcProgram**, const char*, const char*, int, const char* const*, \
    const char* const*) \
  X(DestroyProgram, _nvrtcProgram**) \
  X(GetCUBIN, _nvrtcProgram*, char*) \
  X(GetCUBINSize, _nvrtcProgram*, size_t*) \
  X(GetNumSupportedArchs, int*) \
  X(GetPTX, _nvrtcProgram*, char*) \
  X(GetPTXSize, _nvrtcProgram*, size_t*) \
  X(GetProgramLog, _nvrtcProgram*, char*) \
  X(GetProgramLogSize, _nvrtcProgram*, size_t*) \
  X(GetSupportedArchs, int*) \
  X(Version, int*, int*)
// clang-format on

/// Adds a folder of Python packages, in which NVIDIA's package of NVRTC may lie.
void add_package_folder(const std::string& folder);

/// What target/gpu_abi.h asks for.
std::vector<std::string> options_for_generated_code();

struct Compiled {
  std::string ptx;
  /// What the driver loads: a cubin, or the PTX if the GPU is newer than NVRTC.
  std::string image;
  std::string log;
};

/// Compiles for one GPU. Any thread may call it.
class Nvrtc {
 public:
  /// Finds the newest NVRTC that knows the GPU or an older one, and whose code a driver for that
  /// version of CUDA can load. Throws an Error that says what to install if there is none.
  Nvrtc(int driver_major_version, int compute_capability);

  /// An error in the source is a Value error that carries the log.
  Compiled compile(const std::string& source, std::vector<std::string> options) const;
  /// Such as "NVRTC 13.0 for sm_80".
  const std::string& description() const { return description_; }

 private:
  /// Whether that library is there and will do.
  bool open(const std::string& path, int compute_capability);

#define WOOTZ_DECLARE(name, ...) NvrtcStatus (*name)(__VA_ARGS__) = nullptr;
  WOOTZ_NVRTC_FUNCTIONS(WOOTZ_DECLARE)
#undef WOOTZ_DECLARE
  std::string architecture_;
  bool gives_cubin_ = false;
  std::vector<std::string> include_folders_;
  std::string description_;
};

}  // namespace wootz::cuda
