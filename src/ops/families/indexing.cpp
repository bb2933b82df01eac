// Reading elements at positions that are data.
#include "ops/addressing.h"
#include "ops/families/families.h"
#include "ops/statistics.h"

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

/// Gives only the first result. The others serve the backward pass.
Tensors embedding_bag(Tensor table, Tensor indices, Tensor offsets, Ignored /*scale_grad_by_freq*/,
                      int64_t mode, Ignored /*sparse*/, MaybeTensor weights,
                      bool include_last_offset, std::optional<int64_t> padding) {
  constexpr int64_t kMean = 1;
  constexpr int64_t kMax = 2;
  require(table.rank() == 2 && indices.rank() == 1 && offsets.rank() == 1,
          "expected a table and two vectors");
  GraphBuilder& graph = table.graph();
  const Sym length = indices.size(0);
  const Sym bags = offsets.size(0) - (include_last_offset ? 1 : 0);
  check(graph, less_equal(0, bags), "the offsets are empty");
  const auto tally = [&](const Sym& size, Tensor where_to) {
    const Tensor zeros = full(graph, DType::Int64, {size}, 0);
    return Selection::elements(zeros, 0, where_to).write(zeros, 1, ScalarOp::Add);
  };
  // An index belongs to the last bag that starts at or before it. Padding goes to a spare bag.
  const Tensor owner = scan(ReduceOp::Sum, tally(length + 1, offsets).slice(0, 0, length), 0) - 1;
  Tensor bag = owner;
  if (padding) {
    bag = where(indices == table.number(*padding + less(*padding, 0) * table.size(0)),
                table.number(bags), bag);
  }
  Tensor rows = take_slices(table, 0, indices);
  if (weights) rows = rows * weights->unsqueeze(1);
  const Tensor start =
      full(graph, table.dtype(), {bags + 1, table.size(1)}, mode == kMax ? -kInfinity : 0);
  Tensor result = Selection::slices(start, 0, bag)
                      .write(start, rows, mode == kMax ? ScalarOp::Max : ScalarOp::Add)
                      .slice(0, 0, bags);
  const Tensor sizes = tally(bags + 1, bag).slice(0, 0, bags);
  if (mode == kMean) result = result / maximum(sizes, 1).unsqueeze(1);
  if (mode == kMax) result = where(sizes.unsqueeze(1) == 0, 0, result);
  return {result};
}

/// Here a negative padding index means none.
Tensors embedding_bag_kernel(Tensor table, Tensor indices, Tensor offsets,
                             Ignored /*scale_grad_by_freq*/, int64_t mode, Ignored /*sparse*/,
                             MaybeTensor weights, bool include_last_offset, int64_t padding) {
  return embedding_bag(table, indices, offsets, {}, mode, {}, weights, include_last_offset,
                       padding < 0 ? std::nullopt : std::optional(padding));
}

}  // namespace

void declare_indexing(Family& ops) {
  ops.add(
      "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool "
      "scale_grad_by_freq=False, bool sparse=False) -> Tensor",
      [](Tensor table, Tensor indices) { return take_slices(table, 0, indices); },
      "t(7, 19), index(7, 2, 3); t(7, 4), index(7).int()");
  ops.add("index_select(Tensor self, int dim, Tensor index) -> Tensor", index_select,
          "index=index(19, 5); dim=0, index=index(3)");
  ops.add("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor", gather,
          "index=index(19, 2, 7); dim=0, index=index(3, 5, 19); t(4), 0, index(4)");
  ops.add("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim,
          "indices=index(57, 4); indices=index(19, 1, 4), dim=1");
  ops.add(
      "take(Tensor self, Tensor index) -> Tensor",
      [](Tensor x, Tensor where_from) { return index(x.flatten(), {where_from}); },
      "index=index(57, 2, 4) - 9");
  ops.add("index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index,
          "indices=[index(3, 4) - 3]; indices=[index(3, 4, 1), index(19, 5)]; indices=[None, "
          "mask(19)]; indices=[mask(3, 19)]; "
          "t(2, 3, 4, 5), [None, index(3, 6), None, index(5, 6)]; t(2, 3, 4, 5), [None, index(3, "
          "6), index(4, 6)]");
  ops.add("_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index,
          "indices=[None, index(19, 4)]");
  ops.add("one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot, "index(5, 2, 3), 6");
  ops.add("masked_select(Tensor self, Tensor mask) -> Tensor", masked_select, "mask=mask(19)");
  ops.add("nonzero(Tensor self) -> Tensor", nonzero, "edges(3, 19); mask(2, 3, 4); t(4) * 0; t()");
  ops.add("argwhere(Tensor self) -> Tensor", nonzero, "mask(3, 19)");
  ops.add("nonzero_numpy(Tensor self) -> Tensor[]", nonzero_columns, "mask(3, 19)");
  ops.add("where(Tensor condition) -> Tensor[]", nonzero_columns, "mask(19)");
  const char* bags = "t(7, 19), index(7, 9), torch.tensor([0, 2, 2, 5]), False";
  ops.add(
      "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, bool "
      "include_last_offset, int? padding_idx) -> (Tensor, Tensor, Tensor, Tensor)",
      Compute::Widened, embedding_bag,
      format("{0}, 0, False, t(9), False, None; {0}, 1, False, None, False, 3; {0}, 2, False, "
             "None, False, None",
             bags));
  ops.add(
      "_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False, int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
      Compute::Widened, embedding_bag_kernel, bags);
  ops.add(
      "_embedding_bag_forward_only(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False, int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
      Compute::Widened, embedding_bag_kernel, bags);
}

}  // namespace wootz::ops
