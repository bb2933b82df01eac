#include "tensor/complex.h"

#include <numbers>
#include <tuple>

#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

using enum ScalarOp;

/// Looks through the interleaving that `as_real` adds, so that it is never stored.
Tensor part_of(Tensor pairs, int part) {
  const Tensor selected = pairs.select(-1, part);
  Value source = source_of(selected.value());
  const auto* concat = source->as<prim::Concat>();
  if (concat == nullptr || source == selected.value()) return selected;
  Index position = selected.value()->as<prim::View>()->position;
  const std::optional<int64_t> place = position[concat->axis].as_constant();
  const bool is_pair = source->operands.size() == 2 && source->shape[concat->axis] == 2 &&
                       source->operands[0]->shape[concat->axis] == 1;
  if (!is_pair || (place != 0 && place != 1)) return selected;
  position[concat->axis] = 0;
  return pairs.wrap(source->operands[place == 0 ? 0 : 1]).view(selected.shape(), position);
}

Tensor times_minus_i(Tensor z) { return Tensor::complex(z.imag(), -z.real()); }

/// `offset + z`, which keeps the sign of an imaginary zero and so the side of a branch cut.
Tensor shifted(Tensor z, double offset) { return Tensor::complex(z.real() + offset, z.imag()); }

/// A zero `factor` stays zero even where `scale` has overflowed.
Tensor times_or_zero(Tensor scale, Tensor factor) {
  return where((factor == 0) & ~(abs(scale) < kInfinity), factor, scale * factor);
}

Tensor square_root(Tensor z) {
  const auto [a, b] = std::pair(z.real(), z.imag());
  const Tensor larger = sqrt(abs(a) * 0.5 + hypot(a * 0.5, b * 0.5));
  const Tensor smaller = where(abs(b) == kInfinity, kInfinity,  //
                               where(larger == 0, 0, abs(b) / (larger * 2)));
  const Tensor whole = where(abs(b) == kInfinity, kInfinity, larger);
  return Tensor::complex(where(a >= 0, whole, smaller),
                         copy_sign(where(a >= 0, smaller, whole), b));
}

Tensor log_of_one_plus(Tensor z) {
  const auto [a, b] = std::pair(z.real(), z.imag());
  const Tensor length =
      where(hypot(a, b) < 0.5, log1p(a * (a + 2) + b * b) * 0.5, log(hypot(a + 1, b)));
  return Tensor::complex(length, apply(Atan2, b, a + 1));
}

// The next four follow Kahan, "Branch cuts for complex elementary functions" (1987).
Tensor hyperbolic_tangent(Tensor z) {
  // Beyond this the real part is 1 in any precision, and its square would overflow.
  constexpr double kSaturated = 20;
  const Tensor tangent = apply(Tan, z.imag());
  const Tensor secant_squared = 1 + tangent * tangent;
  const Tensor sinh = apply(Sinh, z.real());
  const Tensor divisor = 1 + secant_squared * sinh * sinh;
  const Tensor is_saturated = abs(z.real()) > kSaturated;
  return Tensor::complex(
      where(is_saturated, tanh(z.real()), secant_squared * sqrt(1 + sinh * sinh) * sinh / divisor),
      where(is_saturated, 4 * tangent / secant_squared * exp(-2 * abs(z.real())),
            tangent / divisor));
}

Tensor arc_sine(Tensor z) {
  const Tensor below = square_root(shifted(-z, 1));
  const Tensor above = square_root(shifted(z, 1));
  return Tensor::complex(apply(Atan2, z.real(), (below * above).real()),
                         apply(Asinh, (conjugate(below) * above).imag()));
}

Tensor arc_cosine(Tensor z) {
  const Tensor below = square_root(shifted(-z, 1));
  const Tensor above = square_root(shifted(z, 1));
  return Tensor::complex(apply(Atan2, below.real(), above.real()) * 2,
                         apply(Asinh, (conjugate(above) * below).imag()));
}

Tensor area_cosine(Tensor z) {
  const Tensor below = square_root(shifted(z, -1));
  const Tensor above = square_root(shifted(z, 1));
  return Tensor::complex(apply(Asinh, (conjugate(below) * above).real()),
                         apply(Atan2, below.imag(), above.real()) * 2);
}

/// Smith's method: the divisor is scaled by its larger part, so that no square overflows.
Tensor divide(Tensor z, Tensor w) {
  const Tensor is_flat = abs(w.real()) >= abs(w.imag());
  const Tensor larger = where(is_flat, w.real(), w.imag());
  const Tensor smaller = where(is_flat, w.imag(), w.real());
  const Tensor ratio = smaller / larger;
  const Tensor divisor = larger + smaller * ratio;
  const auto [a, b] = std::pair(z.real(), z.imag());
  const Tensor real = where(is_flat, a + b * ratio, a * ratio + b) / divisor;
  const Tensor imaginary = where(is_flat, b - a * ratio, b * ratio - a) / divisor;
  return Tensor::complex(where(larger == 0, a / abs(larger), real),
                         where(larger == 0, b / abs(larger), imaginary));
}

}  // namespace

Tensor as_real(Tensor x) {
  if (!is_complex(x.dtype())) return x;
  x = x.broadcast_to(x.shape());  // A number's parts may be literals, and a tensor's are not.
  Value real = x.real().value();
  Value imaginary = x.imag().value();
  const auto [first, second] = std::pair(real->as<prim::View>(), imaginary->as<prim::View>());
  if (first == nullptr || second == nullptr || source_of(real) != source_of(imaginary)) {
    Value leading = x.real().unsqueeze(-1).value();
    return x.wrap(x.graph().concat({leading, x.imag().unsqueeze(-1).value()}, x.rank()));
  }
  const Shape shape = real_shape(x.dtype(), x.shape());
  Index position = first->position;
  for (size_t d = 0; d < position.size(); ++d)
    position[d] = select(coordinates(shape).back(), second->position[d], position[d]);
  return x.wrap(source_of(real)).view(shape, position);
}

Tensor as_complex(Tensor pairs) {
  support_only(!is_half(pairs.dtype()), "Wootz does not compute in complex numbers of half types");
  require(is_floating(pairs.dtype()) && pairs.rank() > 0, "expected pairs of floats");
  check(pairs.graph(), equal(pairs.size(-1), 2), "the last axis must have size 2");
  const Tensor real = part_of(pairs, 0);
  return Tensor::complex(real, part_of(pairs, 1));
}

Buffer as_real(const Buffer& x) {
  if (!is_complex(x.dtype())) return x;
  Sizes shape = x.shape();
  Sizes strides = x.strides();
  for (int64_t& stride : strides) stride *= 2;
  shape.push_back(2);
  strides.push_back(1);
  return {x.storage(), x.bit_offset(), part_dtype(x.dtype()), std::move(shape), std::move(strides)};
}

Shape real_shape(DType dtype, Shape shape) {
  if (is_complex(dtype)) shape.push_back(2);
  return shape;
}

Tensor add_input(GraphBuilder& graph, std::string name, DType dtype, Shape shape) {
  support_only(is_computed(dtype) || is_float8(dtype),
               "the input '{}' is {}, in which Wootz does not compute", name, dtype);
  if (is_complex(dtype))
    graph.graph().complex_inputs.push_back(static_cast<int>(graph.graph().inputs.size()));
  Value input =
      graph.input(std::move(name), part_dtype(dtype), real_shape(dtype, std::move(shape)));
  return from_real({graph, input}, dtype);
}

void add_output(std::string name, Tensor value) {
  Graph& graph = value.graph().graph();
  if (is_complex(value.dtype()))
    graph.complex_outputs.push_back(static_cast<int>(graph.outputs.size()));
  graph.outputs.push_back({std::move(name), as_real(value).value()});
}

Tensor complex_number(GraphBuilder& graph, std::complex<double> value) {
  return Tensor::complex(Tensor(value.real()).in(graph), Tensor(value.imag()).in(graph))
      .as_number();
}

Tensor from_parts(Tensor real, Tensor imaginary) {
  const DType dtype = result_type({real, imaginary});
  support_only(!is_half(dtype), "Wootz does not compute in complex numbers of half types");
  require(is_floating(dtype), "the parts must be floats");
  const Shape shape = broadcast_shapes({real, imaginary});
  real = real.to(dtype).broadcast_to(shape);
  return Tensor::complex(real, imaginary.to(dtype).broadcast_to(shape));
}

Tensor polar(Tensor length, Tensor angle) {
  const Tensor real = length * apply(Cos, angle);
  return from_parts(real, length * apply(Sin, angle));
}

Tensor conjugate(Tensor x) {
  return is_complex(x.dtype()) ? Tensor::complex(x.real(), -x.imag()) : x;
}

Tensor times_i(Tensor z) { return Tensor::complex(-z.imag(), z.real()); }

Tensor scale_parts(Tensor x, Tensor factor) {
  const Tensor real = x.real() * factor;
  return is_complex(x.dtype()) ? Tensor::complex(real, x.imag() * factor) : real;
}

Tensor apply_complex(ScalarOp op, Tensor z) {
  using namespace std::numbers;
  const auto [a, b] = std::pair(z.real(), z.imag());
  switch (op) {
    case Neg: return Tensor::complex(-a, -b);
    case Abs: return hypot(a, b);
    case Sqrt: return square_root(z);
    case Exp: return Tensor::complex(exp(a) * apply(Cos, b), times_or_zero(exp(a), apply(Sin, b)));
    case Exp2: return exp(scale_parts(z, ln2));
    case Expm1: {
      const Tensor half_sine = apply(Sin, b * 0.5);
      return Tensor::complex(apply(Expm1, a) * apply(Cos, b) - 2 * half_sine * half_sine,
                             exp(z).imag());
    }
    case Log: return Tensor::complex(log(hypot(a, b)), apply(Atan2, b, a));
    case Log2: return scale_parts(log(z), log2e);
    case Log10: return scale_parts(log(z), log10e);
    case Log1p: return log_of_one_plus(z);
    case Sinh:
      return Tensor::complex(apply(Sinh, a) * apply(Cos, b),
                             times_or_zero(apply(Cosh, a), apply(Sin, b)));
    case Cosh:
      return Tensor::complex(apply(Cosh, a) * apply(Cos, b),
                             times_or_zero(apply(Sinh, a), apply(Sin, b)));
    case Tanh: return hyperbolic_tangent(z);
    case Sin: return times_minus_i(apply(Sinh, times_i(z)));
    case Cos: return apply(Cosh, times_i(z));
    case Tan: return times_minus_i(tanh(times_i(z)));
    case Asin: return arc_sine(z);
    case Acos: return arc_cosine(z);
    case Atan: return times_minus_i(apply(Atanh, times_i(z)));
    case Asinh: return times_minus_i(arc_sine(times_i(z)));
    case Acosh: return area_cosine(z);
    case Atanh: return scale_parts(log1p(z) - log1p(-z), 0.5);
    default: fail(ErrorKind::NotImplemented, "it does not take complex numbers");
  }
}

Tensor apply_complex(ScalarOp op, Tensor z, Tensor w) {
  const auto [a, b, c, d] = std::tuple(z.real(), z.imag(), w.real(), w.imag());
  switch (op) {
    case Add:
    case Sub: return Tensor::complex(apply(op, a, c), apply(op, b, d));
    case Mul: return Tensor::complex(a * c - b * d, a * d + b * c);
    case Div: return divide(z, w);
    case Pow: return where(w == 0, 1, where((z == 0) & (c > 0), 0, exp(w * log(z))));
    case Equal: return (a == c) & (b == d);
    default: fail(ErrorKind::NotImplemented, "it does not take complex numbers");
  }
}

}  // namespace wootz::ops
