// A task is one line along the axis.
#include <bit>

#include "schedule/cpu/templates.h"
#include "schedule/lines.h"

namespace wootz {

KernelCode argsort_kernel(const Nest& nest, const CpuTarget& target) {
  const auto& sort = std::get<prim::ArgSort>(nest.anchor->primitive);
  const Lines lines(nest, sort.axis);
  const Sym& length = lines.length();
  KernelBuilder b(target);
  // A merge sort from the bottom up, back and forth between two halves of these.
  const Memory keys = b.scratch(lines.dtype(), 2 * length);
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
      const Reg right_first = sorts_before(y, x, sort.descending);
      const Reg take_right =
          b.condition(less_equal(middle, i)) | (b.condition(less(j, end)) & right_first);
      const Sym taken = b.bind(select(take_right, b.index(j), b.index(i)), length);
      const Sym to = length - from + first + done;
      b.store(keys, to, select(take_right, y, x));
      b.store(positions, to, b.load(positions, from + taken));
      left.set(select(take_right, b.index(i), b.index(i + 1)));
    });
  };

  b.for_each_task(lines.count(), 4 + length * 60, [&](const Sym& line) {
    b.loop(length, [&](const Sym& i) {
      b.store(keys, i, lines.load(b, line, i));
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
    b.loop(length, [&](const Sym& i) { lines.finish(line, i, b.load(positions, from + i)); });
  });
  return b.finish();
}

}  // namespace wootz
