// Casts that a graph leaves out, but that its recorded dtypes show: those of an autocast region, of
// `torch.set_default_dtype`, and of integers beyond int64.
#include <algorithm>

#include "import/scope.h"
#include "ops/complex.h"
#include "ops/elementwise.h"

namespace wootz::pt2 {
namespace {

using ops::Tensor;
using ops::Tensors;

/// Autocast leaves float64 and numbers alone.
void autocast(ops::Arguments& arguments, DType dtype) {
  for (ops::Argument& argument : arguments) {
    ops::for_each_tensor(argument, [&](Tensor& x) {
      if (ops::widen(x.dtype()) == DType::Float32) x = x.to(dtype);
    });
  }
}

/// Whether a float result can only be of the default dtype, which lowerings take to be float32.
bool names_no_float_dtype(ops::Arguments& arguments) {
  bool names_one = false;
  for (ops::Argument& argument : arguments) {
    names_one |= argument.as<DType>() != nullptr;
    ops::for_each_tensor(
        argument, [&](Tensor& x) { names_one |= !x.is_number() && ops::is_inexact(x.dtype()); });
  }
  return !names_one;
}

/// Asks for a result of `dtype`: by name if the operator has such a parameter, otherwise by casting
/// its tensors or, if it has none but a condition, its numbers.
void ask_for(DType dtype, GraphBuilder& graph, const ops::Schema& schema,
             ops::Arguments& arguments) {
  std::vector<Tensor*> tensors;
  std::vector<Tensor*> numbers;
  for (size_t i = 0; i < schema.parameters.size(); ++i) {
    if (schema.parameters[i].name == "dtype") {
      arguments[i] = {dtype};
      return;
    }
    if (schema.parameters[i].name == "condition") continue;
    ops::for_each_tensor(arguments[i],
                         [&](Tensor& x) { (x.is_number() ? numbers : tensors).push_back(&x); });
  }
  for (Tensor* x : tensors) *x = x->to(ops::part_dtype(dtype));
  if (!tensors.empty()) return;
  for (Tensor* x : numbers) *x = x->in(graph).to(dtype);
}

}  // namespace

/// Among floats a large integer keeps its value, and among integers its bits.
ops::Argument Scope::evaluate_operand(const Node& node, const Argument& argument) {
  const auto* large = argument.as<LargeInteger>();
  if (large == nullptr) return evaluate(argument);
  std::vector<DType> dtypes;
  const auto note = [&](const Argument& value) {
    if (const TensorMeta* recorded = meta(value))
      dtypes.push_back(recorded->dtype.value_or(DType::Bool));
  };
  for (const NamedArgument& input : node.inputs) note(input.argument);
  std::ranges::for_each(node.outputs, note);
  if (dtypes.empty()) return evaluate(argument);
  if (std::ranges::any_of(dtypes, ops::is_inexact))
    return {Tensor(static_cast<double>(large->value))};
  return {Tensor(static_cast<int64_t>(large->value))};
}

Tensors Scope::compute(const Node& node, const ops::Operator& op, ops::Arguments& arguments) {
  const TensorMeta* recorded = node.outputs.empty() ? nullptr : meta(node.outputs[0]);
  const DType dtype = recorded != nullptr ? recorded->dtype.value_or(DType::Bool) : DType::Bool;
  const bool may_autocast = autocasts_ && ops::widen(dtype) == DType::Float32;
  if (!may_autocast || op.compute != ops::Compute::Contraction) {
    Tensors values = op.lower(builder_, arguments);
    if (values.empty() || values[0].dtype() == dtype) return values;
    const bool writes = node.target != op.schema.full_name();
    if (writes || !ops::is_computed(dtype)) return values;
    if (ops::part_dtype(values[0].dtype()) == DType::Float32 && ops::is_inexact(dtype) &&
        names_no_float_dtype(arguments)) {
      ask_for(dtype, builder_, op.schema, arguments);
      return op.lower(builder_, arguments);
    }
    if (!may_autocast) return values;
  }
  autocast(arguments, dtype);
  return op.lower(builder_, arguments);
}

}  // namespace wootz::pt2
