// Sorting, order statistics, searching and counting.
#include <algorithm>
#include <bit>

#include "ops/addressing.h"
#include "ops/families/families.h"

namespace wootz::ops {
namespace {

/// The `count` elements that follow the first `skipped` in sorted order, and their positions.
Tensors sorted_range(Tensor x, int64_t dim, bool descending, const Sym& skipped, const Sym& count) {
  const int axis = x.axis(dim);
  check(x.graph(),
        logical_and(less_equal(0, min(skipped, count)), less_equal(skipped + count, x.size(dim))),
        "k is out of range for dim {} of size {}", dim, x.size(dim));
  if (x.rank() == 0) return {x, full(x.graph(), DType::Int64, {}, 0)};
  const Tensor order =
      x.wrap(x.graph().argsort(x.widened().value(), axis, descending)).slice(axis, skipped, count);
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
  // The spare element keeps every read in range, even in an empty sequence.
  const Tensor padded = pad_last(sorted, {0}, {1}, 0);
  const Tensor end = sorted.number(length);
  Tensor found = full(sorted.graph(), DType::Int64, values.shape(), 0);
  const auto most = static_cast<uint64_t>(std::min(length.bounds().max, kLongest - 1));
  for (uint64_t step = std::bit_floor(most); step != 0; step /= 2) {
    const Tensor next = found + step;
    const Tensor last = minimum(next - 1, end);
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

Tensor count_into(const Sym& bins, Tensor index, Tensor weights) {
  const Tensor zeros = full(index.graph(), weights.dtype(), {bins}, 0);
  return Selection::elements(zeros, 0, index).write(zeros, weights, ScalarOp::Add);
}

Tensor histc(Tensor x, int64_t bins, double low, double high) {
  require(bins > 0 && low <= high, "bins must be positive, and min at most max");
  x = x.flatten();
  Tensor first = full(x.graph(), x.dtype(), {}, low);
  Tensor last = full_like(first, high);
  if (low == high) {
    first = x.reduce(ReduceOp::Min, {0});
    last = x.reduce(ReduceOp::Max, {0});
    const Tensor margin = (first == last).to(x.dtype());
    first = first - margin;
    last = last + margin;
  }
  const Tensor is_inside = (x >= first) & (x <= last);
  const Tensor bin = where(is_inside, (x - first) * bins / (last - first), 0).to(DType::Int64);
  return count_into(bins, clamp(bin, 0, bins - 1), is_inside.to(x.dtype()));
}

Tensor bincount(Tensor x, MaybeTensor weights, const Sym& least) {
  require(x.rank() == 1, "the input must be a vector");
  const Tensor needed =
      maximum(x.to(DType::Int64).reduce(ReduceOp::Max, {0}) + 1, x.number(max(least, 0)));
  const Sym bins = read_size(needed, {0, INT64_MAX}, std::max<int64_t>(least.hint(), 2));
  if (!weights) return count_into(bins, x, 1);
  return count_into(bins, x,
                    weights->dtype() == DType::Float32 ? *weights : weights->to(DType::Float64));
}

}  // namespace

void declare_sorting(Family& ops) {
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
  ops.add(
      "median(Tensor self) -> Tensor", [](Tensor x) { return median(x.flatten(), 0, false)[0]; },
      "; edges(19)");
  ops.add("median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
          median, "distinct(3, 20)");
  ops.add(
      "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool "
      "right=False, str? side=None, Tensor? sorter=None) -> Tensor",
      searchsorted,
      "t(11).sort()[0]; t(3, 8).sort()[0], edges(3, 19), right=True; t(0), out_int32=True");
  ops.add(
      "bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) "
      "-> Tensor",
      [](Tensor x, Tensor boundaries, bool out_int32, bool right) {
        return search(boundaries, x, out_int32, right);
      },
      "boundaries=t(7).sort()[0]");
  ops.add("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
          Compute::Widened, histc, "bins=4; bins=4, min=-2, max=2");
  ops.add("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount,
          "index(9, 30); index(4, 30), t(30), 6");
}

}  // namespace wootz::ops
