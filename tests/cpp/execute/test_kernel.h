#pragma once

#include <cstdint>

namespace wootz {

/// What the test kernel does, chosen by its first scalar. Buffers are (out, a, b), of int64.
enum TestOperation : uint8_t {
  kAdd,         // out[i] = a[i] + b[i]
  kGather,      // out[i] = a[b[i]], with a fault unless b[i] is below the second scalar
  kIncrement,   // out[i] += 1
  kViaScratch,  // out[i] = a[i], after a stay in scratch
  kPrime,       // out[i] = the a[i]-th prime, through tables that need relocation
  kMath,        // out[i] = f(a[i], b[i]) on doubles; the second scalar is the MathFunction
};

}  // namespace wootz
