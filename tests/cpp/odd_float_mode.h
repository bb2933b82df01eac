#pragma once

#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace wootz {

/// While it lives, this thread rounds upwards and flushes denormals, as a host application may.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fegetenv(&saved_);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#else
    asm volatile("mrs x9, fpcr\norr x9, x9, #1 << 24\nmsr fpcr, x9" : : : "x9", "memory");
#endif
  }
  OddFloatMode(const OddFloatMode&) = delete;
  OddFloatMode& operator=(const OddFloatMode&) = delete;
  ~OddFloatMode() { std::fesetenv(&saved_); }

  static bool rounds_up() {
    const volatile float small = 0x1p-40F;
    return 1 + small > 1;
  }
  static bool flushes() {
    const volatile float least_normal = 0x1p-126F;
    const volatile float half = least_normal / 2;
    return half == 0;
  }
  bool is_in_force() const { return rounds_up() && flushes(); }

 private:
  std::fenv_t saved_;
};

}  // namespace wootz
