// Copies of a tensor with some elements replaced or combined with others.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/fill_value.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// Assignment ignores leading axes of size 1 that the target lacks.
Tensor fit_rank(Tensor values, size_t rank) {
  while (values.shape().size() > rank && values.size(0) == 1) values = values.squeeze({0});
  return values;
}

Tensor index_put(Tensor x, const std::vector<MaybeTensor>& indices, Tensor values,
                 bool accumulate) {
  // One value under one mask is a choice for each element, and needs no positions.
  const auto is_given = [](const MaybeTensor& index) { return index.has_value(); };
  const auto only = std::ranges::find_if(indices, is_given);
  if (std::ranges::count_if(indices, is_given) == 1 && values.numel() == 1) {
    Tensor mask = only->value_or(0);
    const int64_t axes_after = x.rank() - (only - indices.begin()) - mask.rank();
    if (mask.dtype() == DType::Bool && axes_after >= 0) {
      for (int64_t d = 0; d < axes_after; ++d) mask = mask.unsqueeze(-1);
      const Tensor value = full_like(x, values.reshape({}));
      return where(mask.broadcast_to(x.shape()), accumulate ? x + value : value, x);
    }
  }
  const Selection selection = Selection::advanced(x, indices);
  return selection.write(x, fit_rank(values, selection.shape.size()),
                         accumulate ? std::optional(ScalarOp::Add) : std::nullopt);
}

/// The part of `source` that `index` covers.
Tensor covered_by(Tensor source, Tensor index) {
  if (source.rank() == 0) return source;
  require(source.rank() == index.rank(), "the index must have the source's rank");
  for (int d = 0; d < index.rank(); ++d) {
    check(index.graph(), less_equal(index.size(d), source.size(d)),
          "the index is larger than the source in dim {}", d);
  }
  return source.view(index.shape(), coordinates(index.shape()));
}

Tensor combine(Tensor x, const Selection& selection, Tensor source, std::string_view how,
               bool include_self) {
  ReduceOp op = ReduceOp::Sum;
  if (how == "prod" || how == "multiply") {
    op = ReduceOp::Product;
  } else if (how == "amax" || how == "amin") {
    op = how == "amax" ? ReduceOp::Max : ReduceOp::Min;
  } else {
    require(how == "sum" || how == "add" || how == "mean", "'{}' is no way to reduce", how);
  }
  if (!include_self) {
    x = selection.write(x, x.wrap(x.graph().full(x.dtype(), {}, identity(op, x.dtype()))));
  }
  const Tensor result = selection.write(x, source, combiner(op));
  if (how != "mean") return result;
  const Tensor counts = maximum(selection.write(full_like(x, include_self), 1, ScalarOp::Add), 1);
  return is_floating(x.dtype()) ? result / counts : floor_divide(result, counts);
}

/// Eager asks nothing of an empty index.
Tensor scatter(Tensor x, int64_t dim, Tensor index, Tensor source) {
  if (index.numel() == 0) return x;
  return Selection::elements(x, dim, index).write(x, covered_by(source, index));
}

Tensor scatter_reduce(Tensor x, int64_t dim, Tensor index, Tensor source, std::string_view how,
                      bool include_self) {
  if (index.numel() == 0) return x;
  return combine(x, Selection::elements(x, dim, index), covered_by(source, index), how,
                 include_self);
}

Tensor scatter_into(Tensor x, int64_t dim, Tensor index, Tensor source, std::string_view how) {
  return scatter_reduce(x, dim, index, source, how, true);
}

Tensor index_fill(Tensor x, int64_t dim, Tensor index, Tensor value) {
  Selection selection = Selection::slices(x, dim, index.flatten());
  selection.addressing.wrap_negative = true;
  return selection.write(x, checked_fill_value(value, x.dtype()));
}

Tensor index_add(Tensor x, int64_t dim, Tensor index, Tensor source, Tensor alpha) {
  if (!alpha.is_constant(1)) source = source * alpha.to(source.dtype());
  return Selection::slices(x, dim, index.flatten()).write(x, source, ScalarOp::Add);
}

/// Numbers the true elements from 1, in a vector. The others get 0, which is a spare place.
Tensor places_of(Tensor mask, const Shape& shape) {
  const DType dtype = counter_for(element_count(shape));
  const Tensor ones = stored(truth(mask).broadcast_to(shape).to(dtype)).flatten();
  return (ones * stored(scan(ReduceOp::Sum, ones, 0))).to(DType::Int64);
}

Tensor masked_scatter(Tensor x, Tensor mask, Tensor source) {
  const Shape shape = broadcast_shapes({x, mask});
  const Tensor places = places_of(mask, shape);
  const Tensor values = source.numel().bounds().min > 0
                            ? take_slices(source.flatten(), 0, maximum(places - 1, 0))
                            : take_slices(pad_last(source.flatten(), {1}, {0}, 0), 0, places);
  return where(mask, values.reshape(shape), x);
}

/// The gradient of the source, whose first elements went where the mask is true.
Tensor masked_scatter_backward(Tensor gradient, Tensor mask, const Shape& shape) {
  const Sym count = element_count(shape);
  const Tensor zeros = full(gradient.graph(), gradient.dtype(), {count + 1}, 0);
  return Selection::elements(zeros, 0, places_of(mask, gradient.shape()))
      .write(zeros, gradient.flatten())
      .slice(0, 1, count)
      .reshape(shape);
}

Tensor slice_scatter(Tensor x, Tensor source, int64_t dim, const std::optional<Sym>& start,
                     const std::optional<Sym>& end, int64_t step) {
  const Slice range(x.size(dim), start, end, step);
  return write_through(
      x, [&](Tensor base) { return base.slice(dim, range.start, range.length, range.step); },
      source);
}

Tensor select_scatter(Tensor x, Tensor source, int64_t dim, const Sym& index) {
  return write_through(
      x, [&](Tensor base) { return base.select(dim, checked_index(x, dim, index)); }, source);
}

Tensor diagonal_scatter(Tensor x, Tensor source, int64_t offset, int64_t row_dim,
                        int64_t column_dim) {
  return write_through(
      x, [&](Tensor base) { return diagonal(base, offset, row_dim, column_dim); }, source);
}

Tensor put(Tensor x, Tensor index, Tensor source, bool accumulate) {
  return index_put(x.flatten(), {index.flatten()}, source.flatten(), accumulate).reshape(x.shape());
}

}  // namespace

void declare_scatter(Family& ops) {
  ops.add(
         "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> "
         "Tensor",
         index_put,
         "indices=[None, places(19, 4)], values=t(3, 4); indices=[index(3, 9), index(19, 9) - 19], "
         "values=t(9), accumulate=True; "
         "indices=[mask(3)], values=t(); indices=[mask(3)], values=t(19); indices=[None, "
         "mask(19)], "
         "values=t(), accumulate=True")
      .with(Complex::ByParts);
  ops.add(
         "_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) "
         "-> "
         "Tensor",
         index_put, "indices=[places(3, 2)], values=t(19)")
      .with(Complex::ByParts);
  ops.add("scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor", scatter,
          "index=places(19, 4).expand(2, 4)")
      .with(Complex::ByParts);
  ops.add("scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor", scatter,
          "dim=0, index=index(3, 2, 19); t(), 0, index(1)")
      .with(Complex::ByParts);
  ops.add("scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> Tensor",
          scatter_into, "index=index(19, 3, 4), reduce='multiply'")
      .with(Complex::ByParts);
  ops.add(
         "scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str reduce) -> "
         "Tensor",
         scatter_into, "index=index(19, 3, 4), reduce='add'")
      .with(Complex::ByParts);
  ops.add(
         "scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
         [](Tensor x, int64_t dim, Tensor index, Tensor source) {
           return scatter_into(x, dim, index, source, "sum");
         },
         "index=index(19, 3, 12)")
      .with(Complex::ByParts);
  ops.add(
      "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool "
      "include_self=True) -> Tensor",
      scatter_reduce,
      format("{0}'sum', include_self=False; {0}'prod'; {0}'mean'; {0}'mean', include_self=False; "
             "{0}'amax'; {0}'amin', include_self=False",
             "index=index(19, 3, 8), reduce="));
  ops.add(
         "index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
         [](Tensor x, int64_t dim, Tensor index, Tensor source) {
           return Selection::slices(x, dim, index.flatten()).write(x, source);
         },
         "index=places(19, 4), source=t(3, 4)")
      .with(Complex::ByParts);
  ops.add(
         "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> "
         "Tensor",
         index_add, "index=index(19, 8), source=t(3, 8); dim=0, index=index(3, 3), alpha=2")
      .with(Complex::ByParts);
  ops.add(
      "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool "
      "include_self=True) -> Tensor",
      [](Tensor x, int64_t dim, Tensor index, Tensor source, std::string_view how,
         bool include_self) {
        return combine(x, Selection::slices(x, dim, index.flatten()), source, how, include_self);
      },
      "index=index(19, 8), source=t(3, 8), reduce='amax'");
  ops.add("index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
          index_fill, "index=index(19, 4) - 5; t(), 0, index(1, 1)")
      .with(Complex::ByParts);
  ops.add("index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
          index_fill, "index=index(19, 4), value=t()")
      .with(Complex::ByParts);
  ops.add("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", masked_scatter,
          "mask=mask(19)")
      .with(Complex::ByParts);
  ops.add("masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor",
          masked_scatter_backward, "mask=mask(19), sizes=[6, 10]");
  ops.add(
         "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
         "SymInt step=1) -> Tensor",
         slice_scatter, "src=t(3, 5), dim=1, start=2, end=-3, step=3; ")
      .with(Complex::ByParts, Trait::WritesToView);
  ops.add("select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
          select_scatter, "src=t(3), index=-2")
      .with(Complex::ByParts, Trait::WritesToView);
  ops.add(
         "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> "
         "Tensor",
         diagonal_scatter, "src=t(3), offset=2")
      .with(Complex::ByParts, Trait::WritesToView);
  ops.add(
      "put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor", put,
      "index=places(57, 4) - 9, source=t(2, 2); index=index(5, 9), source=t(9), accumulate=True");
}

}  // namespace wootz::ops
