// The routines that choose which elements stay.
#include "graph/routines.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {

// Every position is stored, and the count moves past those that stay, so no branch depends on one
// element. Runs without any are skipped.
void compact(RoutineBuilder& r) {
  const Sym length = r.size(0, 0);
  const Sym total = r.result_size(0);
  const Memory kept = r.scratch(DType::Int64, min(length, kCompactedBlock) + 1);
  r.for_each_part(r.size(1, 0), kCompactedBlock, [&](const Sym& block) {
    const Sym first = block * kCompactedBlock;
    const Local count = r.counter(0);
    r.vector_loop(min(length - first, kCompactedBlock), r.lanes_for(DType::Int32),
                  [&](const Sym& i, const Lanes& lanes) {
                    r.branch(r.any_lane(r.read(0, {first + i}, lanes)), [&] {
                      const auto note = [&](const Sym& lane) {
                        const Sym place = first + i - lanes.number() + lane;
                        r.store(kept, r.value_of(count, kCompactedBlock + 1), r.index(place));
                        count.set(count.get() + r.convert(r.read(0, {place}), DType::Int64));
                      };
                      if (!lanes.is_full()) return r.loop(lanes.active, note);
                      for (int lane = 0; lane < lanes.width; ++lane) note(lane);
                    });
                  });
    const Sym start = r.bind_clamped(r.read(1, {block}), total + 1);
    r.vector_loop(min(r.value_of(count, kCompactedBlock + 1), total - start),
                  r.lanes_for(DType::Int64), [&](const Sym& i, const Lanes& lanes) {
                    r.write({start + i}, r.load(kept, i, lanes), lanes);
                  });
  });
}

// Each box is compared with those that were kept before it, until one overlaps it.
void suppress_overlaps(RoutineBuilder& r) {
  constexpr int kArea = 4;
  const Sym n = r.size(0, 1);
  const Lanes lanes = Lanes::all(r.lanes_for(r.dtype()));
  const Sym room = ceil_div(n, lanes.width) * lanes.width;
  const Memory kept = r.scratch(r.dtype(), (kArea + 1) * room);
  r.for_each_item(20 + n * floor_div(n, 8), [&] {
    const Local count = r.counter(0);
    r.loop(n, [&](const Sym& i) {
      std::vector<Reg> box;
      for (int part = 0; part < kArea; ++part) box.push_back(r.read(0, {part, i}));
      box.push_back((box[2] - box[0]) * (box[3] - box[1]));
      const Sym others = r.value_of(count, n);
      const Local first = r.counter(0);
      const Local stays = r.local(r.constant(DType::Bool, true), 1);
      r.loop_while(
          ceil_div(others, lanes.width), [&] { return stays.get(); },
          [&] {
            const Sym from = r.value_of(first, n);
            const auto other = [&](int part) {
              return r.load(kept, part * room + from + lanes.number(), lanes);
            };
            const auto shared = [&](int axis) {
              const Reg length =
                  at_most(other(axis + 2), box[axis + 2]) - at_least(other(axis), box[axis]);
              return at_least(r.number(0), length);
            };
            const Reg both = shared(0) * shared(1);
            const Reg overlaps = both / (other(kArea) + box[kArea] - both) > r.read(1, {});
            stays.set(!r.any_lane(overlaps & r.active_mask({lanes.width, others - from})));
            r.advance(first, lanes.width);
          });
      for (int part = 0; part <= kArea; ++part) r.store(kept, part * room + others, box[part]);
      count.set(count.get() + r.convert(stays.get(), DType::Int64));
      r.write({i}, stays.get());
    });
  });
}

}  // namespace wootz::routines
