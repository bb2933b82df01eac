// Differences and integrals of sampled functions.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor diff(Tensor x, int64_t order, int64_t dim, MaybeTensor prepend, MaybeTensor append) {
  if (order == 0) return x;
  if (prepend) x = concat({*prepend, x}, dim);
  if (append) x = concat({x, *append}, dim);
  for (int64_t i = unrolled_count(order); i > 0; --i) {
    const Sym length = max(x.size(dim) - 1, 0);
    x = apply(x.dtype() == DType::Bool ? ScalarOp::Xor : ScalarOp::Sub, x.slice(dim, 1, length),
              x.slice(dim, 0, length));
  }
  return x;
}

/// `spacing` is the distance between samples if it is a number, and otherwise their coordinates.
Tensor gaps(Tensor y, Tensor spacing, int axis) {
  if (spacing.is_number()) return spacing;
  if (spacing.rank() == 1) spacing = spacing.along(axis, y.rank());
  while (spacing.rank() < y.rank() - axis) spacing = spacing.unsqueeze(0);
  return diff(spacing, 1, axis - y.rank(), {}, {});
}

template <bool Cumulative>
Tensor trapezoid(Tensor y, Tensor spacing, int64_t dim) {
  const Sym count = max(y.size(dim) - 1, 0);
  const Tensor areas =
      (y.slice(dim, 0, count) + y.slice(dim, 1, count)) * gaps(y, spacing, y.axis(dim)) * 0.5;
  const int axis = areas.axis(y.axis(dim) - y.rank());
  return Cumulative ? scan(ReduceOp::Sum, areas, axis) : areas.sum({axis}).squeeze({axis});
}

/// The slope of the parabola through each sample and its neighbours.
Tensor slope_along(Tensor y, Tensor spacing, int axis, int64_t edge_order) {
  const Sym size = y.size(axis);
  check(y.graph(), less(edge_order, size), "dim {} must have more than {} samples", axis,
        edge_order);
  const Tensor rise = diff(y, 1, axis, {}, {});
  const Tensor gap = full_like(rise, gaps(y, spacing, axis));
  const Tensor chord = rise / gap;
  const auto earlier = [&](Tensor x) { return x.slice(axis, 0, size - 2); };
  const auto later = [&](Tensor x) { return x.slice(axis, 1, size - 2); };
  const Tensor span = earlier(gap) + later(gap);
  const Tensor bend = (later(chord) - earlier(chord)) / span;
  const auto edge = [&](const Sym& at, const Sym& bend_at, int direction) {
    const Tensor straight = chord.slice(axis, at, 1);
    if (edge_order == 1) return straight;
    return straight + bend.slice(axis, bend_at, 1) * gap.slice(axis, at, 1) * direction;
  };
  // Even spacing does not involve the sample itself, which may be NaN.
  const Tensor inside = spacing.is_number() ? (y.slice(axis, 2, size - 2) - earlier(y)) / span
                                            : earlier(chord) + bend * earlier(gap);
  return concat({edge(0, 0, -1), inside, edge(size - 2, size - 3, 1)}, axis);
}

/// `spacing` and `dim` are each None, one value or a list.
Tensors gradient(GraphBuilder& /*graph*/, Arguments& arguments) {
  const auto listed = [](const Argument& argument) {
    const auto* items = argument.as<Arguments>();
    return items != nullptr || argument.is_none() ? argument : Argument{Arguments{argument}};
  };
  Argument given_spacings = listed(arguments[1]);
  Argument given_dims = listed(arguments[2]);
  const Tensor y = unpack(arguments[0], As<Tensor>());
  Tensors spacings = unpack(given_spacings, As<Tensors>());
  Ints dims = unpack(given_dims, As<Ints>());
  const int64_t edge_order = unpack(arguments[3], As<int64_t>());
  require(edge_order == 1 || edge_order == 2, "edge_order must be 1 or 2");
  if (given_dims.is_none()) {
    for (int d = 0; d < y.rank(); ++d) dims.push_back(d);
  }
  if (arguments[1].as<Arguments>() == nullptr)
    spacings.assign(dims.size(), spacings.empty() ? y.number(1) : Tensor(spacings[0]));
  require(spacings.size() == dims.size(), "there must be a spacing for each dim");
  Tensors slopes;
  for (size_t i = 0; i < dims.size(); ++i)
    slopes.push_back(slope_along(y, spacings[i], y.axis(dims[i]), edge_order));
  return slopes;
}

}  // namespace

void declare_calculus(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Reduction, Trait::AlongDims);
  ops.add(
         "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> "
         "Tensor",
         diff, "; n=2, prepend=t(3, 1)")
      .with(Complex::ByParts);
  const auto integral = [&](std::string_view name, std::string_view step_type,
                            Tensor (*lowering)(Tensor, Tensor, int64_t)) {
    ops.add(format("{}.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor", name), Promoted, lowering,
            "; x=t(3), dim=0");
    ops.add(format("{}.dx(Tensor y, *, {} dx=1, int dim=-1) -> Tensor", name, step_type), Floating,
            lowering, "dx=0.5");
  };
  integral("trapezoid", "Scalar", trapezoid<false>);
  integral("trapz", "float", trapezoid<false>);
  integral("cumulative_trapezoid", "Scalar", trapezoid<true>);

  const auto slope = [&](std::string_view overload, std::string_view parameters,
                         std::string_view samples) {
    ops.declare(format("gradient.{}(Tensor self, *, {}, int edge_order=1) -> Tensor[]", overload,
                       parameters),
                Floating, gradient, samples);
  };
  slope("scalarint", "Scalar? spacing=None, int? dim=None", "; spacing=0.5, dim=1, edge_order=2");
  slope("scalararray", "Scalar spacing, int[] dim", "dim=[1]");
  slope("scalarrayint", "Scalar[] spacing, int? dim=None", "spacing=[1, 2]");
  slope("scalarrayarray", "Scalar[] spacing, int[] dim", "spacing=[2], dim=[0]");
  slope("tensorarrayint", "Tensor[] spacing, int? dim=None", "spacing=[distinct(3) * 2], dim=0");
  slope("tensorarray", "Tensor[] spacing, int[] dim",
        "spacing=[t(19, low=1).cumsum(0)], dim=[1], edge_order=2");
}

}  // namespace wootz::ops
