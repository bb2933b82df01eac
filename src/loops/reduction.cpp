#include "loops/reduction.h"

#include "loops/vector_math.h"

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

Reduction::Candidate Reduction::better(const Candidate& a, const Candidate& b) const {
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
  const Reg sofar = value_.get();
  if (!gives_position(op_)) {
    return update(value_, compute(combiner(op_), {sofar, b_.convert(value, sofar.dtype)}));
  }
  const Candidate best = better({sofar, position_.get()}, {value, b_.index(position)});
  update(value_, best.value);
  update(position_, best.position);
}

Reg Reduction::lanes() const {
  return gives_position(op_) ? position_.get() : b_.convert(value_.get(), dtype_);
}

Reg Reduction::total() const {
  if (!gives_position(op_)) return b_.convert(reduce_lanes(combiner(op_), value_.get()), dtype_);
  Candidate best{value_.get(), position_.get()};
  for (int half = best.value.width / 2; half > 0; half /= 2) {
    const auto part = [&](int first) {
      return Candidate{b_.extract(best.value, first, half), b_.extract(best.position, first, half)};
    };
    best = better(part(0), part(half));
  }
  return best.position;
}

}  // namespace wootz
