#include "graph/batching.h"

#include <algorithm>
#include <functional>

#include "base/overloaded.h"
#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

using Batched = std::unordered_map<Value, Value>;

[[noreturn]] void refuse(std::string_view what) {
  fail(ErrorKind::NotImplemented, "vmap cannot take {}", what);
}

Shape prefixed(const Sym& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// Expressions in the coordinates of `shape`, in those of the same with a leading axis.
Index moved_on(const Index& expressions, const Shape& shape) {
  return evaluate_at(expressions, coordinates(shape, 1));
}

std::vector<int> moved_on(std::vector<int> axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

/// Adds the batched form of one node.
class Rules {
 public:
  /// `plain` gives the value of an operand that is not batched.
  Rules(GraphBuilder& b, const Sym& size, const Batched& batched, std::function<Value(Value)> plain)
      : b_(b), size_(size), batched_(batched), plain_(std::move(plain)) {}

  bool applies_to(Value node) const {
    return std::ranges::any_of(node->operands, [&](Value x) { return batched_.contains(x); });
  }

  Value whole(Value x) const {
    const auto found = batched_.find(x);
    return found != batched_.end() ? found->second
                                   : b_.broadcast(plain_(x), prefixed(size_, x->shape));
  }

  Value add(Value node) const {
    const auto same = [&](Primitive primitive) {
      Values operands;
      for (Value x : node->operands) operands.push_back(whole(x));
      return b_.add(std::move(primitive), operands, node->dtype, prefixed(size_, node->shape));
    };
    const auto addressing = [&](const prim::Addressing& old, const Shape& domain) {
      return prim::Addressing{prefixed(example(), moved_on(old.position, domain)),
                              moved_on(old.axes), old.wrap_negative};
    };
    if (node->is<prim::Pointwise, prim::Cast, prim::Bitcast, prim::Materialize, prim::Attention,
                 prim::AttentionForward, prim::AttentionBackward, prim::SideResult,
                 prim::ElementLoop>())
      return same(node->primitive);
    return std::visit(
        Overloaded{
            [&](const prim::View& p) {
              return b_.view(whole(node->operands[0]), prefixed(size_, node->shape),
                             prefixed(example(), moved_on(p.position, node->shape)));
            },
            [&](const prim::Pad& p) {
              return same(prim::Pad{prefixed(0, p.before), prefixed(0, p.after), p.value});
            },
            [&](const prim::Concat& p) { return same(prim::Concat{p.axis + 1}); },
            [&](const prim::Gather& p) {
              return same(prim::Gather{addressing(p.addressing, node->shape)});
            },
            [&](const prim::Scatter& p) {
              return same(
                  prim::Scatter{addressing(p.addressing, node->operands[1]->shape), p.combine});
            },
            [&](const prim::Reduce& p) { return same(prim::Reduce{p.op, moved_on(p.axes)}); },
            [&](const prim::Scan& p) { return same(prim::Scan{p.op, p.axis + 1}); },
            [&](const prim::ArgSort& p) {
              return same(prim::ArgSort{p.axis + 1, p.descending, p.orders_only_last});
            },
            [&](const prim::Routine& p) {
              return same(prim::Routine{p.kind, p.batch_rank + 1, p.form});
            },
            [&](const prim::MatMul& p) {
              return node->rank() > 2 || batched_.contains(node->operands[1]) ? same(p)
                                                                              : in_first_axis(node);
            },
            [&](const prim::Convolution& p) {
              return batched_.contains(node->operands[1]) ? in_groups(node, p)
                                                          : in_first_axis(node);
            },
            [&](const prim::While& p) { return loop(node, p); },
            [&](const prim::Result& p) {
              Value control = batched_.at(node->operands[0]);
              const Shape& shape = control->operands[p.index]->shape;
              return b_.broadcast(b_.add(p, {control}, node->dtype, shape),
                                  prefixed(size_, node->shape));
            },
            [&](const prim::BindSymbol&) -> Value { refuse("a size that depends on the example"); },
            [&](const auto& other) -> Value {
              refuse(format("a {} that depends on the example", name_of(other)));
            },
        },
        node->primitive);
  }

 private:
  Sym example() const { return Sym::variable(0, size_); }

  static Shape merged(const Sym& size, Shape shape) {
    shape[0] = size * shape[0];
    return shape;
  }

  /// With one right operand for all, the examples are further rows or images.
  Value in_first_axis(Value node) const {
    Value left = node->operands[0];
    Value product =
        b_.add(node->primitive,
               {b_.reshape(whole(left), merged(size_, left->shape)), plain_(node->operands[1])},
               node->dtype, merged(size_, node->shape));
    return b_.reshape(product, prefixed(size_, node->shape));
  }

  /// With a weight for each, they are further groups.
  Value in_groups(Value node, prim::Convolution convolution) const {
    if (!size_.is_constant() || size_ == 0) refuse("a varying number of a convolution's weights");
    convolution.groups *= size_.offset();
    Value images = node->operands[0];
    Value weight = node->operands[1];
    Shape shape = images->shape;
    shape[1] = size_ * shape[1];
    Value result =
        b_.convolution(b_.reshape(b_.transpose(whole(images), 0, 1), shape),
                       b_.reshape(whole(weight), merged(size_, weight->shape)), convolution);
    shape = prefixed(size_, node->shape);
    std::swap(shape[0], shape[1]);
    return b_.transpose(b_.reshape(result, shape), 0, 1);
  }

  /// An output is batched if it depends on an input that is, or if its own input is. `is_batched`
  /// learns of the first kind.
  Graph subgraph(const Graph& graph, std::vector<bool>& is_batched, bool is_body) const {
    GraphBuilder inner;
    Batched batched;
    Values copies(graph.nodes.size());
    const Rules rules(inner, size_, batched, [&](Value x) { return copies[x->id]; });
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      Value x = graph.inputs[i].value;
      (is_batched[i] ? batched[x] : copies[x->id]) =
          inner.input("", x->dtype, is_batched[i] ? prefixed(size_, x->shape) : x->shape);
    }
    for (const auto& each : graph.nodes) {
      Value node = each.get();
      if (node->is<prim::Input>()) continue;
      inner.set_origin(node->origin);
      if (rules.applies_to(node)) {
        batched[node] = rules.add(node);
      } else {
        copies[node->id] = copy_node(inner, node, operands_in(copies, *node));
      }
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      Value x = graph.outputs[i].value;
      if (batched.contains(x) && !is_body) refuse("a loop whose length depends on the example");
      if (batched.contains(x)) is_batched[i] = true;
      inner.graph().outputs.push_back(
          {"", is_body && is_batched[i] ? rules.whole(x) : copies[x->id]});
    }
    return inner.finish();
  }

  Value loop(Value node, const prim::While& old) const {
    std::vector<bool> is_batched;
    for (Value x : node->operands) is_batched.push_back(batched_.contains(x));
    Graph body;
    for (std::vector<bool> before; before != is_batched;) {
      before = is_batched;
      body = subgraph(*old.body, is_batched, true);
    }
    Values operands;
    for (Value x : node->operands)
      operands.push_back(is_batched[operands.size()] ? whole(x) : plain_(x));
    const prim::While batched{std::make_shared<const Graph>(subgraph(*old.test, is_batched, false)),
                              std::make_shared<const Graph>(std::move(body))};
    return b_.add(batched, operands, node->dtype, {});
  }

  GraphBuilder& b_;
  const Sym& size_;
  const Batched& batched_;
  std::function<Value(Value)> plain_;
};

/// The Check that alone reads what the BindSymbol at `id` sets, as `check_everywhere` leaves them.
const prim::Check* check_after(const Graph& graph, size_t id) {
  const auto* bind = graph.nodes[id]->as<prim::BindSymbol>();
  const auto* check = bind != nullptr && id + 1 < graph.nodes.size()
                          ? graph.nodes[id + 1]->as<prim::Check>()
                          : nullptr;
  const Atom* flag = check != nullptr ? check->condition.as_atom() : nullptr;
  return flag != nullptr && flag->kind == Atom::Kind::Symbol && flag->id == bind->symbol ? check
                                                                                         : nullptr;
}

}  // namespace

Value Batching::example_of(Value batch) {
  const Shape shape(batch->shape.begin() + 1, batch->shape.end());
  Value example = b_.materialize(b_.view(batch, shape, prefixed(0, coordinates(shape))));
  batched_[example] = batch;
  return example;
}

Value Batching::batch_of(Value example) {
  sweep();
  return Rules(b_, size_, batched_, std::identity()).whole(example);
}

void Batching::sweep() {
  const Rules rules(b_, size_, batched_, std::identity());
  Graph& graph = b_.graph();
  const std::shared_ptr<const Origin> current = b_.origin();
  for (const size_t end = graph.nodes.size(); swept_ < end; ++swept_) {
    Value node = graph.nodes[swept_].get();
    if (batched_.contains(node) || !rules.applies_to(node)) continue;
    b_.set_origin(node->origin);
    const prim::Check* check = check_after(graph, swept_);
    if (check == nullptr) {
      batched_[node] = rules.add(node);
      continue;
    }
    const Sym holds = Sym::symbol(graph.symbol_count++, {0, 1}, 1);
    Value all = b_.reduce(ReduceOp::Min, b_.cast(rules.whole(node->operands[0]), DType::Bool), {0});
    b_.bind_symbol(holds, b_.cast(b_.reshape(all, {}), DType::Int64));
    b_.check(holds, check->message, check->kind);
    // The stand-in's own check is of no use, and would keep its work alive.
    for (const size_t id : {swept_, swept_ + 1}) {
      graph.nodes[id]->primitive = prim::Full{0};
      graph.nodes[id]->operands.clear();
    }
  }
  b_.set_origin(current);
}

}  // namespace wootz
