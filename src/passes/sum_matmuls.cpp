#include "passes/sum_matmuls.h"

#include "graph/substitute.h"

namespace wootz {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace): patterns read as expressions
using enum ScalarOp;

/// With fewer rows, joining the left sides costs more launches than it saves.
constexpr int64_t kFewestRows = 16;

/// A product, perhaps seen through a view, and perhaps with a bias.
struct Addend {
  Value left = nullptr;
  Value right = nullptr;
  Value shown = nullptr;
  Value bias = nullptr;

  Matcher pattern(const GraphFacts& facts) {
    const Matcher product = capture(
        shown, facts.used_once(viewed(facts.used_once(matmul(any(left), facts.constant(right))))));
    const Matcher without_bias = [this](Value) {
      bias = nullptr;
      return true;
    };
    return either(facts.used_once(pointwise(Add, {product, facts.constant(bias)})),
                  where(product, without_bias));
  }
};

bool is_worth_joining(const Addend& a, const Addend& b) {
  const Shape& result = source_of(a.shown)->shape;
  return a.shown->primitive == b.shown->primitive && result == source_of(b.shown)->shape &&
         result.end()[-2].hint() >= kFewestRows &&
         (a.left->shape.back() + b.left->shape.back()).hint() <= result.back().hint();
}

}  // namespace

Graph sum_matmuls(const Graph& graph) {
  const GraphFacts facts(graph);
  Addend first;
  Addend second;
  const auto joined = [&](GraphBuilder& b, const Copies& copy) {
    const int depth = first.left->rank() - 1;
    Value sum = b.matmul(b.concat({copy(first.left), copy(second.left)}, depth),
                         b.concat({copy(first.right), copy(second.right)}, depth - 1));
    if (first.shown->is<prim::View>()) sum = copy_node(b, first.shown, {sum});
    Values biases;
    for (Value bias : {first.bias, second.bias}) {
      if (bias != nullptr) biases.push_back(copy(bias));
    }
    if (biases.empty()) return sum;
    return b.pointwise(Add, {sum, biases.size() == 1 ? biases[0] : b.pointwise(Add, biases)});
  };
  return substitute(graph,
                    {{.from = where(pointwise(Add, {first.pattern(facts), second.pattern(facts)}),
                                    [&](Value) { return is_worth_joining(first, second); }),
                      .to = joined}});
}

}  // namespace wootz
