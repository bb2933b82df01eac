#include "tensor/elementwise.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "tensor/complex.h"
#include "tensor/element_loop.h"

namespace wootz::ops {
namespace {

/// Bool, integer, floating or complex, in the order of promotion.
int category(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (is_complex(dtype)) return 3;
  return is_floating(dtype) ? 2 : 1;
}

GraphBuilder& graph_of(const Tensors& operands) {
  const auto found = std::ranges::find_if(operands, &Tensor::has_graph);
  WOOTZ_ASSERT(found != operands.end());
  return found->graph();
}

/// How many atoms a size is written with.
size_t length_of(const Sym& size) {
  size_t length = 0;
  for (const Term& term : size.terms()) {
    for (const AtomPtr& atom : term.factors) {
      length += 1 + length_of(atom->lhs) + length_of(atom->rhs);
    }
  }
  return length;
}

/// The operation that stands for `op` on bools.
ScalarOp on_bools(ScalarOp op) {
  if (op == ScalarOp::Add) return ScalarOp::Or;
  return op == ScalarOp::Mul ? ScalarOp::And : op;
}

Tensor apply_to_all(ScalarOp op, const Tensors& operands) {
  GraphBuilder& graph = graph_of(operands);
  const DType common = result_type(operands);
  if (is_complex(common)) {
    const Tensor first = operands[0].in(graph).to(common);
    return operands.size() == 1 ? apply_complex(op, first)
                                : apply_complex(op, first, operands[1].in(graph).to(common));
  }
  const DType computed = widen(common);
  if (common == DType::Bool) op = on_bools(op);
  require(accepts(op, computed), "'{}' is not defined for {}", op, common);
  const Shape shape = broadcast_shapes(operands);
  Values values;
  for (const Tensor x : operands) {
    // Eager multiplies and divides a half type by a number that keeps its float32 precision.
    const bool keeps_precision = x.rank() == 0 && (op == ScalarOp::Mul || op == ScalarOp::Div);
    const Tensor rounded = computed == common || keeps_precision ? x : x.in(graph).to(common);
    values.push_back(full(graph, computed, shape, rounded).value());
  }
  const Tensor result(graph, graph.pointwise(op, std::move(values)));
  return is_comparison(op) ? result : result.to(common);
}

Tensor integer_power(Tensor base, Tensor exponent) {
  const DType dtype = result_type({base, exponent});
  base = base.to(dtype);
  if (const auto constant = exponent.constant()) {
    require(constant->as_int() >= 0, "integers cannot be raised to a negative power");
    Tensor result = full_like(base, 1);
    for (int64_t rest = constant->as_int(); rest != 0; rest >>= 1, base = base * base) {
      if ((rest & 1) != 0) result = result * base;
    }
    return result;
  }
  exponent = exponent.to(dtype);
  // Of the negative powers only those of 1 and -1 are not 0, and their last bit decides those.
  const auto bits_of = [](Tensor n) { return where(n < 0, n & 1, n); };
  const auto times = [](Tensor product, Tensor square, Tensor bits) {
    return where((bits & 1) == 1, product * square, product);
  };
  Tensor result = full(graph_of({base, exponent}), dtype, {}, 1);
  if (base.rank() == 0 && exponent.rank() == 0) {  // A score function has no loops.
    Tensor square = base;
    for (int bit = 0; bit < size_in_bits(dtype); ++bit, square = square * square)
      result = times(result, square, apply(ScalarOp::ShiftRight, bits_of(exponent), bit));
  } else {
    ElementLoop loop({base, exponent});
    const Tensor square = loop.carry(loop[0]);
    const Tensor bits = loop.carry(bits_of(loop[1]));
    const Tensor product = loop.carry(full_like(square, 1));
    const Tensor next = times(product, square, bits);
    loop.set_next(square, square * square);
    loop.set_next(bits, apply(ScalarOp::ShiftRight, bits, 1));
    loop.set_next(product, next);
    result = loop.finish(next, bits > 1, size_in_bits(dtype));
  }
  return where((exponent < 0) & (abs(base.in(result.graph())) != 1), 0, result);
}

/// Whether a quotient that was truncated, leaving `rest`, lies above its floor.
Tensor was_rounded_up(Tensor rest, Tensor divisor) {
  return (rest != 0) & ((rest < 0) ^ (full_like(rest, divisor) < 0));
}

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b)) return std::max(complex_dtype(a), complex_dtype(b));
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (is_half(a) && is_half(b)) return DType::Float32;
  if (is_unsigned_integer(a) || is_unsigned_integer(b)) {
    const auto [low, high] = std::minmax(a, b);
    require(high == DType::UInt8, "{} and {} have no common dtype", a, b);
    return std::max(low, DType::Int16);
  }
  return std::max(a, b);
}

DType result_type(const Tensors& operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Tensor x : operands) {
    auto& slot = by_priority[(x.rank() == 0 ? 1 : 0) + (x.is_number() ? 1 : 0)];
    DType dtype = x.dtype();
    if (x.is_number() && is_inexact(dtype))
      dtype = is_complex(dtype) ? complex_dtype(default_dtype()) : default_dtype();
    slot = promote(slot.value_or(dtype), dtype);
  }
  DType result = DType::Bool;
  for (const auto& slot : by_priority) {
    if (!slot || category(*slot) <= category(result)) continue;
    result = is_complex(*slot) && is_floating(result) ? complex_dtype(result) : *slot;
  }
  return result;
}

double largest(DType dtype) {
  switch (dtype) {
    case DType::Float8E4M3FN: return 448;
    case DType::Float8E4M3FNUZ: return 240;
    case DType::Float8E5M2:
    case DType::Float8E5M2FNUZ: return 57'344;
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return FLT_MAX;
    default: return DBL_MAX;
  }
}

double epsilon(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return FLT_EPSILON;
    default: return DBL_EPSILON;
  }
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t d = 0; d < b.size(); ++d) {
    Sym& size = shape[a.size() - b.size() + d];
    const Sym& other = b[d];
    if (other == 1 || other == size) continue;
    require(size == 1 || !size.is_constant() || !other.is_constant(),
            "the shapes {} and {} do not broadcast", a, b);
    const auto may_repeat = [](const Sym& x) { return !x.is_constant() && x.bounds().max <= 1; };
    if (size == 1 || may_repeat(size) ||
        (!may_repeat(other) && length_of(other) < length_of(size))) {
      size = other;
    }
  }
  return shape;
}

Shape broadcast_shapes(const Tensors& operands) {
  Shape shape;
  for (const Tensor x : operands) shape = broadcast_shapes(shape, x.shape());
  return shape;
}

Tensor full(GraphBuilder& graph, DType dtype, const Shape& shape, Tensor value) {
  if (const auto constant = value.constant(); constant && dtype <= DType::Float64)
    return {graph, graph.full(dtype, shape, *constant)};
  return value.in(graph).to(dtype).broadcast_to(shape);
}

void require_short(const Sym& size) {
  constexpr size_t kLimit = 1000;
  support_only(length_of(size) <= kLimit, "a size is computed from more than {} terms", kLimit);
}

Sym read_size(Tensor scalar, Range range, int64_t hint) {
  GraphBuilder& graph = scalar.graph();
  Sym symbol = Sym::symbol(graph.graph().symbol_count++, range, hint);
  graph.bind_symbol(symbol, scalar.reshape({}).to(DType::Int64).value());
  return symbol;
}

void check_everywhere(Tensor holds, std::string_view rule, ErrorKind kind) {
  const Tensor all = holds.reduce(ReduceOp::Min, axis_range(0, holds.rank()));
  holds.graph().check(read_size(all, {0, 1}, 1), std::string(rule), kind);
}

Tensor apply(ScalarOp op, Tensor x) { return apply_to_all(op, {x}); }

Tensor apply(ScalarOp op, Tensor a, Tensor b) { return apply_to_all(op, {a, b}); }

Tensor where(Tensor condition, Tensor a, Tensor b) {
  GraphBuilder& graph = condition.graph();
  const DType dtype = result_type({a, b});
  if (is_complex(dtype)) {
    a = a.in(graph).to(dtype);
    b = b.in(graph).to(dtype);
    const Tensor real = where(condition, a.real(), b.real());
    return Tensor::complex(real, where(condition, a.imag(), b.imag()));
  }
  const Shape shape = broadcast_shapes({condition, a, b});
  return {graph,
          graph.pointwise(ScalarOp::Select, {full(graph, DType::Bool, shape, condition).value(),
                                             full(graph, dtype, shape, a).value(),
                                             full(graph, dtype, shape, b).value()})};
}

Tensor sign_bit(Tensor x) {
  if (!is_floating(x.dtype())) return x < 0;
  x = x.widened();
  const DType bits = x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32;
  return x.wrap(x.graph().bitcast(x.value(), bits)) < 0;
}

/// Scaled by the longer side, so that no square overflows.
Tensor hypot(Tensor a, Tensor b) {
  const Tensor longer = maximum(abs(a), abs(b));
  const Tensor ratio = minimum(abs(a), abs(b)) / longer;
  return where((abs(a) == kInfinity) | (abs(b) == kInfinity), kInfinity,
               where(longer == 0, 0, longer * sqrt(1 + ratio * ratio)));
}

Tensor copy_sign(Tensor magnitude, Tensor sign) {
  const Tensor positive = abs(magnitude);
  return where(sign_bit(sign), -positive, positive);
}

Tensor floor_divide(Tensor a, Tensor b) {
  const Tensor rest = a % b;
  if (!is_floating(rest.dtype())) return a / b - was_rounded_up(rest, b).to(rest.dtype());
  // `floor(a / b)` is wrong where the quotient rounds to a whole number, so the remainder goes
  // first.
  const Tensor quotient = (a - rest) / b - was_rounded_up(rest, b).to(rest.dtype());
  const Tensor whole = floor(quotient);
  const Tensor nearest = where(quotient - whole > 0.5, whole + 1, whole);
  const Tensor exact = a / b;
  return where(b == 0, exact, where(quotient == 0, copy_sign(quotient, exact), nearest));
}

Tensor remainder(Tensor a, Tensor b) {
  const Tensor rest = a % b;
  return where(was_rounded_up(rest, b), rest + b, rest);
}

Tensor power(Tensor base, Tensor exponent) {
  const DType dtype = result_type({base, exponent});
  if (dtype == DType::Bool) return base | ~exponent;
  if (!is_inexact(dtype)) return integer_power(base, exponent);
  base = base.to(dtype);
  if (exponent.is_constant(0)) return full_like(base, 1);
  if (exponent.is_constant(1)) return base;
  if (exponent.is_constant(2)) return base * base;
  if (exponent.is_constant(3)) return base * base * base;
  if (exponent.is_constant(0.5)) return sqrt(base);
  if (exponent.is_constant(-0.5)) return rsqrt(base);
  if (exponent.is_constant(-1)) return 1 / base;
  if (exponent.is_constant(-2)) return 1 / (base * base);
  return apply(ScalarOp::Pow, base, exponent);
}

}  // namespace wootz::ops
