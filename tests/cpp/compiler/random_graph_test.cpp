// Random chains of every primitive, to reach the combinations that fusion and layouts must handle.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/checked_graph.h"
#include "compiler/seeds.h"

namespace wootz {
namespace {

class RandomGraph : public CheckedGraph {
 public:
  explicit RandomGraph(unsigned seed) : CheckedGraph(seed, {1 + seed % 7, 1 + seed / 7 % 19}) {
    Shape shape(pick(1, 4));
    for (Sym& each : shape) each = size();
    values_.push_back(random_input(shape));
  }

  Values grow() {
    for (int steps = pick(2, 12); steps > 0; --steps) {
      Value next = step(pick(0, 3) == 0 ? any_value() : values_.back());
      if (next != nullptr && is_small_and_exact(next)) values_.push_back(next);
    }
    Values results{values_.back()};
    for (int more = pick(0, 1) * pick(1, 4); more > 0; --more) results.push_back(any_value());
    return results;
  }

 private:
  Sym size() { return pick(0, 4) == 0 ? symbol(pick(0, 1)) : Sym(pick(1, 3) * pick(1, 4)); }
  Value any_value() { return values_[pick(0, static_cast<int>(values_.size()) - 1)]; }
  int axis_of(Value x) { return pick(0, x->rank() - 1); }

  bool is_small_and_exact(Value x) {
    return x->rank() > 0 && x->rank() <= 5 &&
           reference().sizes_of({element_count(x->shape)})[0] <= 6000 &&
           std::ranges::all_of(reference().evaluate(x).values,
                               [](double v) { return std::abs(v) < 1000; });
  }

  /// An earlier value of that shape, or a new one that is broadcast to it.
  Value partner(const Shape& shape) {
    for (int tries = 0; tries < 4; ++tries) {
      if (Value earlier = any_value(); earlier->shape == shape) return earlier;
    }
    Shape small = shape;
    for (Sym& each : small) each = pick(0, 2) == 0 ? 1 : each;
    const int kind = pick(0, 5);
    if (kind == 0) return cast(iota(shape, mod(coordinates(shape).back(), 5)), DType::Float32);
    return broadcast(kind < 3 && is_static(small) ? random_weight(reference().sizes_of(small))
                                                  : random_input(small),
                     shape);
  }

  /// Valid positions along an axis of `limit` elements.
  Value positions(const Shape& shape, const Sym& limit) {
    Shape small = shape;
    for (Sym& each : small) each = pick(0, 1) == 0 ? 1 : each;
    Value sizes = pointwise(ScalarOp::Abs, {cast(partner(small), DType::Int64)});
    return broadcast(pointwise(ScalarOp::Rem, {sizes, iota(small, limit)}), shape);
  }

  Value step(Value x) {
    const int axis = axis_of(x);
    Shape other = x->shape;
    other[axis] = size();
    switch (pick(0, 15)) {
      case 0: return pointwise(pick(0, 1) == 0 ? ScalarOp::Neg : ScalarOp::Abs, {x});
      case 1:
        return pointwise(ScalarOp::Select,
                         {pointwise(ScalarOp::Less, {x, partner(x->shape)}), x, partner(x->shape)});
      case 2:
      case 3: return view_of(x, axis);
      case 4: return reduction(x);
      case 5: return pointwise(ScalarOp::Sub, {x, broadcast(reduction(x), x->shape)});
      case 6: return concat({x, partner(other), x}, axis);
      case 7: return gather(x, {positions(other, x->shape[axis])}, {coordinates(other), {axis}});
      case 8: return scattered(x, axis, other);
      case 9: return padded(x);
      case 10:
        return pick(0, 1) == 0 ? scan(pick(0, 1) == 0 ? ReduceOp::Sum : ReduceOp::Max, x, axis)
                               : cast(argsort(x, axis, pick(0, 1) == 0), DType::Float32);
      case 11:
      case 12: {
        if (x->rank() < 2) return nullptr;
        Shape right = x->shape;
        right.end()[-2] = std::exchange(right.back(), size());
        return matmul(x, partner(right));
      }
      default:
        return pointwise(std::array{ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min}[pick(0, 2)],
                         {x, partner(x->shape)});
    }
  }

  Value view_of(Value x, int axis) {
    Shape shape = x->shape;
    const Sym length = shape[axis];
    Index position = coordinates(shape);
    switch (pick(0, 5)) {
      case 0: return transpose(x, axis, axis_of(x));
      case 1:
        return slice(x, axis, floor_div(length, 3), ceil_div(length - floor_div(length, 3), 2), 2);
      case 2:
        position[axis] =
            pick(0, 1) == 0 ? length - 1 - position[axis] : mod(position[axis] + 2, length);
        return view(x, shape, position);
      case 3:
        if (axis > 0) {
          shape[axis - 1] = shape[axis - 1] * length;
          shape.erase(shape.begin() + axis);
        }
        return reshape(x, shape);
      case 4:
        if (const auto half = divide_exactly(length, 2)) {
          shape[axis] = *half;
          shape.insert(shape.begin() + axis + pick(0, 1), 2);
        }
        return reshape(x, shape);
      default: {  // Windows of three, as in pooling.
        std::vector<Sym> margin(shape.size(), 0);
        margin[axis] = 1;
        shape.emplace_back(3);
        position[axis] = position[axis] + coordinates(shape).back();
        return view(pad(x, margin, margin, 2), shape, position);
      }
    }
  }

  Value reduction(Value x) {
    std::vector<int> axes{pick(0, 1) == 0 ? x->rank() - 1 : axis_of(x)};
    if (const int more = axis_of(x); pick(0, 2) == 0 && more != axes[0]) axes.push_back(more);
    const ReduceOp op =
        std::array{ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::ArgMin}[pick(0, 3)];
    return cast(reduce(op, x, axes), DType::Float32);
  }

  Value padded(Value x) {
    std::vector<Sym> before(x->shape.size());
    std::vector<Sym> after(x->shape.size());
    for (size_t d = 0; d < before.size(); ++d)
      std::tie(before[d], after[d]) = std::pair(pick(0, 3) / 2, pick(0, 4) / 2);
    return pad(x, before, after, pick(0, 1));
  }

  Value scattered(Value x, int axis, Shape updates) {
    const std::optional<ScalarOp> combine =
        pick(0, 1) == 0 ? std::optional(ScalarOp::Add) : std::nullopt;
    if (pick(0, 1) == 0) {
      return scatter(x, partner(updates), {positions(updates, x->shape[axis])},
                     {coordinates(updates), {axis}}, combine);
    }
    updates[axis] = ceil_div(x->shape[axis], 2);
    Index position = coordinates(updates);
    position[axis] = position[axis] * 2;
    return scatter(x, partner(updates), {}, {position}, combine);
  }

  Values values_;
};

TEST(RandomGraphs, MatchTheReference) {
  for_each_seed(300, [](unsigned seed, const CompileOptions& options) {
    RandomGraph graph(seed);
    graph.expect_results(graph.grow(), options);
  });
}

TEST(RandomGraphs, MatchTheReferenceOnGpus) {
  for_each_gpu_seed(4, [](unsigned seed, const CompileOptions& options) {
    RandomGraph graph(seed);
    graph.expect_results(graph.grow(), options);
  });
}

TEST(RandomGraphs, LongReductionsAndLargeTransposes) {
  for_each_seed(18, [](unsigned seed, const CompileOptions& options) {
    CheckedGraph g(seed, {9 + seed});
    const Sym side = seed % 4 == 0 ? g.symbol(0) : g.pick(8, 70);
    Value x =
        g.random_input({seed % 2 == 0 ? g.pick(500, 900) : g.pick(1, 4) * 512, g.pick(1, 3), side});
    const ReduceOp op = seed % 3 == 0 ? ReduceOp::Max : ReduceOp::Sum;
    g.expect_results({g.reduce(op, x, {0, 1}), g.reduce(op, x, {0, 1, 2}),
                      g.pointwise(ScalarOp::Neg, {g.transpose(x, 0, 2)})},
                     options);
  });
}

TEST(RandomGraphs, MatchTheReferenceWithAnOptimisationOff) {
  for_each_seed(48, [](unsigned seed, CompileOptions options) {
    options.disabled = {std::array{"simplify", "share_subexpressions", "pack_operands",
                                   "fold_constants", "fusion", "epilogues", "layouts", "in_place",
                                   "side_stores", "join_launches", "narrow_indices"}[seed % 11]};
    RandomGraph graph(seed);
    graph.expect_results(graph.grow(), options);
  });
}

}  // namespace
}  // namespace wootz
