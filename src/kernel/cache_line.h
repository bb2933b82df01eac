#pragma once

#include "base/dtype.h"
#include "target/kernel_abi.h"

namespace wootz {

/// How many elements one prefetch brings.
inline int64_t in_cache_line(DType dtype) { return kKernelAlignment / size_in_bytes(dtype); }

}  // namespace wootz
