// Vectors go across the lines if those are neighbours. Otherwise a task is one line.
#include "kernel/vector_math.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

class Scanner {
 public:
  Scanner(const Nest& nest, const CpuTarget& target)
      : nest_(nest),
        scan_(std::get<prim::Scan>(nest.anchor->primitive)),
        input_(nest.anchor->operands[0]),
        length_(input_.shape[scan_.axis]),
        // PyTorch accumulates float32 in float64.
        wide_(input_.dtype == DType::Float32 ? DType::Float64 : input_.dtype),
        b_(target) {}

  KernelCode run() {
    Shape tasks = input_.shape;
    tasks[scan_.axis] = 1;
    int across = static_cast<int>(tasks.size()) - 1;
    while (across >= 0 && (tasks[across].hint() < 4 || stride_of(input_.offset, across) != Sym(1)))
      --across;
    const int width = across < 0 ? 1 : 2 * b_.target().lanes();
    if (across >= 0) tasks[across] = ceil_div(tasks[across], width);
    b_.for_each_task(element_count(tasks), 4 + length_ * 4, [&](const Sym& task) {
      Index position = b_.let_position(task, tasks);
      if (across < 0) return scan_along(position);
      const Sym first = position[across] * width;
      const Sym rest = input_.shape[across] - first;
      const Lanes lanes{
          width, divide_exactly(rest, width) ? Sym(width) : b_.let(min(rest, width), width + 1)};
      position[across] = first + lanes.number();
      scan_in_turn(position, lanes);
    });
    return b_.finish();
  }

 private:
  Reg neutral() { return b_.constant(wide_, identity(scan_.op, wide_)); }
  Reg combine(Reg earlier, Reg later) const {
    return compute(combiner(scan_.op), {earlier, later});
  }
  Reg read(const Index& position, const Lanes& lanes) {
    return b_.convert(b_.load(memory_of(input_), input_.offset_at(position), lanes), wide_);
  }
  void write(const Index& position, const Lanes& lanes, Reg value) {
    emit_epilogue(nest_, position, lanes, b_.convert(value, input_.dtype));
  }

  void scan_in_turn(Index position, const Lanes& lanes) {
    const Local running = b_.local(neutral(), lanes.width);
    b_.loop(length_, [&](const Sym& i) {
      position[scan_.axis] = i;
      running.set(combine(running.get(), read(position, lanes)));
      write(position, lanes, running.get());
    });
  }

  /// In a vector, each lane takes in the one before it, then the one two before, and so on.
  void scan_along(Index position) {
    // A sum of float64 in another order might fall where no element is negative, and a product
    // might overflow.
    const bool needs_order = is_floating(input_.dtype) &&
                             (scan_.op == ReduceOp::Product ||
                              (scan_.op == ReduceOp::Sum && input_.dtype == DType::Float64));
    const int width = b_.lanes_for(wide_);
    if (needs_order || length_.hint() < width) return scan_in_turn(position, {});
    const Local running = b_.local(neutral(), 1);
    b_.vector_loop(length_, width, [&](const Sym& i, const Lanes& lanes) {
      position[scan_.axis] = i;
      Reg x = b_.splat(read(position, lanes), width);
      for (int distance = 1; distance < width; distance *= 2) {
        std::vector<int> earlier(width);
        for (int lane = 0; lane < width; ++lane) earlier[lane] = width + lane - distance;
        x = combine(b_.shuffle({b_.splat(neutral(), width), x}, earlier), x);
      }
      write(position, lanes, combine(running.get(), x));
      running.set(combine(running.get(), b_.extract(x, width - 1)));
    });
  }

  const Nest& nest_;
  const prim::Scan& scan_;
  const AnchorOperand& input_;
  Sym length_;
  DType wide_;
  KernelBuilder b_;
};

}  // namespace

KernelCode scan_kernel(const Nest& nest, const CpuTarget& target) {
  return Scanner(nest, target).run();
}

}  // namespace wootz
