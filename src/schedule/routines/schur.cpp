// The eigenvalues of a general matrix: balancing, Hessenberg's form, and Francis's double shifts.
#include <array>
#include <limits>

#include "kernel/vector_math.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

constexpr int kMostBalancingRounds = 100;
constexpr int kMostSweeps = 60;
/// After this many sweeps without progress, one takes shifts that break a cycle.
constexpr int kSweepsBeforeNewShifts = 10;

class Schur {
 public:
  explicit Schur(RoutineBuilder& r)
      : r_(r),
        n_(r.size(0, 0)),
        has_vectors_(r.result_size(0) != n_),
        h_(r.new_matrix(r.dtype(), n_ + 1, n_ + 1)),
        z_(r.new_matrix(r.dtype(), has_vectors_ ? n_ + 1 : 0, n_ + 1)),
        v_(r.new_vector(r.dtype(), n_ + 1)),
        w_(r.new_vector(r.dtype(), n_ + 1)) {}

  void run() {
    r_.for_each_item(200 + 4 * n_ * n_ * (20 + n_), [&] {
      r_.loop(n_ + 1, [&](const Sym& i) {
        r_.fill(h_[i], 0);
        if (!has_vectors_) return;
        r_.fill(z_[i], 0);
        z_[i].set(i, r_.number(1));
      });
      r_.read_rows(0, h_);
      const auto [first, end] = isolate_eigenvalues();
      balance(first, end);
      r_.for_range(first, end - 2, [&](const Sym& j) { clear_column(j); });
      r_.branch(!iterate(),
                [&] { h_[0].set(0, r_.number(std::numeric_limits<double>::quiet_NaN())); });
      r_.loop(n_, [&](const Sym& i) {
        r_.write_row(i, h_[i], n_);
        if (has_vectors_) r_.write_row(n_ + i, z_[i], n_);
      });
    });
  }

 private:
  Reg at(const Sym& i, const Sym& j) const { return h_[i].get(j); }

  /// What is done to the rows of H is done to the columns of Z.
  void for_both(const Sym& first, const std::function<void(const Array&, const Sym& first)>& body) {
    body(h_, first);
    if (has_vectors_) body(z_, 0);
  }

  void exchange(const Sym& a, const Sym& b) {
    for_both(0, [&](const Array& x, const Sym& first) {
      r_.for_tail(x, first, [&](const Span& i) {
        const Reg kept = x[a].get(i);
        x[a].set(i, x[b].get(i));
        x[b].set(i, kept);
      });
    });
    r_.loop(n_, [&](const Sym& i) { r_.exchange_elements(h_[i], a, b); });
  }

  /// A row or column with only its diagonal element gives an exact eigenvalue, and is moved to the
  /// edge. Gives the range of the others.
  std::pair<Sym, Sym> isolate_eigenvalues() {
    const Local first = r_.counter(0);
    const Local end = r_.counter(n_);
    for (const bool of_rows : {true, false}) {
      const Local tried = r_.counter(0);
      r_.loop_while(
          n_ * n_, [&] { return tried.get() < end.get() - first.get(); },
          [&] {
            const Sym low = r_.value_of(first, n_);
            const Sym high = r_.value_of(end, n_ + 1) - 1;
            const Sym i = of_rows ? high - r_.value_of(tried, n_) : low + r_.value_of(tried, n_);
            const Local place = r_.counter(low);
            const auto is_empty = [&] {
              const Sym j = r_.value_of(place, n_);
              return is_zero(of_rows ? at(i, j) : at(j, i)) | r_.condition(equal(i, j));
            };
            r_.loop_while(high + 1 - low, is_empty, [&] { r_.advance(place, 1); });
            r_.advance(tried, 1);
            r_.branch(equal(place.get(), end.get()), [&] {
              exchange(i, of_rows ? high : low);
              r_.advance(of_rows ? end : first, of_rows ? -1 : 1);
              tried.set(r_.index(0));
            });
          });
    }
    return {r_.value_of(first, n_ + 1), r_.value_of(end, n_ + 1)};
  }

  /// Scales by powers of two until each row is about as long as its column.
  void balance(const Sym& first, const Sym& end) {
    const Local has_changed = r_.local(r_.constant(DType::Bool, true), 1);
    r_.loop_while(
        kMostBalancingRounds, [&] { return has_changed.get(); },
        [&] {
          has_changed.set(r_.constant(DType::Bool, false));
          r_.for_range(first, end, [&](const Sym& i) {
            const Local across = r_.local(r_.number(0), 1);
            const Local down = r_.local(r_.number(0), 1);
            r_.for_range(first, end, [&](const Sym& j) {
              across.set(fma(at(i, j), at(i, j), across.get()));
              down.set(fma(at(j, i), at(j, i), down.get()));
            });
            const Reg row = sqrt(across.get());
            const Reg column = sqrt(down.get());
            const Reg steps = compute(ScalarOp::Log2, {row / column}) * r_.number(0.5);
            const Reg factor = compute(ScalarOp::Exp2, {compute(ScalarOp::Round, {steps})});
            r_.branch(column * factor + row / factor < r_.number(0.95) * (row + column), [&] {
              has_changed.set(r_.constant(DType::Bool, true));
              r_.divide_tail(h_[i], factor, 0);
              r_.loop(n_, [&](const Sym& j) { h_[j].set(i, at(j, i) * factor); });
              if (has_vectors_) r_.divide_tail(z_[i], r_.number(1) / factor, 0);
            });
          });
        });
  }

  /// Below its subdiagonal.
  void clear_column(const Sym& j) {
    r_.for_range(j + 1, n_ + 1, [&](const Sym& i) {
      v_.set(i, at(i, j));
      h_[i].set(j, r_.number(0));
    });
    const Reg tau = -r_.make_reflector(v_, j + 1, negligible_in(r_.dtype()));
    h_[j + 1].set(j, v_.get(j + 1));
    v_.set(j + 1, r_.number(1));
    r_.branch(!is_zero(tau), [&] {
      for_both(j + 1, [&](const Array& x, const Sym& first) {
        r_.fill(w_, 0);
        r_.for_range(j + 1, n_, [&](const Sym& i) { r_.add_tail(w_, v_.get(i), x[i], first); });
        r_.for_range(j + 1, n_,
                     [&](const Sym& i) { r_.add_tail(x[i], tau * v_.get(i), w_, first); });
      });
      r_.loop(n_, [&](const Sym& i) {
        r_.add_tail(h_[i], tau * r_.dot_tails(h_[i], v_, j + 1), v_, j + 1);
      });
    });
  }

  /// Whether it converged.
  Reg iterate() {
    const Local left = r_.counter(n_);
    const Local sweeps = r_.counter(0);
    r_.loop_while(
        kMostSweeps * n_, [&] { return left.get() > r_.index(0); },
        [&] {
          const Sym last = r_.bind(left.get() - r_.index(1), n_);
          // A block that does not yield is held only to the size of the whole matrix.
          const Reg least =
              select(sweeps.get() > r_.index(3 * kSweepsBeforeNewShifts),
                     r_.number(epsilon_of(r_.dtype())), r_.number(negligible_in(r_.dtype())));
          const Local top = r_.counter(last);
          const auto is_joined = [&] {
            const Sym i = r_.value_of(top, n_);
            const Reg beside = abs(at(i - 1, i - 1)) + abs(at(i, i));
            return abs(at(i, i - 1)) > fma(beside, r_.number(epsilon_of(r_.dtype())), least);
          };
          r_.loop_while(last, is_joined, [&] { r_.advance(top, -1); });
          const Sym first = r_.value_of(top, n_);
          r_.branch(less(0, first), [&] { h_[first].set(first - 1, r_.number(0)); });
          r_.branch(
              less(last - first, 2),
              [&] {
                left.set(r_.index(first));
                sweeps.set(r_.index(0));
              },
              [&] {
                r_.advance(sweeps, 1);
                const Sym count = r_.value_of(sweeps, kMostSweeps * n_ + 1);
                sweep(first, last, r_.condition(equal(mod(count, kSweepsBeforeNewShifts), 0)));
              });
        });
    return is_zero(left.get());
  }

  /// The first column of (H - s)(H - conj s). The shift is the last block's eigenvalue that is
  /// nearest to its corner.
  std::array<Reg, 3> shifted_column(const Sym& first, const Sym& last, Reg takes_new_shifts) {
    const Reg size = abs(at(last, last - 1)) + abs(at(last - 1, last - 2));
    const Reg corner =
        at(last, last) + select(takes_new_shifts, size * r_.number(0.75), r_.number(0));
    const Reg gap =
        select(takes_new_shifts, r_.number(0), (at(last - 1, last - 1) - corner) * r_.number(0.5));
    const Reg cross = select(takes_new_shifts, size * size * r_.number(-0.4375),
                             at(last - 1, last) * at(last, last - 1));
    const Reg discriminant = fma(gap, gap, cross);
    const Reg real = corner + gap - signed_like(sqrt(at_least(discriminant, r_.number(0))), gap);
    const Reg imaginary_squared = at_least(-discriminant, r_.number(0));
    const Reg shifted = at(first, first) - real;
    const Reg below = at(first + 1, first);
    return {fma(shifted, shifted, fma(at(first, first + 1), below, imaginary_squared)),
            below * (shifted + (at(first + 1, first + 1) - real)),
            below * at(first + 2, first + 1)};
  }

  /// The last reflector has a third element of 0, for which H has a spare row and column.
  void sweep(const Sym& first, const Sym& last, Reg takes_new_shifts) {
    const std::array<Reg, 3> start = shifted_column(first, last, takes_new_shifts);
    r_.for_range(first, last, [&](const Sym& k) {
      std::array<Reg, 3> x;
      for (int i = 0; i < 3; ++i)
        x[i] = select(r_.condition(equal(k, first)), start[i], at(k + i, max(k - 1, 0)));
      const Reg unit = abs(x[0]) + abs(x[1]) + abs(x[2]);
      r_.branch(unit > r_.number(0), [&] {
        for (Reg& element : x) element = element / unit;
        const Reg result = -signed_like(sqrt(fma(x[0], x[0], fma(x[1], x[1], x[2] * x[2]))), x[0]);
        r_.branch(less(first, k), [&] {
          for (int i = 0; i < 3; ++i) h_[k + i].set(k - 1, i == 0 ? result * unit : r_.number(0));
        });
        const Reg tau = (x[0] - result) / result;
        const Reg v1 = x[1] / (x[0] - result);
        const Reg v2 = x[2] / (x[0] - result);
        const auto reflect = [&](Reg a, Reg b, Reg c) {
          const Reg share = tau * fma(v2, c, fma(v1, b, a));
          return std::array{a + share, fma(share, v1, b), fma(share, v2, c)};
        };
        for_both(k, [&](const Array& rows, const Sym& from) {
          r_.for_tail(rows, from, [&](const Span& j) {
            const std::array next = reflect(rows[k].get(j), rows[k + 1].get(j), rows[k + 2].get(j));
            for (int i = 0; i < 3; ++i) rows[k + i].set(j, next[i]);
          });
        });
        r_.for_range(has_vectors_ ? 0 : first, min(k + 3, last) + 1, [&](const Sym& row) {
          const std::array next = reflect(at(row, k), at(row, k + 1), at(row, k + 2));
          for (int i = 0; i < 3; ++i) h_[row].set(k + i, next[i]);
        });
      });
    });
  }

  RoutineBuilder& r_;
  Sym n_;
  bool has_vectors_;
  Array h_;
  /// Z by its columns.
  Array z_;
  Array v_;
  Array w_;
};

}  // namespace

void schur(RoutineBuilder& r) { Schur(r).run(); }

// Back substitution, with a lane for each eigenvalue.
void triangular_eigenvectors(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  const Lanes all = Lanes::all(r.vectors_for(n, 2) * r.lanes_for(r.dtype()));
  const std::array parts{r.scratch(r.dtype(), n * all.width), r.scratch(r.dtype(), n * all.width)};
  const auto place = [&](const Sym& row) { return row * all.width + all.number(); };
  const double negligible = negligible_in(r.dtype());
  r.for_each_part(ceil_div(n, all.width), 50 + n * n, [&](const Sym& strip) {
    const Sym own = strip * all.width + all.number();
    const Sym end = r.let(min((strip + 1) * all.width, n), n + 1);
    const Lanes lanes{all.width, end - strip * all.width};
    const std::array value{r.read(0, {own, own}, lanes), r.read(1, {own, own}, lanes)};
    const Reg least =
        fma(abs(value[0]) + abs(value[1]), r.number(epsilon_of(r.dtype())), r.number(negligible));
    r.for_range_down(0, end, [&](const Sym& i) {
      const Local real = r.local(r.number(0), all.width);
      const Local imaginary = r.local(r.number(0), all.width);
      r.for_range(i + 1, end, [&](const Sym& j) {
        const Reg x = r.load(parts[0], place(j), all);
        const Reg y = r.load(parts[1], place(j), all);
        real.set(real.get() + fma(r.read(0, {i, j}), x, -r.read(1, {i, j}) * y));
        imaginary.set(imaginary.get() + fma(r.read(0, {i, j}), y, r.read(1, {i, j}) * x));
      });
      const Reg apart = value[0] - r.read(0, {i, i});
      const Reg b = value[1] - r.read(1, {i, i});
      const Reg a = select(abs(apart) + abs(b) < least, least, apart);
      const Reg square = fma(a, a, b * b);
      const Reg x = select(r.condition(equal(own, i)), r.number(1),
                           fma(real.get(), a, imaginary.get() * b) / square);
      const Reg y = fma(imaginary.get(), a, -real.get() * b) / square;
      r.store(parts[0], place(i), x, all);
      r.store(parts[1], place(i), y, all);
      // Where eigenvalues are equal the elements grow at each step, and would overflow.
      const Reg size = abs(x) + abs(y);
      const Reg is_large = size > r.number(1 / epsilon_of(r.dtype()));
      r.branch(r.any_lane(is_large), [&] {
        r.for_range(i, end, [&](const Sym& j) {
          for (const Memory& part : parts)
            r.store(part, place(j),
                    r.load(part, place(j), all) / select(is_large, size, r.number(1)), all);
        });
      });
    });
    r.loop(n, [&](const Sym& i) {
      for (int part = 0; part < 2; ++part)
        r.write({part, i, own}, r.load(parts[part], place(i), all, less(i, end)), lanes);
    });
  });
}

}  // namespace wootz::routines
