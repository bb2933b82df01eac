// Sums, extrema and statistics over axes, and running totals along one.
#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeDim = std::optional<int64_t>;

Ints listed(MaybeDim dim) { return dim ? Ints{*dim} : Ints(); }

template <class Reduce>
Tensor over(Tensor x, const Ints& dims, bool keepdim, const Reduce& reduce) {
  const Axes axes = reduced_axes(x, dims);
  const Tensor result = reduce(axes);
  return keepdim ? result : result.squeeze(axes);
}

/// Integers and bools add up in int64 unless a dtype is asked for.
Tensor accumulable(Tensor x, MaybeDType dtype) {
  return x.to(dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::Int64));
}

template <ReduceOp Op>
Tensor total(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  x = accumulable(x, dtype);
  return over(x, dims, keepdim, [&](const Axes& axes) { return x.reduce(Op, axes); });
}

Tensor mean(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  x = x.to(dtype.value_or(x.dtype()));
  require(is_floating(x.dtype()), "the dtype must be a floating one");
  return over(x, dims, keepdim, [&](const Axes& axes) { return x.widened().mean(axes); })
      .to(x.dtype());
}

Tensor nansum(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  return total<ReduceOp::Sum>(where(is_nan(x), false, x), dims, keepdim, dtype);
}

Tensor nanmean(Tensor x, const Ints& dims, bool keepdim, MaybeDType dtype) {
  const DType result = dtype.value_or(x.dtype());
  const Tensor count = total<ReduceOp::Sum>(x == x, dims, keepdim, std::nullopt);
  return (nansum(x.to(result), dims, keepdim, widen(result)) / count).to(result);
}

Tensor sum_to_size(Tensor x, const Shape& sizes) {
  const int added = x.rank() - static_cast<int>(sizes.size());
  require(added >= 0, "there are more sizes than axes");
  if (sizes == x.shape()) return x;
  Axes axes = axis_range(0, added);
  for (int d = added; d < x.rank(); ++d) {
    if (sizes[d - added] == 1) axes.push_back(d);
  }
  return accumulable(x, std::nullopt).sum(axes).reshape(sizes);
}

Tensor count_nonzero(Tensor x, const Ints& dims) {
  return total<ReduceOp::Sum>(truth(x), dims, false, std::nullopt);
}

template <ReduceOp Op>
Tensor extremum(Tensor x, const Ints& dims, bool keepdim) {
  return over(x, dims, keepdim, [&](const Axes& axes) {
    for (const int axis : axes) {
      check(x.graph(), less(0, x.size(axis)), "dim {} is empty, so it has no extremum", axis);
    }
    return x.reduce(Op, axes);
  });
}

template <ReduceOp Op>
Tensor position_of(Tensor x, MaybeDim dim, bool keepdim) {
  return extremum<Op>(x, listed(dim), keepdim);
}

template <ReduceOp Op, ReduceOp Position>
Tensors extremum_and_position(Tensor x, int64_t dim, bool keepdim) {
  return {extremum<Op>(x, {dim}, keepdim), extremum<Position>(x, {dim}, keepdim)};
}

Tensors aminmax(Tensor x, MaybeDim dim, bool keepdim) {
  return {extremum<ReduceOp::Min>(x, listed(dim), keepdim),
          extremum<ReduceOp::Max>(x, listed(dim), keepdim)};
}

/// `any` and `all`. Unlike the others they reduce nothing if given an empty list.
template <ReduceOp Op>
Tensor quantify(Tensor x, const std::optional<Ints>& dims, bool keepdim) {
  const Axes axes = dims ? axes_of(x, *dims) : axis_range(0, x.rank());
  const Tensor result = truth(x).reduce(Op, axes).squeeze(keepdim ? Axes() : axes);
  return x.dtype() == DType::UInt8 ? result.to(DType::UInt8) : result;
}

template <ReduceOp Op>
Tensor quantify_all(Tensor x) {
  return quantify<Op>(x, std::nullopt, false);
}

Tensors var_mean(Tensor x, const Ints& dims, std::optional<double> correction, bool keepdim) {
  const Axes axes = reduced_axes(x, dims);
  const Moments result = moments(x, axes, correction.value_or(1));
  const Axes dropped = keepdim ? Axes() : axes;
  return {result.variance.squeeze(dropped), result.mean.squeeze(dropped)};
}

Tensors std_mean(Tensor x, const Ints& dims, std::optional<double> correction, bool keepdim) {
  const Tensors result = var_mean(x, dims, correction, keepdim);
  return {sqrt(result[0]), result[1]};
}

/// The three overloads of `var` or `std`, and of their `_mean` forms.
template <auto WithMean>
void declare_spread(Family& ops, std::string_view name, Complex form) {
  const auto schema = [&](std::string_view overload, std::string_view parameters, bool with_mean) {
    return format("{}{}{}(Tensor self, {}) -> {}", name, with_mean ? "_mean" : "", overload,
                  parameters, with_mean ? "(Tensor, Tensor)" : "Tensor");
  };
  constexpr auto kWhole = "bool unbiased=True";
  constexpr auto kDim = "int[1]? dim, bool unbiased=True, bool keepdim=False";
  constexpr auto kCorrection = "int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False";
  const auto first = [](Tensor x, const Ints& dims, std::optional<double> correction,
                        bool keepdim) { return WithMean(x, dims, correction, keepdim)[0]; };
  using enum Compute;
  ops.add(
         schema("", kWhole, false), Widened,
         [](Tensor x, double unbiased) { return WithMean(x, {}, unbiased, false)[0]; },
         "; unbiased=False")
      .with(form);
  ops.add(schema(".dim", kDim, false), Widened, first,
          "dim=[1]; dim=[0], unbiased=False, keepdim=True")
      .with(form);
  ops.add(schema(".correction", kCorrection, false), Widened, first, "; dim=[1], correction=2")
      .with(form);
  ops.add(schema("", kWhole, true), Widened,
          [](Tensor x, double unbiased) { return WithMean(x, {}, unbiased, false); })
      .with(form);
  ops.add(schema(".dim", kDim, true), Widened, WithMean, "dim=[1]").with(form);
  ops.add(schema(".correction", kCorrection, true), Widened, WithMean, "dim=[1], correction=0")
      .with(form);
}

/// Doubles the span of each element at every step, so that nothing overflows or underflows.
Tensor logcumsumexp(Tensor x, int64_t dim) {
  if (x.rank() == 0) return x;
  require(is_floating(x.dtype()), "the dtype must be a floating one");
  return routine(prim::RoutineKind::RunningLogSum, {x.move_axis(dim, -1)}, {x.size(dim)})
      .move_axis(-1, dim);
}

template <ReduceOp Op>
Tensor running(Tensor x, int64_t dim, MaybeDType dtype) {
  return scan(Op, accumulable(x, dtype), dim);
}

/// The position is that of the last element so far that equals the extremum.
template <ReduceOp Op>
Tensors running_extremum(Tensor x, int64_t dim) {
  const Tensor values = scan(Op, x, dim);
  const Tensor position = iota(x.graph(), x.shape(), Sym::variable(x.axis(dim), x.size(dim)));
  return {values, scan(ReduceOp::Max, where((x == values) | is_nan(x), position, 0), dim)};
}

}  // namespace

void declare_reductions(Family& ops) {
  using enum Compute;
  using enum ReduceOp;
  ops.all_with(Trait::Reduction, Trait::AlongDims);
  ops.add(
         "sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
         [](Tensor x, MaybeDType dtype) { return total<Sum>(x, {}, false, dtype); },
         "; dtype=float64; t(); t(0, 3)")
      .with(Complex::ByParts);
  ops.add(
         "sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) "
         "-> "
         "Tensor",
         total<Sum>, "dim=[1]; dim=[0], keepdim=True; t(2, 3, 5), [0, -1]; dim=None")
      .with(Complex::ByParts);
  ops.add(
      "nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> "
      "Tensor",
      nansum, "; edges(3, 19), [1]");
  ops.add(
      "nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> "
      "Tensor",
      nanmean, "; edges(3, 19), [0]");
  ops.add("sum_to_size(Tensor self, SymInt[] size) -> Tensor", sum_to_size, "t(2, 3, 5), [3, 1]")
      .aliases(Aliasing::IfUnchanged);
  ops.add(
         "prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
         [](Tensor x, MaybeDType dtype) { return total<Product>(x, {}, false, dtype); }, "t(2, 2)")
      .with(Complex::Product);
  ops.add(
         "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> "
         "Tensor",
         [](Tensor x, int64_t dim, bool keepdim, MaybeDType dtype) {
           return total<Product>(x, {dim}, keepdim, dtype);
         },
         "dim=0")
      .with(Complex::Product);
  ops.add("mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          [](Tensor x, MaybeDType dtype) { return mean(x, {}, false, dtype); })
      .with(Complex::ByParts);
  ops.add(
         "mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> "
         "Tensor",
         mean, "dim=[-1], keepdim=True; t(2, 3, 5), [0, 1]; t(3, 0), [1]")
      .with(Complex::ByParts);
  ops.add(
         "count_nonzero(Tensor self, int? dim=None) -> Tensor",
         [](Tensor x, MaybeDim dim) { return count_nonzero(x, listed(dim)); }, "; dim=1")
      .with(Complex::OfTruths);
  ops.add("count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor", count_nonzero, "dim=[0]")
      .with(Complex::OfTruths);
  ops.add(
      "logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", Floating,
      [](Tensor x, const Ints& dims, bool keepdim) {
        return over(x, dims, keepdim, [&](const Axes& axes) { return logsumexp(x, axes); });
      },
      "dim=[1]; edges(3, 19), [0], True");

  ops.add("max(Tensor self) -> Tensor", [](Tensor x) { return extremum<Max>(x, {}, false); });
  ops.add("min(Tensor self) -> Tensor", [](Tensor x) { return extremum<Min>(x, {}, false); });
  ops.add("amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", extremum<Max>,
          "; edges(3, 19), [0]; dim=[1], keepdim=True");
  ops.add("amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", extremum<Min>,
          "; edges(3, 19), [0]");
  ops.add("aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
          aminmax, "; dim=1");
  ops.add("max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
          extremum_and_position<Max, ArgMax>, "; edges(3, 19), 0, True");
  ops.add("min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
          extremum_and_position<Min, ArgMin>, "; edges(3, 19), 1");
  ops.add("argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", position_of<ArgMax>,
          "; keepdim=True; edges(3, 19), 1; dim=0; t()");
  ops.add("argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor", position_of<ArgMin>,
          "; edges(3, 19), 0");

  ops.add("any(Tensor self) -> Tensor", quantify_all<Max>, "; t(0)").with(Complex::OfTruths);
  ops.add("all(Tensor self) -> Tensor", quantify_all<Min>, "; t(0)").with(Complex::OfTruths);
  ops.add("_is_any_true(Tensor self) -> Tensor", quantify_all<Max>, "t(3, 19) > 3; t(5) > 9");
  ops.add("_is_all_true(Tensor self) -> Tensor", quantify_all<Min>, "t(3, 19) < 3; t(5) < 9");
  ops.add(
         "any.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
         [](Tensor x, int64_t dim, bool keep) { return quantify<Max>(x, Ints{dim}, keep); },
         "edges(3, 19), 0")
      .with(Complex::OfTruths);
  ops.add(
         "all.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
         [](Tensor x, int64_t dim, bool keep) { return quantify<Min>(x, Ints{dim}, keep); },
         "edges(3, 19), 0")
      .with(Complex::OfTruths);
  ops.add("any.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", quantify<Max>,
          "; dim=[0], keepdim=True; dim=[]")
      .with(Complex::OfTruths);
  ops.add("all.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", quantify<Min>,
          "; dim=[0, 1]")
      .with(Complex::OfTruths);

  declare_spread<var_mean>(ops, "var", Complex::Variance);
  declare_spread<std_mean>(ops, "std", Complex::Deviation);

  ops.add("cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", running<Sum>,
          "; dim=0; t(), 0; dtype=float64")
      .with(Complex::ByParts);
  ops.add("cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", running<Product>,
          "dim=0")
      .with(Complex::CumulativeProduct);
  ops.add("logcumsumexp(Tensor self, int dim) -> Tensor", Widened, logcumsumexp,
          "; edges(3, 19), 0; t(2, 33) * 99");
  ops.add("cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extremum<Max>,
          "; edges(3, 19), 1");
  ops.add("cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)", running_extremum<Min>,
          "; edges(3, 19), 0");
}

}  // namespace wootz::ops
