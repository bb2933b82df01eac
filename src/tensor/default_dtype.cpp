#include "tensor/default_dtype.h"

#include <utility>

namespace wootz::ops {
namespace {

thread_local DType current = DType::Float32;

}  // namespace

DType default_dtype() { return current; }

DefaultDTypeScope::DefaultDTypeScope(DType dtype) : outer_(std::exchange(current, dtype)) {}

DefaultDTypeScope::~DefaultDTypeScope() { current = outer_; }

}  // namespace wootz::ops
