#include "passes/precision/factor_scales.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "graph/views.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace {

using ops::Tensor;

/// A dequantisation, the folded scales of a batch norm and of the next quantisation, and views.
constexpr int kLongestChain = 8;

/// (codes - zero_point) times each of the scales. All have one shape.
struct Affine {
  Value codes = nullptr;
  Value zero_point = nullptr;  // may be null
  Values scales;
};

bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

std::optional<Affine> as_affine(GraphBuilder& b, Value x, int steps = kLongestChain) {
  if (steps == 0 || x->dtype != DType::Float32) return std::nullopt;
  if (x->is<prim::Cast>()) {
    const DType dtype = x->operands[0]->dtype;
    if (is_byte(dtype) || is_float8(dtype)) return Affine{x->operands[0]};
  } else if (x->is<prim::View>()) {
    std::optional<Affine> affine = as_affine(b, x->operands[0], steps - 1);
    if (!affine) return std::nullopt;
    const auto show = [&](Value& y) {
      const auto* full = y->as<prim::Full>();
      y = full != nullptr ? b.full(y->dtype, x->shape, full->value) : copy_node(b, x, {y});
    };
    show(affine->codes);
    if (affine->zero_point != nullptr) show(affine->zero_point);
    std::ranges::for_each(affine->scales, show);
    return affine;
  } else if (applies(x, ScalarOp::Sub)) {
    const std::optional<Affine> affine = as_affine(b, x->operands[0], steps - 1);
    if (affine && affine->zero_point == nullptr && affine->scales.empty()) {
      return Affine{affine->codes, x->operands[1]};
    }
  } else if (applies(x, ScalarOp::Mul)) {
    for (const int side : {0, 1}) {
      if (std::optional<Affine> affine = as_affine(b, x->operands[side], steps - 1)) {
        affine->scales.push_back(x->operands[1 - side]);
        return affine;
      }
    }
  }
  return std::nullopt;
}

bool is_plainly_zero(Value x) {
  if (x == nullptr) return true;
  while (x->is<prim::View, prim::Cast>()) x = x->operands[0];
  if (const auto* full = x->as<prim::Full>()) return full->value.as_double() == 0;
  const auto* weight = x->as<prim::Weight>();
  return weight != nullptr && is_integer(x->dtype) &&
         std::ranges::all_of(weight->data.bytes(), [](std::byte y) { return y == std::byte(); });
}

/// Whether it repeats one element, which exists.
bool is_uniform(Value x) {
  if (x == nullptr || x->is<prim::Full>()) return true;
  return varies_only_along(x, -1) && element_count(source_of(x)->shape) == 1;
}

bool has_one_scale(const Affine& affine) {
  return is_byte(affine.codes->dtype) && is_uniform(affine.zero_point) &&
         std::ranges::all_of(affine.scales, is_uniform);
}

/// The element of a uniform value, or zero for none.
Tensor scalar_of(GraphBuilder& b, Value x) {
  if (x == nullptr) return 0;
  if (const auto* full = x->as<prim::Full>()) return full->value.as_double();
  return {b, b.view(x, {}, Index(x->shape.size(), 0))};
}

/// The same elements, with the unsigned codes that the dot-product instructions take.
std::pair<Tensor, Tensor> as_unsigned(GraphBuilder& b, const Affine& affine) {
  const Tensor zero_point = scalar_of(b, affine.zero_point);
  const Tensor codes(b, b.bitcast(affine.codes, DType::UInt8));
  if (affine.codes->dtype == DType::UInt8) return {codes, zero_point};
  const std::optional<Scalar> fixed = zero_point.constant();
  return {codes ^ 128, fixed ? Tensor(fixed->as_double() + 128) : zero_point + 128};
}

/// The convolution's padding stands for zeros, whose code is the zero point. False if that is not
/// known to be a byte.
bool pad_codes(Tensor& codes, Tensor zero_point, prim::Convolution& window) {
  Shape before{0, 0};
  Shape after{0, 0};
  before.insert(before.end(), window.pad_before.begin(), window.pad_before.end());
  after.insert(after.end(), window.pad_after.begin(), window.pad_after.end());
  if (before == after && before == Shape(before.size(), 0)) return true;
  const Scalar fill = zero_point.constant().value_or(-1);
  const int64_t code = std::clamp<int64_t>(fill.as_int(), 0, UINT8_MAX);
  if (fill.as_double() != static_cast<double>(code)) return false;
  codes = codes.wrap(codes.graph().pad(codes.value(), before, after, code));
  std::ranges::fill(window.pad_before, 0);
  std::ranges::fill(window.pad_after, 0);
  return true;
}

Value factor_contraction(GraphBuilder& b, Value old, const Values& operands) {
  Primitive primitive = old->primitive;
  auto* window = std::get_if<prim::Convolution>(&primitive);
  const int last = old->rank() - 1;
  const int outputs = window != nullptr ? 0 : last;   // the axis of the weights
  const int channels = window != nullptr ? 1 : last;  // and of the result
  const std::optional<Affine> weights = as_affine(b, operands[1]);
  const bool is_depthwise = window != nullptr && window->groups > 1 && operands[1]->shape[1] == 1;
  if (!weights || weights->scales.empty() || is_depthwise || !is_static(operands[1]->shape) ||
      element_count(operands[1]->shape) == 0 || !is_plainly_zero(weights->zero_point) ||
      !std::ranges::all_of(weights->scales,
                           [&](Value x) { return varies_only_along(x, outputs); })) {
    return nullptr;
  }
  Tensor scale = 1;
  for (Value x : weights->scales) {
    scale = scale * Tensor(b, vector_along(b, x, outputs)).along(channels, old->rank());
  }
  const Tensor right = Tensor(b, weights->codes).to(DType::Float32);
  const auto times_right = [&](Tensor left) {
    return left.wrap(b.add(primitive, {left.value(), right.value()}, old->dtype, old->shape));
  };

  const std::optional<Affine> input = as_affine(b, operands[0]);
  if (input && has_one_scale(*input) && weights->codes->dtype == DType::Int8) {
    auto [codes, zero_point] = as_unsigned(b, *input);
    if (window == nullptr || pad_codes(codes, zero_point, *window)) {
      for (Value x : input->scales) scale = scale * scalar_of(b, x);
      Tensor product = times_right(codes.to(DType::Float32));
      const Tensor sums = window != nullptr
                              ? right.sum(ops::axis_range(1, old->rank())).transpose(0, 1)
                              : right.sum({last - 1});
      if (!zero_point.is_constant(0)) product = product - zero_point * sums;
      return (product * scale).value();
    }
  }
  return (times_right({b, operands[0]}) * scale).value();
}

/// A widening cast is done wherever it is read, so windows that overlap then read the bytes.
Value factor_maximum(GraphBuilder& b, Value old, Value windows) {
  Value padded = source_of(windows);
  const auto* pad = padded->as<prim::Pad>();
  if (pad != nullptr && pad->value.as_double() != -ops::kInfinity) return nullptr;
  const std::optional<Affine> input = as_affine(b, pad != nullptr ? padded->operands[0] : padded);
  const auto is_positive = [](Value x) {
    const auto* full = x->as<prim::Full>();
    return full != nullptr && full->value.as_double() > 0;
  };
  if (!input || !has_one_scale(*input) || !std::ranges::all_of(input->scales, is_positive) ||
      (input->zero_point != nullptr && !input->zero_point->is<prim::Full>())) {
    return nullptr;
  }
  Value codes = b.cast(input->codes, DType::Float32);
  if (pad != nullptr) codes = copy_node(b, padded, {codes});
  if (windows != padded) codes = copy_node(b, windows, {codes});
  Tensor result = Tensor(b, copy_node(b, old, {codes})) - scalar_of(b, input->zero_point);
  for (Value x : input->scales) result = result * scalar_of(b, x);
  return result.value();
}

}  // namespace

Graph factor_scales(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (old->is<prim::MatMul, prim::Convolution>() && is_floating(old->dtype) &&
        constant[old->operands[1]->id]) {
      return factor_contraction(b, old, operands);
    }
    const auto* reduce = old->as<prim::Reduce>();
    if (reduce == nullptr || reduce->op != ReduceOp::Max) return nullptr;
    return factor_maximum(b, old, operands[0]);
  });
}

}  // namespace wootz
