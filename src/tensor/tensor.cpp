#include "tensor/tensor.h"

#include <algorithm>
#include <numeric>

#include "tensor/complex.h"

namespace wootz::ops {

template <class Function>
Tensor Tensor::map(const Function& function) const {
  if (imaginary_ == nullptr) return wrap(function(value()));
  const Tensor real = wrap(function(value_));
  return complex(real, wrap(function(imaginary_)));
}

Tensor Tensor::complex(Tensor real, Tensor imaginary) {
  const DType dtype = complex_dtype(real.dtype());
  WOOTZ_ASSERT(real.dtype() == part_dtype(dtype) && imaginary.dtype() == real.dtype() &&
               imaginary.rank() == real.rank());
  Tensor joined = real.wrap(real.value());
  // Equal sizes may differ in form, as where each part has read its own from the data.
  joined.imaginary_ = imaginary.view(real.shape(), coordinates(real.shape())).value();
  joined.dtype_ = dtype;
  return joined;
}

Tensor Tensor::number(GraphBuilder& graph, const Sym& value, DType dtype) {
  if (!value.is_constant()) return Tensor(graph, graph.iota({}, value)).to(dtype).as_number();
  return (dtype == DType::Bool ? Tensor(value != 0) : Tensor(value.offset())).in(graph);
}

Tensor Tensor::as_number() const {
  WOOTZ_ASSERT(rank() == 0);
  Tensor number = *this;
  number.is_number_ = true;
  return number;
}

Tensor Tensor::in(GraphBuilder& graph) const {
  WOOTZ_ASSERT(value_ == nullptr || graph_ == &graph);
  Tensor joined = *this;
  joined.graph_ = &graph;
  return joined;
}

std::optional<Scalar> Tensor::constant() const {
  return value_ == nullptr ? std::optional(constant_) : std::nullopt;
}

std::optional<Sym> Tensor::symbolic() const {
  if (!is_number_ || is_floating(dtype_) || is_complex(dtype_)) return std::nullopt;
  if (value_ == nullptr) return constant_.as_int();
  Value source = value_->is<prim::Cast>() ? value_->operands[0] : value_;
  const auto* iota = source->as<prim::Iota>();
  return iota != nullptr ? std::optional(iota->expression) : std::nullopt;
}

GraphBuilder& Tensor::graph() const {
  WOOTZ_ASSERT(graph_ != nullptr);
  return *graph_;
}

Value Tensor::value() const {
  support_only(imaginary_ == nullptr, "it does not take complex numbers");
  return value_ != nullptr ? value_ : graph().full(dtype_, {}, constant_);
}

const Shape& Tensor::shape() const {
  static const Shape kRankZero;
  return value_ != nullptr ? value_->shape : kRankZero;
}

int Tensor::axis(int64_t dim) const { return wrap_dim(dim, rank()); }

Sym Tensor::size(int64_t dim) const {
  const int d = axis(dim);
  return rank() == 0 ? 1 : shape()[d];
}

Tensor Tensor::part(Value value) const {
  if (!is_number_) return wrap(value);
  const auto* full = value->as<prim::Full>();
  return full != nullptr ? Tensor(full->value.as_double()).in(graph()) : wrap(value).as_number();
}

Tensor Tensor::real() const { return imaginary_ != nullptr ? part(value_) : *this; }

Tensor Tensor::imag() const {
  if (imaginary_ != nullptr) return part(imaginary_);
  if (!is_number_) return wrap(graph().full_like(value_, 0));
  Tensor zero = *this;
  zero.value_ = nullptr;
  zero.constant_ = 0;
  return zero;
}

Tensor Tensor::to(DType dtype) const {
  support_only(is_computed(dtype) || is_float8(dtype), "Wootz does not compute in {}", dtype);
  if (is_complex(dtype)) {
    const Tensor first = real().to(part_dtype(dtype));
    return complex(first, imag().to(part_dtype(dtype)));
  }
  if (imaginary_ != nullptr) {
    const Tensor first = real().to(dtype);
    return dtype == DType::Bool ? first | imag().to(dtype) : first;
  }
  if (value_ == nullptr) return wrap(graph().full(dtype, {}, constant_));
  return wrap(graph().cast(value_, dtype));
}

Tensor Tensor::widened() const { return is_half(dtype_) ? to(DType::Float32) : *this; }

Tensor Tensor::view(Shape shape, Index position) const {
  return map([&](Value x) { return graph().view(x, shape, position); });
}

Tensor Tensor::reshape(const Shape& shape) const {
  check(graph(), equal(numel(), element_count(shape)), "the shape {} does not fit a tensor of {}",
        shape, this->shape());
  return map([&](Value x) { return graph().reshape(x, shape); });
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  if (value_ == nullptr) return wrap(graph().full(dtype_, shape, constant_));
  const Shape& own = value_->shape;
  if (own == shape) return map([](Value x) { return x; });
  require(own.size() <= shape.size(), "{} does not broadcast to {}", own, shape);
  const size_t added = shape.size() - own.size();
  Index position(own.size(), 0);
  for (size_t d = 0; d < own.size(); ++d) {
    if (own[d] == 1) continue;
    Sym fits = equal(own[d], shape[added + d]);
    if (own[d].bounds().max <= 1) {
      fits = logical_or(fits, equal(own[d], 1));
    } else {
      position[d] = Sym::variable(static_cast<int>(added + d), shape[added + d]);
    }
    check(graph(), fits, "{} does not broadcast to {}", own, shape);
  }
  return view(shape, position);
}

Tensor Tensor::permute(const Axes& order) const {
  return map([&](Value x) { return graph().permute(x, order); });
}

Tensor Tensor::transpose(int64_t dim_a, int64_t dim_b) const {
  const int a = axis(dim_a);
  const int b = axis(dim_b);
  return a == b ? *this : map([&](Value x) { return graph().transpose(x, a, b); });
}

Tensor Tensor::move_axis(int64_t from, int64_t to) const {
  if (axis(from) == axis(to)) return *this;
  Axes order = axis_range(0, rank());
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return permute(order);
}

Tensor Tensor::slice(int64_t dim, const Sym& start, const Sym& length, const Sym& step) const {
  require(rank() > 0, "a tensor of rank 0 cannot be sliced");
  return map([&](Value x) { return graph().slice(x, axis(dim), start, length, step); });
}

Tensor Tensor::select(int64_t dim, const Sym& index) const {
  require(rank() > 0, "a tensor of rank 0 cannot be indexed");
  const int d = axis(dim);
  Shape kept = shape();
  kept.erase(kept.begin() + d);
  Index position = coordinates(kept);
  position.insert(position.begin() + d, index);
  return view(kept, position);
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  const int d = wrap_dim(dim, rank() + 1);
  Shape grown = shape();
  grown.insert(grown.begin() + d, 1);
  Index position = coordinates(grown);
  position.erase(position.begin() + d);
  return view(grown, position);
}

Tensor Tensor::squeeze(const Axes& axes) const {
  Shape kept;
  Index position(rank(), 0);
  for (int d = 0; d < rank(); ++d) {
    if (std::ranges::find(axes, d) != axes.end()) continue;
    position[d] = Sym::variable(static_cast<int>(kept.size()), shape()[d]);
    kept.push_back(shape()[d]);
  }
  return view(kept, position);
}

Tensor Tensor::flatten(int64_t first, int64_t last) const {
  require(axis(first) <= axis(last), "dim {} comes after dim {}", first, last);
  if (rank() == 0) return unsqueeze(0);
  Shape merged = shape();
  const auto begin = merged.begin() + axis(first);
  const auto end = merged.begin() + axis(last) + 1;
  *begin = element_count({begin, end});
  merged.erase(begin + 1, end);
  return reshape(merged);
}

Tensor Tensor::unflatten(int64_t dim, const Shape& sizes) const {
  require(rank() > 0, "a tensor of rank 0 has no axis to split");
  const int d = axis(dim);
  check(graph(), equal(shape()[d], element_count(sizes)), "the sizes {} do not multiply to {}",
        sizes, shape()[d]);
  Shape split = shape();
  split.insert(split.erase(split.begin() + d), sizes.begin(), sizes.end());
  Index position = coordinates(split);
  const auto parts = position.begin() + d;
  const auto end = parts + std::ssize(sizes);
  const Sym offset = linearize(Index(parts, end), contiguous_strides(sizes));
  position.insert(position.erase(parts, end), offset);
  return view(split, position);
}

Tensor Tensor::along(int axis, int rank) const {
  Shape laid(rank - axis, 1);
  laid.at(0) = numel();
  return reshape(laid);
}

Tensor Tensor::reduce(ReduceOp op, const Axes& axes) const {
  if (imaginary_ != nullptr && op == ReduceOp::Sum)
    return map([&](Value x) { return wrap(x).sum(axes).value(); });
  if (axes.empty()) {
    return gives_position(op) ? wrap(graph().full(DType::Int64, shape(), 0)) : wrap(value());
  }
  if (dtype_ == DType::Bool && op == ReduceOp::Sum) op = ReduceOp::Max;
  if (dtype_ == DType::Bool && op == ReduceOp::Product) op = ReduceOp::Min;
  const Tensor result = wrap(graph().reduce(op, widened().value(), axes));
  return gives_position(op) ? result : result.to(dtype_);
}

Tensor Tensor::mean(const Axes& axes) const {
  Sym count = 1;
  for (const int d : axes) count = count * shape().at(d);
  return sum(axes) / number(count);
}

std::string to_string(const Tensor& tensor) {
  if (const auto constant = tensor.constant()) return wootz::to_string(*constant);
  if (const auto symbolic = tensor.symbolic()) return wootz::to_string(*symbolic);
  return format("{}{}", tensor.dtype(), tensor.shape());
}

int wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  require(dim >= -count && dim < count, "dim {} is out of range for rank {}", dim, rank);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Axes axes_of(Tensor x, const Ints& dims) {
  Axes axes;
  for (const int64_t dim : dims) axes.push_back(x.axis(dim));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "the dims [{}] name an axis twice",
          join(dims));
  return x.rank() == 0 ? Axes() : axes;
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t unrolled_count(const Sym& count) {
  constexpr int64_t kLimit = 1 << 16;
  support_only(count.is_constant(), "the number of parts, {}, is not fixed", count);
  support_only(count.offset() <= kLimit, "{} parts are more than the limit of {}", count, kLimit);
  return count.offset();
}

}  // namespace wootz::ops
