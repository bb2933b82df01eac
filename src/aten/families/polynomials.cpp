// Orthogonal polynomials, whose degree is a tensor. A negative degree gives 0.
#include "aten/families/families.h"
#include "tensor/element_loop.h"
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
Tensor chebyshev_in_closed_form(Tensor x, Tensor degree) {
  using enum Chebyshev;
  constexpr Chebyshev kMirrored = Kind == V ? W : Kind == W ? V : Kind;
  const Tensor size = abs(x);
  Tensor value = chebyshev_of_positive(Kind, size, degree);
  if (kMirrored != Kind)
    value = where(x < 0, chebyshev_of_positive(kMirrored, size, degree), value);
  return where((x < 0) & (degree % 2 == 1), -value, value);
}

/// The polynomial of degree `k + 1`, from those of degrees `k` and `k - 1`.
using Recurrence = Tensor (*)(Tensor x, Tensor k, Tensor current, Tensor previous);

/// In float64, where `applies`.
Tensor recur(ElementLoop& loop, Recurrence next_of, Tensor x, Tensor applies, Tensor otherwise) {
  const Tensor degree = loop[1].to(DType::Float64);
  const Tensor is_valid = (degree > -1) & (degree < 0x1p63);
  loop.start_only_if(is_valid & (degree >= 1) & applies,
                     where(is_valid & (degree >= 1), otherwise, is_valid));
  const Tensor k = loop.carry(0.0);
  const Tensor current = loop.carry(1.0);
  const Tensor previous = loop.carry(0.0);
  const Tensor next = next_of(x, k, current, previous);
  loop.set_next(k, k + 1);
  loop.set_next(current, next);
  loop.set_next(previous, current);
  return loop.finish(next, (k + 2 <= degree) & ~is_nan(next), INT64_MAX);
}

template <Chebyshev Kind>
Tensor next_chebyshev(Tensor x, Tensor k, Tensor current, Tensor previous) {
  using enum Chebyshev;
  const Tensor first = Kind == T ? x : 2 * x + (Kind == V ? -1 : Kind == W ? 1 : 0);
  return where(k == 0, first, 2 * x * current - previous);
}

template <Chebyshev Kind, bool IsShifted>
Tensor chebyshev(Tensor x, Tensor n) {
  constexpr int kLongestRecurrence = 64;
  const DType dtype = floating(result_type({x, n}));
  const auto argument = [](const ElementLoop& loop) {
    const Tensor wide = loop[0].to(DType::Float64);
    return IsShifted ? 2 * wide - 1 : wide;
  };
  ElementLoop high({x, n});
  const Tensor degree = apply(ScalarOp::Trunc, high[1].to(DType::Float64));
  high.start_only_if(degree > kLongestRecurrence, 0);
  ElementLoop low(
      {x, n,
       high.finish_at_once(chebyshev_in_closed_form<Kind>(argument(high), degree).to(dtype))});
  return recur(low, next_chebyshev<Kind>, argument(low), low[1] < kLongestRecurrence + 1, low[2])
      .to(dtype);
}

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
Tensor of_any_degree(Tensor x, Tensor n) {
  ElementLoop loop({x, n});
  return recur(loop, Next, loop[0].to(DType::Float64), true, 0).to(floating(result_type({x, n})));
}

/// Eager gives NaN beyond the degree at which these overflow for nearly every `x`.
template <Recurrence Next>
Tensor hermite(Tensor x, Tensor n) {
  const DType dtype = floating(result_type({x, n}));
  ElementLoop loop({x, n});
  const Tensor is_low = loop[1] < (dtype == DType::Float64 ? 513 : 129);
  return recur(loop, Next, loop[0].to(DType::Float64), is_low, kNaN).to(dtype);
}

}  // namespace

void declare_polynomials(Family& ops) {
  using enum Chebyshev;
  ops.all_with(Trait::Elementwise);
  const auto declare = [&](std::string_view name, Tensor (*lowering)(Tensor, Tensor)) {
    const auto overload = [&](std::string_view rest, std::string_view samples) {
      ops.add(format("special_{}{} -> Tensor", name, rest), Compute::Floating, lowering, samples);
    };
    overload("(Tensor x, Tensor n)",
             "n=t(19, high=7); t(3, 19, low=-1, high=1), index(12, 19); t(3, 19, low=0, "
             "high=1).double(), index(9, 19) + 60");
    overload(".x_scalar(Scalar x, Tensor n)", "x=-1");
    overload(".n_scalar(Tensor x, Scalar n)", "n=3");
  };
  declare("chebyshev_polynomial_t", chebyshev<T, false>);
  declare("chebyshev_polynomial_u", chebyshev<U, false>);
  declare("chebyshev_polynomial_v", chebyshev<V, false>);
  declare("chebyshev_polynomial_w", chebyshev<W, false>);
  declare("shifted_chebyshev_polynomial_t", chebyshev<T, true>);
  declare("shifted_chebyshev_polynomial_u", chebyshev<U, true>);
  declare("shifted_chebyshev_polynomial_v", chebyshev<V, true>);
  declare("shifted_chebyshev_polynomial_w", chebyshev<W, true>);
  declare("hermite_polynomial_h", hermite<hermite_h>);
  declare("hermite_polynomial_he", hermite<hermite_he>);
  declare("laguerre_polynomial_l", of_any_degree<laguerre>);
  declare("legendre_polynomial_p", of_any_degree<legendre>);
}

}  // namespace wootz::ops
