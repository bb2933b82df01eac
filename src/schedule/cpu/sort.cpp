// A task is one line along the axis. Its elements become integer keys in the order that is asked
// for. If only the first few are wanted, those are picked in one pass, and only they are sorted.
// Every step keeps equal keys in the order of their positions.
#include <utility>

#include "kernel/vector_math.h"
#include "schedule/cpu/templates.h"
#include "schedule/lines.h"

namespace wootz {
namespace {

/// Up to this many keys, comparing all pairs in vectors beats the passes of a radix sort.
constexpr int kMostCompared = 128;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kMostInCache = 1 << 16;
/// Candidates are gathered from this many elements at a time.
constexpr int kBlock = 64;
/// They are thinned out once there are this many more than twice those wanted.
constexpr int kSpareCandidates = 32;

DType key_dtype(DType dtype) {
  return size_in_bits(dtype) == 64 || dtype == DType::UInt32 ? DType::Int64 : DType::Int32;
}

class Sort {
 public:
  Sort(const Nest& nest, const CpuTarget& target)
      : sort_(std::get<prim::ArgSort>(nest.anchor->primitive)),
        lines_(nest, sort_.axis),
        length_(lines_.length()),
        kept_(lines_.kept()),
        room_(min(length_, 2 * kept_ + kSpareCandidates + kBlock) + 1),
        b_(target),
        width_(b_.lanes_for(key_dtype(lines_.dtype()))),
        // A sort goes back and forth between two halves of these.
        keys_(b_.scratch(key_dtype(lines_.dtype()), halves() * room_)),
        positions_(b_.scratch(counter_for(length_), halves() * room_)),
        small_(b_.scratch(DType::Int64, kDigits)),
        bucket_ends_(b_.scratch(DType::Int64, kDigits)),
        vector_(b_.scratch(keys_.dtype, width_)) {}

  KernelCode run() {
    b_.for_each_task(lines_.count(), 40 + 2 * length_ + 40 * kept_, [&](const Sym& line) {
      b_.branch(less(0, kept_), [&] {
        kept_ == length_ && !sort_.orders_only_last ? load_all(line) : pick(line);
        if (sort_.orders_only_last) return finish(line, 0, {0, kept_});
        b_.branch(
            less_equal(kept_, kMostCompared),
            [&] {
              sort_by_comparing();
              finish(line, room_, {0, kept_});
            },
            [&] { sort_in_buckets(line); });
      });
    });
    return b_.finish();
  }

 private:
  /// A part of either half.
  struct Run {
    Sym first;
    Sym count;
  };

  void finish(const Sym& line, const Sym& half, const Run& run) {
    b_.loop(run.count, [&](const Sym& i) {
      lines_.finish(line, run.first + i,
                    b_.convert(b_.load(positions_, half + run.first + i), DType::Int64));
    });
  }

  int halves() const { return sort_.orders_only_last ? 1 : 2; }
  int key_bits() const { return size_in_bits(keys_.dtype); }
  Reg highest_key() {
    return b_.constant(keys_.dtype, key_bits() == 64 ? INT64_MAX : int64_t{INT32_MAX});
  }
  Reg lowest_key() { return highest_key() ^ highest_key().like(-1); }
  Reg number(Reg condition) { return b_.convert(condition, DType::Int64); }

  Reg key_at(const Sym& line, const Sym& i, const Lanes& lanes) {
    const Reg x = lines_.load(b_, line, i, lanes);
    Reg key;
    if (is_floating(x.dtype)) {
      const Reg bits = b_.bitcast(x, keys_.dtype);
      const Reg size = bits & highest_key();
      key =
          select(is_nan(x), highest_key(), select(bits < bits.like(0), bits.like(0) - size, size));
    } else if (x.dtype == DType::UInt64) {
      key = b_.bitcast(x, keys_.dtype) ^ lowest_key();
    } else {
      key = b_.convert(x, keys_.dtype);
    }
    return sort_.descending ? key ^ key.like(-1) : key;
  }

  void put(const Sym& place, Reg key, Reg position, const Lanes& lanes = {}) {
    b_.store(keys_, place, key, lanes);
    b_.store(positions_, place, b_.convert(position, positions_.dtype), lanes);
  }

  void load_all(const Sym& line) {
    b_.vector_loop(length_, width_, [&](const Sym& i, const Lanes& lanes) {
      put(i, key_at(line, i, lanes), b_.index(i), lanes);
    });
  }

  /// The least and the greatest of `count` keys.
  std::pair<Reg, Reg> range_of(const Sym& count, const Sym& start = 0) {
    const Reg first = b_.load(keys_, start);
    const Local low = b_.local(first, width_);
    const Local high = b_.local(first, width_);
    b_.vector_loop(count, width_, [&](const Sym& i, const Lanes& lanes) {
      const Reg key = select(b_.active_mask(lanes), b_.load(keys_, start + i, lanes), first);
      low.set(compute(ScalarOp::Min, {low.get(), key}));
      high.set(compute(ScalarOp::Max, {high.get(), key}));
    });
    return {reduce_lanes(ScalarOp::Min, low.get()), reduce_lanes(ScalarOp::Max, high.get())};
  }

  Reg count_up_to(Reg bound, const Sym& count) {
    const Local sum = b_.local(bound.like(0), width_);
    b_.vector_loop(count, width_, [&](const Sym& i, const Lanes& lanes) {
      const Reg counts = b_.active_mask(lanes) & (b_.load(keys_, i, lanes) <= bound);
      sum.set(sum.get() + b_.convert(counts, bound.dtype));
    });
    return reduce_lanes(ScalarOp::Add, b_.convert(sum.get(), DType::Int64));
  }

  /// Keeps the wanted number of the `count` candidates, and gives a key that none of those exceeds.
  /// Halving the range of the keys finds it without a branch that depends on any one of them.
  Reg thin_out(const Sym& count) {
    const auto [least, greatest] = range_of(count);
    const Local low = b_.local(least, 1);
    const Local high = b_.local(greatest, 1);
    const Local below = b_.local(b_.index(0), 1);
    const Reg wanted = b_.index(kept_);
    b_.loop(key_bits(), [&](const Sym& /*halving*/) {
      b_.branch(low.get() < high.get(), [&] {
        const Reg middle = (low.get() & high.get()) + ((low.get() ^ high.get()) >> 1);
        const Reg found = count_up_to(middle, count);
        const Reg too_few = found < wanted;
        below.set(select(too_few, found, below.get()));
        high.set(select(too_few, high.get(), middle));
        low.set(select(too_few, middle + middle.like(1),
                       select(equal(found, wanted), middle, low.get())));
      });
    });
    const Reg bound = high.get();
    const Local ties_left = b_.local(wanted - below.get(), 1);
    const Local done = b_.local(b_.index(0), 1);
    b_.loop(count, [&](const Sym& i) {
      const Reg key = b_.load(keys_, i);
      const Reg is_tie = equal(key, bound);
      const Reg stays = (key < bound) | (is_tie & (ties_left.get() > wanted.like(0)));
      put(b_.bind(done.get(), room_), key, b_.load(positions_, i));
      done.set(done.get() + number(stays));
      ties_left.set(ties_left.get() - number(is_tie));
    });
    return bound;
  }

  /// A key that enough others do not exceed, and few more: the elements are dealt into twice as
  /// many piles as are wanted, and the least of each pile competes.
  Reg first_bound(const Sym& line) {
    constexpr int kLowestPile = 4;
    constexpr int kHighestPile = 256;
    const Lanes all = Lanes::all(width_);
    const Sym vectors = ceil_div(2 * kept_, width_);
    const Sym height =
        b_.let(min(floor_div(length_, max(vectors, 1) * width_), kHighestPile), kHighestPile + 1);
    const Local bound = b_.local(highest_key(), 1);
    b_.branch(less_equal(kLowestPile, height), [&] {
      b_.loop(vectors, [&](const Sym& pile) {
        const Local least = b_.local(highest_key(), width_);
        b_.loop(height, [&](const Sym& i) {
          const Reg keys = key_at(line, (pile * height + i) * width_ + all.number(), all);
          least.set(compute(ScalarOp::Min, {least.get(), keys}));
        });
        put(pile * width_ + all.number(), least.get(), b_.index(0), all);
      });
      bound.set(thin_out(vectors * width_));
    });
    return bound.get();
  }

  void pick(const Sym& line) {
    const Local bound = b_.local(first_bound(line), 1);
    const Local held = b_.local(b_.index(0), 1);
    const Sym blocks = ceil_div(length_, kBlock);
    b_.loop(blocks, [&](const Sym& block) {
      const Sym first = block * kBlock;
      b_.vector_loop(min(kBlock, length_ - first), width_, [&](const Sym& i, const Lanes& lanes) {
        const Reg keys = key_at(line, first + i, lanes);
        b_.branch(b_.any_lane(keys <= bound.get()), [&] {
          const Lanes all = Lanes::all(width_);
          b_.store(vector_, all.number(), keys, all);
          b_.loop(lanes.active, [&](const Sym& lane) {
            const Reg key = b_.load(vector_, lane);
            put(b_.bind(held.get(), room_), key, b_.index(first + i - lanes.number() + lane));
            held.set(held.get() + number(key <= bound.get()));
          });
        });
      });
      const Sym count = b_.bind(held.get(), room_);
      const Reg is_crowded = b_.condition(less_equal(2 * kept_ + kSpareCandidates, count));
      b_.branch(is_crowded | b_.condition(equal(block + 1, blocks)), [&] {
        // A later element must be better than the worst that is kept.
        const Reg worst = thin_out(count);
        bound.set(worst - b_.convert(worst > lowest_key(), worst.dtype));
        held.set(b_.index(kept_));
      });
    });
    if (sort_.orders_only_last) move_greatest_last();
  }

  void move_greatest_last() {
    const Reg greatest = range_of(kept_).second;
    const Local place = b_.local(b_.index(0), 1);
    b_.loop(kept_, [&](const Sym& i) {
      place.set(select(equal(b_.load(keys_, i), greatest), b_.index(i), place.get()));
    });
    const Sym from = b_.bind(place.get(), room_);
    const Reg position = b_.load(positions_, from);
    b_.store(positions_, from, b_.load(positions_, kept_ - 1));
    b_.store(positions_, kept_ - 1, position);
  }

  void sort_by_comparing() {
    const auto as_key = [&](const Sym& i) { return b_.convert(b_.index(i), keys_.dtype); };
    b_.vector_loop(kept_, width_, [&](const Sym& i, const Lanes& lanes) {
      const Reg key = b_.load(keys_, i, lanes);
      const Reg own = as_key(i);
      const Local before = b_.local(key.like(0), lanes.width);
      b_.loop(kept_, [&](const Sym& j) {
        const Reg other = b_.load(keys_, j);
        const Reg precedes = (other < key) | (equal(other, key) & (as_key(j) < own));
        before.set(before.get() + b_.convert(precedes, key.dtype));
      });
      b_.store(small_, i, b_.convert(before.get(), DType::Int64), lanes);
    });
    b_.loop(kept_, [&](const Sym& i) {
      b_.store(positions_, room_ + b_.bind(b_.load(small_, i), room_), b_.load(positions_, i));
    });
  }

  /// Moves the run to the other half, in the order of one digit of each key's distance from
  /// `least`. Leaves in `ends` where each digit's keys end.
  void distribute(const Sym& half, const Run& run, Reg least, Reg shift, const Memory& ends) {
    const auto take_next = [&](Reg key) {
      const Reg digit =
          b_.apply(ScalarOp::ShiftRight, {key - least, shift}) & key.like(kDigits - 1);
      const Sym place = b_.bind(b_.convert(digit, DType::Int64), kDigits);
      const Reg next = b_.load(ends, place);
      b_.store(ends, place, next + next.like(1));
      return next;
    };
    const Sym from = half + run.first;
    b_.loop(kDigits, [&](const Sym& digit) { b_.store(ends, digit, b_.index(0)); });
    b_.loop(run.count, [&](const Sym& i) { take_next(b_.load(keys_, from + i)); });
    const Local start = b_.local(b_.index(run.first), 1);
    b_.loop(kDigits, [&](const Sym& digit) {
      const Reg count = b_.load(ends, digit);
      b_.store(ends, digit, start.get());
      start.set(start.get() + count);
    });
    b_.loop(run.count, [&](const Sym& i) {
      const Reg key = b_.load(keys_, from + i);
      put(room_ - half + b_.bind(take_next(key), room_), key, b_.load(positions_, from + i));
    });
  }

  /// From the lowest digit up to the highest that any key has. Gives the half that holds the
  /// result.
  Sym sort_by_digits(const Sym& first_half, const Run& run) {
    const auto [least, greatest] = range_of(run.count, first_half + run.first);
    const Local half = b_.local(b_.index(first_half), 1);
    b_.loop(key_bits() / kDigitBits, [&, least = least, greatest = greatest](const Sym& pass) {
      const Reg shift = b_.convert(b_.index(pass * kDigitBits), keys_.dtype);
      b_.branch(!equal(b_.apply(ScalarOp::ShiftRight, {greatest - least, shift}), least.like(0)),
                [&] {
                  const Sym from = b_.bind(half.get(), room_ + 1);
                  distribute(from, run, least, shift, small_);
                  half.set(b_.index(room_ - from));
                });
    });
    return b_.bind(half.get(), room_ + 1);
  }

  /// Many keys are first parted by their highest digit, so that the other passes stay in the cache.
  void sort_in_buckets(const Sym& line) {
    const Sym is_long = less(kMostInCache, kept_);
    b_.store(bucket_ends_, 0, b_.index(kept_));
    b_.branch(is_long, [&] {
      const auto [least, greatest] = range_of(kept_);
      const Local shift = b_.local(least.like(0), 1);
      const Reg span = greatest - least;
      const auto is_too_wide = [&] {
        return !equal(b_.apply(ScalarOp::ShiftRight, {span >> kDigitBits, shift.get()}),
                      span.like(0));
      };
      b_.loop_while(key_bits() - kDigitBits, is_too_wide,
                    [&] { shift.set(shift.get() + span.like(1)); });
      distribute(0, {0, kept_}, least, shift.get(), bucket_ends_);
    });
    const Local done = b_.local(b_.index(0), 1);
    b_.loop(select(is_long, kDigits, 1), [&](const Sym& bucket) {
      const Reg end = b_.load(bucket_ends_, bucket);
      const Run run{b_.bind(done.get(), room_), b_.bind(end - done.get(), room_)};
      b_.branch(less(0, run.count),
                [&] { finish(line, sort_by_digits(is_long * room_, run), run); });
      done.set(end);
    });
  }

  const prim::ArgSort& sort_;
  Lines lines_;
  Sym length_;
  Sym kept_;
  Sym room_;
  KernelBuilder b_;
  int width_;
  Memory keys_;
  Memory positions_;
  /// A count for each digit, or a rank for each of a few keys.
  Memory small_;
  Memory bucket_ends_;
  Memory vector_;
};

}  // namespace

KernelCode argsort_kernel(const Nest& nest, const CpuTarget& target) {
  return Sort(nest, target).run();
}

}  // namespace wootz
