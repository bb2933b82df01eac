#include "tensor/matrices.h"

#include "tensor/addressing.h"
#include "tensor/elementwise.h"

namespace wootz::ops {

Tensor in_batch(Tensor x, const Shape& batch, int rank) {
  return x.broadcast_to(extended(batch, {x.shape().end() - rank, x.shape().end()}));
}

Tensor block(Tensor x, const Sym& row, const Sym& rows, const Sym& column, const Sym& columns) {
  return x.slice(-2, row, rows).slice(-1, column, columns);
}

Tensor resized(Tensor x, const Shape& sizes) {
  const int64_t count = std::ssize(sizes);
  Shape missing;
  for (int64_t d = 0; d < count; ++d) missing.push_back(max(sizes[d] - x.size(d - count), 0));
  x = pad_last(x, Shape(count, 0), missing, 0);
  for (int64_t d = 0; d < count; ++d) x = x.slice(d - count, 0, sizes[d]);
  return x;
}

Tensor shifted(Tensor x, int64_t dim, int by) {
  if (is_complex(x.dtype()))
    return Tensor::complex(shifted(x.real(), dim, by), shifted(x.imag(), dim, by));
  Shape margin(x.rank(), 0);
  margin[x.axis(dim)] = 1;
  return pad_last(x, margin, margin, 0).slice(dim, 1 + by, x.size(dim));
}

Tensor stored(Tensor x) { return x.wrap(x.graph().materialize(x.value())); }

Tensor above_diagonal(Tensor x) {
  const Shape shape{x.size(-2), x.size(-1)};
  const Index at = coordinates(shape);
  return iota(x.graph(), shape, at[1] - at[0]).to(DType::Int32);
}

Tensor upper_triangle(Tensor x) { return where(above_diagonal(x) < 0, 0, x); }

Tensor identity_like(Tensor x, const Sym& rows, const Sym& columns) {
  const Tensor zeros = full(x.graph(), x.dtype(), extended(batch_of(x), {rows, columns}), 0);
  return full_like(zeros, above_diagonal(zeros) == 0);
}

Tensor mirrored(Tensor x, bool from_upper) {
  return where(from_upper ? above_diagonal(x) >= 0 : above_diagonal(x) <= 0, x, transposed(x));
}

Tensor take_rows(Tensor x, Tensor rows) {
  return take_elements(
      x, -2, rows.unsqueeze(-1).broadcast_to(extended(batch_of(x), {rows.size(-1), x.size(-1)})));
}

void require_matrices(Tensor x, bool square) {
  require(x.rank() >= 2 && is_floating(x.dtype()) && !is_half(x.dtype()),
          "expected matrices of float32 or float64");
  if (square) check(x.graph(), equal(x.size(-2), x.size(-1)), "the matrices must be square");
}

Tensor routine(prim::RoutineKind kind, const Tensors& operands, const Shape& shape,
               std::optional<DType> dtype) {
  Values values;
  for (const Tensor x : operands) values.push_back(x.value());
  const Tensor first = operands[0];
  return first.wrap(add_routine(first.graph(), kind, values, dtype.value_or(first.dtype()), shape));
}

}  // namespace wootz::ops
