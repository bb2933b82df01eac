// Sorting, order statistics and searching.
#include <algorithm>
#include <bit>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// The `count` elements that follow the first `skipped` in sorted order, and their positions.
Tensors sorted_range(Tensor x, int64_t dim, bool descending, const Sym& skipped, const Sym& count) {
  const int axis = x.axis(dim);
  check(x.graph(),
        logical_and(less_equal(0, min(skipped, count)), less_equal(skipped + count, x.size(dim))),
        "k is out of range for dim {} of size {}", dim, x.size(dim));
  if (x.rank() == 0) return {x, full(x.graph(), DType::Int64, {}, 0)};
  const prim::ArgSort how{axis, descending, count == 1};
  const Sym end = max(min(skipped + count, x.size(dim)), 0);
  const Tensor order =
      x.wrap(x.graph().argsort(x.widened().value(), how, end)).slice(axis, skipped, count);
  return {take_elements(x, axis, order), order};
}

Tensors sort(Tensor x, int64_t dim, bool descending) {
  return sorted_range(x, dim, descending, 0, x.size(dim));
}

Tensors kth_value(Tensor x, const Sym& k, int64_t dim, bool keepdim) {
  const Tensors kth = sorted_range(x, dim, false, k - 1, 1);
  const Axes dropped = keepdim ? Axes() : axes_of(x, {dim});
  return {kth[0].squeeze(dropped), kth[1].squeeze(dropped)};
}

Tensors median(Tensor x, int64_t dim, bool keepdim) {
  const Tensors middle = kth_value(x, floor_div(x.size(dim) + 1, 2), dim, keepdim);
  const Axes axes = axes_of(x, {dim});
  const Axes dropped = keepdim ? Axes() : axes;
  const Tensor peak = x.reduce(ReduceOp::Max, axes).squeeze(dropped);
  const Tensor first_nan = x.reduce(ReduceOp::ArgMax, axes).squeeze(dropped);
  return {where(is_nan(peak), peak, middle[0]), where(is_nan(peak), first_nan, middle[1])};
}

/// A binary search, unrolled: each step settles one bit of the answer.
Tensor search(Tensor sorted, Tensor values, bool out_int32, bool right) {
  constexpr int64_t kLongest = int64_t{1} << 32;
  const Sym length = sorted.size(-1);
  check(sorted.graph(), less(length, kLongest), "the sorted sequence is too long");
  // An empty sequence gets a spare element, which keeps every read in range.
  const Tensor padded = length.bounds().min > 0 ? sorted : pad_last(sorted, {0}, {1}, 0);
  const Tensor end = sorted.number(length);
  Tensor found = full(sorted.graph(), DType::Int64, values.shape(), 0);
  const auto most = static_cast<uint64_t>(std::min(length.bounds().max, kLongest - 1));
  for (uint64_t step = std::bit_floor(most); step != 0; step /= 2) {
    const Tensor next = found + step;
    const Tensor last = minimum(next, sorted.number(padded.size(-1))) - 1;
    const Tensor element =
        sorted.rank() == 1 ? take_slices(padded, 0, last) : take_elements(padded, -1, last);
    found = where((next <= end) & ~(right ? element > values : element >= values), next, found);
  }
  return out_int32 ? found.to(DType::Int32) : found;
}

Tensor searchsorted(Tensor sorted, Tensor values, bool out_int32, bool right,
                    std::optional<std::string_view> side, MaybeTensor sorter) {
  if (sorter) sorted = take_elements(sorted, -1, *sorter);
  return search(sorted, values, out_int32, right || side == "right");
}

/// NaNs sort last, so the others are the first so many.
Tensor count_numbers(Tensor x, int axis) { return (x == x).to(DType::Int64).sum({axis}); }

/// So many of the NaNs become minus infinity that the middle of all is the middle of the others.
Tensors nan_median(Tensor x, int64_t dim, bool keepdim) {
  if (x.rank() == 0 || !is_floating(x.dtype())) return median(x, dim, keepdim);
  const int axis = x.axis(dim);
  const Sym middle = floor_div(x.size(axis) + 1, 2);
  const Tensor count = count_numbers(x, axis);
  const Tensor lowered = where(count == 0, 0, x.number(middle) - (count + 1) / 2);
  const DType counter = counter_for(x.size(axis));
  const Tensor is_lowered =
      is_nan(x) & (scan(ReduceOp::Sum, is_nan(x).to(counter), axis) <= lowered.to(counter));
  const Tensors found = kth_value(where(is_lowered, -kInfinity, x), middle, axis, true);
  const Tensor first_lowest = (x == -kInfinity).to(DType::Int32).reduce(ReduceOp::ArgMax, {axis});
  const Axes dropped = keepdim ? Axes() : Axes{axis};
  return {found[0].squeeze(dropped),
          where(found[0] == -kInfinity, first_lowest, found[1]).squeeze(dropped)};
}

/// That of an empty tensor is NaN.
template <auto Median>
Tensor median_of_all(Tensor x) {
  if (x.numel() == 0 && is_floating(x.dtype())) return full(x.graph(), x.dtype(), {}, kNaN);
  return Median(x.flatten(), 0, false)[0];
}

template <bool SkipsNaN>
Tensor quantile(Tensor x, Tensor q, std::optional<int64_t> dim, bool keepdim,
                std::string_view interpolation) {
  require(is_floating(x.dtype()) && q.rank() <= 1, "expected floats, and a number or vector for q");
  const Axes axes = dim ? axes_of(x, {*dim}) : axis_range(0, x.rank());
  Shape shape = x.reduce(ReduceOp::Max, axes).squeeze(keepdim ? Axes() : axes).shape();
  shape.insert(shape.begin(), q.shape().begin(), q.shape().end());
  q = q.to(x.dtype()).flatten();
  check_everywhere((q >= 0) & (q <= 1), "q must lie between 0 and 1");

  const Tensor rows = dim && x.rank() > 0 ? x.move_axis(*dim, -1) : x.flatten();
  const Tensor sorted = sort(rows, -1, false)[0];
  const Tensor count = count_numbers(rows, rows.rank() - 1);
  const Tensor last = x.number(rows.size(-1) - 1);
  const Tensor rank = SkipsNaN ? maximum(q * (count - 1), 0) : where(count <= last, last, q * last);
  const auto at = [&](ScalarOp rounding) {
    return take_elements(sorted, -1, apply(rounding, rank).to(DType::Int64));
  };
  Tensor result;
  if (interpolation == "linear" || interpolation == "midpoint") {
    const Tensor weight = interpolation == "linear" ? rank - floor(rank) : full_like(rank, 0.5);
    result = call(x.graph(), "aten.lerp.Tensor",
                  {{at(ScalarOp::Floor)}, {at(ScalarOp::Ceil)}, {weight}})[0];
  } else if (interpolation == "nearest") {
    result = at(ScalarOp::Round);
  } else {
    require(interpolation == "lower" || interpolation == "higher", "'{}' is no way to interpolate",
            interpolation);
    result = at(interpolation == "lower" ? ScalarOp::Floor : ScalarOp::Ceil);
  }
  return result.move_axis(-1, 0).reshape(shape);
}

}  // namespace

void declare_sorting(Family& ops) {
  ops.all_with(Trait::Compares);
  ops.add("sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
          sort, "distinct(3, 19); distinct(3, 19), 0, True; t()");
  ops.add(
      "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> (Tensor "
      "values, Tensor indices)",
      [](Tensor x, Ignored, int64_t dim, bool descending) { return sort(x, dim, descending); },
      "edges(3, 19), stable=True; edges(3, 19), stable=True, descending=True");
  ops.add(
      "argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
      [](Tensor x, int64_t dim, bool descending) { return sort(x, dim, descending)[1]; },
      "distinct(3, 19)");
  ops.add(
      "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor",
      [](Tensor x, Ignored, int64_t dim, bool descending) { return sort(x, dim, descending)[1]; },
      "stable=True");
  ops.add(
      "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor "
      "values, Tensor indices)",
      [](Tensor x, const Sym& k, int64_t dim, bool largest) {
        return sorted_range(x, dim, largest, 0, k);
      },
      "distinct(3, 19), 4; distinct(3, 19), 2, 0, False");
  ops.add(
      "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor "
      "indices)",
      kth_value, "distinct(3, 19), 4");
  ops.add("msort(Tensor self) -> Tensor", [](Tensor x) { return sort(x, 0, false)[0]; });
  ops.add("median(Tensor self) -> Tensor", median_of_all<median>, "; edges(19)");
  ops.add("nanmedian(Tensor self) -> Tensor", median_of_all<nan_median>, "edges(3, 19)");
  ops.add(
      "nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
      nan_median, "edges(3, 19), 0; distinct(3, 20)");
  const auto quantiles = [&](std::string_view name, decltype(&quantile<true>) lowering) {
    constexpr auto kRest =
        "int? dim=None, bool keepdim=False, *, str interpolation='linear') -> Tensor";
    ops.add(format("{}(Tensor self, Tensor q, {}", name, kRest), lowering,
            "q=t(4, low=0, high=1), dim=0; edges(3, 19), t(low=0, high=1), 0, True, "
            "interpolation='nearest'");
    ops.add(format("{}.scalar(Tensor self, float q, {}", name, kRest), lowering,
            "q=0.3, interpolation='midpoint'");
  };
  quantiles("quantile", quantile<false>);
  quantiles("nanquantile", quantile<true>);
  ops.add("median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
          median, "distinct(3, 20)");
  ops.add(
      "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool "
      "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
      searchsorted,
      "t(11).sort()[0]; t(3, 8).sort()[0], edges(3, 19), right=True; t(0), out_int32=True");
  ops.add(
      "searchsorted.Scalar(Tensor sorted_sequence, Scalar self, *, bool out_int32=False, bool "
      "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
      searchsorted, "t(11).sort()[0]");
  for (const char* type : {"Tensor", "Scalar"}) {
    ops.add(
        format("bucketize.{0}({0} self, Tensor boundaries, *, bool out_int32=False, bool "
               "right=False) -> Tensor",
               type),
        [](Tensor x, Tensor boundaries, bool out_int32, bool right) {
          return search(boundaries, x, out_int32, right);
        },
        "boundaries=t(7).sort()[0]");
  }
}

}  // namespace wootz::ops
