#include "tensor/bags.h"

#include "tensor/addressing.h"
#include "tensor/elementwise.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {

Runs even_runs(GraphBuilder& graph, const Sym& count, const Sym& length) {
  const Shape all{count * length};
  const Sym element = coordinates(all)[0];
  return {iota(graph, {count + 1}, Sym::variable(0, count + 1) * length),
          iota(graph, all, floor_div(element, max(length, 1))),
          iota(graph, all, mod(element, max(length, 1)))};
}

Runs runs_of(Tensor lengths, int64_t typical_length) {
  const Sym count = lengths.size(0);
  const Tensor starts = pad_last(scan(ReduceOp::Sum, lengths, 0), {1}, {0}, 0);
  const Sym total =
      read_size(starts.select(0, count), {0, INT64_MAX}, count.hint() * typical_length);
  const Tensor owner =
      scan(ReduceOp::Sum, tally(total + 1, starts.slice(0, 0, count)).slice(0, 0, total), 0) - 1;
  return {starts, owner, arange(lengths.graph(), total) - take_slices(starts, 0, owner)};
}

Tensor sum_rows(Tensor table, Tensor rows, Tensor starts, Tensor weights) {
  return routine(prim::RoutineKind::SumRows,
                 {table, rows, starts, full(table.graph(), table.dtype(), rows.shape(), weights)},
                 {starts.size(0) - 1, table.size(1)});
}

Tensor argmax_rows(Tensor table, Tensor rows, Tensor starts) {
  return routine(prim::RoutineKind::ArgMaxRows, {table, rows, starts},
                 {starts.size(0) - 1, table.size(1)}, DType::Int64);
}

}  // namespace wootz::ops
