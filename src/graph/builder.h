// Appends nodes to a graph, working out their types. Each node is verified as it is added.
// Axes are never negative here, and nothing broadcasts or promotes unless it says so.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace wootz {

class GraphBuilder {
 public:
  /// Nodes added from now on are attributed to `origin`.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }
  const std::shared_ptr<const Origin>& origin() const { return origin_; }
  /// The graph so far, for setting its outputs, mutations and symbol count.
  Graph& graph() { return graph_; }
  Graph finish() { return std::move(graph_); }

  /// Any node, exactly as given.
  Value add(Primitive primitive, Values operands, DType dtype, Shape shape);

  Value input(std::string name, DType dtype, Shape shape);
  Value weight(std::string name, const Buffer& data);
  Value full(DType dtype, Shape shape, Scalar value);
  Value full_like(Value x, Scalar value) { return full(x->dtype, x->shape, value); }
  Value iota(Shape shape, Sym expression);

  Value pointwise(ScalarOp op, Values operands);
  /// `x` itself if it has that dtype.
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  /// The general view: `position` is in terms of `coordinates(shape)`. A view of a view becomes
  /// one view, and a view that changes nothing is its operand.
  Value view(Value x, Shape shape, Index position);
  Value reshape(Value x, const Shape& shape);
  /// Axis `d` of the result is axis `order[d]` of `x`.
  Value permute(Value x, const std::vector<int>& order);
  Value transpose(Value x, int axis_a, int axis_b);
  /// Aligns the last axes, and repeats those of size 1.
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, int axis, const Sym& start, const Sym& length, const Sym& step = 1);

  Value pad(Value x, std::vector<Sym> before, std::vector<Sym> after, Scalar value);
  Value concat(Values parts, int axis);
  /// There is at least one index tensor, and the result has their shape.
  Value gather(Value source, const Values& indices, prim::Addressing addressing);
  Value scatter(Value base, Value updates, const Values& indices, prim::Addressing addressing,
                std::optional<ScalarOp> combine = std::nullopt);

  Value reduce(ReduceOp op, Value x, std::vector<int> axes);
  Value scan(ReduceOp op, Value x, int axis);
  Value argsort(Value x, int axis, bool descending);
  Value argsort(Value x, const prim::ArgSort& sort, const Sym& count);

  Value matmul(Value a, Value b);
  Value convolution(Value x, Value weight, prim::Convolution attributes);
  /// `bias` may be null.
  Value attention(Value query, Value key, Value value, Value bias, prim::Attention attributes);
  Value materialize(Value x);

  /// `symbol` is a bare `Sym::symbol`.
  void bind_symbol(const Sym& symbol, Value scalar);
  /// Adds nothing if the condition is provably true.
  void check(const Sym& condition, std::string message, ErrorKind kind = ErrorKind::Value);
  Values cond(Value predicate, Graph then_branch, Graph else_branch, const Values& operands);
  Values while_loop(Graph test, Graph body, const Values& operands);
  Values host_call(prim::HostCall call, const Values& arguments);

 private:
  Values results_of(Value control, const Graph& producer);

  Graph graph_;
  std::shared_ptr<const Origin> origin_;
};

}  // namespace wootz
