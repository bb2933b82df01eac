// A scan cuts each line into parts, one for each group, and those into segments, one for each
// thread. A thread folds the totals of all that come before its segment, and goes on from there.
#include <algorithm>

#include "kernel/vector_math.h"
#include "schedule/gpu/templates.h"
#include "schedule/lines.h"

namespace wootz {
namespace {

constexpr int64_t kSegment = 16;
/// A line no longer than this is one segment.
constexpr int64_t kShortLine = 64;
constexpr int64_t kMostTotals = 256;

class Scan {
 public:
  Scan(const Nest& nest, const GpuTarget& target)
      : op_(std::get<prim::Scan>(nest.anchor.value().primitive).op),
        lines_(nest, std::get<prim::Scan>(nest.anchor.value().primitive).axis),
        target_(target) {
    const int64_t segments = lines_.length().hint() / kSegment;
    threads_ = static_cast<int>(
        std::clamp<int64_t>(segments, 1, std::min<int64_t>(kMostTotals, target.max_group_size)));
    const int64_t spare_groups =
        int64_t{4} * target.compute_units / std::max<int64_t>(lines_.count().hint(), 1);
    parts_ = std::clamp<int64_t>(std::min(segments / threads_, spare_groups), 1, kMostTotals);
  }

  std::vector<KernelCode> run() const {
    // A segment's own product could overflow where the running one does not.
    const bool must_be_in_order = op_ == ReduceOp::Product && is_floating(lines_.dtype());
    if (must_be_in_order || lines_.length().hint() <= kShortLine) return {whole_lines()};
    if (parts_ == 1) return {segments(true)};
    return {segments(false), segments(true)};
  }

 private:
  Local start(KernelBuilder& b) const {
    return b.local(b.constant(lines_.dtype(), identity(op_, lines_.dtype())), 1);
  }
  void add(const Local& running, Reg x) const {
    running.set(compute(combiner(op_), {running.get(), x}));
  }

  void scan(KernelBuilder& b, const Local& running, const Sym& line, const Sym& first,
            const Sym& count, bool finishes) const {
    b.loop(count, [&](const Sym& step) {
      const Sym i = b.let(first + step, lines_.length());
      add(running, lines_.load(b, line, i));
      if (finishes) lines_.finish(line, i, running.get());
    });
  }

  KernelCode whole_lines() const {
    KernelBuilder b(target_);
    b.for_each_thread(lines_.count(),
                      [&](const Sym& line) { scan(b, start(b), line, 0, lines_.length(), true); });
    return b.finish();
  }

  /// Unless it `finishes`, it only leaves each part's total in the scratch.
  KernelCode segments(bool finishes) const {
    KernelBuilder b(target_);
    const Sym groups = lines_.count() * parts_;
    const Memory part_totals = b.scratch(lines_.dtype(), parts_ > 1 ? groups : 0);
    const Memory segment_totals = b.group_memory(lines_.dtype(), threads_);
    b.for_each_group(groups, threads_, [&](const Sym& group, const Sym& thread) {
      const Sym line = b.let(floor_div(group, parts_), lines_.count());
      const Sym part = mod(group, parts_);
      const Sym length = ceil_div(lines_.length(), parts_ * threads_);
      const Sym first = (part * threads_ + thread) * length;
      const Sym count = min(length, lines_.length() - first);
      const Local own = start(b);
      scan(b, own, line, first, count, false);
      b.store(segment_totals, thread, own.get());
      b.barrier();

      const Local running = start(b);
      const auto add_totals = [&](const Memory& totals, const Sym& from, const Sym& how_many) {
        b.loop(how_many, [&](const Sym& i) { add(running, b.load(totals, from + i)); });
      };
      if (finishes) {
        add_totals(part_totals, line * parts_, part);
        add_totals(segment_totals, 0, thread);
        return scan(b, running, line, first, count, true);
      }
      b.branch(equal(thread, 0), [&] {
        add_totals(segment_totals, 0, threads_);
        b.store(part_totals, group, running.get());
      });
    });
    return b.finish();
  }

  ReduceOp op_;
  Lines lines_;
  const GpuTarget& target_;
  int threads_ = 1;
  int64_t parts_ = 1;
};

}  // namespace

std::vector<KernelCode> gpu_scan_kernels(const Nest& nest, const GpuTarget& target) {
  return Scan(nest, target).run();
}

}  // namespace wootz
