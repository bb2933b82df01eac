// Each running sum is kept in units of the exponential of the largest element so far. Only a
// maximum and a multiply-add then go from one element to the next, and the rest is in vectors.
#include "kernel/math/float_parts.h"
#include "kernel/vector_math.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {

void running_log_sum(RoutineBuilder& r) {
  constexpr int64_t kBlock = 256;
  constexpr DType kWide = DType::Float64;
  const Sym length = r.size(0, 0);
  const Memory peaks = r.scratch(kWide, kBlock + 1);  // each before its element, and one after
  const Memory decays = r.scratch(kWide, kBlock);
  const Memory sums = r.scratch(kWide, kBlock);
  r.for_each_item(20 + 16 * length, [&] {
    const Local peak = r.local(r.constant(kWide, -math::kInfinity), 1);
    const Local sum = r.local(r.constant(kWide, 0), 1);
    r.loop(ceil_div(length, kBlock), [&](const Sym& block) {
      const Sym count = min(length - block * kBlock, kBlock);
      const auto element = [&](const Sym& i, const Lanes& lanes) {
        return r.convert(r.read(0, {block * kBlock + i}, lanes), kWide);
      };
      r.store(peaks, 0, peak.get());
      r.loop(count, [&](const Sym& i) {
        peak.set(at_least(peak.get(), element(i, {})));
        r.store(peaks, i + 1, peak.get());
      });
      r.vector_loop(count, r.width_for(length), [&](const Sym& i, const Lanes& lanes) {
        const Reg x = element(i, lanes);
        const Reg earlier = r.load(peaks, i, lanes);
        const Reg one = x.like(1);
        // Equal infinities have no difference.
        const Reg ratio =
            select(equal(x, earlier), one, compute(ScalarOp::Exp, {-abs(x - earlier)}));
        r.store(decays, i, select(x > earlier, ratio, one), lanes);
        r.store(sums, i, select(x > earlier, one, ratio), lanes);
      });
      r.loop(count, [&](const Sym& i) {
        sum.set(fma(sum.get(), r.load(decays, i), r.load(sums, i)));
        r.store(sums, i, sum.get());
      });
      r.vector_loop(count, r.width_for(length), [&](const Sym& i, const Lanes& lanes) {
        const Reg total =
            r.load(peaks, i + 1, lanes) + compute(ScalarOp::Log, {r.load(sums, i, lanes)});
        r.write({block * kBlock + i}, r.convert(total, r.dtype()), lanes);
      });
    });
  });
}

}  // namespace wootz::routines
