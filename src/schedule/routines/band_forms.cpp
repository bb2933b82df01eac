// Householder's reductions to tridiagonal and bidiagonal form. Memory bounds them, so each step's
// update waits for the next step's products, and one pass over the matrix makes both.
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {

void tridiagonal(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  const Array a = r.new_matrix(r.dtype(), n, n);
  const auto new_vector = [&] { return r.new_vector(r.dtype(), n); };
  // The update that waits is A -= v w^T + w v^T. The product A u has a part from each triangle.
  const Array v = new_vector();
  const Array w = new_vector();
  const Array u = new_vector();
  const Array lower = new_vector();
  const Array upper = new_vector();
  r.for_each_item(50 + n * n * (8 + floor_div(n, 16)), [&] {
    r.read_rows(0, a);
    r.fill(v, 0);
    r.fill(w, 0);
    r.loop(n, [&](const Sym& j) {
      r.add_tail(a[j], -v.get(j), w, j);
      r.add_tail(a[j], -w.get(j), v, j);
      r.branch(
          less(j + 1, n),
          [&] {
            const Reg tau = r.make_reflector(a[j], j + 1, negligible_in(r.dtype()));
            r.write({j, n}, tau);
            r.expand_reflector(u, a[j], j + 1);
            r.fill(lower, 0);
            r.for_range(j + 1, n, [&](const Sym& row) {
              const Reg own_v = -v.get(row);
              const Reg own_w = -w.get(row);
              const Reg own_u = u.get(row);
              const Reg product = r.fold_tail(ScalarOp::Add, a, row, [&](const Span& i, Reg sum) {
                const Reg x = fma(own_v, w.get(i), fma(own_w, v.get(i), a[row].get(i)));
                a[row].set(i, x);
                lower.set(i, fma(x, own_u, lower.get(i)));
                return fma(x, u.get(i), sum);
              });
              upper.set(row, fma(-a[row].get(row), own_u, product));
            });
            r.for_tail(a, j + 1, [&](const Span& i) {
              w.set(i, tau * (lower.get(i) + upper.get(i)));
              v.set(i, u.get(i));
            });
            r.add_tail(w, r.number(-0.5) * tau * r.dot_tails(w, v, j + 1), v, j + 1);
          },
          [&] { r.write({j, n}, r.number(0)); });
      r.write_row(j, a[j], n);
    });
  });
}

void bidiagonal(RoutineBuilder& r) {
  const Sym n = r.size(0, 0);
  const Sym m = r.size(0, 1);
  const double negligible = negligible_in(r.dtype());
  const Array columns = r.new_matrix(r.dtype(), n, m);
  const Array v = r.new_vector(r.dtype(), m);
  // The update that waits is A -= y u^T, for the last reflector from the right.
  const Array y = r.new_vector(r.dtype(), m);
  const Array u = r.new_vector(r.dtype(), n);
  const Array row = r.new_vector(r.dtype(), n);
  const Array product = r.new_vector(r.dtype(), m);
  r.for_each_item(50 + n * n * (8 + floor_div(m, 8)), [&] {
    r.read_rows(0, columns);
    r.fill(y, 0);
    r.fill(u, 0);
    r.loop(n, [&](const Sym& j) {
      r.add_tail(columns[j], -u.get(j), y, j);
      const Reg tau = r.make_reflector(columns[j], j, negligible);
      r.write({j, m}, tau);
      r.expand_reflector(v, columns[j], j);
      r.fill(product, 0);
      r.for_range(j + 1, n, [&](const Sym& c) {
        const Reg waiting = -u.get(c);
        const Reg share = -tau * r.fold_tail(ScalarOp::Add, v, j, [&](const Span& i, Reg sum) {
          const Reg x = fma(waiting, y.get(i), columns[c].get(i));
          columns[c].set(i, x);
          return fma(x, v.get(i), sum);
        });
        row.set(c, columns[c].get(j) + share);
        // The next reflector is this row but for its first element, over a divisor not yet known.
        const Reg weight = select(r.condition(equal(c, j + 1)), r.number(0), row.get(c));
        r.for_tail(v, j + 1, [&](const Span& i) {
          const Reg x = fma(share, v.get(i), columns[c].get(i));
          columns[c].set(i, x);
          product.set(i, fma(weight, x, product.get(i)));
        });
      });
      r.branch(
          less(j + 1, n),
          [&] {
            const Reg head = row.get(j + 1);
            const Reg right_tau = r.make_reflector(row, j + 1, negligible);
            r.write({j, m + 1}, right_tau);
            const Reg factor =
                select(is_zero(right_tau), right_tau, right_tau / (head - row.get(j + 1)));
            r.for_tail(y, j + 1, [&](const Span& i) {
              y.set(i, fma(factor, product.get(i), right_tau * columns[j + 1].get(i)));
            });
            r.expand_reflector(u, row, j + 1);
            r.for_range(j + 1, n, [&](const Sym& c) { columns[c].set(j, row.get(c)); });
          },
          [&] { r.write({j, m + 1}, r.number(0)); });
      r.write_row(j, columns[j], m);
    });
  });
}

}  // namespace wootz::routines
