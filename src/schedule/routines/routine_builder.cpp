#include "schedule/routines/routine_builder.h"

#include <algorithm>
#include <cfloat>

#include "kernel/vector_math.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz::routines {
namespace {

constexpr int64_t kLongestScalarRow = 8;

}  // namespace

Array Array::operator[](const Sym& row) const {
  Array one = *this;
  one.memory_.base = memory_.base + row * stride_;
  return one;
}

void Array::set(const Sym& i, Reg value, const Lanes& lanes) const {
  b_->store(memory_, i, b_->convert(value, memory_.dtype), lanes);
}

Reg Array::get(const Span& span) const {
  const Reg x = get(span.place, span.lanes);
  return span.mask ? select(span.mask, x, x.like(0)) : x;
}

// Whole vectors are stored, since a load cannot take its value from a masked store.
void Array::set(const Span& span, Reg value) const {
  set(span.place, span.mask ? select(span.mask, value, get(span.place, span.lanes)) : value,
      span.lanes);
}

RoutineBuilder::RoutineBuilder(const Nest& nest, const Target& target)
    : KernelBuilder(target),
      nest_(nest),
      batch_rank_(std::get<prim::Routine>(nest.anchor->primitive).batch_rank) {}

int RoutineBuilder::width_for(const Sym& length) const {
  return length.bounds().max <= kLongestScalarRow ? 1 : lanes_for(dtype());
}

int RoutineBuilder::vectors_for(const Sym& length, int most) const {
  return static_cast<int>(
      std::clamp<int64_t>(ceil_div(length, lanes_for(dtype())).bounds().max, 1, most));
}

void RoutineBuilder::for_each_part(const Sym& parts, const Sym& cycles, const Step& body) {
  Shape tasks = extents_of(nest_.axes);
  const Sym has_result = less(0, element_count(tasks));
  tasks.resize(batch_rank_);
  tasks.push_back(parts);
  for_each_task(element_count(tasks) * has_result, cycles, [&](const Sym& task) {
    batch_ = let_position(task, tasks);
    const Sym part = batch_.back();
    batch_.pop_back();
    body(part);
  });
}

void RoutineBuilder::for_each_item(const Sym& cycles, const Body& body) {
  for_each_part(1, cycles, [&](const Sym& /*part*/) { body(); });
}

Reg RoutineBuilder::read(int which, const Index& position, const Lanes& lanes, const Sym& guard) {
  return load(memory_of(operand(which)), operand(which).offset_at(extended(batch_, position)),
              lanes, guard);
}

void RoutineBuilder::fetch(int which, const Index& position) {
  prefetch(memory_of(operand(which)), operand(which).offset_at(extended(batch_, position)));
}

void RoutineBuilder::write(const Index& position, Reg value, const Lanes& lanes) {
  emit_epilogue(nest_, extended(batch_, position), lanes, value);
}

Array RoutineBuilder::new_matrix(DType dtype, const Sym& rows, const Sym& length) {
  const int width = width_for(length);
  // With an odd number of vectors in a row, a column spreads over all the sets of a cache.
  const Sym stride = width == 1 ? length : (floor_div(ceil_div(length, width), 2) * 2 + 1) * width;
  Memory memory = scratch(dtype, rows * stride);
  memory.base = memory.base + stride - length;
  return {*this, memory, length, stride};
}

void RoutineBuilder::read_rows(int which, const Array& matrix) {
  loop(size(which, 0), [&](const Sym& row) {
    vector_loop(size(which, 1), width_for(matrix.length()), [&](const Sym& i, const Lanes& lanes) {
      matrix[row].set(i, read(which, {row, i}, lanes), lanes);
    });
  });
}

void RoutineBuilder::write_row(const Sym& number, const Array& row, const Sym& length) {
  vector_loop(length, width_for(row.length()), [&](const Sym& i, const Lanes& lanes) {
    write({number, i}, row.get(i, lanes), lanes);
  });
}

void RoutineBuilder::for_range(const Sym& first, const Sym& end, const Step& body) {
  loop(end - first, [&](const Sym& i) { body(first + i); });
}

void RoutineBuilder::for_range_down(const Sym& first, const Sym& end, const Step& body) {
  loop(end - first, [&](const Sym& i) { body(end - 1 - i); });
}

void RoutineBuilder::for_tail(const Array& array, const Sym& first, const SpanStep& body) {
  const Sym& length = array.length();
  const Lanes lanes = Lanes::all(width_for(length));
  if (lanes.width == 1) return for_range(first, length, [&](const Sym& i) { body({i}); });
  const Sym count = let(max(length - first, 0), length + 1);
  const Sym whole = floor_div(count, lanes.width);
  const Sym start = length - whole * lanes.width + lanes.number();
  const Sym rest = mod(count, lanes.width);
  branch(less(0, rest), [&] {
    body({start - lanes.width, lanes, !active_mask({lanes.width, lanes.width - rest})});
  });
  loop(whole, [&](const Sym& i) { body({start + i * lanes.width, lanes}); });
}

Reg RoutineBuilder::fold_tail(ScalarOp op, const Array& array, const Sym& first,
                              const std::function<Reg(const Span&, Reg)>& fold) {
  const Local partial = local(number(0), width_for(array.length()));
  for_tail(array, first, [&](const Span& span) { partial.set(fold(span, partial.get())); });
  return reduce_lanes(op, partial.get());
}

Reg RoutineBuilder::dot_tails(const Array& x, const Array& y, const Sym& first) {
  return fold_tail(ScalarOp::Add, x, first,
                   [&](const Span& i, Reg sum) { return fma(x.get(i), y.get(i), sum); });
}

void RoutineBuilder::add_tail(const Array& y, Reg factor, const Array& x, const Sym& first) {
  for_tail(y, first, [&](const Span& i) { y.set(i, fma(factor, x.get(i), y.get(i))); });
}

void RoutineBuilder::divide_tail(const Array& x, Reg divisor, const Sym& first) {
  for_tail(x, first, [&](const Span& i) { x.set(i, x.get(i) / divisor); });
}

void RoutineBuilder::fill(const Array& x, double value) {
  for_tail(x, 0, [&](const Span& i) { x.set(i.place, number(value), i.lanes); });
}

void RoutineBuilder::exchange_elements(const Array& x, const Sym& i, const Sym& j) {
  const Reg first = x.get(i);
  x.set(i, x.get(j));
  x.set(j, first);
}

Reg RoutineBuilder::make_reflector(const Array& x, const Sym& first, double negligible) {
  const Reg largest = fold_tail(ScalarOp::Max, x, first + 1, [&](const Span& i, Reg sofar) {
    return compute(ScalarOp::Max, {sofar, abs(x.get(i))});
  });
  const Local tau = local(number(0), 1);
  branch(!(largest <= number(negligible)), [&] {
    // In this unit no square overflows, and no digit is lost to underflow.
    const Reg unit = at_least(largest, abs(x.get(first)));
    const Reg head = x.get(first) / unit;
    divide_tail(x, unit, first + 1);
    const Reg result = -signed_like(sqrt(fma(head, head, dot_tails(x, x, first + 1))), head);
    divide_tail(x, head - result, first + 1);
    x.set(first, result * unit);
    tau.set((result - head) / result);
  });
  return tau.get();
}

void RoutineBuilder::expand_reflector(const Array& v, const Array& x, const Sym& first) {
  fill(v, 0);
  for_tail(v, first + 1, [&](const Span& i) { v.set(i, x.get(i)); });
  v.set(first, number(1));
}

double epsilon_of(DType dtype) { return dtype == DType::Float64 ? DBL_EPSILON : FLT_EPSILON; }

double negligible_in(DType dtype) { return dtype == DType::Float64 ? 1e-100 : 1e-17; }

}  // namespace wootz::routines
