// What the higher-order operators share. Their arguments have no names, and their subgraphs take
// inputs by position.
#pragma once

#include "aten/call.h"
#include "import/pt2/exported_program.h"
#include "tensor/complex.h"

namespace wootz::pt2 {

using ops::require;
using ops::support_only;
using ops::Tensor;
using ops::Tensors;

inline const Argument& argument_at(const Node& node, size_t position) {
  require(position < node.inputs.size(), "{} has too few arguments", node.target);
  return node.inputs[position].argument;
}

template <class T>
const T& as(const Argument& argument) {
  const T* value = argument.as<T>();
  if (value == nullptr)
    fail(ErrorKind::Value, "a higher-order operator has an argument of the wrong kind");
  return *value;
}

inline Tensors operator+(Tensors a, const Tensors& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The number that a tensor of rank 0 holds.
inline Tensor number_in(Tensor x) { return ops::call(x.graph(), "aten.item.default", {{x}})[0]; }

/// A graph nested in another, with an input for each operand. An integer needs none, because the
/// graphs share their symbols, unless it is one of the first `carried` operands, which change.
struct Nested {
  Nested(GraphBuilder& outer, const Tensors& operands, size_t carried = 0) {
    builder.graph().symbol_count = outer.graph().symbol_count;
    for (const Tensor x : operands) {
      const bool is_carried = inputs.size() < carried;
      if (const std::optional<Sym> integer = x.symbolic(); integer && !is_carried) {
        inputs.push_back(Tensor::number(builder, *integer, x.dtype()));
        continue;
      }
      Value stored = arguments.emplace_back(ops::as_real(x).value());
      const Tensor input =
          ops::from_real({builder, builder.input("", stored->dtype, stored->shape)}, x.dtype());
      inputs.push_back(x.is_number() ? number_in(input) : input);
    }
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

  /// Adds an output in the form of `shape`, which it must have when the model runs.
  void give(Tensor x, DType dtype, const Shape& shape) {
    const size_t i = builder.graph().outputs.size();
    require(x.dtype() == dtype && x.shape().size() == shape.size(),
            "result {} of a subgraph must be {}{}", i, dtype, shape);
    for (size_t d = 0; d < shape.size(); ++d) {
      ops::check(builder, equal(x.shape()[d], shape[d]),
                 "result {} of a subgraph must have the shape {}", i, shape);
    }
    builder.graph().outputs.push_back(
        {"", ops::as_real(x.view(shape, coordinates(shape))).value()});
  }
  void give(Tensor x) { give(x, x.dtype(), x.shape()); }

  GraphBuilder builder;
  Tensors inputs;
  /// What the outer graph passes.
  Values arguments;
};

}  // namespace wootz::pt2
