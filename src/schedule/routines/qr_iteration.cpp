// Implicit QR iteration on tridiagonal and bidiagonal matrices. The iteration itself is a chain of
// scalar steps, which every task repeats. Its rotations are logged, and a task applies them to its
// own columns of the vectors, one strip at a time.
#include <limits>

#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

/// The sweeps that the log holds, and the most that each value may take.
constexpr int kLoggedSweeps = 16;
constexpr int kMostSweeps = 60;

/// [cos sin; -sin cos] turns (f, g) into (length, 0).
struct Rotation {
  Reg cos;
  Reg sin;
  Reg length;
};

Rotation rotation_of(Reg f, Reg g) {
  const Reg length = sqrt(fma(f, f, g * g));
  const Reg is_tiny = length < f.like(negligible_in(f.dtype));
  return {select(is_tiny, f.like(1), f / length), select(is_tiny, f.like(0), g / length),
          select(is_tiny, f, length)};
}

class Iteration {
 public:
  /// There are `sides` sets of vectors, unless the result has no room for them.
  Iteration(RoutineBuilder& r, int sides, int task_columns)
      : r(r),
        n(r.size(0, 0)),
        scalar_(r.target().is_gpu() && !r.target().gpu().float64 ? r.dtype() : DType::Float64),
        d(r.new_vector(scalar_, n)),
        e(r.new_vector(scalar_, n + 1)),
        sides_(r.result_size(1) == 1 ? 0 : sides),
        lanes_(Lanes::all(r.lanes_for(r.dtype()))),
        strip_(r.vectors_for(n, 4) * lanes_.width),
        task_columns_(task_columns),
        room_(sides_ == 0 ? 0 : (kLoggedSweeps + 1) * n),
        rows_(r.new_matrix(DType::Int64, room_, 2)),
        turns_(r.new_matrix(r.dtype(), room_, 2)),
        vectors_(r.scratch(
            r.dtype(), sides_ == 0 ? 0 : ceil_div(min(n, task_columns), strip_) * n * strip_)) {}

  /// Runs `step` until `left`, which starts at the number of values, is 0.
  void run(const std::function<void(const Local& left)>& step) {
    const Sym parts = ceil_div(n, task_columns_);
    r.for_each_part(sides_ == 0 ? 1 : sides_ * parts, 100 + 100 * n * n, [&](const Sym& task) {
      side_ = r.let(floor_div(task, parts), sides_);
      first_column_ = r.let(mod(task, parts), parts) * task_columns_;
      r.loop(n, [&](const Sym& i) {
        d.set(i, r.read(0, {i}));
        e.set(i, r.read(1, {i}));
      });
      e.set(0, number(0));
      e.set(n, number(0));
      for_each_vector([&](const Sym& row, const Sym& column, const Sym& place) {
        r.store(vectors_, place, r.convert(r.condition(equal(row, column)), r.dtype()), lanes_);
      });
      const Local left = r.counter(n);
      const Local steps = r.counter(kMostSweeps * n);
      const auto goes_on = [&] { return (left.get() > r.index(0)) & (steps.get() > r.index(0)); };
      r.loop_while(kMostSweeps * n, goes_on, [&] {
        logged_ = r.counter(0);
        r.loop_while(
            kMostSweeps * n,
            [&] { return goes_on() & (logged_.get() <= r.index(kLoggedSweeps * n)); },
            [&] {
              step(left);
              r.advance(steps, -1);
            });
        apply_log();
      });
      write_results(task, is_zero(left.get()));
    });
  }

  /// Turns rows `a` and `b` of one side's vectors.
  void rotate(int side, const Sym& a, const Sym& b, const Rotation& rotation) {
    if (sides_ == 0) return;
    const Sym entry = r.value_of(logged_, room_);
    rows_[entry].set(0, r.index(a));
    rows_[entry].set(1, r.index(b));
    turns_[entry].set(0, rotation.cos);
    turns_[entry].set(1, rotation.sin);
    logged_.set(r.index(entry + equal(side_, side)));
  }

  Reg number(double value) { return r.constant(scalar_, value); }
  /// NaN is, so that it ends the iteration.
  Reg is_tiny(Reg x) { return !(abs(x) > number(epsilon_of(scalar_) / 4)); }
  /// Whether the matrix splits before row `i`, which is not the first.
  Reg splits_before(const Sym& i) {
    const Reg bound = at_most(abs(d.get(i - 1)), abs(d.get(i))) * number(epsilon_of(r.dtype()) / 2);
    return is_tiny(e.get(i)) | !(abs(e.get(i)) > bound);
  }

  RoutineBuilder& r;
  const Sym n;

 private:
  DType scalar_;

 public:
  /// Element i of `e` joins i - 1 and i, and is 0 at both ends.
  const Array d;
  const Array e;

 private:
  Sym own_columns() const { return min(n - first_column_, task_columns_); }
  Sym place_of(const Sym& strip, const Sym& row) const { return (strip * n + row) * strip_; }

  void for_each_vector(
      const std::function<void(const Sym& row, const Sym& column, const Sym& place)>& body) {
    if (sides_ == 0) return;
    r.loop(ceil_div(own_columns(), strip_), [&](const Sym& strip) {
      r.loop(n, [&](const Sym& row) {
        r.vector_loop(strip_, lanes_.width, [&](const Sym& i, const Lanes& /*lanes*/) {
          body(row, first_column_ + strip * strip_ + i, place_of(strip, row) + i);
        });
      });
    });
  }

  void apply_log() {
    if (sides_ == 0) return;
    r.loop(ceil_div(own_columns(), strip_), [&](const Sym& strip) {
      r.loop(r.value_of(logged_, room_ + 1), [&](const Sym& entry) {
        const Sym a = place_of(strip, r.bind(rows_[entry].get(0), n)) + lanes_.number();
        const Sym b = place_of(strip, r.bind(rows_[entry].get(1), n)) + lanes_.number();
        const Reg cos = turns_[entry].get(0);
        const Reg sin = turns_[entry].get(1);
        for (int i = 0; i < strip_; i += lanes_.width) {
          const Reg x = r.load(vectors_, a + i, lanes_);
          const Reg y = r.load(vectors_, b + i, lanes_);
          r.store(vectors_, a + i, fma(cos, x, sin * y), lanes_);
          r.store(vectors_, b + i, fma(-sin, x, cos * y), lanes_);
        }
      });
    });
  }

  void write_results(const Sym& task, Reg has_converged) {
    r.loop(equal(task, 0) * n, [&](const Sym& i) {
      const Reg value =
          select(has_converged, d.get(i), number(std::numeric_limits<double>::quiet_NaN()));
      r.write({i, 0}, r.convert(value, r.dtype()));
    });
    for_each_vector([&](const Sym& row, const Sym& column, const Sym& place) {
      const Lanes lanes{lanes_.width, max(min(n - (column - lanes_.number()), lanes_.width), 0)};
      r.write({row, 1 + side_ * n + column}, r.load(vectors_, place, lanes_), lanes);
    });
  }

  int sides_;
  Lanes lanes_;
  int strip_;
  int task_columns_;
  Sym room_;
  // The log.
  Array rows_;
  Array turns_;
  Local logged_;
  /// [strip][row][column]
  Memory vectors_;
  Sym side_;
  Sym first_column_;
};

/// One sweep of QL with Wilkinson's shift, from row `last` up to row `first`.
void sweep_tridiagonal(Iteration& it, const Sym& first, const Sym& last) {
  RoutineBuilder& r = it.r;
  const Array& d = it.d;
  const Array& e = it.e;
  const Reg gap = (d.get(first + 1) - d.get(first)) / (it.number(2) * e.get(first + 1));
  const Reg to_shift =
      e.get(first + 1) / (gap + signed_like(sqrt(fma(gap, gap, it.number(1))), gap));
  const Local leading = r.local(d.get(last) - d.get(first) + to_shift, 1);
  const Local cos = r.local(it.number(1), 1);
  const Local sin = r.local(it.number(1), 1);
  const Local moved = r.local(it.number(0), 1);
  r.for_range_down(first, last, [&](const Sym& i) {
    const Reg kept = cos.get() * e.get(i + 1);
    const Rotation turn = rotation_of(leading.get(), sin.get() * e.get(i + 1));
    e.set(i + 2, turn.length);
    const Reg lower = d.get(i + 1) - moved.get();
    const Reg mixed = fma(d.get(i) - lower, turn.sin, (kept + kept) * turn.cos);
    moved.set(turn.sin * mixed);
    d.set(i + 1, lower + moved.get());
    leading.set(fma(turn.cos, mixed, -kept));
    cos.set(turn.cos);
    sin.set(turn.sin);
    it.rotate(0, i + 1, i, turn);
  });
  d.set(first, d.get(first) - moved.get());
  e.set(first + 1, leading.get());
  e.set(last + 1, it.number(0));
}

/// Golub and Kahan's sweep, from row `first` down to row `last`.
void sweep_bidiagonal(Iteration& it, const Sym& first, const Sym& last) {
  RoutineBuilder& r = it.r;
  const Array& d = it.d;
  const Array& e = it.e;
  // Differences of squares are factored, which keeps close singular values apart.
  const auto difference = [](Reg a, Reg b) { return (a - b) * (a + b); };
  const Reg corner = d.get(last - 1) * e.get(last);
  const Reg gap =
      (difference(d.get(last - 1), d.get(last)) + difference(e.get(last - 1), e.get(last))) /
      (corner + corner);
  const Reg to_shift = corner / (gap + signed_like(sqrt(fma(gap, gap, it.number(1))), gap)) -
                       e.get(last) * e.get(last);
  const Local leading =
      r.local((difference(d.get(first), d.get(last)) + to_shift) / d.get(first), 1);
  const Local bulge = r.local(e.get(first + 1), 1);
  r.for_range(first, last, [&](const Sym& i) {
    const Rotation right = rotation_of(leading.get(), bulge.get());
    e.set(i, right.length);
    const Reg above = fma(right.cos, e.get(i + 1), -right.sin * d.get(i));
    const Reg next = right.cos * d.get(i + 1);
    const Rotation left =
        rotation_of(fma(right.cos, d.get(i), right.sin * e.get(i + 1)), right.sin * d.get(i + 1));
    d.set(i, left.length);
    leading.set(fma(left.cos, above, left.sin * next));
    d.set(i + 1, fma(left.cos, next, -left.sin * above));
    bulge.set(left.sin * e.get(i + 2));
    e.set(i + 2, left.cos * e.get(i + 2));
    it.rotate(0, i, i + 1, left);
    it.rotate(1, i, i + 1, right);
  });
  e.set(first, it.number(0));
  e.set(last, leading.get());
}

/// The diagonal is 0 in the row before `first`, so rotations can clear the rest of that row.
void clear_row(Iteration& it, const Sym& first, const Sym& last) {
  const Local rest = it.r.local(it.e.get(first), 1);
  it.e.set(first, it.number(0));
  it.r.for_range(first, last + 1, [&](const Sym& i) {
    const Rotation turn = rotation_of(it.d.get(i), rest.get());
    it.d.set(i, turn.length);
    rest.set(-turn.sin * it.e.get(i + 1));
    it.e.set(i + 1, turn.cos * it.e.get(i + 1));
    it.rotate(0, i, first - 1, turn);
  });
}

/// The first of `count` steps at which `stops` holds, or else `count`.
Sym steps_until(RoutineBuilder& r, const Sym& count, const std::function<Reg(const Sym&)>& stops) {
  const Local steps = r.counter(0);
  r.loop_while(
      count, [&] { return !stops(r.value_of(steps, count)); }, [&] { r.advance(steps, 1); });
  return r.value_of(steps, count + 1);
}

}  // namespace

// A task has as many columns as take about the time of the iteration itself.

void tridiagonal_eigen(RoutineBuilder& r) {
  Iteration it(r, 1, 256);
  it.run([&](const Local& left) {
    const Sym first = r.bind(r.index(it.n) - left.get(), it.n);
    const Sym rows = steps_until(r, it.n - 1 - first,
                                 [&](const Sym& i) { return it.splits_before(first + i + 1); });
    r.branch(
        equal(rows, 0), [&] { r.advance(left, -1); },
        [&] { sweep_tridiagonal(it, first, first + rows); });
  });
}

void bidiagonal_svd(RoutineBuilder& r) {
  Iteration it(r, 2, 512);
  it.run([&](const Local& left) {
    const Sym last = r.bind(left.get() - r.index(1), it.n);
    const Sym first = last - steps_until(r, last, [&](const Sym& i) {
                        return it.splits_before(last - i) | it.is_tiny(it.d.get(last - i - 1));
                      });
    r.branch(less(0, first),
             [&] { r.branch(it.splits_before(first), [&] { it.e.set(first, it.number(0)); }); });
    r.branch(
        is_zero(it.e.get(first)),
        [&] {
          r.branch(
              equal(first, last), [&] { r.advance(left, -1); },
              [&] { sweep_bidiagonal(it, first, last); });
        },
        [&] { clear_row(it, first, last); });
  });
}

}  // namespace wootz::routines
