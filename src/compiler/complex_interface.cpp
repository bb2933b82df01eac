#include "compiler/complex_interface.h"

#include "base/error.h"
#include "tensor/complex.h"

namespace wootz {
namespace {

void join_parts(TensorSpec& spec) {
  WOOTZ_ASSERT(!spec.shape.empty() && spec.shape.back() == 2);
  spec.dtype = ops::complex_dtype(spec.dtype);
  spec.shape.pop_back();
  spec.strides.resize(spec.shape.size());
  for (Sym& stride : spec.strides) stride = floor_div(stride, 2);
}

}  // namespace

void ComplexInterface::remove_input(int input) {
  std::erase(inputs_, input);
  for (int& other : inputs_) other -= other > input ? 1 : 0;
}

void ComplexInterface::describe(std::span<TensorSpec> inputs, std::span<TensorSpec> outputs) const {
  for (const int input : inputs_) join_parts(inputs[input]);
  for (const int output : outputs_) join_parts(outputs[output]);
}

}  // namespace wootz
