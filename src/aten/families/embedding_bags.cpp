// Sums, means and maxima over bags of an embedding table's rows, and their backward forms.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/bags.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

// ATen's numbers for `mode`.
constexpr int64_t kSum = 0;
constexpr int64_t kMean = 1;
constexpr int64_t kMax = 2;

/// An index belongs to the last bag that starts at or before it.
Tensor owners(Tensor indices, Tensor offsets) {
  require(indices.rank() == 1 && offsets.rank() == 1, "the indices and offsets must be vectors");
  const Sym length = indices.size(0);
  // An offset that goes back becomes a negative index, which raises at no cost to the others.
  const Tensor step = offsets - pad_last(offsets, {1}, {0}, 0).slice(0, 0, offsets.size(0));
  const Tensor starts = where(step < 0, step, offsets);
  return scan(ReduceOp::Sum, tally(length + 1, starts).slice(0, 0, length), 0) - 1;
}

/// Each index's bag. Padding, which a negative index turns off, is in a spare one after the last.
Tensor bags_of(Tensor indices, Tensor owner, const Sym& bags, const Sym& padding) {
  const Tensor is_padding = (indices == indices.number(padding)) & (indices >= 0);
  return where(is_padding, indices.number(bags), owner.to(DType::Int64));
}

/// The results after the first serve the backward pass, and are laid out as PyTorch traces them for
/// the CPU: each index's bag, each bag's size, and the row of each maximum.
Tensors embedding_bag(Tensor table, Tensor indices, Tensor offsets, Ignored /*scale_grad_by_freq*/,
                      int64_t mode, Ignored /*sparse*/, MaybeTensor weights,
                      bool include_last_offset, const Sym& padding) {
  require(table.rank() == 2, "the table must be a matrix");
  GraphBuilder& graph = table.graph();
  const DType dtype = table.dtype();
  const Sym bags = offsets.size(0) - (include_last_offset ? 1 : 0);
  check(graph, less_equal(0, bags), "the offsets are empty");
  const Tensor owner = owners(indices, offsets);
  const Tensor end = table.number(indices.size(0));
  const Tensor given = offsets.to(DType::Int64);
  const Tensor starts =
      include_last_offset ? given : concat({given, end.to(DType::Int64).flatten()}, 0);
  const Tensor lengths = starts.slice(0, 1, bags) - starts.slice(0, 0, bags);
  check_everywhere(
      (lengths >= 0) & (starts.slice(0, 0, 1) == 0) & (starts.slice(0, bags, 1) <= end),
      "the offsets must rise from 0, and lie within the indices", ErrorKind::Index);
  check_everywhere((indices >= 0) & (indices < table.number(table.size(0))),
                   format("an index is out of range for the table's {} rows", table.size(0)),
                   ErrorKind::Index);
  const Tensor rows = padding == -1
                          ? indices.to(DType::Int64)
                          : where(indices == table.number(padding), -1, indices.to(DType::Int64));
  const Tensor sizes =
      padding == -1 ? lengths
                    : tally(bags + 1, bags_of(indices, owner, bags, padding)).slice(0, 0, bags);
  table = table.widened();

  Tensors results;
  if (mode == kMax) {
    const Tensor chosen = argmax_rows(table, rows, starts);
    const Tensor row = maximum(chosen, 0);
    results = {where(chosen < 0, 0, take_elements(table, 0, row)), owner, sizes, row};
  } else if (const Tensor sums = sum_rows(table, rows, starts, weights.value_or(1));
             mode == kMean) {
    results = {sums / maximum(sizes, 1).unsqueeze(1), owner, sizes, sizes};
  } else {
    const bool omits_owners =
        (dtype == DType::Float32 || dtype == DType::Float16) && padding.hint() < 0;
    results = {sums, omits_owners ? owner.slice(0, 0, 0) : owner, full_like(sizes, 0),
               full_like(sizes, 0)};
  }
  results[0] = results[0].to(dtype);
  for (size_t i = 1; i < results.size(); ++i)
    results[i] = results[i].to(promote(indices.dtype(), offsets.dtype()));
  return results;
}

/// Here a negative padding index counts from the end.
Tensors embedding_bag_from_end(Tensor table, Tensor indices, Tensor offsets,
                               Ignored /*scale_grad_by_freq*/, int64_t mode, Ignored /*sparse*/,
                               MaybeTensor weights, bool include_last_offset,
                               std::optional<int64_t> padding) {
  return embedding_bag(table, indices, offsets, {}, mode, {}, weights, include_last_offset,
                       padding ? checked_index(table, 0, *padding) : -1);
}

/// The gradient of each index's bag, and zeros for padding.
Tensor spread_over_indices(Tensor gradient, Tensor indices, Tensor offsets, const Sym& padding) {
  const Tensor bag = bags_of(indices, owners(indices, offsets), gradient.size(0), padding);
  return take_slices(pad_last(gradient, {0, 0}, {1, 0}, 0), 0, bag);
}

Tensor table_gradient(Tensor gradient, Tensor indices, Tensor offsets, Ignored /*offset2bag*/,
                      Tensor sizes, Tensor peak_rows, const Sym& row_count, bool scale_by_frequency,
                      int64_t mode, bool sparse, MaybeTensor weights, const Sym& padding) {
  support_only(!sparse && !scale_by_frequency, "the gradient must be dense and not scaled");
  require(gradient.rank() == 2, "the gradient must be a matrix");
  if (mode != kSum) {
    check(gradient.graph(), less_equal(gradient.size(0), sizes.size(0)), "a bag has no size");
    sizes = sizes.slice(0, 0, gradient.size(0)).unsqueeze(1);
  }
  const Tensor zeros = full(gradient.graph(), gradient.dtype(), {row_count, gradient.size(1)}, 0);
  if (mode == kMax) {
    return Selection::elements(zeros, 0, peak_rows)
        .write(zeros, where(sizes == 0, 0, gradient), ScalarOp::Add);
  }
  if (mode == kMean) gradient = gradient / maximum(sizes, 1);
  Tensor rows = spread_over_indices(gradient, indices, offsets, padding);
  if (weights) rows = rows * weights->unsqueeze(1);
  return Selection::slices(zeros, 0, indices).write(zeros, rows, ScalarOp::Add);
}

Tensor weights_gradient(Tensor gradient, Tensor table, Tensor indices, Tensor offsets,
                        Ignored /*offset2bag*/, Ignored /*mode*/, const Sym& padding) {
  const Tensor rows = spread_over_indices(gradient, indices, offsets, padding);
  return (rows * take_slices(table, 0, indices)).sum({1}).squeeze({1});
}

}  // namespace

void declare_embedding_bags(Family& ops) {
  using enum Compute;
  constexpr auto kBags = "t(7, 19), index(7, 9), torch.tensor([0, 2, 2, 5]), False";
  const std::string modes = format(
      "{0}, 0, False, t(9), False, 2; {0}, 1, False, None, False, 3; {0}, 2, False, None, "
      "False, -1; t(7, 3).float(), index(7, 4), torch.tensor([0, 1, 4]), False, 0, False, None, "
      "False, -1",
      kBags);
  ops.add(
      "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, bool "
      "include_last_offset, int? padding_idx) -> (Tensor, Tensor, Tensor, Tensor)",
      embedding_bag_from_end, modes);
  for (const char* name : {"_embedding_bag", "_embedding_bag_forward_only"}) {
    ops.add(format("{}(Tensor weight, Tensor indices, Tensor offsets, bool "
                   "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? "
                   "per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1) "
                   "-> (Tensor, Tensor, Tensor, Tensor)",
                   name),
            embedding_bag, modes);
  }
  constexpr auto kSaved = "index(7, 4), torch.tensor([0, 1]), torch.tensor([0, 1, 1, 1])";
  ops.add(
      "_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, "
      "Tensor bag_size, Tensor maximum_indices, SymInt num_weights, bool scale_grad_by_freq, int "
      "mode, bool sparse, Tensor? per_sample_weights, int padding_idx=-1) -> Tensor",
      Widened, table_gradient,
      format("{0}, 0, False, t(4), 2; {0}, 1, False, None; {0}, 2, False, None",
             format("t(2, 19), {}, torch.tensor([1, 3]), index(7, 2, 19), 7, False", kSaved)));
  ops.add(
      "_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, "
      "Tensor offsets, Tensor offset2bag, int mode, int padding_idx=-1) -> Tensor",
      Widened, weights_gradient, format("t(2, 19), t(7, 19), {}, 0", kSaved));
}

}  // namespace wootz::ops
