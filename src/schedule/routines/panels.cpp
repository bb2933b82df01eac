// LU, Cholesky, QR and LDL, column by column. A task is a small matrix, or one panel of a large
// one.
#include <cmath>

#include "kernel/vector_math.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

/// Runs `factor` on the columns in scratch. It gives each one's element of `extra`, if the result
/// has room for that.
void factor_panel(RoutineBuilder& r,
                  const std::function<void(const Array& columns, const Array& extra)>& factor) {
  const Sym n = r.size(0, 0);
  const Sym m = r.size(0, 1);
  const Array columns = r.new_matrix(r.dtype(), n, m);
  const Array extra = r.new_vector(r.dtype(), n);
  r.for_each_item(20 + n * n * (4 + floor_div(m, 8)), [&] {
    r.read_rows(0, columns);
    r.fill(extra, 0);
    factor(columns, extra);
    r.loop(n, [&](const Sym& j) {
      r.write_row(j, columns[j], m);
      if (r.result_size(1) != m) r.write({j, m}, extra.get(j));
    });
  });
}

/// The first of the largest magnitudes from `first` on. NaN counts as none.
Sym largest_place(RoutineBuilder& r, const Array& x, const Sym& first) {
  const Reg largest = r.fold_tail(ScalarOp::Max, x, first, [&](const Span& i, Reg sofar) {
    return at_least(sofar, abs(x.get(i)));
  });
  const Local nearest_end = r.local(r.constant(DType::Int32, 0), r.width_for(x.length()));
  r.for_tail(x, first, [&](const Span& i) {
    const Reg to_end = r.convert(r.index(x.length() - i.place), DType::Int32);
    nearest_end.set(select(equal(abs(x.get(i)), largest), at_least(nearest_end.get(), to_end),
                           nearest_end.get()));
  });
  const Reg to_end = r.convert(reduce_lanes(ScalarOp::Max, nearest_end.get()), DType::Int64);
  return r.bind(select(largest > r.number(0), r.index(x.length()) - to_end, r.index(first)),
                x.length());
}

/// Bunch and Kaufman's choice at column `k`: a row, and whether it joins `k` in a block of 2 x 2.
std::pair<Sym, Reg> symmetric_pivot(RoutineBuilder& r, const Array& columns, const Sym& k) {
  const Sym n = columns.length();
  const Reg share = r.number((1 + std::sqrt(17.0)) / 8);
  const Local row = r.counter(k);
  const Local is_pair = r.local(r.constant(DType::Bool, false), 1);
  r.branch(less(k + 1, n), [&] {
    const Sym other = largest_place(r, columns[k], k + 1);
    const Reg diagonal = abs(columns[k].get(k));
    const Reg below = abs(columns[k].get(other));
    r.branch(diagonal < share * below, [&] {
      const Local beside = r.local(r.number(0), 1);
      r.for_range(k, other, [&](const Sym& j) {
        beside.set(at_least(beside.get(), abs(columns[j].get(other))));
      });
      r.for_range(other + 1, n, [&](const Sym& i) {
        beside.set(at_least(beside.get(), abs(columns[other].get(i))));
      });
      r.branch(diagonal < share * below * (below / beside.get()), [&] {
        row.set(r.index(other));
        is_pair.set(abs(columns[other].get(other)) < share * beside.get());
      });
    });
  });
  return {r.value_of(row, n), is_pair.get()};
}

/// Exchanges both the rows and the columns `a` <= `b` of a lower triangle, from column `first` on.
void exchange_symmetrically(RoutineBuilder& r, const Array& columns, const Sym& first, const Sym& a,
                            const Sym& b) {
  const auto exchange = [](const Array& x, const Sym& i, const Array& y, const Sym& j) {
    const Reg kept = x.get(i);
    x.set(i, y.get(j));
    y.set(j, kept);
  };
  r.branch(less(a, b), [&] {
    r.for_range(first, a, [&](const Sym& j) { r.exchange_elements(columns[j], a, b); });
    r.for_range(a + 1, b, [&](const Sym& j) { exchange(columns[a], j, columns[j], b); });
    r.for_range(b + 1, columns.length(),
                [&](const Sym& i) { exchange(columns[a], i, columns[b], i); });
    exchange(columns[a], a, columns[b], b);
  });
}

}  // namespace

void lu(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  const Sym m = r.size(0, 1);
  factor_panel(r, [&](const Array& columns, const Array& pivots) {
    r.loop(min(n, m), [&](const Sym& j) {
      const Sym row = largest_place(r, columns[j], j);
      pivots.set(j, r.index(row));
      r.loop(n, [&](const Sym& c) { r.exchange_elements(columns[c], j, row); });
      const Reg pivot = columns[j].get(j);
      r.divide_tail(columns[j], select(is_zero(pivot), r.number(1), pivot), j + 1);
      r.for_range(j + 1, n, [&](const Sym& c) {
        r.add_tail(columns[c], -columns[c].get(j), columns[j], j + 1);
      });
    });
  });
}

void cholesky(RoutineBuilder& r) {
  factor_panel(r, [&](const Array& columns, const Array& /*extra*/) {
    r.loop(r.size(0, 0), [&](const Sym& j) {
      r.loop(j, [&](const Sym& k) { r.add_tail(columns[j], -columns[k].get(j), columns[k], j); });
      const Reg root = sqrt(columns[j].get(j));
      r.divide_tail(columns[j], root, j + 1);
      columns[j].set(j, root);
      r.loop(j, [&](const Sym& i) { columns[j].set(i, r.number(0)); });
    });
  });
}

void qr(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  factor_panel(r, [&](const Array& columns, const Array& taus) {
    r.loop(min(n, r.size(0, 1)), [&](const Sym& j) {
      const Reg tau = r.make_reflector(columns[j], j);
      taus.set(j, tau);
      const Reg diagonal = columns[j].get(j);
      columns[j].set(j, r.number(1));
      r.for_range(j + 1, n, [&](const Sym& c) {
        r.add_tail(columns[c], -tau * r.dot_tails(columns[j], columns[c], j), columns[j], j);
      });
      columns[j].set(j, diagonal);
    });
  });
}

void ldl(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  factor_panel(r, [&](const Array& columns, const Array& pivots) {
    const Local done = r.counter(0);
    r.loop_while(
        n, [&] { return done.get() < r.index(n); },
        [&] {
          const Sym k = r.value_of(done, n);
          const auto [row, is_pair] = symmetric_pivot(r, columns, k);
          const Sym last = r.bind(done.get() + r.convert(is_pair, DType::Int64), n);
          exchange_symmetrically(r, columns, k, last, row);
          for (const Sym& j : {k, last})
            pivots.set(j, r.index(select(equal(k, last), row + 1, -row - 1)));
          const Reg joint = columns[k].get(last);
          const Reg top = columns[k].get(k) / joint;
          const Reg bottom = columns[last].get(last) / joint;
          const Reg divisor = joint * (top * bottom - r.number(1));
          r.for_range(last + 1, select(r.bind(r.convert(is_zero(joint), DType::Int64), 2), 0, n),
                      [&, is_pair = is_pair](const Sym& j) {
                        const Reg x = columns[k].get(j);
                        const Reg y = columns[last].get(j);
                        const Reg first = select(is_pair, (bottom * x - y) / divisor, x / joint);
                        const Reg second = (top * y - x) / divisor;
                        r.add_tail(columns[j], -first, columns[k], j);
                        r.branch(is_pair, [&] {
                          r.add_tail(columns[j], -second, columns[last], j);
                          columns[last].set(j, second);
                        });
                        columns[k].set(j, first);
                      });
          done.set(r.index(last + 1));
        });
  });
}

void exchange_later(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  factor_panel(r, [&](const Array& rows, const Array& /*extra*/) {
    r.loop(n, [&](const Sym& j) {
      r.for_range(r.bind_clamped(r.read(2, {j}), n + 1), n, [&](const Sym& i) {
        r.exchange_elements(rows[j], i, r.bind_clamped(r.read(1, {i}), n));
      });
    });
  });
}

void permutation(RoutineBuilder& r) {
  const Sym m = r.result_size(0);
  const Array order = r.new_vector(DType::Int64, m);
  r.for_each_item(10 + 4 * m, [&] {
    r.loop(m, [&](const Sym& i) { order.set(i, r.index(i)); });
    r.loop(min(r.size(0, 0), m),
           [&](const Sym& i) { r.exchange_elements(order, i, r.bind_clamped(r.read(0, {i}), m)); });
    r.loop(m, [&](const Sym& i) { r.write({i}, order.get(i)); });
  });
}

}  // namespace wootz::routines
