// A task is one line along the axis, scanned one element at a time.
#include "kernel/vector_math.h"
#include "schedule/cpu/templates.h"
#include "schedule/lines.h"

namespace wootz {

KernelCode scan_kernel(const Nest& nest, const CpuTarget& target) {
  const auto& scan = std::get<prim::Scan>(nest.anchor->primitive);
  const Lines lines(nest, scan.axis);
  // PyTorch accumulates float32 in float64.
  const DType wide = lines.dtype() == DType::Float32 ? DType::Float64 : lines.dtype();
  KernelBuilder b(target);
  b.for_each_task(lines.count(), 4 + lines.length() * 4, [&](const Sym& line) {
    const Local running = b.local(b.constant(wide, identity(scan.op, wide)), 1);
    b.loop(lines.length(), [&](const Sym& i) {
      running.set(
          compute(combiner(scan.op), {running.get(), b.convert(lines.load(b, line, i), wide)}));
      lines.finish(line, i, b.convert(running.get(), lines.dtype()));
    });
  });
  return b.finish();
}

}  // namespace wootz
