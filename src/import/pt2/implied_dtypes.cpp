// What a graph leaves out, but its recorded dtypes show: the casts of an autocast region, the dtype
// of `torch.set_default_dtype`, and that of an integer beyond int64.
#include <algorithm>

#include "aten/registry.h"
#include "import/pt2/scope.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"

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

/// That of a float, or of a complex number's parts.
std::optional<DType> float_dtype(const Graph& graph, const Reference& value) {
  const auto found = graph.tensors.find(value.name);
  const DType dtype =
      found != graph.tensors.end() ? found->second.dtype.value_or(DType::Bool) : DType::Bool;
  return ops::is_inexact(dtype) ? std::optional(ops::part_dtype(dtype)) : std::nullopt;
}

/// The dtype of floats that arithmetic or a factory makes out of none, and is not asked for.
std::optional<DType> default_dtype_of(const Node& node, const Graph& graph) {
  const ops::Operator* op = ops::find_operator(node.target);
  const auto* result = node.outputs.empty() ? nullptr : node.outputs[0].as<Reference>();
  if (op == nullptr || result == nullptr || !op->has(ops::Trait::ShowsDefaultDType))
    return std::nullopt;
  bool is_named = false;
  for (const NamedArgument& input : node.inputs) {
    is_named |= input.argument.as<DType>() != nullptr;
    for_each_reference(input.argument, [&](const Reference& operand) {
      is_named |= float_dtype(graph, operand).has_value();
    });
  }
  const std::optional<DType> dtype = float_dtype(graph, *result);
  return !is_named && dtype && ops::is_computed(*dtype) ? dtype : std::nullopt;
}

/// The default dtype to lower a node with, whose first result is of `dtype`.
DType default_dtype_for(const Node& node, const ops::Operator& op, DType dtype) {
  const bool writes = node.target != op.schema.full_name();
  if (!writes && ops::is_inexact(dtype) && ops::is_computed(dtype)) return ops::part_dtype(dtype);
  // Of the others only comparisons meet it. The rest may use floats in ways of their own.
  return writes || op.has(ops::Trait::Compares) ? ops::default_dtype() : DType::Float32;
}

}  // namespace

std::optional<DType> recorded_default_dtype(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const auto dtype = default_dtype_of(node, graph)) return dtype;
    for (const NamedArgument& input : node.inputs) {
      const auto* subgraph = input.argument.as<std::shared_ptr<const Graph>>();
      if (subgraph == nullptr) continue;
      if (const auto dtype = recorded_default_dtype(**subgraph)) return dtype;
    }
  }
  return std::nullopt;
}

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
  const ops::DefaultDTypeScope default_dtype(default_dtype_for(node, op, dtype));
  const bool may_autocast = autocasts_ && ops::widen(dtype) == DType::Float32;
  if (!may_autocast || op.compute != ops::Compute::Contraction) {
    Tensors values = op.lower(builder_, arguments);
    const bool writes = node.target != op.schema.full_name();
    if (!may_autocast || writes || values.empty() || values[0].dtype() == dtype) return values;
  }
  autocast(arguments, dtype);
  return op.lower(builder_, arguments);
}

}  // namespace wootz::pt2
