// Operators whose results are views of their first argument. They move no data.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"

namespace wootz::ops {
namespace {

using MaybeSize = std::optional<Sym>;

Tensor same(Tensor x) { return x; }

/// Fills in the one size that may be -1, so that there are `count` elements.
Shape infer_sizes(Tensor x, Shape sizes, const Sym& count) {
  const auto unknown = std::ranges::find(sizes, Sym(-1));
  if (unknown != sizes.end()) {
    *unknown = 1;
    const Sym known = element_count(sizes);
    require(known != 0, "the size -1 is ambiguous beside a size of 0");
    *unknown = divide_exactly(count, known).value_or(floor_div(count, known));
  }
  for (const Sym& size : sizes)
    check(x.graph(), less_equal(0, size), "the size {} is negative", size);
  return sizes;
}

Tensor reshape(Tensor x, const Shape& sizes) { return x.reshape(infer_sizes(x, sizes, x.numel())); }

Tensor reshape_as(Tensor x, Tensor other) { return x.reshape(other.shape()); }

Tensor expand(Tensor x, const Shape& sizes) {
  Shape shape = sizes;
  const int added = static_cast<int>(shape.size()) - x.rank();
  require(added >= 0, "there are fewer sizes than axes");
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == -1 && d >= added) shape[d] = x.size(d - added);
    check(x.graph(), less_equal(0, shape[d]), "the size {} is negative", shape[d]);
  }
  return x.broadcast_to(shape);
}

Tensor permute(Tensor x, const Ints& dims) {
  require(std::ssize(dims) == x.rank() && std::ssize(axes_of(x, dims)) == x.rank(),
          "the dims must name each axis once");
  Axes order;
  for (const int64_t dim : dims) order.push_back(x.axis(dim));
  return x.permute(order);
}

Tensor transpose(Tensor x, int64_t dim_a, int64_t dim_b) { return x.transpose(dim_a, dim_b); }

Tensor reverse_axes(Tensor x) {
  Axes order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  return x.permute(order);
}

Tensor move_dims(Tensor x, const Ints& from, const Ints& to) {
  require(from.size() == to.size(), "there must be as many sources as destinations");
  const Axes moved = axes_of(x, from);
  if (axes_of(x, to).empty()) return x;
  Axes order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[x.axis(to[i])] = x.axis(from[i]);
  for (int d = 0; d < x.rank(); ++d) {
    if (!std::ranges::binary_search(moved, d)) *std::ranges::find(order, -1) = d;
  }
  return x.permute(order);
}

/// The rank is fixed at export, so an axis goes if its size was 1 then. See
/// import/pt2/loose_axes.h.
Tensor squeeze_axes(Tensor x, Axes axes) {
  std::erase_if(axes, [&](int d) { return x.size(d).hint() != 1 || x.size(d).bounds().max > 1; });
  for (const int d : axes) check(x.graph(), equal(x.size(d), 1), "dim {} must have size 1", d);
  return x.squeeze(axes);
}

Tensor slice(Tensor x, int64_t dim, const MaybeSize& start, const MaybeSize& end, int64_t step) {
  const Slice range(x.size(dim), start, end, step);
  return x.slice(dim, range.start, range.length, range.step);
}

Tensor narrow(Tensor x, int64_t dim, const Sym& start, const Sym& length) {
  const Sym first = start + less(start, 0) * x.size(dim);
  check(x.graph(),
        logical_and(less_equal(0, min(first, length)), less_equal(first + length, x.size(dim))),
        "{} elements from {} on do not lie within dim {}", length, start, dim);
  return x.slice(dim, first, length);
}

Tensors split_with_sizes(Tensor x, const Shape& sizes, int64_t dim) {
  Sym total = 0;
  for (const Sym& size : sizes) {
    check(x.graph(), less_equal(0, size), "the size {} is negative", size);
    total = total + size;
  }
  check(x.graph(), equal(total, x.size(dim)), "the sizes {} do not add up to {}", sizes,
        x.size(dim));
  Tensors parts;
  Sym start = 0;
  for (const Sym& size : sizes) {
    parts.push_back(x.slice(dim, start, size));
    start = start + size;
  }
  return parts;
}

/// The number of parts is fixed at export, so a count that depends on symbols must keep its hint.
int64_t part_count(Tensor x, const Sym& count) {
  const int64_t fixed = unrolled_count(count.hint());
  check(x.graph(), equal(count, fixed), "there must be {} parts, as there were at export", fixed);
  return fixed;
}

Tensors split_into(Tensor x, int64_t count, const Sym& size, int64_t dim) {
  Shape sizes(count - 1, size);
  sizes.push_back(x.size(dim) - size * (count - 1));
  return split_with_sizes(x, sizes, dim);
}

Tensors split(Tensor x, const Sym& size, int64_t dim) {
  return split_into(x, part_count(x, max(ceil_div(x.size(dim), max(size, 1)), 1)), size, dim);
}

Tensors chunk(Tensor x, int64_t chunks, int64_t dim) {
  require(chunks > 0, "the number of chunks must be positive");
  if (x.size(dim) == 0) return split_into(x, unrolled_count(chunks), 0, dim);
  const Sym size = ceil_div(x.size(dim), chunks);
  if (size * chunks == x.size(dim)) return split_into(x, unrolled_count(chunks), size, dim);
  return split(x, size, dim);
}

Tensors split_evenly(Tensor x, int64_t sections, int64_t dim) {
  require(sections > 0, "the number of sections must be positive");
  Shape sizes(unrolled_count(sections));
  for (int64_t i = 0; i < sections; ++i) sizes[i] = ceil_div(x.size(dim) - i, sections);
  return split_with_sizes(x, sizes, dim);
}

Tensors split_at(Tensor x, const Shape& indices, int64_t dim) {
  Tensors parts;
  Sym start = 0;
  for (const Sym& end : indices) parts.push_back(slice(x, dim, std::exchange(start, end), end, 1));
  parts.push_back(slice(x, dim, start, std::nullopt, 1));
  return parts;
}

Tensors unbind(Tensor x, int64_t dim) {
  Tensors parts(part_count(x, x.size(dim)));
  for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = x.select(dim, i);
  return parts;
}

Tensor unfold(Tensor x, int64_t dim, const Sym& size, int64_t step) {
  require(step > 0, "the step must be positive");
  check(x.graph(), logical_and(less_equal(0, size), less_equal(size, x.size(dim))),
        "a window of {} does not fit dim {}", size, dim);
  if (x.rank() == 0) return x.broadcast_to({size});
  const int axis = x.axis(dim);
  Shape shape = x.shape();
  shape[axis] = floor_div(shape[axis] - size, step) + 1;
  shape.push_back(size);
  Index position = coordinates(shape);
  position[axis] = position[axis] * step + position.back();
  position.pop_back();
  return x.view(shape, position);
}

Tensors broadcast_tensors(const Tensors& tensors) {
  const Shape shape = broadcast_shapes(tensors);
  Tensors results;
  for (const Tensor x : tensors) results.push_back(x.broadcast_to(shape));
  return results;
}

Tensors meshgrid(const Tensors& vectors, std::string_view indexing) {
  const int rank = static_cast<int>(vectors.size());
  const bool swaps_first_two = indexing == "xy" && rank > 1;
  Tensors laid;
  for (int d = 0; d < rank; ++d)
    laid.push_back(vectors[d].along(swaps_first_two && d < 2 ? 1 - d : d, rank));
  return broadcast_tensors(laid);
}

}  // namespace

void declare_views(Family& ops) {
  using enum Aliasing;
  ops.all_with(Trait::Rearranges, Trait::AlongDims, Trait::TakesFloat8, Complex::AsWritten);
  ops.add("alias(Tensor(a) self) -> Tensor(a)", same).with(Trait::Elementwise);
  ops.add("detach(Tensor(a) self) -> Tensor(a)", same).with(Trait::Elementwise);
  ops.add("lift_fresh(Tensor(a) self) -> Tensor(a)", same);
  ops.add("resolve_conj(Tensor(a) self) -> Tensor(a)", same);
  ops.add("resolve_neg(Tensor(a) self) -> Tensor(a)", same);
  ops.add("positive(Tensor(a) self) -> Tensor(a)", same);
  ops.add(
         "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
         same, "; t(19, 3).T")
      .with(Trait::Elementwise)
      .aliases(UnlessCopied);
  ops.add("view(Tensor(a) self, SymInt[] size) -> Tensor(a)", reshape,
          "size=[19, 3]; t(2, 3, 4), [-1, 2, 2]; t(1), []; t(0, 3), [3, 0]")
      .with(Trait::IgnoresRank);
  ops.add("_unsafe_view(Tensor self, SymInt[] size) -> Tensor", reshape, "size=[57]")
      .with(Trait::IgnoresRank)
      .aliases(Always);
  ops.add("reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", reshape,
          "t(4, 6).T, [3, -1]; t(4, 6), [2, 2, 3, 2]")
      .with(Trait::IgnoresRank)
      .aliases(UnlessCopied);
  ops.add("view_as(Tensor(a) self, Tensor other) -> Tensor(a)", reshape_as, "other=t(57)")
      .with(Trait::IgnoresRank);
  ops.add("reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)", reshape_as, "other=t(19, 3)")
      .with(Trait::IgnoresRank)
      .aliases(UnlessCopied);
  ops.add("ravel(Tensor(a) self) -> Tensor(a)", [](Tensor x) { return x.flatten(); })
      .with(Trait::IgnoresRank)
      .aliases(UnlessCopied);
  ops.add(
         "flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
         [](Tensor x, int64_t first, int64_t last) { return x.flatten(first, last); },
         "; t(2, 3, 4, 5), 1, 2; t()")
      .aliases(UnlessCopied);
  ops.add(
      "unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)",
      [](Tensor x, int64_t dim, const Shape& sizes) {
        return x.unflatten(dim, infer_sizes(x, sizes, x.size(dim)));
      },
      "t(3, 12, 2), 1, [-1, 4]");
  ops.add(
      "unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
      [](Tensor x, int64_t dim) { return x.unsqueeze(dim); }, "; dim=-1");
  ops.add(
      "squeeze(Tensor(a) self) -> Tensor(a)",
      [](Tensor x) { return squeeze_axes(x, axis_range(0, x.rank())); }, "t(1, 3, 1)");
  ops.add(
      "squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
      [](Tensor x, int64_t dim) { return squeeze_axes(x, axes_of(x, {dim})); }, "; t(1, 3, 1), -1");
  ops.add(
      "squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
      [](Tensor x, const Ints& dims) { return squeeze_axes(x, axes_of(x, dims)); },
      "t(1, 3, 1), [0, 1]");

  ops.add("expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)", expand,
          "t(3, 1), [2, -1, 4]");
  ops.add("broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", expand, "size=[2, 3, 19]");
  ops.add(
      "expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
      [](Tensor x, Tensor other) { return x.broadcast_to(other.shape()); }, "t(19)");
  ops.add("broadcast_tensors(Tensor[] tensors) -> Tensor[]", broadcast_tensors, "[t(3, 1), t(4)]")
      .with(Trait::Elementwise)
      .aliases(IfUnchanged);
  ops.add(
         "meshgrid(Tensor[] tensors) -> Tensor[]",
         [](const Tensors& vectors) { return meshgrid(vectors, "ij"); }, "[t(3), t(4)]")
      .aliases(IfUnchanged);
  ops.add("meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]", meshgrid,
          "[t(3), t(4), t(2)], indexing='xy'")
      .aliases(IfUnchanged);

  ops.add("permute(Tensor(a) self, int[] dims) -> Tensor(a)", permute, "t(2, 3, 4), [2, 0, -2]");
  ops.add("transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose,
          "dim0=0, dim1=-1");
  ops.add("swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", transpose,
          "axis0=0, axis1=1");
  ops.add("swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose, "dim0=0, dim1=1");
  ops.add("t(Tensor(a) self) -> Tensor(a)", reverse_axes, "; t(3)");
  ops.add("numpy_T(Tensor(a) self) -> Tensor(a)", reverse_axes);
  ops.add(
      "mT(Tensor(a) self) -> Tensor(a)", [](Tensor x) { return x.transpose(-2, -1); },
      "t(2, 3, 4)");
  ops.add(
      "movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
      [](Tensor x, int64_t from, int64_t to) { return x.move_axis(from, to); },
      "t(2, 3, 4), 0, -1");
  ops.add(
      "moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
      [](Tensor x, int64_t from, int64_t to) { return x.move_axis(from, to); }, "t(2, 3, 4), 2, 0");
  ops.add("movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
          move_dims, "t(2, 3, 4, 5), [0, 3], [2, 1]");

  ops.add(
      "select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
      [](Tensor x, int64_t dim, const Sym& index) {
        return x.select(dim, checked_index(x, dim, index));
      },
      "index=4; dim=0, index=-1");
  ops.add(
      "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt "
      "step=1) -> Tensor(a)",
      slice,
      "dim=1, start=2, end=-3, step=3; start=-2; start=5; dim=1, start=-99, end=2**63 - 1; "
      "start=2, end=1");
  ops.add("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrow,
          "start=-5, length=3");
  ops.add("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)", diagonal,
          "; offset=-1; t(4, 2, 5), 2, 2, 0; offset=30");
  ops.add("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfold,
          "dimension=1, size=4, step=3");

  ops.add("split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]", split,
          "split_size=5, dim=1");
  ops.add("unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]", split,
          "split_size=2")
      .aliases(Always);
  ops.add("split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
          split_with_sizes, "split_size=[1, 2]");
  ops.add("split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
          split_with_sizes, "split_sizes=[4, 0, 15], dim=-1");
  ops.add("chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", chunk,
          "chunks=4, dim=1; chunks=5; t(6), 4");
  ops.add("unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]", chunk, "chunks=3")
      .aliases(Always);
  ops.add("tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
          split_evenly, "sections=4, dim=1");
  ops.add("tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
          split_at, "indices=[2, 7, 30], dim=1");
  ops.add("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", unbind);
}

}  // namespace wootz::ops
