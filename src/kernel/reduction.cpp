#include "kernel/reduction.h"

#include "kernel/vector_math.h"

namespace wootz {
namespace {

/// Past this many terms, a plain float32 sum drifts further than PyTorch's cascaded one.
constexpr int64_t kLongestFloatSum = 1024;

}  // namespace

Reduction::Reduction(KernelBuilder& builder, ReduceOp op, DType dtype, int width, const Sym& length)
    : b_(builder), op_(op), dtype_(dtype) {
  const bool widen =
      op == ReduceOp::Sum && dtype == DType::Float32 && length.bounds().max > kLongestFloatSum;
  value_ = b_.local(b_.constant(widen ? DType::Float64 : dtype, identity(op, dtype)), width);
  if (gives_position(op)) position_ = b_.local(b_.constant(DType::Int64, INT64_MAX), width);
}

Reduction::Partial Reduction::state() const {
  return {value_.get(), gives_position(op_) ? position_.get() : Reg()};
}

Reduction::Partial Reduction::fold(const Partial& a, const Partial& b) const {
  if (!gives_position(op_)) return {compute(combiner(op_), {a.value, b.value})};
  Reg beats = op_ == ReduceOp::ArgMax ? b.value > a.value : b.value < a.value;
  Reg ties = equal(a.value, b.value);
  if (is_floating(dtype_)) {
    beats = beats | (is_nan(b.value) & !is_nan(a.value));
    ties = ties | (is_nan(a.value) & is_nan(b.value));
  }
  const Reg wins = beats | (ties & (b.position < a.position));
  return {select(wins, b.value, a.value), select(wins, b.position, a.position)};
}

void Reduction::add(Reg value, const Sym& position, const Lanes& lanes) {
  const auto update = [&](const Local& state, Reg next) {
    state.set(lanes.is_full() ? next : select(b_.active_mask(lanes), next, state.get()));
  };
  const Partial sofar = state();
  const Partial next = fold(
      sofar, {b_.convert(value, sofar.value.dtype), sofar.position ? b_.index(position) : Reg()});
  update(value_, next.value);
  if (next.position) update(position_, next.position);
}

Reg Reduction::result_of(const Partial& partial) const {
  return partial.position ? partial.position : b_.convert(partial.value, dtype_);
}

Reg Reduction::lanes() const { return result_of(state()); }

Reduction::Partial Reduction::fold_lanes() const {
  Partial all = state();
  for (int half = all.value.width / 2; half > 0; half /= 2) {
    const auto part = [&](int first) {
      return Partial{b_.extract(all.value, first, half),
                     all.position ? b_.extract(all.position, first, half) : Reg()};
    };
    all = fold(part(0), part(half));
  }
  return all;
}

}  // namespace wootz
