// Counting elements into bins, and reducing them in segments.
#include <vector>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using Limits = std::vector<double>;

/// How many of `sorted` are at most each of `values`.
Tensor count_up_to(Tensor sorted, Tensor values) {
  return call(sorted.graph(), "aten.searchsorted.Tensor",
              {{sorted}, {values}, {Tensor(false)}, {Tensor(true)}})[0];
}

/// The ends of a histogram: those given, or else the data's. They are moved apart if they meet.
Tensors ends_of(Tensor x, std::optional<double> low, std::optional<double> high) {
  const Tensor is_empty = x.number(x.numel()) == 0;
  const auto end = [&](std::optional<double> given, ReduceOp op, double otherwise) {
    if (given) return full(x.graph(), x.dtype(), {}, *given);
    return where(is_empty, otherwise, x.flatten().reduce(op, {0}).reshape({}));
  };
  const Tensor first = end(low, ReduceOp::Min, 0);
  const Tensor last = end(high, ReduceOp::Max, 1);
  check_everywhere((first > -kInfinity) & (first <= last) & (last < kInfinity),
                   "the range must be finite and in order");
  return {first, last};
}

Tensor histc(Tensor x, int64_t bins, double low, double high) {
  require(bins > 0 && low <= high, "bins must be positive, and min at most max");
  x = x.flatten();
  const Tensors ends = low == high ? ends_of(x, {}, {}) : ends_of(x, low, high);
  const Tensor margin = (ends[0] == ends[1]).to(x.dtype());
  const Tensor first = ends[0] - margin;
  const Tensor last = ends[1] + margin;
  const Tensor is_inside = (x >= first) & (x <= last);
  const Tensor bin = where(is_inside, (x - first) * bins / (last - first), 0).to(DType::Int64);
  return tally(bins, clamp(bin, 0, bins - 1), is_inside.to(x.dtype()));
}

Tensor bincount(Tensor x, MaybeTensor weights, const Sym& least) {
  require(x.rank() == 1, "the input must be a vector");
  const Tensor needed =
      maximum(x.to(DType::Int64).reduce(ReduceOp::Max, {0}) + 1, x.number(max(least, 0)));
  const Sym bins = read_size(needed, {0, INT64_MAX}, std::max<int64_t>(least.hint(), 2));
  if (!weights) return tally(bins, x);
  return tally(bins, x,
               weights->dtype() == DType::Float32 ? *weights : weights->to(DType::Float64));
}

/// The last axis of `points` holds a coordinate for each vector of `edges`, which follow the
/// counts.
Tensors count_between(Tensor points, const Tensors& edges, MaybeTensor weight, bool density) {
  require(points.rank() >= 2 && points.size(-1) == std::ssize(edges) && !edges.empty(),
          "there must be bins for each coordinate");
  points = points.flatten(0, -2);
  Shape shape;
  Tensor cell = points.number(0);
  Tensor is_inside = true;
  Tensor volume = 1;
  const int rank = static_cast<int>(edges.size());
  for (int d = 0; d < rank; ++d) {
    const Tensor edge = edges[d].flatten();
    const Sym bins = shape.emplace_back(edge.size(0) - 1);
    check(points.graph(), less(0, bins), "there must be at least one bin");
    const Tensor x = points.select(1, d);
    is_inside = is_inside & (x >= edge.select(0, 0)) & (x <= edge.select(0, bins));
    cell = cell * x.number(bins) + count_up_to(edge.slice(0, 1, bins - 1), x);
    volume = volume * (edge.slice(0, 1, bins) - edge.slice(0, 0, bins)).along(d, rank);
  }
  const Tensor share = weight ? weight->flatten() : full(points.graph(), points.dtype(), {}, 1);
  const Tensor counts = tally(element_count(shape), cell, where(is_inside, share, 0));
  Tensors results{density ? (counts / counts.sum({0})).reshape(shape) / volume
                          : counts.reshape(shape)};
  results.insert(results.end(), edges.begin(), edges.end());
  return results;
}

Tensors count_evenly(Tensor points, const Ints& bins, const Limits& range, MaybeTensor weight,
                     bool density) {
  require(points.size(-1) == std::ssize(bins) && (range.empty() || range.size() == 2 * bins.size()),
          "there must be bins, and two ends or none, for each coordinate");
  Tensors edges;
  for (size_t d = 0; d < bins.size(); ++d) {
    const Tensor x = points.select(-1, static_cast<int64_t>(d));
    const Tensors ends =
        range.empty() ? ends_of(x, {}, {}) : ends_of(x, range[2 * d], range[2 * d + 1]);
    const Tensor margin = (ends[0] == ends[1]).to(x.dtype()) * 0.5;
    edges.push_back(call(
        x.graph(), "aten.linspace.Tensor_Tensor",
        {{ends[0] - margin}, {ends[1] + margin}, {x.number(Sym(bins[d]) + 1)}, {x.dtype()}})[0]);
  }
  return count_between(points, edges, weight, density);
}

Tensor as_points(Tensor x) { return x.flatten().unsqueeze(1); }

Tensor segment_reduce(Tensor x, std::string_view how, MaybeTensor lengths, MaybeTensor indices,
                      MaybeTensor offsets, int64_t dim, bool unsafe, MaybeTensor initial) {
  require(!indices && (lengths || offsets), "either lengths or offsets are needed");
  const bool is_extremum = how == "max" || how == "min";
  const int axis = x.axis(dim);
  const Tensor bounds =
      offsets ? offsets->to(DType::Int64)
              : pad_last(scan(ReduceOp::Sum, lengths->to(DType::Int64), -1), {1}, {0}, 0);
  require(bounds.rank() == axis + 1, "the segments must lie along dim {}", axis);
  // Segment 0 is a spare for what precedes the first, and there is one more for what follows.
  Shape lead(x.shape().begin(), x.shape().begin() + axis + 1);
  Tensor segment = count_up_to(bounds, arange(x.graph(), x.size(axis)).broadcast_to(lead));
  const Sym count = bounds.size(-1) - 1;
  check(x.graph(), less_equal(0, count), "the offsets are empty");
  Tensor sizes = bounds.slice(-1, 1, count) - bounds.slice(-1, 0, count);
  if (!offsets && !unsafe) {
    check_everywhere((sizes >= 0) & (bounds.slice(-1, count, 1) == x.number(x.size(axis))),
                     format("the lengths must not be negative, and must add up to dim {}", axis));
  }
  while (segment.rank() < x.rank()) {
    segment = segment.unsqueeze(-1);
    sizes = sizes.unsqueeze(-1);
  }
  const double neutral = how == "max" ? -kInfinity : how == "min" ? kInfinity : how == "prod";
  Shape shape = x.shape();
  shape[axis] = count + 2;
  const Tensor start = full(x.graph(), x.dtype(), shape, initial.value_or(neutral));
  const std::string fold =
      is_extremum ? format("a{}", how) : std::string(how == "mean" ? "sum" : how);
  const Tensor result =
      call(x.graph(), "aten.scatter_reduce.two",
           {{start}, {Tensor(axis)}, {segment.broadcast_to(x.shape())}, {x}, {fold}})[0]
          .slice(axis, 1, count);
  return how == "mean" ? result / (initial ? maximum(sizes, 1) : sizes) : result;
}

}  // namespace

void declare_histograms(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Compares);
  ops.add("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", Widened, histc,
          "bins=4; bins=4, min=-2, max=2; t(0), 3");
  ops.add("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount,
          "index(9, 30); index(4, 30), t(30), 6");
  ops.add(
      "histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, Tensor? weight=None, "
      "bool density=False) -> (Tensor hist, Tensor bin_edges)",
      [](Tensor x, int64_t bins, const Limits& range, MaybeTensor weight, bool density) {
        return count_evenly(as_points(x), {bins}, range, weight, density);
      },
      "bins=5; bins=3, range=[-1.0, 2.0], density=True");
  ops.add(
      "histogram.bins_tensor(Tensor self, Tensor bins, *, Tensor? weight=None, bool density=False) "
      "-> (Tensor hist, Tensor bin_edges)",
      [](Tensor x, Tensor edges, MaybeTensor weight, bool density) {
        return count_between(as_points(x), {edges}, weight, density);
      },
      "bins=t(6).sort()[0], weight=t(3, 19)");
  constexpr auto kRest =
      "float[]? range=None, Tensor? weight=None, bool density=False) -> (Tensor hist, Tensor[] "
      "bin_edges)";
  ops.add(format("histogramdd(Tensor self, int[] bins, {}", kRest), count_evenly,
          "t(19, 2), [3, 4]");
  ops.add(
      format("histogramdd.TensorList_bins(Tensor self, Tensor[] bins, {}", kRest),
      [](Tensor x, const Tensors& edges, Ignored /*range*/, MaybeTensor weight, bool density) {
        return count_between(x, edges, weight, density);
      },
      "t(19, 2), [t(3).sort()[0], t(5).sort()[0]]");
  ops.add(
      "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
      "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
      Widened, segment_reduce,
      "t(7, 3), 'mean', lengths=torch.tensor([2, 0, 5]); t(7), 'max', offsets=torch.tensor([0, 3, "
      "7]), initial=1");
}

}  // namespace wootz::ops
