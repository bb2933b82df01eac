// Reading elements at positions that are data.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor index(Tensor x, const std::vector<MaybeTensor>& indices) {
  return Selection::advanced(x, indices).read(x);
}

Tensor index_select(Tensor x, int64_t dim, Tensor index) {
  require(index.rank() <= 1, "the index must be a vector");
  if (x.rank() == 0) return take_slices(x.flatten(), dim, index).reshape({});
  return take_slices(x, dim, index.flatten());
}

Tensor gather(Tensor x, int64_t dim, Tensor index) {
  // Eager asks nothing of an empty index.
  if (index.numel() == 0) return full(x.graph(), x.dtype(), index.shape(), 0);
  if (x.rank() > 0 && index.rank() > 0) return take_elements(x, dim, index);
  return take_elements(x.flatten(), dim, index.flatten()).reshape(index.shape());
}

Tensor take_along_dim(Tensor x, Tensor index, std::optional<int64_t> dim) {
  if (!dim) return take_elements(x.flatten(), 0, index.flatten());
  require(x.rank() > 0 && x.rank() == index.rank(), "the index must have the tensor's rank");
  const auto stretched = [&](Tensor a, Tensor b) {
    Shape other = b.shape();
    other[a.axis(*dim)] = 1;
    return a.broadcast_to(broadcast_shapes(a.shape(), other));
  };
  x = stretched(x, index);
  Selection selection = Selection::elements(x, *dim, stretched(index, x));
  selection.addressing.wrap_negative = true;
  return selection.read(x);
}

Tensor one_hot(Tensor index, const Sym& classes) {
  Sym count = classes;
  if (classes == -1) {
    count =
        read_size(maximum(index.flatten().reduce(ReduceOp::Max, {0}), 0) + 1, {1, INT64_MAX}, 2);
  }
  check(index.graph(), less(0, count), "the number of classes must be positive");
  // Reading each class at its own position is what rejects one that is out of range.
  const Tensor all = arange(index.graph(), count);
  return (take_slices(all, 0, index).unsqueeze(-1) == all).to(DType::Int64);
}

Tensor nonzero(Tensor x) {
  const Tensors columns = nonzero_coordinates(x.rank() == 0 ? x.flatten() : x);
  return stack(columns, 1).slice(1, 0, x.rank());
}

Tensors nonzero_columns(Tensor x) { return nonzero_coordinates(x.rank() == 0 ? x.flatten() : x); }

Tensor masked_select(Tensor x, Tensor mask) {
  const Shape shape = broadcast_shapes({x, mask});
  return index(x.broadcast_to(shape).flatten(), {mask.broadcast_to(shape).flatten()});
}

Tensor nonzero_static(Tensor x, const Sym& size, Tensor fill) {
  check(x.graph(), less_equal(0, size), "the size is negative");
  const Tensor count = truth(x).flatten().to(DType::Int64).sum({0});
  const Tensor found = stack(nonzero_coordinates(x.rank() == 0 ? x.flatten() : x, size), 1);
  return where(arange(x.graph(), size).unsqueeze(1) < count, found, fill).slice(1, 0, x.rank());
}

Tensor embedding_renorm(Tensor table, Tensor indices, double most, double order) {
  require(table.rank() == 2, "the table must be a matrix");
  const Selection used = Selection::advanced(table, {indices.flatten()});
  const Tensor rows = used.read(table);
  const Tensor norm = vector_norm(rows, order, {1});
  return used.write(table, where(norm > most, rows * (most / (norm + 1e-7)), rows));
}

/// Where the mask is false the indices may lie out of range.
std::vector<MaybeTensor> confined(Tensor x, std::vector<MaybeTensor> indices) {
  for (int d = 0; d < std::ssize(indices); ++d) {
    MaybeTensor& index = indices[d];
    if (index) index = clamp(*index, x.number(-x.size(d)), x.number(x.size(d) - 1));
  }
  return indices;
}

Tensor masked_index(Tensor x, Tensor mask, const std::vector<MaybeTensor>& indices, Tensor fill) {
  const Selection selection = Selection::advanced(x, confined(x, indices));
  const Tensor elsewhere = full(x.graph(), x.dtype(), selection.shape, fill);
  return x.numel() == 0 ? elsewhere : where(mask, selection.read(x), elsewhere);
}

Tensor masked_accumulate(Tensor x, Tensor mask, const std::vector<MaybeTensor>& indices,
                         Tensor values) {
  if (x.numel() == 0) return x;
  return Selection::advanced(x, confined(x, indices))
      .write(x, where(mask, values, false), ScalarOp::Add);
}

}  // namespace

void declare_indexing(Family& ops) {
  ops.add(
         "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool "
         "scale_grad_by_freq=False, bool sparse=False) -> Tensor",
         [](Tensor table, Tensor indices) { return take_slices(table, 0, indices); },
         "t(7, 19), index(7, 2, 3); t(7, 4), index(7).int()")
      .with(Complex::ByParts, Trait::TakesFloat8);
  ops.add("index_select(Tensor self, int dim, Tensor index) -> Tensor", index_select,
          "index=index(19, 5); dim=0, index=index(3)")
      .with(Complex::ByParts, Trait::TakesFloat8);
  ops.add("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", gather,
          "index=index(19, 2, 7); dim=0, index=index(3, 5, 19); t(4), 0, index(4); t(4), 0, "
          "index(4, 2, 0)")
      .with(Complex::ByParts);
  ops.add("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim,
          "indices=index(57, 4); indices=index(19, 1, 4), dim=1")
      .with(Complex::ByParts);
  ops.add(
         "take(Tensor self, Tensor index) -> Tensor",
         [](Tensor x, Tensor where_from) { return index(x.flatten(), {where_from}); },
         "index=index(57, 2, 4) - 9")
      .with(Complex::ByParts);
  ops.add("index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index,
          "indices=[index(3, 4) - 3]; indices=[index(3, 4, 1), index(19, 5)]; indices=[None, "
          "mask(19)]; indices=[mask(3, 19)]; "
          "t(2, 3, 4, 5), [None, index(3, 6), None, index(5, 6)]; t(2, 3, 4, 5), [None, index(3, "
          "6), index(4, 6)]")
      .with(Complex::ByParts);
  ops.add("_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index,
          "indices=[None, index(19, 4)]")
      .with(Complex::ByParts);
  ops.add("one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot, "index(5, 2, 3), 6");
  ops.add("masked_select(Tensor self, Tensor mask) -> Tensor", masked_select, "mask=mask(19)")
      .with(Complex::ByParts);
  ops.add("nonzero(Tensor self) -> Tensor", nonzero, "edges(3, 19); mask(2, 3, 4); t(4) * 0; t()")
      .with(Complex::OfTruths);
  ops.add("argwhere(Tensor self) -> Tensor", nonzero, "mask(3, 19)").with(Complex::OfTruths);
  ops.add("nonzero_numpy(Tensor self) -> Tensor[]", nonzero_columns, "mask(3, 19)");
  ops.add("where(Tensor condition) -> Tensor[]", nonzero_columns, "mask(19)")
      .with(Complex::AsWritten);
  ops.add("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
          nonzero_static, "mask(3, 19), size=4; mask(5), size=7");
  ops.add(
      "embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> Tensor",
      Compute::Widened, embedding_renorm, "t(7, 3), index(7, 5), 3.0, 2.0");
  constexpr auto kMasked = "t(5, 3), mask(7, 1), [index(5, 7)]";
  ops.add(
      "_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor",
      masked_index, kMasked);
  ops.add(
      "_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor "
      "values) -> Tensor",
      masked_accumulate, format("{}, t(7, 3)", kMasked));
}

}  // namespace wootz::ops
