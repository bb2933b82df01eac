// Runs of equal elements: the distinct values of a tensor, and the commonest.
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor ascending_order(Tensor x, int axis) {
  return x.wrap(x.graph().argsort(x.widened().value(), axis, false));
}

/// The order of the rows of a matrix as words: a stable sort by each of its first `columns`, from
/// the last.
Tensor order_by(Tensor rows, Tensor columns) {
  return iterate(columns, {arange(rows.graph(), rows.size(0))}, {rows, columns},
                 [](Tensor step, const Tensors& order, const Tensors& fixed) {
                   const Tensor column = take_slices(fixed[0], 1, fixed[1] - 1 - step);
                   const Tensor keys = take_slices(column, 0, order[0]);
                   return Tensors{take_slices(order[0], 0, ascending_order(keys, 0))};
                 })[0];
}

/// Each element's predecessor along `axis`. The first is its own.
Tensor preceding(Tensor x, int axis) {
  Index position = coordinates(x.shape());
  position[axis] = max(position[axis] - 1, 0);
  return x.view(x.shape(), position);
}

/// The first few columns usually settle the order. If they do not, it takes all.
Tensor row_order(Tensor rows) {
  constexpr int64_t kFewColumns = 16;
  if (rows.size(1) == 1) return ascending_order(rows.select(1, 0), 0);
  const Tensor all = full(rows.graph(), DType::Int64, {}, rows.number(rows.size(1)));
  if (rows.size(1).bounds().min <= 4 * kFewColumns) return order_by(rows, all);
  const Tensor few = full_like(all, kFewColumns);
  const Tensor sorted = take_slices(rows, 0, order_by(rows, few));
  const Tensor steps = sorted != preceding(sorted, 0);
  const Tensor rises = (sorted > preceding(sorted, 0)).slice(1, 0, kFewColumns);
  const Tensor is_open = steps.reduce(ReduceOp::Max, {1}) & ~rises.reduce(ReduceOp::Max, {1});
  return order_by(rows, where(is_open.reduce(ReduceOp::Max, {0}).reshape({}), all, few));
}

/// The distinct slices along `dim`, or elements; which of them each is; and how often each occurs.
/// Unless `sorts`, only neighbours are merged.
Tensors distinct(Tensor x, std::optional<int64_t> dim, bool sorts, bool wants_inverse,
                 bool wants_counts) {
  GraphBuilder& graph = x.graph();
  const Tensor slices = dim ? x.move_axis(*dim, 0) : x.flatten();
  const Tensor rows = slices.unsqueeze(-1).flatten(1, -1);
  const Tensor in_turn = arange(graph, rows.size(0));
  const Tensor order = sorts ? row_order(rows) : in_turn;
  const Tensor sorted = sorts ? take_slices(rows, 0, order) : rows;
  const Tensor starts_run =
      (sorted != preceding(sorted, 0)).reduce(ReduceOp::Max, {1}).flatten() | (in_turn == 0);
  const Tensor starts = nonzero_coordinates(starts_run)[0];
  const Tensor values = take_slices(slices, 0, sorts ? take_slices(order, 0, starts) : starts);

  const Tensor run = scan(ReduceOp::Sum, starts_run.to(DType::Int64), 0) - 1;
  const Tensor inverse =
      sorts ? Selection::elements(run, 0, order).write(full_like(run, 0), run) : run;
  const Tensor following = shifted(starts, 0, 1);
  const Tensor counts = where(following == 0, x.number(rows.size(0)), following) - starts;
  if (dim) return {values.move_axis(0, *dim), inverse, counts};
  const Tensor nothing = full(graph, DType::Int64, {0}, 0);
  return {values, wants_inverse ? inverse.reshape(x.shape()) : nothing,
          wants_counts ? counts : nothing};
}

/// The least of the commonest values, and its last position.
Tensors mode(Tensor x, int64_t dim, bool keepdim) {
  if (x.rank() == 0) return {x, full(x.graph(), DType::Int64, {}, 0)};
  const int axis = x.axis(dim);
  check(x.graph(), less(0, x.size(axis)), "dim {} is empty, so it has no mode", axis);
  const Tensor order = ascending_order(x, axis);
  const Tensor sorted = take_elements(x, axis, order);
  const Tensor place =
      arange(x.graph(), x.size(axis)).along(axis, x.rank()).to(counter_for(x.size(axis)));
  const Tensor run_start =
      scan(ReduceOp::Max, where(sorted != preceding(sorted, axis), place, 0), axis);
  const Tensor chosen =
      take_elements(order, axis, (place - run_start).reduce(ReduceOp::ArgMax, {axis}));
  const Axes dropped = keepdim ? Axes() : Axes{axis};
  return {take_elements(x, axis, chosen).squeeze(dropped), chosen.squeeze(dropped)};
}

}  // namespace

void declare_unique(Family& ops) {
  ops.all_with(Trait::Compares);
  ops.add(
      "_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False) -> (Tensor, Tensor, Tensor)",
      [](Tensor x, Ignored /*sorted*/, bool inverse, bool counts) {
        return distinct(x, std::nullopt, true, inverse, counts);
      },
      "; t(3, 19).round(), True, True, True; t(0), True, True, True; t(), True, True");
  ops.add(
      "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False) -> (Tensor, Tensor, Tensor)",
      [](Tensor x, int64_t dim) { return distinct(x, dim, true, true, true); },
      "t(3, 19, low=0, high=1).round(), 1, True, True, True; t(5, 70).repeat(2, 1), 0, True, True, "
      "True; "
      "torch.cat([t(1, 66).expand(9, 66), t(9, 2)], 1), 0, True, True, True");
  ops.add(
      "unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? "
      "dim=None) -> (Tensor, Tensor, Tensor)",
      [](Tensor x, bool inverse, bool counts, std::optional<int64_t> dim) {
        return distinct(x, dim, false, inverse, counts);
      },
      "t(3, 19).round(), True, True; t(19, 2, low=0, high=1).round(), True, True, 0");
  ops.add("mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
          mode, "t(3, 9).round(); dim=0, keepdim=True");
}

}  // namespace wootz::ops
