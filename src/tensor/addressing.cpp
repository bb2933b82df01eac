#include "tensor/addressing.h"

#include <algorithm>

#include "tensor/elementwise.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

Tensor as_index(Tensor index) {
  require(is_integer(index.dtype()), "indices must be integers, not {}", index.dtype());
  return index.to(DType::Int64);
}

/// PyTorch indexes a tensor of rank 0 as a vector of one element.
Tensor as_addressable(Tensor x) { return x.rank() == 0 ? x.flatten() : x; }

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor x : tensors) values.push_back(x.value());
  return values;
}

/// The indices run along the axes of the selection from `first` on, and replace `axes` of `x`.
Selection select_axes(Tensor x, const Axes& axes, const Tensors& indices, int first) {
  const Shape common = broadcast_shapes(indices);
  Selection selection{.addressing = {.position = Index(x.rank(), 0), .axes = axes}};
  Axes kept = axis_range(0, x.rank());
  std::erase_if(kept, [&](int d) { return std::ranges::binary_search(axes, d); });
  for (const int d : kept) selection.shape.push_back(x.size(d));
  selection.shape.insert(selection.shape.begin() + first, common.begin(), common.end());

  Index coordinate = coordinates(selection.shape);
  const auto begin = coordinate.begin() + first;
  const auto end = begin + std::ssize(common);
  for (const Tensor index : indices) {
    selection.indices.push_back(
        as_index(index).broadcast_to(common).view(selection.shape, {begin, end}));
  }
  coordinate.erase(begin, end);
  for (size_t i = 0; i < kept.size(); ++i) selection.addressing.position[kept[i]] = coordinate[i];
  return selection;
}

/// Counts a negative bound from the end. A start is never negative and an end never passes `size`.
Sym from_either_end(const Sym& bound, const Sym& size, bool is_start) {
  if (bound.bounds().min >= 0) return is_start ? bound : min(bound, size);
  Sym from_end = is_start ? size - min(-bound, size) : size + bound;
  if (bound.bounds().max < 0) return from_end;
  return select(less(bound, 0), from_end, is_start ? bound : min(bound, size));
}

}  // namespace

Selection Selection::slices(Tensor x, int64_t dim, Tensor index) {
  return select_axes(as_addressable(x), {x.axis(dim)}, {index}, x.axis(dim));
}

Selection Selection::elements(Tensor x, int64_t dim, Tensor index) {
  x = as_addressable(x);
  index = as_addressable(index);
  require(x.rank() == index.rank(), "the index must have the tensor's rank");
  for (int d = 0; d < x.rank(); ++d) {
    if (d == x.axis(dim)) continue;
    check(x.graph(), less_equal(index.size(d), x.size(d)),
          "the index is larger than the tensor in dim {}", d);
  }
  return {index.shape(), {as_index(index)}, {coordinates(index.shape()), {x.axis(dim)}}};
}

Selection Selection::advanced(Tensor x, const std::vector<MaybeTensor>& indices) {
  Axes axes;
  Tensors given;
  int axis = 0;
  for (const MaybeTensor& index : indices) {
    if (!index) {
      ++axis;
    } else if (index->dtype() == DType::Bool || index->dtype() == DType::UInt8) {
      support_only(index->rank() > 0, "a mask must have at least one axis");
      require(axis + index->rank() <= x.rank(), "there are too many indices");
      for (const Sym& size : index->shape()) {
        check(x.graph(), equal(size, x.size(axis)), "the mask does not match dim {}", axis);
        axes.push_back(axis++);
      }
      for (const Tensor coordinate : nonzero_coordinates(*index)) given.push_back(coordinate);
    } else {
      axes.push_back(axis++);
      given.push_back(*index);
    }
  }
  require(axis <= x.rank(), "there are too many indices");
  require(!axes.empty(), "at least one index is needed");
  // The indices' own axes stay in place only if nothing comes between them.
  const bool are_adjacent = axes.back() - axes.front() + 1 == std::ssize(axes);
  Selection selection = select_axes(x, axes, given, are_adjacent ? axes.front() : 0);
  selection.addressing.wrap_negative = true;
  return selection;
}

Tensor Selection::read(Tensor x) const {
  return x.wrap(x.graph().gather(as_addressable(x).value(), values_of(indices), addressing));
}

Tensor Selection::write(Tensor x, Tensor updates, std::optional<ScalarOp> combine) const {
  if (x.rank() == 0) return write(x.flatten(), updates, combine).reshape({});
  if (combine && x.dtype() == DType::Bool) {
    combine = combine == ScalarOp::Add || combine == ScalarOp::Max ? ScalarOp::Or : ScalarOp::And;
  }
  const Tensor base = combine ? x.widened() : x;
  updates = full(x.graph(), base.dtype(), shape, updates.in(x.graph()).to(x.dtype()));
  return x
      .wrap(
          x.graph().scatter(base.value(), updates.value(), values_of(indices), addressing, combine))
      .to(x.dtype());
}

Tensor tally(const Sym& bins, Tensor index, Tensor weights) {
  const Tensor zeros = full(index.graph(), weights.dtype(), {bins}, 0);
  return Selection::elements(zeros, 0, index).write(zeros, weights, ScalarOp::Add);
}

Tensors nonzero_coordinates(Tensor x, const std::optional<Sym>& known) {
  GraphBuilder& graph = x.graph();
  const Sym total = x.numel();
  const Tensor is_kept = truth(x).flatten();
  const Sym blocks = ceil_div(total, kCompactedBlock);
  const Sym block =
      min(total, kCompactedBlock).is_constant() ? min(total, kCompactedBlock) : kCompactedBlock;
  const Tensor in_blocks = resized(is_kept, {blocks * block}).unflatten(0, {blocks, block});
  const Tensor counts = in_blocks.to(DType::Int32).sum({1}).flatten().to(DType::Int64);
  const Tensor before = scan(ReduceOp::Sum, counts, 0) - counts;
  const Sym count =
      known ? *known
            : read_size(counts.sum({0}), {0, total.bounds().max}, ceil_div(total, 2).hint());
  Tensor offsets = routine(prim::RoutineKind::Compact, {is_kept, before}, {count}, DType::Int64);
  if (known) offsets = where(arange(graph, count) < counts.sum({0}), stored(offsets), 0);
  Tensors result(x.rank());
  for (int d = x.rank() - 1; d > 0; --d) {
    const Tensor size = x.number(max(x.size(d), 1));
    result[d] = offsets % size;
    offsets = offsets / size;
  }
  if (x.rank() > 0) result[0] = offsets;
  return result;
}

Slice::Slice(const Sym& size, const std::optional<Sym>& first, const std::optional<Sym>& end,
             int64_t step)
    : step(step) {
  require(step > 0, "the step must be positive");
  // Exports write "no bound" as the largest integer.
  constexpr int64_t kUnbounded = int64_t{1} << 60;
  const auto limited = [&](const Sym& bound) {
    return bound.is_constant() ? std::clamp(bound.offset(), -kUnbounded, kUnbounded) : bound;
  };
  start = first ? from_either_end(limited(*first), size, true) : 0;
  const Sym stop =
      !end || limited(*end) == kUnbounded ? size : from_either_end(limited(*end), size, false);
  length = ceil_div(max(stop - start, 0), step);
  if (length == 0) start = 0;
}

Sym checked_index(Tensor x, int64_t dim, const Sym& index) {
  const Sym size = x.size(dim);
  Sym position = index + less(index, 0) * size;
  check(x.graph(), logical_and(less_equal(0, position), less(position, size)),
        "index {} is out of range for dim {} of size {}", index, dim, size);
  return position;
}

Tensor diagonal(Tensor x, int64_t offset, int64_t row_dim, int64_t column_dim) {
  const Axes axes = axes_of(x, {row_dim, column_dim});
  const Sym first_row = max(-Sym(offset), 0);
  const Sym first_column = max(offset, 0);
  Shape shape = x.shape();
  shape.erase(shape.begin() + axes[1]);
  shape.erase(shape.begin() + axes[0]);
  shape.push_back(max(min(x.size(row_dim) - first_row, x.size(column_dim) - first_column), 0));
  Index position = coordinates(shape);
  const Sym step = position.back();
  position.pop_back();
  for (const int axis : axes) {
    position.insert(position.begin() + axis,
                    step + (axis == x.axis(row_dim) ? first_row : first_column));
  }
  return x.view(shape, position);
}

Tensor write_through(Tensor x, const std::function<Tensor(Tensor)>& make_view, Tensor updates) {
  // Views of views merge, so the position is taken from the view of a stand-in that is none.
  const Tensor stand_in = full_like(x, 0);
  const Tensor window = make_view(stand_in);
  const auto* view = window.value()->as<prim::View>();
  const Index position = view != nullptr ? view->position : coordinates(x.shape());
  updates = full(x.graph(), x.dtype(), window.shape(), updates);
  return x.wrap(x.graph().scatter(x.value(), updates.value(), {}, {position}));
}

Tensor concat(const Tensors& parts, int64_t dim) {
  require(!parts.empty(), "at least one tensor is needed");
  const DType dtype = result_type(parts);
  const Tensor first = parts.front();
  require(first.rank() > 0, "tensors of rank 0 cannot be joined");
  const int axis = first.axis(dim);
  Tensors fitted;
  for (const Tensor part : parts) {
    require(part.rank() == first.rank(), "the tensors differ in rank");
    Shape shape = first.shape();
    shape[axis] = part.size(axis);
    for (int d = 0; d < part.rank(); ++d) {
      check(first.graph(), equal(shape[d], part.size(d)), "the tensors differ in dim {}", d);
    }
    if (shape[axis] != 0) fitted.push_back(part.to(dtype).view(shape, coordinates(shape)));
  }
  return fitted.empty() ? first.to(dtype)
                        : first.wrap(first.graph().concat(values_of(fitted), axis));
}

Tensor stack(const Tensors& parts, int64_t dim) {
  Tensors slices;
  for (const Tensor part : parts) slices.push_back(part.unsqueeze(dim));
  return concat(slices, dim);
}

Tensor pad_last(Tensor x, const Shape& before, const Shape& after, Scalar value) {
  const auto extended = [&](Shape amounts) {
    require(amounts.size() <= x.shape().size(), "the padding has more axes than the tensor");
    amounts.insert(amounts.begin(), x.shape().size() - amounts.size(), 0);
    return amounts;
  };
  return x.wrap(x.graph().pad(x.value(), extended(before), extended(after), value));
}

}  // namespace wootz::ops
