// A sort with a thread for each element, which finds its place by counting those before it: first
// within a short run, and then in each of several sorted runs, by bisection, to merge those.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "schedule/gpu/templates.h"
#include "schedule/lines.h"

namespace wootz {
namespace {

constexpr int64_t kFirstRun = 256;
constexpr int64_t kMergedAtOnce = 16;
/// The last kernel merges however many runs there are, which is slow if they are very many. So a
/// length that varies is taken to reach this, if it may.
constexpr int64_t kLikelyLongest = 1 << 16;

/// The strict order of a sort, in which NaN is the largest value.
Reg sorts_before(Reg a, Reg b, bool descending) {
  if (descending) std::swap(a, b);
  return is_floating(a.dtype) ? (a < b) | (is_nan(b) & !is_nan(a)) : a < b;
}

class Sort {
 public:
  Sort(const Nest& nest, const GpuTarget& target)
      : sort_(std::get<prim::ArgSort>(nest.anchor.value().primitive)),
        lines_(nest, sort_.axis),
        length_(lines_.length()),
        target_(target) {}

  std::vector<KernelCode> run() const {
    const int64_t longest =
        std::max(length_.hint(), std::min(length_.bounds().max, kLikelyLongest));
    std::vector<KernelCode> kernels{first_runs(longest <= kFirstRun)};
    for (int64_t run = kFirstRun; run < longest; run *= kMergedAtOnce) {
      kernels.push_back(merge(run, kernels.size(), run * kMergedAtOnce >= longest));
    }
    return kernels;
  }

 private:
  struct Runs {
    Memory keys;
    Memory positions;
  };

  /// What kernel number `stage` writes. The kernels take turns at two halves of the scratch.
  std::array<Runs, 2> runs_of(KernelBuilder& b, size_t stage) const {
    std::array<Runs, 2> halves;
    for (Runs& half : halves) {
      half.keys = b.scratch(lines_.dtype(), lines_.count() * length_);
      half.positions = b.scratch(DType::Int64, lines_.count() * length_);
    }
    return {halves.at(stage % 2), halves.at(1 - stage % 2)};
  }

  void for_each_element(KernelBuilder& b, const std::function<void(Sym, Sym)>& body) const {
    b.for_each_thread(lines_.count() * length_, [&](const Sym& thread) {
      const Index position = b.let_position(thread, {lines_.count(), length_});
      body(position[0], position[1]);
    });
  }

  /// Of equal keys, the one that lies first stays first.
  Reg precedes(Reg other, const Sym& lies_first, Reg key) const {
    const Reg is_tie_won =
        key.builder->condition(lies_first) & !sorts_before(key, other, sort_.descending);
    return sorts_before(other, key, sort_.descending) | is_tie_won;
  }

  void put(KernelBuilder& b, const Runs* runs, const Sym& line, Reg rank, Reg key,
           Reg position) const {
    const Sym place = b.bind(rank, length_);
    if (runs == nullptr) {
      return b.branch(less(place, lines_.kept()), [&] { lines_.finish(line, place, position); });
    }
    b.store(runs->keys, line * length_ + place, key);
    b.store(runs->positions, line * length_ + place, position);
  }

  KernelCode first_runs(bool is_last) const {
    KernelBuilder b(target_);
    const Runs written = is_last ? Runs() : runs_of(b, 0)[0];
    for_each_element(b, [&](const Sym& line, const Sym& i) {
      const Sym first = b.let(floor_div(i, kFirstRun) * kFirstRun, length_);
      const Reg key = lines_.load(b, line, i);
      const Local before = b.local(b.constant(DType::Int32, 0), 1);
      b.loop(min(kFirstRun, length_ - first), [&](const Sym& step) {
        const Sym j = b.let(first + step, length_);
        before.set(before.get() +
                   b.convert(precedes(lines_.load(b, line, j), less(j, i), key), DType::Int32));
      });
      put(b, is_last ? nullptr : &written, line,
          b.index(first) + b.convert(before.get(), DType::Int64), key, b.index(i));
    });
    return b.finish();
  }

  KernelCode merge(int64_t run, size_t stage, bool is_last) const {
    KernelBuilder b(target_);
    const std::array<Runs, 2> halves = runs_of(b, stage);
    const Runs& read = halves[1];
    for_each_element(b, [&](const Sym& line, const Sym& i) {
      const int64_t merged = run * kMergedAtOnce;
      const Sym first = is_last ? 0 : b.let(floor_div(i, merged) * merged, length_);
      const Sym end = is_last ? length_ : b.let(min(first + merged, length_), length_ + 1);
      const Reg key = b.load(read.keys, line * length_ + i);
      const Local rank = b.local(b.index(first), 1);
      b.loop(ceil_div(end - first, run), [&](const Sym& other) {
        const Sym start = b.let(first + other * run, length_);
        const Local found = b.local(b.index(start), 1);
        const Local stride = b.local(b.index(run), 1);
        const Reg stop = b.index(min(start + run, end));
        b.loop(std::bit_width(static_cast<uint64_t>(run)), [&](const Sym& /*halving*/) {
          const Reg next = found.get() + stride.get();
          b.branch(next <= stop, [&] {
            const Sym j = b.bind(next - next.like(1), length_);
            const Reg passes = precedes(b.load(read.keys, line * length_ + j), less(j, i), key);
            found.set(select(passes, next, found.get()));
          });
          stride.set(stride.get() >> 1);
        });
        rank.set(rank.get() + found.get() - b.index(start));
      });
      put(b, is_last ? nullptr : halves.data(), line, rank.get(), key,
          b.load(read.positions, line * length_ + i));
    });
    return b.finish();
  }

  const prim::ArgSort& sort_;
  Lines lines_;
  Sym length_;
  const GpuTarget& target_;
};

}  // namespace

std::vector<KernelCode> gpu_argsort_kernels(const Nest& nest, const GpuTarget& target) {
  return Sort(nest, target).run();
}

}  // namespace wootz
