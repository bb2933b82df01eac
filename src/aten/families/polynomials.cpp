// Orthogonal polynomials, whose degree is a tensor. A negative degree gives 0.
#include "aten/families/families.h"
#include "tensor/iteration.h"
#include "tensor/series.h"

namespace wootz::ops {
namespace {

enum class Chebyshev : uint8_t { T, U, V, W };

/// The closed form for `x >= 0`, so that the time does not depend on the degree.
Tensor chebyshev_of_positive(Chebyshev kind, Tensor x, Tensor degree) {
  const Tensor angle = where(x < 1, apply(ScalarOp::Acos, x), apply(ScalarOp::Acosh, x));
  const bool is_sine = kind == Chebyshev::U || kind == Chebyshev::W;
  const auto wave = [&](Tensor multiple) {
    return where(x < 1, apply(is_sine ? ScalarOp::Sin : ScalarOp::Cos, multiple * angle),
                 apply(is_sine ? ScalarOp::Sinh : ScalarOp::Cosh, multiple * angle));
  };
  if (kind == Chebyshev::T) return wave(degree);
  const double shift = kind == Chebyshev::U ? 1 : 0.5;
  return where(x == 1, is_sine ? degree / shift + 1 : 1, wave(degree + shift) / wave(shift));
}

template <Chebyshev Kind>
Tensor chebyshev(Tensor x, Tensor n) {
  using enum Chebyshev;
  constexpr Chebyshev kMirrored = Kind == V ? W : Kind == W ? V : Kind;
  const Tensor degree = apply(ScalarOp::Trunc, n);
  const Tensor value = where(x < 0, chebyshev_of_positive(kMirrored, abs(x), degree),
                             chebyshev_of_positive(Kind, abs(x), degree));
  const Tensor with_sign = where((x < 0) & (degree % 2 == 1), -value, value);
  return where(degree > 0, with_sign, (degree == 0).to(x.dtype()));
}

template <Chebyshev Kind>
Tensor shifted_chebyshev(Tensor x, Tensor n) {
  return chebyshev<Kind>(2 * x - 1, n);
}

/// The polynomial of degree `k + 1`, from those of degrees `k` and `k - 1`.
using Recurrence = Tensor (*)(Tensor x, Tensor k, Tensor current, Tensor previous);

Tensor hermite_h(Tensor x, Tensor k, Tensor current, Tensor previous) {
  return 2 * (x * current - k * previous);
}
Tensor hermite_he(Tensor x, Tensor k, Tensor current, Tensor previous) {
  return x * current - k * previous;
}
Tensor laguerre(Tensor x, Tensor k, Tensor current, Tensor previous) {
  return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
}
Tensor legendre(Tensor x, Tensor k, Tensor current, Tensor previous) {
  return ((2 * k + 1) * x * current - k * previous) / (k + 1);
}

template <Recurrence Next>
Tensor recur(Tensor x, Tensor n) {
  const Tensor degree = where(abs(n) < 0x1p63, n, -1).to(DType::Int64);
  const Tensors last = iterate(
      degree.flatten().reduce(ReduceOp::Max, {0}), {(degree >= 0).to(x.dtype()), full_like(x, 0)},
      {x, degree}, [](Tensor k, const Tensors& pair, const Tensors& fixed) {
        const Tensor next = Next(fixed[0], k.to(DType::Float64), pair[0], pair[1]);
        return Tensors{where(k < fixed[1], next, pair[0]), pair[0]};
      });
  return last[0];
}

/// Eager gives NaN beyond the degree at which these overflow for nearly every `x`.
template <Recurrence Next>
Tensor hermite(Tensor x, Tensor n) {
  const DType dtype = floating(result_type({x, n}));
  n = n.to(dtype);
  const Tensor is_too_high = n >= (dtype == DType::Float64 ? 513 : 129);
  return where(is_too_high, kNaN, in_float64<recur<Next>>(x, where(is_too_high, 0, n)));
}

}  // namespace

void declare_polynomials(Family& ops) {
  using enum Chebyshev;
  ops.all_with(Trait::Elementwise);
  const auto declare = [&](std::string_view name, Tensor (*lowering)(Tensor, Tensor)) {
    const auto overload = [&](std::string_view rest, std::string_view samples) {
      ops.add(format("special_{}{} -> Tensor", name, rest), Compute::Floating, lowering, samples);
    };
    overload("(Tensor x, Tensor n)", "n=t(19, high=7); t(3, 19, low=-1, high=1), index(12, 19)");
    overload(".x_scalar(Scalar x, Tensor n)", "x=-1");
    overload(".n_scalar(Tensor x, Scalar n)", "n=3");
  };
  declare("chebyshev_polynomial_t", in_float64<chebyshev<T>>);
  declare("chebyshev_polynomial_u", in_float64<chebyshev<U>>);
  declare("chebyshev_polynomial_v", in_float64<chebyshev<V>>);
  declare("chebyshev_polynomial_w", in_float64<chebyshev<W>>);
  declare("shifted_chebyshev_polynomial_t", in_float64<shifted_chebyshev<T>>);
  declare("shifted_chebyshev_polynomial_u", in_float64<shifted_chebyshev<U>>);
  declare("shifted_chebyshev_polynomial_v", in_float64<shifted_chebyshev<V>>);
  declare("shifted_chebyshev_polynomial_w", in_float64<shifted_chebyshev<W>>);
  declare("hermite_polynomial_h", hermite<hermite_h>);
  declare("hermite_polynomial_he", hermite<hermite_he>);
  declare("laguerre_polynomial_l", in_float64<recur<laguerre>>);
  declare("legendre_polynomial_p", in_float64<recur<legendre>>);
}

}  // namespace wootz::ops
