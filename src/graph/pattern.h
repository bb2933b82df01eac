// Describes a piece of graph, in the shape of the code that would build it:
//
//     Value x = nullptr;
//     if (pointwise(Mul, {any(x), pointwise(Neg, {same(x)})})(node)) ...
//
// Patterns are matched from left to right, and refer to the variables that they capture into.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace wootz::match {

using Matcher = std::function<bool(Value)>;

Matcher any(Value& captured);
/// The value that `any` or `capture` caught further left.
Matcher same(const Value& captured);
Matcher capture(Value& captured, Matcher pattern);
Matcher either(Matcher first, Matcher second);
/// Matches only where `condition` holds too.
Matcher where(Matcher pattern, Matcher condition);

/// A Full of any value, or of one.
Matcher constant(double& captured);
Matcher filled_with(double value);
/// Tries both orders of the operands of a commutative operation.
Matcher pointwise(ScalarOp op, std::vector<Matcher> operands);
Matcher reduce(ReduceOp op, std::vector<int> axes, Matcher operand);
/// The operand, or a view that only repeats its axes of size 1.
Matcher broadcast(Matcher operand);
/// The operand, or a view that only regroups its elements in row-major order.
Matcher reshape(Matcher operand);

}  // namespace wootz::match
