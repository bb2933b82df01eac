// Scans and sorts. A task is one line along the axis, handled one element at a time.
#include <bit>

#include "loops/expr_emitter.h"
#include "loops/vector_math.h"
#include "templates/register_tile.h"
#include "templates/templates.h"

namespace wootz {
namespace {

/// Gives the position of each element of a line.
using Line = std::function<Index(const Sym&)>;

void for_each_line(KernelBuilder& b, Shape shape, int axis, int64_t cycles_each,
                   const std::function<void(const Line&)>& body) {
  const Sym length = std::exchange(shape[axis], 1);
  b.for_each_task(element_count(shape), 4 + length * cycles_each, [&](const Sym& task) {
    const Index start = delinearize(task, shape);
    body([&](const Sym& i) {
      Index position = start;
      position[axis] = i;
      return position;
    });
  });
}

/// A strict order in which NaN is the largest value.
Reg is_below(Reg a, Reg b) {
  return is_floating(a.dtype) ? (a < b) | (is_nan(b) & !is_nan(a)) : a < b;
}

}  // namespace

KernelCode scan_kernel(const Nest& nest, const Target& target) {
  const auto& scan = std::get<prim::Scan>(nest.anchor->primitive);
  const AnchorOperand& input = nest.anchor->operands[0];
  // PyTorch accumulates float32 in float64.
  const DType wide = input.dtype == DType::Float32 ? DType::Float64 : input.dtype;
  KernelBuilder b(target);
  for_each_line(b, input.shape, scan.axis, 4, [&](const Line& line) {
    const Local running = b.local(b.constant(wide, identity(scan.op, wide)), 1);
    b.loop(input.shape[scan.axis], [&](const Sym& i) {
      const Reg element = b.convert(b.load(memory_of(input), input.offset_at(line(i))), wide);
      running.set(compute(combiner(scan.op), {running.get(), element}));
      emit_epilogue(nest, line(i), {}, b.convert(running.get(), input.dtype));
    });
  });
  return b.finish();
}

KernelCode argsort_kernel(const Nest& nest, const Target& target) {
  const auto& sort = std::get<prim::ArgSort>(nest.anchor->primitive);
  const AnchorOperand& input = nest.anchor->operands[0];
  const Sym& length = input.shape[sort.axis];
  KernelBuilder b(target);
  // A merge sort from the bottom up, back and forth between two halves of these.
  const Memory keys = b.scratch(input.dtype, 2 * length);
  const Memory positions = b.scratch(DType::Int64, 2 * length);

  const auto merge = [&](const Sym& from, const Sym& first, const Sym& run) {
    const Sym middle = b.let(min(first + run, length), length + 1);
    const Sym end = b.let(min(middle + run, length), length + 1);
    const Local left = b.local(b.index(first), 1);
    b.loop(end - first, [&](const Sym& done) {
      const Sym i = b.bind(left.get(), length + 1);
      const Sym j = middle + done - (i - first);
      const Reg x = b.load(keys, from + min(i, length - 1));
      const Reg y = b.load(keys, from + min(j, length - 1));
      const Reg right_first = sort.descending ? is_below(x, y) : is_below(y, x);
      const Reg take_right =
          b.condition(less_equal(middle, i)) | (b.condition(less(j, end)) & right_first);
      const Sym taken = b.bind(select(take_right, b.index(j), b.index(i)), length);
      const Sym to = length - from + first + done;
      b.store(keys, to, select(take_right, y, x));
      b.store(positions, to, b.load(positions, from + taken));
      left.set(select(take_right, b.index(i), b.index(i + 1)));
    });
  };

  for_each_line(b, input.shape, sort.axis, 60, [&](const Line& line) {
    b.loop(length, [&](const Sym& i) {
      b.store(keys, i, b.load(memory_of(input), input.offset_at(line(i))));
      b.store(positions, i, b.index(i));
    });
    const Local run = b.local(b.index(1), 1);
    const Local sorted = b.local(b.index(0), 1);  // the offset of the half that holds the runs
    b.loop(std::bit_width(static_cast<uint64_t>(length.bounds().max)), [&](const Sym& /*level*/) {
      const Sym size = b.bind(run.get(), INT64_MAX);
      b.branch(less(size, length), [&] {
        const Sym from = b.bind(sorted.get(), length + 1);
        b.loop(ceil_div(length, 2 * size),
               [&](const Sym& pair) { merge(from, b.let(pair * size * 2, length), size); });
        run.set(b.index(2 * size));
        sorted.set(b.index(length - from));
      });
    });
    const Sym from = b.bind(sorted.get(), length + 1);
    b.loop(length,
           [&](const Sym& i) { emit_epilogue(nest, line(i), {}, b.load(positions, from + i)); });
  });
  return b.finish();
}

}  // namespace wootz
