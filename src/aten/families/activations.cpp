// Activation functions.
#include <numbers>

#include "aten/families/families.h"

namespace wootz::ops {
namespace {

Tensor gelu(Tensor x, std::string_view approximate) {
  using namespace std::numbers;
  if (approximate == "none") return x * 0.5 * (1 + apply(ScalarOp::Erf, x * (sqrt2 / 2)));
  require(approximate == "tanh", "approximate must be 'none' or 'tanh'");
  return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
}

Tensor elu(Tensor x, double alpha, double scale, double input_scale) {
  return where(x > 0, x * scale, apply(ScalarOp::Expm1, x * input_scale) * (alpha * scale));
}

Tensor selu(Tensor x) { return elu(x, 1.6732632423543772848, 1.0507009873554804934, 1); }

Tensor softplus(Tensor x, Tensor beta, Tensor threshold) {
  return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
}

Tensor log_sigmoid(Tensor x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

Tensor hardtanh(Tensor x, Tensor low, Tensor high) {
  return clamp(x, full_like(x, low), full_like(x, high));
}

Tensor prelu(Tensor x, Tensor weight) {
  return where(x > 0, x, x * (x.rank() > 1 ? weight.along(1, x.rank()) : weight.reshape({})));
}

Tensor glu(Tensor x, int64_t dim) {
  const Sym half = floor_div(x.size(dim), 2);
  check(x.graph(), equal(half * 2, x.size(dim)), "the size of dim {} must be even", dim);
  return x.slice(dim, 0, half) * sigmoid(x.slice(dim, half, half));
}

}  // namespace

void declare_activations(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Elementwise);
  ops.add("relu(Tensor self) -> Tensor", [](Tensor x) { return maximum(x, 0); });
  ops.add("relu6(Tensor self) -> Tensor", [](Tensor x) { return clamp(x, 0, 6); });
  ops.add("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", hardtanh,
          "; min_val=0, max_val=2");
  ops.add("threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
          [](Tensor x, Tensor threshold, Tensor value) {
            return where(x <= full_like(x, threshold), full_like(x, value), x);
          });
  ops.add("leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", Floating,
          [](Tensor x, Tensor slope) { return where(x > 0, x, x * slope); });
  ops.add("prelu(Tensor self, Tensor weight) -> Tensor", Floating, prelu,
          "t(2, 3, 5), t(3); t(7), t(1)")
      .without(Trait::Elementwise);
  ops.add("gelu(Tensor self, *, str approximate='none') -> Tensor", Floating, gelu,
          "t(3, 19); t(3, 19), approximate='tanh'");
  ops.add("silu(Tensor self) -> Tensor", Floating, [](Tensor x) { return x / (1 + exp(-x)); });
  ops.add("mish(Tensor self) -> Tensor", Floating,
          [](Tensor x) { return x * tanh(log1p(exp(x))); });
  ops.add("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
          Floating, elu, "; alpha=0.5, scale=2, input_scale=3");
  ops.add("selu(Tensor self) -> Tensor", Floating, selu);
  ops.add(
      "celu(Tensor self, Scalar alpha=1.0) -> Tensor", Floating,
      [](Tensor x, double alpha) { return elu(x, alpha, 1, 1 / alpha); }, "alpha=2");
  ops.add("softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor", Floating, softplus,
          "; beta=2, threshold=3");
  ops.add("log_sigmoid(Tensor self) -> Tensor", Floating, log_sigmoid);
  ops.add("hardsigmoid(Tensor self) -> Tensor", Floating,
          [](Tensor x) { return clamp(x + 3, 0, 6) / 6; });
  ops.add("hardswish(Tensor self) -> Tensor", Floating,
          [](Tensor x) { return x * clamp(x + 3, 0, 6) / 6; });
  ops.add("hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", Floating,
          [](Tensor x, Tensor limit) { return where(abs(x) <= limit, 0, x); });
  ops.add("softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", Floating,
          [](Tensor x, double limit) { return x - clamp(x, -limit, limit); });
  ops.add("glu(Tensor self, int dim=-1) -> Tensor", Floating, glu, "t(3, 38); t(4, 5), 0")
      .without(Trait::Elementwise);
}

}  // namespace wootz::ops
