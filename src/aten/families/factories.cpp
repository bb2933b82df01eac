// Tensors made from sizes and numbers.
#include <cmath>
#include <tuple>

#include "aten/families/families.h"
#include "tensor/addressing.h"

namespace wootz::ops {
namespace {

using MaybeDType = std::optional<DType>;

Tensor filled(GraphBuilder& graph, const Shape& sizes, Tensor value, MaybeDType dtype) {
  for (const Sym& size : sizes) check(graph, less_equal(0, size), "the size {} is negative", size);
  return full(graph, dtype.value_or(result_type({value})), sizes, value);
}

Tensor new_filled(Tensor x, const Shape& sizes, Tensor value, MaybeDType dtype) {
  return filled(x.graph(), sizes, value, dtype.value_or(x.dtype()));
}

Tensor filled_like(Tensor x, Tensor value, MaybeDType dtype) {
  return new_filled(x, x.shape(), value, dtype);
}

/// Declares `zeros`, `zeros_like` and `new_zeros`, or their like for another name and value.
template <int Fill>
void declare_constant(Family& ops, std::string_view name, std::string_view overload) {
  constexpr auto kOptions =
      "*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";
  constexpr Complex kForm = Fill == 0 ? Complex::ByParts : Complex::RealValued;
  constexpr auto kFormat = ", MemoryFormat? memory_format=None";
  ops.add(
         format("{}{}(SymInt[] size, {}{}) -> Tensor", name, overload, kOptions,
                overload.empty() ? "" : kFormat),
         [](GraphBuilder& graph, const Shape& sizes, MaybeDType dtype) {
           return filled(graph, sizes, double{Fill}, dtype);
         },
         "[2, 3]; [], dtype=int32")
      .with(kForm);
  ops.add(
         format("{}_like(Tensor self, {}{}) -> Tensor", name, kOptions, kFormat),
         [](Tensor x, MaybeDType dtype) { return filled_like(x, Fill, dtype); },
         "; dtype=torch.bool")
      .with(kForm);
  ops.add(
         format("new_{}(Tensor self, SymInt[] size, {}) -> Tensor", name, kOptions),
         [](Tensor x, const Shape& sizes, MaybeDType dtype) {
           return new_filled(x, sizes, Fill, dtype);
         },
         "size=[4]")
      .with(kForm);
}

/// The number of steps from `start` to `end`.
Sym range_length(Tensor start, Tensor end, Tensor step) {
  require(!step.is_constant(0), "the step must not be zero");
  const auto [first, last, stride] = std::tuple(start.symbolic(), end.symbolic(), step.symbolic());
  if (first && last && stride) return ceil_div(*last - *first, *stride);
  const auto [from, to, by] = std::tuple(start.constant(), end.constant(), step.constant());
  if (from && to && by) {
    return Scalar(std::ceil((to->as_double() - from->as_double()) / by->as_double())).as_int();
  }
  const Tensor length = apply(ScalarOp::Ceil, (end.to(DType::Float64) - start) / step);
  return read_size(maximum(length.to(DType::Int64), 0), {0, INT64_MAX}, 16);
}

/// A float that is a whole number as that integer, so that sizes stay in integer arithmetic.
Tensor whole_if_possible(Tensor number) {
  const std::optional<Scalar> value = number.constant();
  if (!value || static_cast<double>(value->as_int()) != value->as_double()) return number;
  return number.number(value->as_int());
}

Tensor range(Tensor start, Tensor end, Tensor step, MaybeDType dtype) {
  GraphBuilder& graph = end.graph();
  const DType result = dtype.value_or(result_type({start, end, step}));
  start = whole_if_possible(start.in(graph));
  step = whole_if_possible(step.in(graph));
  const Sym length = range_length(start, whole_if_possible(end), step);
  check(graph, less_equal(0, length), "the step leads away from the end");
  const auto [first, stride] = std::pair(start.symbolic(), step.symbolic());
  if (first && stride)
    return iota(graph, {length}, *first + *stride * Sym::variable(0, length)).to(result);
  return (arange(graph, length).to(DType::Float64) * step + start).to(result);
}

/// Each half counts from its own end, so that both ends are exact.
Tensor linspace(Tensor start, Tensor end, Tensor steps, MaybeDType dtype) {
  const DType result = dtype.value_or(default_dtype());
  const DType computed = is_floating(result) ? widen(result) : DType::Float64;
  const Sym count = steps.symbolic().value_or(-1);
  check(steps.graph(), less_equal(0, count), "the number of steps is negative");
  start = start.to(result).to(computed);
  end = end.to(result).to(computed);
  const Tensor i = arange(steps.graph(), count);
  const Tensor last = steps.number(max(count - 1, 1));
  const Tensor step = (end - start) / last;
  return where(i < steps.number(max(floor_div(count, 2), 1)), start + step * i,
               end - step * (last - i))
      .to(result);
}

Tensor logspace(Tensor start, Tensor end, Tensor steps, Tensor base, MaybeDType dtype) {
  const Tensor exponents = linspace(start, end, steps, DType::Float64);
  return apply(ScalarOp::Pow, base, exponents).to(dtype.value_or(default_dtype()));
}

/// Either end may be a number or a tensor.
void declare_spaces(Family& ops, std::string_view overload, std::string_view start,
                    std::string_view end, std::string_view samples) {
  const auto schema = [&](std::string_view name, std::string_view more) {
    return format(
        "{}{}({} start, {} end, int steps, {}*, ScalarType? dtype=None, Layout? "
        "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
        name, overload, start, end, more);
  };
  ops.add(schema("linspace", ""), linspace, samples).with(Complex::ByParts);
  ops.add(schema("logspace", "float base=10.0, "), logspace, samples);
}

Tensor eye(GraphBuilder& graph, const Sym& rows, const Sym& columns, MaybeDType dtype) {
  check(graph, less_equal(0, min(rows, columns)), "a size is negative");
  return (arange(graph, rows).unsqueeze(1) == arange(graph, columns))
      .to(dtype.value_or(default_dtype()));
}

/// The rows, then the columns, of the elements on and below a diagonal, or on and above it.
template <bool Lower>
Tensor triangle_indices(GraphBuilder& graph, int64_t rows, int64_t columns, int64_t offset,
                        MaybeDType dtype) {
  require(rows >= 0 && columns >= 0, "a size is negative");
  const auto in_row = [&](const Sym& row) {
    return max(min(Lower ? row + offset + 1 : columns - row - offset, columns), 0);
  };
  Sym count = 0;
  for (int64_t row = unrolled_count(rows) - 1; row >= 0; --row) count = count + in_row(row);
  const Tensor distance = arange(graph, columns) - arange(graph, rows).unsqueeze(1);
  const Tensor is_inside = Lower ? distance <= offset : distance >= offset;
  return stack(nonzero_coordinates(is_inside, count), 0).to(dtype.value_or(DType::Int64));
}

}  // namespace

void declare_factories(Family& ops) {
  ops.all_with(Trait::ShowsDefaultDType);
  declare_constant<0>(ops, "zeros", "");
  declare_constant<1>(ops, "ones", "");
  // Zeros, so that the same inputs always give the same results.
  declare_constant<0>(ops, "empty", ".memory_format");
  const auto empty_with_layout = [](GraphBuilder& graph, const Shape& sizes, Ignored,
                                    MaybeDType dtype) { return filled(graph, sizes, 0.0, dtype); };
  ops.add(
         "empty_strided(SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None, Layout? "
         "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
         empty_with_layout, "[2, 3], [1, 2]")
      .with(Complex::ByParts);
  ops.add(
         "empty_permuted(SymInt[] size, int[] physical_layout, *, ScalarType? dtype=None, Layout? "
         "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
         empty_with_layout, "[2, 3], [1, 0]")
      .with(Complex::ByParts);
  ops.add(
      "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None, "
      "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
      [](Tensor x, const Shape& sizes, Ignored /*stride*/, MaybeDType dtype) {
        return new_filled(x, sizes, 0, dtype);
      },
      "size=[2, 3], stride=[1, 2]");
  ops.add(
         "full(SymInt[] size, Scalar fill_value, *, ScalarType? dtype=None, Layout? layout=None, "
         "Device? device=None, bool? pin_memory=None) -> Tensor",
         filled, "[2, 3], 1.5; [2], 7; [2], True; [2], 7, dtype=float16")
      .with(Complex::ByParts);
  ops.add(
         "full_like(Tensor self, Scalar fill_value, *, ScalarType? dtype=None, Layout? "
         "layout=None, "
         "Device? device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
         filled_like, "; fill_value=1.5, dtype=float64")
      .with(Complex::ByParts);
  ops.add(
         "new_full(Tensor self, SymInt[] size, Scalar fill_value, *, ScalarType? dtype=None, "
         "Layout? "
         "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
         new_filled, "size=[4]")
      .with(Complex::ByParts);
  ops.add(
         "scalar_tensor(Scalar s, *, ScalarType? dtype=None, Layout? layout=None, Device? "
         "device=None, bool? pin_memory=None) -> Tensor",
         [](GraphBuilder& graph, Tensor value, MaybeDType dtype) {
           return full(graph, dtype.value_or(default_dtype()), {}, value);
         },
         "; dtype=int64")
      .with(Complex::ByParts);
  ops.add("fill.Scalar(Tensor self, Scalar value) -> Tensor", full_like).with(Complex::ByParts);
  ops.add("fill.Tensor(Tensor self, Tensor value) -> Tensor", full_like, "value=t()")
      .with(Complex::ByParts);
  ops.add("zero(Tensor self) -> Tensor", [](Tensor x) { return full_like(x, 0); })
      .with(Complex::ByParts);

  ops.add(
      "arange(Scalar end, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None) -> Tensor",
      [](Tensor end, MaybeDType dtype) { return range(0, end, 1, dtype); },
      "19; 4.5; 0; 5, dtype=float32");
  ops.add(
      "arange.start(Scalar start, Scalar end, *, ScalarType? dtype=None, Layout? layout=None, "
      "Device? device=None, bool? pin_memory=None) -> Tensor",
      [](Tensor start, Tensor end, MaybeDType dtype) { return range(start, end, 1, dtype); },
      "-3, 7; 0.5, 7");
  ops.add(
      "arange.start_step(Scalar start, Scalar end, Scalar step=1, *, ScalarType? dtype=None, "
      "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
      range, "9, -4, -3; 0, 1, 0.03; 0, 9, 2.0");
  declare_spaces(ops, "", "Scalar", "Scalar", "-1, 2.5, 19; 3, 4, 1; 0, 8, 5, dtype=int64");
  declare_spaces(ops, ".Tensor_Tensor", "Tensor", "Tensor", "t(), t(), 7");
  declare_spaces(ops, ".Tensor_Scalar", "Tensor", "Scalar", "t(), 2, 7");
  declare_spaces(ops, ".Scalar_Tensor", "Scalar", "Tensor", "2, t(), 7");
  ops.add(
         "eye(SymInt n, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? "
         "pin_memory=None) -> Tensor",
         [](GraphBuilder& graph, const Sym& n, MaybeDType dtype) {
           return eye(graph, n, n, dtype);
         },
         "3")
      .with(Complex::RealValued);
  ops.add(
         "eye.m(SymInt n, SymInt m, *, ScalarType? dtype=None, Layout? layout=None, Device? "
         "device=None, bool? pin_memory=None) -> Tensor",
         eye, "3, 5, dtype=torch.bool")
      .with(Complex::RealValued);
  ops.add(
      "tril_indices(int row, int col, int offset=0, *, ScalarType? dtype=long, Layout? "
      "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
      triangle_indices<true>, "5, 4, -1");
  ops.add(
      "triu_indices(int row, int col, int offset=0, *, ScalarType? dtype=long, Layout? "
      "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
      triangle_indices<false>, "4, 6, 1; 3, 3, -5");
}

}  // namespace wootz::ops
