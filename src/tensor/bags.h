// Runs of varying lengths, laid end to end, and folds of a table's rows over such runs.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// All are int64 vectors.
struct Runs {
  /// Where each run starts, and then where the last ends.
  Tensor starts;
  /// For each element, its run and its place in that.
  Tensor owner;
  Tensor place;
};

Runs even_runs(GraphBuilder& graph, const Sym& count, const Sym& length);
/// No length is negative. Their sum is read when the model runs.
Runs runs_of(Tensor lengths, int64_t typical_length);

/// For each bag, from one of `starts` to the next: the sum of its `rows` of the matrix `table`,
/// times their `weights`. Rows that are out of range are skipped.
Tensor sum_rows(Tensor table, Tensor rows, Tensor starts, Tensor weights);
/// For each bag and column, the first of its rows that is greatest there, or -1.
Tensor argmax_rows(Tensor table, Tensor rows, Tensor starts);

}  // namespace wootz::ops
