// What generated CPU code and the runtime agree on. Changing any of it needs a new version.
#pragma once

#include <cstdint>

namespace wootz {

inline constexpr int kKernelAbiVersion = 1;
/// Each kernel is one ELF object that defines this function and refers to no outside symbol.
inline constexpr const char* kKernelSymbol = "wootz_kernel";
/// Arena segments, weights and scratch start on such a boundary. Inputs and outputs need not.
inline constexpr int64_t kKernelAlignment = 64;

/// The C library's float64 functions, which kernels reach through `KernelContext::math`.
enum class MathFunction : uint8_t {
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
  Atan2,
  Pow,
  Fmod,
};
/// A function of one argument ignores the second.
using MathPointer = double (*)(double, double);

/// One for each thread that runs a launch.
struct KernelContext {
  void* scratch = nullptr;            // at least `Launch::scratch_bytes`, with any contents
  const MathPointer* math = nullptr;  // indexed by MathFunction
  // A kernel that meets bad data stays within its buffers, notes the fault here and returns
  // normally. `fault` is 0, or one more than a position in `Launch::faults`.
  int64_t fault = 0;
  int64_t fault_value = 0;
  int64_t fault_limit = 0;
};

/// Runs tasks [begin, end). Tasks are independent, and how they are grouped changes no result.
using KernelFunction = void (*)(void* const* buffers, const int64_t* scalars, int64_t begin,
                                int64_t end, KernelContext* context);

}  // namespace wootz
