#include "tensor/factorizations.h"

#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using enum prim::RoutineKind;

/// The columns of a panel, which is also the depth of the matmuls.
constexpr int64_t kPanel = 64;
/// Routines read smaller matrices where they lie.
constexpr int64_t kLargestUnstored = 16;

bool is_one_panel(Tensor a) { return min(a.size(-2), a.size(-1)).bounds().max <= 2 * kPanel; }

Tensor by_columns(Tensor a) {
  return a.size(-2).bounds().max <= kLargestUnstored ? transposed(a) : stored(transposed(a));
}

/// Runs a routine that follows each column with one more number.
std::pair<Tensor, Tensor> factor_columns(prim::RoutineKind kind, Tensor a) {
  const Sym m = a.size(-2);
  const Sym n = a.size(-1);
  const Tensor result = routine(kind, {by_columns(a)}, {n, m + 1});
  return {transposed(result.slice(-1, 0, m)), result.select(-1, m).slice(-1, 0, min(m, n))};
}

/// The place of one panel in a matrix of `rows` by `columns`.
struct Panel {
  Sym first;
  Sym width;
  Sym rows;
  Sym columns;

  Sym end() const { return first + width; }
  /// The panel itself, from its diagonal down.
  Tensor own(Tensor a) const { return block(a, first, rows - first, first, width); }
  /// The columns after it, from `row` down.
  Tensor after(Tensor a, const Sym& row, const Sym& count) const {
    return block(a, row, count, end(), columns - end());
  }
  Tensor with_own(Tensor a, Tensor value) const {
    return write_through(a, [&](Tensor x) { return own(x); }, value);
  }
  Tensor with_after(Tensor a, const Sym& row, Tensor value) const {
    return write_through(a, [&](Tensor x) { return after(x, row, value.size(-2)); }, value);
  }
  Tensor with_part(Tensor vector, Tensor value) const {
    return write_through(vector, [&](Tensor x) { return x.slice(-1, first, width); }, value);
  }
};

/// The first of `state` is the matrix.
Tensors for_each_panel(const Tensors& state,
                       const std::function<Tensors(const Panel&, const Tensors&)>& step) {
  const Sym m = state[0].size(-2);
  const Sym n = state[0].size(-1);
  const Sym count = ceil_div(min(m, n), kPanel);
  return iterate(state[0].number(count), state, {},
                 [&](Tensor number, const Tensors& last, const Tensors&) {
                   const Sym first = step_as_size(number, count) * kPanel;
                   // The clamp shows the simplifier that no panel is empty.
                   return step({first, max(min(min(m, n) - first, kPanel), 1), m, n}, last);
                 });
}

Tensor vector_of_zeros(Tensor a, DType dtype) {
  return full(a.graph(), dtype, extended(batch_of(a), {min(a.size(-2), a.size(-1))}), 0);
}

LuFactors lu_of_panel(Tensor a) {
  const auto [factors, pivots] = factor_columns(Lu, a);
  return {factors, pivots.to(DType::Int64)};
}

/// Moves only the rows that the panel's exchanges touch.
Tensor with_rows_exchanged(Tensor a, const Panel& panel, Tensor pivots) {
  const Tensor own = arange(a.graph(), panel.width).broadcast_to(pivots.shape());
  const Tensor to = concat({own, pivots}, -1);
  const Tensor from = take_elements(row_order(pivots, panel.rows - panel.first), -1, to);
  const Tensor rows = take_rows(a, stored(from + a.number(panel.first)));
  const Tensor places = (to + a.number(panel.first)).unsqueeze(-1).broadcast_to(rows.shape());
  return Selection::elements(a, -2, places).write(a, stored(rows));
}

/// The rows of `x` back where `order` took them from.
Tensor put_rows(Tensor x, Tensor order) {
  const Tensor places = arange(x.graph(), order.size(-1));
  return take_rows(x, Selection::elements(order, -1, order).write(full_like(order, 0), places));
}

Shape common_batch(Tensor a, Tensor b) {
  require_matrices(a, false);
  require(b.rank() >= 2 && b.dtype() == a.dtype(), "expected matrices of one dtype");
  check(a.graph(), equal(a.size(-2), b.size(-2)), "the right side must have {} rows", a.size(-2));
  return broadcast_shapes(batch_of(a), batch_of(b));
}

}  // namespace

LuFactors lu_factors(Tensor a) {
  if (is_one_panel(a)) return lu_of_panel(a);
  const Tensors last = for_each_panel(
      {a, vector_of_zeros(a, DType::Int64)}, [](const Panel& panel, const Tensors& state) {
        // Crout's order, in which the products are deep and their results small.
        const auto less_earlier_panels = [&](Tensor a, Tensor part, const Sym& column) {
          return part - matmul(block(a, panel.first, part.size(-2), 0, panel.first),
                               block(a, 0, panel.first, column, part.size(-1)));
        };
        const auto [factors, pivots] =
            lu_of_panel(stored(less_earlier_panels(state[0], panel.own(state[0]), panel.first)));
        const Tensor own = stored(factors);
        const Tensor a = panel.with_own(with_rows_exchanged(state[0], panel, pivots), own);
        const Tensor upper = solve_triangular(
            own.slice(-2, 0, panel.width),
            less_earlier_panels(a, panel.after(a, panel.first, panel.width), panel.end()),
            Triangle::Lower, true);
        return Tensors{panel.with_after(a, panel.first, stored(upper)),
                       panel.with_part(state[1], pivots + a.number(panel.first))};
      });
  return {last[0], last[1]};
}

Tensor row_order(Tensor pivots, const Sym& rows) { return routine(Permutation, {pivots}, {rows}); }

Tensor lu_solve(const LuFactors& lu, Tensor b, bool is_transposed) {
  const Shape batch = common_batch(lu.factors, b);
  const Tensor order = in_batch(row_order(lu.pivots, b.size(-2)), batch, 1);
  if (is_transposed) {
    const Tensor halfway = solve_triangular(transposed(lu.factors), b, Triangle::Lower);
    return put_rows(solve_triangular(transposed(lu.factors), halfway, Triangle::Upper, true),
                    order);
  }
  const Tensor halfway =
      solve_triangular(lu.factors, take_rows(in_batch(b, batch), order), Triangle::Lower, true);
  return solve_triangular(lu.factors, halfway, Triangle::Upper);
}

Tensor cholesky_factor(Tensor a) {
  const auto factor = [](Tensor panel) {
    return transposed(routine(Cholesky, {by_columns(panel)}, {panel.size(-1), panel.size(-2)}));
  };
  if (is_one_panel(a)) return factor(a);
  // Each panel is updated only when its turn comes, so that no work is spent above the diagonal.
  const Tensor lower = where(above_diagonal(a) > 0, 0, a);
  return for_each_panel({lower}, [&](const Panel& panel, const Tensors& state) {
    const Tensor done = block(state[0], panel.first, panel.rows - panel.first, 0, panel.first);
    const Tensor rest =
        panel.own(state[0]) - matmul(done, transposed(done.slice(-2, 0, panel.width)));
    return Tensors{panel.with_own(state[0], factor(stored(rest)))};
  })[0];
}

Tensor cholesky_solve(Tensor lower, Tensor b) {
  return solve_triangular(transposed(lower), solve_triangular(lower, b, Triangle::Lower),
                          Triangle::Upper);
}

Tensor solve_triangular(Tensor a, Tensor b, Triangle triangle, bool is_unit) {
  const Shape batch = common_batch(a, b);
  const Sym n = b.size(-2);
  const Tensor ones = full(a.graph(), a.dtype(), {n}, 1);
  const Tensor divisors = is_unit ? ones : diagonal(a, 0, -2, -1).slice(-1, 0, n);
  // Every strip of columns reads all of the triangle, so it must lie by rows.
  const auto* view = a.value()->as<prim::View>();
  if (view != nullptr && !view->position.empty() &&
      !view->position.back().uses_variable(a.rank() - 1) && b.size(-1).hint() > kPanel)
    a = stored(a);
  return routine(
      triangle == Triangle::Lower ? SolveLower : SolveUpper,
      {in_batch(block(a, 0, n, 0, n), batch), in_batch(divisors, batch, 1), in_batch(b, batch)},
      {n, b.size(-1)});
}

Reflectors qr_factors(Tensor a) {
  const auto factor = [](Tensor panel) {
    const auto [columns, taus] = factor_columns(Qr, panel);
    return Reflectors{columns, taus};
  };
  if (is_one_panel(a)) return factor(a);
  const Tensors last = for_each_panel(
      {a, vector_of_zeros(a, a.dtype())}, [&](const Panel& panel, const Tensors& state) {
        const Reflectors q = factor(panel.own(state[0]));
        const Tensor rest =
            times_q(q, panel.after(state[0], panel.first, panel.rows - panel.first), true);
        return Tensors{panel.with_own(panel.with_after(state[0], panel.first, rest), q.columns),
                       panel.with_part(state[1], q.taus)};
      });
  return {last[0], last[1]};
}

Tensor times_q(const Reflectors& q, Tensor x, bool is_transposed) {
  const Shape batch = common_batch(q.columns, x);
  Tensor rows = transposed(q.columns.slice(-1, 0, q.taus.size(-1)));
  const auto* view = rows.value()->as<prim::View>();
  if (view != nullptr && !view->position.empty() &&
      !view->position.back().uses_variable(rows.rank() - 1))
    rows = by_columns(transposed(rows));
  return routine(is_transposed ? ApplyTransposedQ : ApplyQ,
                 {in_batch(rows, batch), in_batch(q.taus, batch, 1), in_batch(x, batch)},
                 {x.size(-2), x.size(-1)});
}

LuFactors ldl_factors(Tensor a) {
  const auto [factors, pivots] = factor_columns(Ldl, a);
  return {where(above_diagonal(a) > 0, 0, factors), pivots.to(DType::Int64)};
}

Tensor ldl_solve(const LuFactors& ldl, Tensor b) {
  const Shape batch = common_batch(ldl.factors, b);
  const Sym n = b.size(-2);
  // Both columns of a block of 2 x 2 have a negative pivot.
  const Tensor is_paired = ldl.pivots < 0;
  const Tensor opens = is_paired & (scan(ReduceOp::Sum, is_paired.to(DType::Int64), -1) % 2 == 1);
  const Tensor place = arange(b.graph(), n).broadcast_to(ldl.pivots.shape());
  const Tensor pivots = where(opens, place, abs(ldl.pivots) - 1);
  const Tensor columns =
      where((above_diagonal(ldl.factors) == 1) & opens.unsqueeze(-1), 0, transposed(ldl.factors));
  const Tensor upper = routine(ExchangeLater, {columns, pivots, place + 1 + opens}, {n, n});
  const Tensor order = in_batch(row_order(pivots, n), batch, 1);
  const Tensor y = solve_triangular(transposed(upper), take_rows(in_batch(b, batch), order),
                                    Triangle::Lower, true);

  const Tensor own = diagonal(ldl.factors, 0, -2, -1).unsqueeze(-1);
  const Tensor below = resized(diagonal(ldl.factors, -1, -2, -1), {n}).unsqueeze(-1);
  const auto partner = [&](Tensor x) {
    return where(opens.unsqueeze(-1), shifted(x, -2, 1), shifted(x, -2, -1));
  };
  const Tensor joint = where(opens.unsqueeze(-1), below, shifted(below, -2, -1));
  const Tensor other = partner(own) / joint;
  const Tensor scaled =
      where(is_paired.unsqueeze(-1), (other * y - partner(y)) / (other * own - joint), y / own);
  return put_rows(solve_triangular(upper, scaled, Triangle::Upper, true), order);
}

}  // namespace wootz::ops
