// Comparisons, operations on truth values and bits, and choices between elements.
#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/fill_value.h"

namespace wootz::ops {
namespace {

template <ScalarOp Op>
Tensor binary(Tensor a, Tensor b) {
  return apply(Op, a, b);
}

template <ScalarOp Op>
Tensor logical(Tensor a, Tensor b) {
  return apply(Op, truth(a), truth(b));
}

Tensor is_infinite(Tensor x) {
  if (is_complex(x.dtype())) return is_infinite(x.real()) | is_infinite(x.imag());
  return is_floating(x.dtype()) ? abs(x) == kInfinity : full_like(truth(x), false);
}

Tensor is_close(Tensor a, Tensor b, Tensor relative, Tensor absolute, bool equal_nan) {
  const DType dtype = floating(a.dtype());
  const Tensor error = abs(a.to(dtype) - b.to(dtype));
  const Tensor close =
      (a == b) | ((error < kInfinity) & (error <= absolute + abs(relative * b.to(dtype))));
  return equal_nan ? close | (is_nan(a) & is_nan(b)) : close;
}

/// Whatever the inputs' sizes: comparing all pairs would be quadratic in a size that is not
/// bounded.
bool is_few(Tensor x) { return x.numel().bounds().max <= 64; }

Tensor is_among_sorted(Tensor elements, Tensor candidates) {
  GraphBuilder& graph = elements.graph();
  const DType dtype = result_type({elements, candidates});
  elements = elements.to(dtype).widened();
  candidates = candidates.to(dtype).widened();
  const Tensor sorted =
      take_slices(candidates, 0, candidates.wrap(graph.argsort(candidates.value(), 0, false)));
  // A NaN would mislead the search. They are last, where an infinity is in order too.
  const Tensor ordered = is_floating(dtype) ? where(is_nan(sorted), kInfinity, sorted) : sorted;
  const Tensor place = call(graph, "aten.searchsorted.Tensor", {{ordered}, {elements}})[0];
  const Tensor there = take_slices(pad_last(sorted, {0}, {1}, 0), 0, place);
  return (place < place.number(sorted.size(0))) & (there == elements);
}

Tensor is_in(Tensor elements, Tensor candidates, bool /*assume_unique*/, bool invert) {
  // A number must stay one, or it would not give way in type promotion.
  if (candidates.is_number()) return invert ? elements != candidates : elements == candidates;
  const Axes last{elements.rank()};
  const Tensor found = is_few(elements) || is_few(candidates)
                           ? (elements.unsqueeze(-1) == candidates.flatten())
                                 .reduce(ReduceOp::Max, last)
                                 .squeeze(last)
                           : is_among_sorted(elements, candidates.flatten());
  return invert ? ~found : found;
}

Tensor masked_fill(Tensor x, Tensor mask, Tensor value) {
  return where(mask, full_like(x, checked_fill_value(value, x.dtype())), x);
}

}  // namespace

void declare_logic(Family& ops) {
  using enum ScalarOp;
  ops.all_with(Trait::Elementwise, Trait::Compares);
  const auto with_tensor_and_scalar = [&](std::initializer_list<std::string_view> names,
                                          Tensor (*lowering)(Tensor, Tensor),
                                          Complex form = Complex::Refused) {
    for (const std::string_view name : names) {
      ops.add(format("{}.Tensor(Tensor self, Tensor other) -> Tensor", name), lowering).with(form);
      ops.add(format("{}.Scalar(Tensor self, Scalar other) -> Tensor", name), lowering).with(form);
    }
  };
  with_tensor_and_scalar({"eq"}, binary<Equal>, Complex::AsWritten);
  with_tensor_and_scalar(
      {"ne", "not_equal"}, [](Tensor a, Tensor b) { return a != b; }, Complex::AsWritten);
  with_tensor_and_scalar({"lt", "less"}, binary<Less>);
  with_tensor_and_scalar({"le", "less_equal"}, binary<LessEqual>);
  with_tensor_and_scalar({"gt", "greater"}, [](Tensor a, Tensor b) { return a > b; });
  with_tensor_and_scalar({"ge", "greater_equal"}, [](Tensor a, Tensor b) { return a >= b; });
  ops.add(
         "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool "
         "equal_nan=False) -> Tensor",
         is_close, "; rtol=0.5, equal_nan=True")
      .with(Complex::AsWritten);
  ops.add(
         "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool assume_unique=False, "
         "bool "
         "invert=False) -> Tensor",
         is_in, "; test_elements=t(3), invert=True")
      .without(Trait::Elementwise);
  ops.add("isnan(Tensor self) -> Tensor", is_nan).with(Complex::AsWritten);
  ops.add("isinf(Tensor self) -> Tensor", is_infinite).with(Complex::AsWritten);
  ops.add("isposinf(Tensor self) -> Tensor", [](Tensor x) { return is_infinite(x) & (x > 0); });
  ops.add("isneginf(Tensor self) -> Tensor", [](Tensor x) { return is_infinite(x) & (x < 0); });
  ops.add("isfinite(Tensor self) -> Tensor", [](Tensor x) { return ~(is_nan(x) | is_infinite(x)); })
      .with(Complex::AsWritten);
  ops.add("signbit(Tensor self) -> Tensor", sign_bit);

  ops.add("logical_not(Tensor self) -> Tensor", [](Tensor x) { return ~truth(x); })
      .with(Complex::AsWritten);
  ops.add("logical_and(Tensor self, Tensor other) -> Tensor", logical<And>)
      .with(Complex::AsWritten);
  ops.add("logical_or(Tensor self, Tensor other) -> Tensor", logical<Or>).with(Complex::AsWritten);
  ops.add("logical_xor(Tensor self, Tensor other) -> Tensor", logical<Xor>)
      .with(Complex::AsWritten);
  ops.add("bitwise_not(Tensor self) -> Tensor", [](Tensor x) { return ~x; });
  with_tensor_and_scalar({"bitwise_and", "__and__"}, binary<And>);
  with_tensor_and_scalar({"bitwise_or", "__or__"}, binary<Or>);
  with_tensor_and_scalar({"bitwise_xor", "__xor__"}, binary<Xor>);
  with_tensor_and_scalar({"__lshift__"}, binary<ShiftLeft>);
  with_tensor_and_scalar({"__rshift__"}, binary<ShiftRight>);
  ops.add("bitwise_left_shift.Tensor(Tensor self, Tensor other) -> Tensor", binary<ShiftLeft>);
  ops.add("bitwise_left_shift.Tensor_Scalar(Tensor self, Scalar other) -> Tensor",
          binary<ShiftLeft>);
  ops.add("bitwise_right_shift.Tensor(Tensor self, Tensor other) -> Tensor", binary<ShiftRight>);
  ops.add("bitwise_right_shift.Tensor_Scalar(Tensor self, Scalar other) -> Tensor",
          binary<ShiftRight>);

  ops.add("where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", where,
          "mask(3, 19); mask(3, 1), t(19), t()")
      .with(Complex::AsWritten);
  ops.add("where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor", where,
          "mask(3, 19)")
      .with(Complex::AsWritten);
  ops.add("where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor", where,
          "mask(3, 19), other=0.5")
      .with(Complex::AsWritten);
  ops.add("where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor", where,
          "mask(3, 19), 1, 0; mask(3, 19), 1, 0.5")
      .with(Complex::AsWritten);
  ops.add("masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor", masked_fill,
          "mask=mask(19); mask=mask(3, 1), value=-inf")
      .with(Complex::AsWritten);
  ops.add("masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor", masked_fill,
          "mask=mask(3, 19), value=t()")
      .with(Complex::AsWritten);
}

}  // namespace wootz::ops
