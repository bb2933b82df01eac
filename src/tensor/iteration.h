// Control flow within a lowering: recurrences that are too long to unroll, and choices by size.
#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace wootz::ops {

/// A graph for a branch or a loop of `outer`, whose inputs have the types of `operands`.
Graph subgraph(GraphBuilder& outer, const Values& operands,
               const std::function<Tensors(GraphBuilder&, const Tensors&)>& compute);

/// Takes the number of the step, an int64 of rank 0, and gives the next `carried`, of the same
/// types. It may use no other tensor than its arguments.
using Step = std::function<Tensors(Tensor number, const Tensors& carried, const Tensors& fixed)>;

/// `carried` after `count` steps. `count` is an integer of one element.
Tensors iterate(Tensor count, const Tensors& carried, const Tensors& fixed, const Step& step);

/// It may use no other tensor than its argument.
using Method = std::function<Tensor(Tensor)>;

/// One of two methods, whose results have one type. Only the one that is chosen runs.
Tensor choose(const Sym& condition, Tensor x, const Method& if_true, const Method& if_false);

/// The number of a step, as a size.
Sym step_as_size(Tensor number, const Sym& count);

}  // namespace wootz::ops
