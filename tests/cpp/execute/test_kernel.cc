#include "execute/test_kernel.h"

#include "target/kernel_abi.h"

namespace wootz {
namespace {

constexpr int64_t kSmallPrimes[] = {2, 3, 5, 7};
constexpr int64_t kLargerPrimes[] = {11, 13, 17, 19};
constexpr const int64_t* kPrimeTables[] = {kSmallPrimes, kLargerPrimes, kSmallPrimes};

}  // namespace

[[gnu::noinline]] int64_t nth_prime(int64_t n) { return kPrimeTables[n / 4][n % 4]; }

extern "C" void wootz_kernel(void* const* buffers, const int64_t* scalars, int64_t begin,
                             int64_t end, KernelContext* context) {
  const auto integers = [&](int buffer) { return static_cast<int64_t*>(buffers[buffer]); };
  const auto doubles = [&](int buffer) { return static_cast<double*>(buffers[buffer]); };
  int64_t* out = integers(0);
  for (int64_t i = begin; i < end; ++i) {
    switch (scalars[0]) {
      case kAdd: out[i] = integers(1)[i] + integers(2)[i]; break;
      case kGather: {
        const int64_t index = integers(2)[i];
        if (index < 0 || index >= scalars[1]) {
          context->fault = 1;
          context->fault_value = index;
          context->fault_limit = scalars[1];
          return;
        }
        out[i] = integers(1)[index];
        break;
      }
      case kIncrement: ++out[i]; break;
      case kViaScratch: {
        auto* scratch = static_cast<volatile int64_t*>(context->scratch);
        for (int k = 0; k < 64; ++k) scratch[k] = integers(1)[i];
        out[i] = scratch[0];
        break;
      }
      case kPrime: out[i] = nth_prime(integers(1)[i]); break;
      default: doubles(0)[i] = context->math[scalars[1]](doubles(1)[i], doubles(2)[i]);
    }
  }
}

}  // namespace wootz
