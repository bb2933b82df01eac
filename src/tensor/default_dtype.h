// PyTorch's default dtype: that of a Python float among integers, and of a factory given none.
#pragma once

#include "base/dtype.h"

namespace wootz::ops {

/// This thread's. It is float32 outside of any scope.
DType default_dtype();

/// Sets this thread's default dtype while it lives.
class DefaultDTypeScope {
 public:
  explicit DefaultDTypeScope(DType dtype);
  DefaultDTypeScope(const DefaultDTypeScope&) = delete;
  DefaultDTypeScope& operator=(const DefaultDTypeScope&) = delete;
  ~DefaultDTypeScope();

 private:
  DType outer_;
};

}  // namespace wootz::ops
