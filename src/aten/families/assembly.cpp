// New tensors made of the elements of others: joined, repeated, reversed or shuffled.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// For compatibility, an empty vector joins tensors of any rank.
Tensor cat(const Tensors& parts, int64_t dim) {
  Tensors kept = parts;
  std::erase_if(kept, [](Tensor x) { return x.shape() == Shape{0}; });
  return kept.empty() ? concat(parts, 0) : concat(kept, dim).to(result_type(parts));
}

Tensors with_least_rank(Tensors parts, int rank) {
  for (Tensor& x : parts) {
    while (x.rank() < rank) x = x.unsqueeze(0);
  }
  return parts;
}

/// NumPy's `atleast_3d` puts its last axis at the end.
template <int Rank>
Tensor at_least(Tensor x) {
  x = with_least_rank({x}, std::min(Rank, 2))[0];
  return x.rank() < Rank ? x.unsqueeze(-1) : x;
}

template <int Rank>
Tensors each_at_least(Tensors parts) {
  for (Tensor& x : parts) x = at_least<Rank>(x);
  return parts;
}

template <int Rank>
void declare_at_least(Family& ops) {
  ops.add(format("atleast_{}d(Tensor self) -> Tensor", Rank), at_least<Rank>, "; t(); t(3)")
      .aliases(Aliasing::Always);
  ops.add(format("atleast_{}d.Sequence(Tensor[] tensors) -> Tensor[]", Rank), each_at_least<Rank>,
          "[t(), t(2, 3)]")
      .aliases(Aliasing::IfUnchanged);
}

Tensor column_stack(Tensors parts) {
  for (Tensor& x : parts) {
    if (x.rank() < 2) x = x.flatten().unsqueeze(1);
  }
  return cat(parts, 1);
}

Tensor hstack(const Tensors& parts) {
  return cat(with_least_rank(parts, 1), !parts.empty() && parts[0].rank() > 1 ? 1 : 0);
}

Tensor repeat(Tensor x, const Shape& counts) {
  require(std::ssize(counts) >= x.rank(), "there are fewer repeats than axes");
  x = with_least_rank({x}, static_cast<int>(counts.size()))[0];
  Shape shape = x.shape();
  for (size_t d = 0; d < shape.size(); ++d) {
    check(x.graph(), less_equal(0, counts[d]), "the number of repeats is negative");
    shape[d] = shape[d] * counts[d];
  }
  Index position = coordinates(shape);
  for (int d = 0; d < x.rank(); ++d) {
    if (x.size(d) != 0) position[d] = mod(position[d], x.size(d));
  }
  return x.view(shape, position);
}

Tensor tile(Tensor x, const Shape& counts) {
  Shape extended(std::max<ptrdiff_t>(x.rank() - std::ssize(counts), 0), 1);
  extended.insert(extended.end(), counts.begin(), counts.end());
  return repeat(x, extended);
}

Tensor repeat_each(Tensor x, const Sym& count, std::optional<int64_t> dim) {
  check(x.graph(), less_equal(0, count), "the number of repeats is negative");
  if (!dim || x.rank() == 0) x = x.flatten();
  const int axis = x.axis(dim.value_or(0));
  Shape shape = x.shape();
  shape[axis] = shape[axis] * count;
  Index position = coordinates(shape);
  if (count != 0) position[axis] = floor_div(position[axis], count);
  return x.view(shape, position);
}

/// Each position `i`, `counts[i]` times.
Tensor repeated_positions(Tensor counts, const std::optional<Sym>& expected) {
  require(counts.rank() == 1, "the repeats must be a vector");
  GraphBuilder& graph = counts.graph();
  const Tensor wide = counts.to(DType::Int64);
  const Tensor is_valid = (wide >= 0).reduce(ReduceOp::Min, {0});
  check(graph, read_size(is_valid, {0, 1}, 1), "a number of repeats is negative");
  Sym total = read_size(maximum(wide.sum({0}), 0), {0, INT64_MAX}, counts.numel().hint());
  if (expected) {
    check(graph, equal(total, *expected), "the repeats do not add up to output_size");
    total = *expected;
  }
  // The position goes up by one wherever a run ends.
  const Tensor zeros = full(graph, DType::Int64, {total + 1}, 0);
  const Tensor ends =
      Selection::elements(zeros, 0, scan(ReduceOp::Sum, wide, 0)).write(zeros, 1, ScalarOp::Add);
  return scan(ReduceOp::Sum, ends.slice(0, 0, total), 0).to(counts.dtype());
}

Tensor repeat_each_by(Tensor x, Tensor counts, std::optional<int64_t> dim,
                      const std::optional<Sym>& expected) {
  if (!dim || x.rank() == 0) x = x.flatten();
  const int64_t axis = dim.value_or(0);
  return take_slices(x, axis, repeated_positions(counts.broadcast_to({x.size(axis)}), expected));
}

Tensor flip(Tensor x, const Ints& dims) {
  Index position = coordinates(x.shape());
  for (const int d : axes_of(x, dims)) position[d] = x.size(d) - 1 - position[d];
  return x.view(x.shape(), position);
}

Tensor roll(Tensor x, const Shape& shifts, const Ints& dims) {
  if (dims.empty()) return roll(x.flatten(), shifts, {0}).reshape(x.shape());
  require(shifts.size() == dims.size(), "there must be a shift for each dim");
  if (x.rank() == 0 || x.numel() == 0) return x;
  Index position = coordinates(x.shape());
  for (size_t i = 0; i < dims.size(); ++i) {
    const Sym size = x.size(dims[i]);
    // Along the last axis, two copies are faster than a view that wraps around.
    if (x.axis(dims[i]) == x.rank() - 1 && size.is_constant() && shifts[i].is_constant()) {
      const Sym moved = mod(shifts[i], size);
      x = concat({x.slice(-1, size - moved, moved), x.slice(-1, 0, size - moved)}, -1)
              .reshape(x.shape());
      continue;
    }
    Sym& coordinate = position[x.axis(dims[i])];
    coordinate = mod(coordinate - shifts[i], size);
  }
  return x.view(x.shape(), position);
}

Tensor rot90(Tensor x, int64_t turns, const Ints& dims) {
  require(axes_of(x, dims).size() == 2, "two dims are needed");
  for (int64_t i = 0; i < (turns & 3); ++i) x = flip(x, {dims[1]}).transpose(dims[0], dims[1]);
  return x;
}

/// Each element's column minus its row.
Tensor diagonal_number(Tensor x) {
  require(x.rank() >= 2, "the tensor must have at least two axes");
  const Shape shape{x.size(-2), x.size(-1)};
  const Index coordinate = coordinates(shape);
  return iota(x.graph(), shape, coordinate[1] - coordinate[0]);
}

Tensor diag_embed(Tensor x, int64_t offset, int64_t row_dim, int64_t column_dim) {
  require(x.rank() > 0, "the tensor must have at least one axis");
  const int rank = x.rank() + 1;
  const auto [low, high] = std::minmax({wrap_dim(row_dim, rank), wrap_dim(column_dim, rank)});
  require(low != high, "the two dims must differ");
  const Sym side = x.size(-1) + max(offset, -Sym(offset));
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.insert(shape.begin() + low, side);
  shape.insert(shape.begin() + high, side);
  return write_through(
      full(x.graph(), x.dtype(), shape, 0),
      [&](Tensor square) { return diagonal(square, offset, row_dim, column_dim); }, x);
}

Tensor block_diag(const Tensors& blocks) {
  require(!blocks.empty(), "at least one tensor is needed");
  const Tensors matrices = with_least_rank(blocks, 2);
  Sym width = 0;
  for (const Tensor block : matrices) width = width + block.size(1);
  Tensors bands;
  Sym before = 0;
  for (const Tensor block : matrices) {
    require(block.rank() == 2, "a block must have at most two axes");
    bands.push_back(pad_last(block, {before}, {width - before - block.size(1)}, 0));
    before = before + block.size(1);
  }
  return concat(bands, 0);
}

Tensor cartesian_product(const Tensors& vectors) {
  if (vectors.size() == 1) return vectors[0];
  const int rank = static_cast<int>(vectors.size());
  Tensors laid;
  for (int d = 0; d < rank; ++d) laid.push_back(vectors[d].along(d, rank));
  const Shape shape = broadcast_shapes(laid);
  for (Tensor& x : laid) x = x.broadcast_to(shape).flatten();
  return stack(laid, 1);
}

Tensor combinations(Tensor x, int64_t length, bool with_replacement) {
  require(x.rank() == 1 && length >= 0, "expected a vector, and a length that is not negative");
  if (length == 0) return x.slice(0, 0, 0);
  support_only(length <= 8, "a combination has at most 8 elements");
  const int rank = static_cast<int>(length);
  const Tensor place = arange(x.graph(), x.size(0));
  Tensor is_ordered = full_like(truth(place.along(0, rank)), true);
  Sym count = x.size(0);
  for (int d = 1; d < rank; ++d) {
    const Tensor gap = place.along(d, rank) - place.along(d - 1, rank);
    is_ordered = is_ordered & (with_replacement ? gap >= 0 : gap > 0);
    count = floor_div(count * (x.size(0) + (with_replacement ? d : -d)), d + 1);
  }
  return take_slices(x, 0, stack(nonzero_coordinates(is_ordered, count), 1));
}

/// Each tensor is padded and cut into `chunks` along `dim`, and the chunks become rows.
Tensor chunk_cat(Tensors parts, int64_t dim, int64_t chunks) {
  require(chunks > 0 && !parts.empty(), "at least one chunk and one tensor are needed");
  for (Tensor& x : parts) {
    const int axis = x.axis(dim);
    const Sym size = ceil_div(x.size(axis), chunks);
    Shape after(x.rank() - axis, 0);
    after.at(0) = size * chunks - x.size(axis);
    x = pad_last(x, Shape(after.size(), 0), after, 0)
            .unflatten(axis, {chunks, size})
            .flatten(axis + 1, -1);
  }
  return concat(parts, -1);
}

Tensor pixel_shuffle(Tensor x, int64_t factor) {
  require(x.rank() >= 3 && factor > 0, "the input needs three axes, and a positive factor");
  const Tensor blocks =
      x.unflatten(-3, {floor_div(x.size(-3), Sym(factor) * factor), factor, factor});
  return blocks.move_axis(-3, -1).move_axis(-4, -3).flatten(-2, -1).flatten(-3, -2);
}

Tensor pixel_unshuffle(Tensor x, int64_t factor) {
  require(x.rank() >= 3 && factor > 0, "the input needs three axes, and a positive factor");
  const Tensor blocks = x.unflatten(-2, {floor_div(x.size(-2), factor), factor})
                            .unflatten(-1, {floor_div(x.size(-1), factor), factor});
  return blocks.move_axis(-3, -4).move_axis(-1, -3).flatten(-5, -3);
}

Tensor channel_shuffle(Tensor x, int64_t groups) {
  require(groups > 0, "the number of groups must be positive");
  return x.unflatten(1, {groups, floor_div(x.size(1), groups)}).transpose(1, 2).flatten(1, 2);
}

}  // namespace

void declare_assembly(Family& ops) {
  ops.add("cat(Tensor[] tensors, int dim=0) -> Tensor", cat,
          "[t(2, 5), t(3, 5)]; [t(2, 19), t(0), t(2, 0), index(9, 2, 3)], -1")
      .with(Complex::ByParts);
  ops.add("concat(Tensor[] tensors, int dim=0) -> Tensor", cat, "[t(2, 5), t(2, 3)], 1")
      .with(Complex::ByParts);
  ops.add("concatenate(Tensor[] tensors, int dim=0) -> Tensor", cat, "[t(2), t(3)]")
      .with(Complex::ByParts);
  ops.add("stack(Tensor[] tensors, int dim=0) -> Tensor", stack,
          "[t(2, 5), t(2, 5)], -1; [t(), t()]")
      .with(Complex::ByParts);
  ops.add("hstack(Tensor[] tensors) -> Tensor", hstack, "[t(2, 5), t(2, 3)]; [t(), t(3)]")
      .with(Complex::ByParts);
  ops.add(
         "vstack(Tensor[] tensors) -> Tensor",
         [](const Tensors& parts) { return cat(with_least_rank(parts, 2), 0); }, "[t(5), t(2, 5)]")
      .with(Complex::ByParts);
  ops.add(
         "dstack(Tensor[] tensors) -> Tensor",
         [](const Tensors& parts) { return cat(each_at_least<3>(parts), 2); }, "[t(5), t(1, 5, 2)]")
      .with(Complex::ByParts);
  ops.add("column_stack(Tensor[] tensors) -> Tensor", column_stack, "[t(5), t(5, 2)]")
      .with(Complex::ByParts);
  declare_at_least<1>(ops);
  declare_at_least<2>(ops);
  declare_at_least<3>(ops);

  ops.add("repeat(Tensor self, SymInt[] repeats) -> Tensor", repeat,
          "repeats=[2, 1, 3]; repeats=[0, 1]")
      .with(Complex::ByParts);
  ops.add("tile(Tensor self, SymInt[] dims) -> Tensor", tile, "dims=[2]").with(Complex::ByParts);
  ops.add(
         "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? "
         "output_size=None) -> Tensor",
         repeat_each, "repeats=2; repeats=3, dim=0")
      .with(Complex::ByParts);
  ops.add(
         "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? "
         "output_size=None) -> Tensor",
         repeat_each_by, "repeats=index(3, 19), dim=1")
      .with(Complex::ByParts);
  ops.add("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
          repeated_positions, "index(4, 9); torch.tensor([2, 0, 3]), output_size=5")
      .with(Complex::ByParts);
  ops.add("flip(Tensor self, int[] dims) -> Tensor", flip, "dims=[1]; dims=[0, 1]")
      .with(Complex::ByParts);
  ops.add("fliplr(Tensor self) -> Tensor", [](Tensor x) { return flip(x, {1}); })
      .with(Complex::ByParts);
  ops.add("flipud(Tensor self) -> Tensor", [](Tensor x) { return flip(x, {0}); })
      .with(Complex::ByParts);
  ops.add("roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll,
          "shifts=[4]; shifts=[-1, 22], dims=[0, 1]")
      .with(Complex::ByParts);
  ops.add("rot90(Tensor self, int k=1, int[] dims=[0,1]) -> Tensor", rot90, "; k=-1; k=2")
      .with(Complex::ByParts);

  ops.add(
         "tril(Tensor self, SymInt diagonal=0) -> Tensor",
         [](Tensor x, Tensor offset) { return where(diagonal_number(x) <= offset, x, false); },
         "; t(2, 5, 4), -1")
      .with(Complex::ByParts);
  ops.add(
         "triu(Tensor self, SymInt diagonal=0) -> Tensor",
         [](Tensor x, Tensor offset) { return where(diagonal_number(x) >= offset, x, false); },
         "; diagonal=2")
      .with(Complex::ByParts);
  ops.add("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor", diag_embed,
          "t(2, 3); t(2, 3), -1, 2, 0")
      .with(Complex::ByParts);
  ops.add(
         "diag(Tensor self, int diagonal=0) -> Tensor",
         [](Tensor x, int64_t offset) {
           return x.rank() == 1 ? diag_embed(x, offset, 0, 1) : diagonal(x, offset, 0, 1);
         },
         "; t(4), 1")
      .with(Complex::ByParts);
  ops.add(
         "diagflat(Tensor self, int offset=0) -> Tensor",
         [](Tensor x, int64_t offset) { return diag_embed(x.flatten(), offset, 0, 1); },
         "t(2, 2), -1")
      .with(Complex::ByParts);
  ops.add("block_diag(Tensor[] tensors) -> Tensor", block_diag, "[t(2, 3), t(), t(4)]")
      .with(Complex::ByParts);
  ops.add("cartesian_prod(Tensor[] tensors) -> Tensor", cartesian_product, "[t(2), t(3), t(2)]")
      .aliases(Aliasing::IfUnchanged);
  ops.add("combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor", combinations,
          "t(4), 1");
  ops.add("_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor", chunk_cat,
          "[t(2, 5), t(2, 3, 2)], 1, 2");
  ops.add("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixel_shuffle,
          "t(2, 8, 3, 5), 2")
      .with(Complex::ByParts);
  ops.add("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixel_unshuffle,
          "t(2, 2, 6, 9), 3")
      .with(Complex::ByParts);
  ops.add("channel_shuffle(Tensor self, SymInt groups) -> Tensor", channel_shuffle,
          "t(2, 6, 3, 2), 2")
      .with(Complex::ByParts);
}

}  // namespace wootz::ops
