#include "passes/recognize_attention.h"

#include <cmath>
#include <limits>
#include <ranges>

#include "graph/analysis.h"
#include "graph/pattern.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace): patterns read as expressions
using enum ScalarOp;

constexpr size_t kMostAdjustments = 6;

/// One step from Q K^T to the scores.
struct Adjustment {
  double scale = 1;
  Value bias = nullptr;  // or, with a mask, what replaces the score
  Value mask = nullptr;
  bool mask_keeps = false;
};

class Recognizer {
 public:
  explicit Recognizer(Value weights) : matrix_(weights->shape.end() - 2, weights->shape.end()) {}

  bool match_softmax(Value weights) {
    if (!same_matrices(any(weights))(weights)) return false;
    Value kept = nullptr;
    const Matcher is_nan = pointwise(Not, {pointwise(Equal, {any(kept), same(kept)})});
    if (!clears_nans_ && pointwise(Select, {is_nan, filled_with(0), same(kept)})(weights)) {
      clears_nans_ = true;
      return match_softmax(kept);
    }
    const std::vector<int> keys{weights->rank() - 1};
    Value scores = nullptr;
    Value exps = nullptr;
    const Matcher peak = reduce(ReduceOp::Max, keys, same(scores));
    const Matcher numerator =
        capture(exps, pointwise(Exp, {pointwise(Sub, {any(scores), broadcast(peak)})}));
    const Matcher total = reduce(ReduceOp::Sum, keys, same(exps));
    const Matcher softmax =
        either(pointwise(Mul, {numerator, broadcast(pointwise(Div, {filled_with(1), total}))}),
               pointwise(Div, {numerator, broadcast(total)}));
    attributes_.nan_if_masked = softmax(weights);
    Value condition = nullptr;
    const Matcher all_masked =
        broadcast(pointwise(Equal, {peak, filled_with(-std::numeric_limits<double>::infinity())}));
    return (attributes_.nan_if_masked ||
            (pointwise(Select, {any(condition), filled_with(0), softmax})(weights) &&
             all_masked(condition))) &&
           match_scores(scores);
  }

  Value build(GraphBuilder& b, Value values, const Shape& result) {
    const auto regroup = [&](Value x) {
      Shape shape = batch_;
      shape.insert(shape.end(), x->shape.end() - 2, x->shape.end());
      return b.reshape(x, shape);
    };
    Value bias = nullptr;
    for (const Adjustment& step : std::views::reverse(adjustments_)) {
      attributes_.scale *= step.scale;
      if (step.mask != nullptr) {
        attributes_.low_bias_replaces = true;
        Value hidden = regroup(step.bias);
        Value shown = bias != nullptr ? bias : b.full_like(hidden, 0);
        bias = b.pointwise(Select, {regroup(step.mask), step.mask_keeps ? shown : hidden,
                                    step.mask_keeps ? hidden : shown});
      } else if (step.bias != nullptr) {
        bias = bias != nullptr ? b.pointwise(Add, {bias, regroup(step.bias)}) : regroup(step.bias);
      } else if (bias != nullptr) {
        bias = b.pointwise(Mul, {bias, b.full_like(bias, step.scale)});
      }
    }
    Value keys = b.transpose(product_->operands[1], product_->rank() - 2, product_->rank() - 1);
    values = regroup(values);
    Value sums =
        b.attention(regroup(product_->operands[0]), regroup(keys), values, bias, attributes_);
    if (clears_nans_) {
      // One NaN spreads over a row of weights. Cleared, they give 0 unless a value is not finite.
      Value zeros = b.pointwise(Mul, {values, b.full_like(values, 0)});
      Value cleared =
          b.broadcast(b.reduce(ReduceOp::Sum, zeros, {values->rank() - 2}), sums->shape);
      sums = b.pointwise(Select, {b.pointwise(Equal, {sums, sums}), sums, cleared});
    }
    return b.reshape(sums, result);
  }

 private:
  /// Looks through a reshape of the batch axes. The finest split of them is kept for the result,
  /// since biases repeat along some of those.
  Matcher same_matrices(const Matcher& pattern) {
    return reshape(where(pattern, [this](Value x) {
      if (x->rank() < 2 || Shape(x->shape.end() - 2, x->shape.end()) != matrix_) return false;
      if (x->shape.size() - 2 > batch_.size()) batch_.assign(x->shape.begin(), x->shape.end() - 2);
      return true;
    }));
  }

  bool match_scores(Value scores) {
    if (!same_matrices(any(scores))(scores)) return false;
    if (scores->is<prim::MatMul>()) {
      product_ = scores;
      return true;
    }
    if (adjustments_.size() == kMostAdjustments) return false;

    Adjustment step;
    const Matcher rest = [&](Value x) {
      adjustments_.push_back(step);
      if (match_scores(x)) return true;
      adjustments_.pop_back();
      return false;
    };
    double number = 0;
    const auto is_scale = [&](bool divides) -> Matcher {
      return [&, divides](Value x) {
        const bool usable = constant(number)(x) && number > 0 && std::isfinite(number);
        step.scale = divides ? 1 / number : number;
        return usable;
      };
    };
    const Matcher is_low = capture(step.bias, [&](Value x) {
      return constant(number)(x) && number <= prim::Attention::kLowBias;
    });

    const Values& operands = scores->operands;
    const auto* operation = scores->as<prim::Pointwise>();
    if (operation == nullptr) return false;
    if (operation->op == Div) return is_scale(true)(operands[1]) && rest(operands[0]);
    if (operation->op == Select) {
      step.mask = operands[0];
      step.mask_keeps = is_low(operands[2]);
      return (step.mask_keeps || is_low(operands[1])) && rest(operands[step.mask_keeps ? 1 : 2]);
    }
    return pointwise(Mul, {is_scale(false), rest})(scores) ||
           pointwise(Add, {any(step.bias), rest})(scores);
  }

  Shape matrix_;
  Shape batch_;
  prim::Attention attributes_;
  std::vector<Adjustment> adjustments_;  // from the scores back to the product
  Value product_ = nullptr;
  bool clears_nans_ = false;
};

}  // namespace

Graph recognize_attention(const Graph& graph) {
  const std::vector<int> users = count_users(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>()) return nullptr;
    Value weights = old->operands[0];
    if (users[weights->id] > 1 || users[source_of(weights)->id] > 1) return nullptr;
    Recognizer recognizer(operands[0]);
    return recognizer.match_softmax(operands[0]) ? recognizer.build(b, operands[1], old->shape)
                                                 : nullptr;
  });
}

}  // namespace wootz
