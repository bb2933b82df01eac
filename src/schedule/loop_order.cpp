#include "schedule/loop_order.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "graph/layouts.h"

namespace wootz {
namespace {

/// The offsets of the loads that a pass makes. An index that is looked up is taken to move by one
/// along each axis on which it depends.
std::vector<Sym> offsets_read(const Nest& nest, const Pass& pass) {
  const std::vector<VariableSet> depends_on = dependencies(nest);
  std::unordered_map<int, Sym> looked_up;
  std::vector<Sym> offsets;
  for (const ExprId id : reachable(nest, pass.roots)) {
    if (const auto* lookup = nest.exprs[id].as<expr::Lookup>()) {
      Sym& moves = looked_up[lookup->axis.variable];
      for (const Axes* axes : {&nest.axes, &pass.axes}) {
        for (const Axis& axis : *axes) {
          if (depends_on[id].test(axis.variable)) moves = moves + axis.coordinate();
        }
      }
    } else if (const auto* load = nest.exprs[id].as<expr::Load>()) {
      offsets.push_back(load->offset.substitute([&](const Atom& leaf) -> std::optional<Sym> {
        const auto found = looked_up.find(leaf.id);
        if (leaf.kind != Atom::Kind::Variable || found == looked_up.end()) return std::nullopt;
        return found->second;
      }));
    }
  }
  return offsets;
}

/// The offset that moves with the most of `axes`: that of the largest tensor.
Sym leading_offset(const std::vector<Sym>& offsets, const Axes& axes) {
  const VariableSet variables = variables_of(axes);
  const auto moves = [&](const Sym& offset) { return (variables_of(offset) & variables).count(); };
  return offsets.empty() ? Sym(0) : *std::ranges::max_element(offsets, {}, moves);
}

void sort_by_step(Axes& axes, const Sym& offset) {
  std::ranges::stable_sort(axes, std::greater(), [&](const Axis& axis) {
    const int64_t step = typical_step(offset, axis.variable);
    return step == 0 ? INT64_MAX : step;
  });
}

bool contains(const Axes& axes, const Axis& axis) {
  return std::ranges::find(axes, axis.variable, &Axis::variable) != axes.end();
}

/// Whether one loop can stand for two: every index steps along `outer` as if `inner` went on.
bool can_merge(const Nest& nest, const Axis& outer, const Axis& inner) {
  bool can = outer.ordered == inner.ordered;
  for_each_index(nest, [&](const Sym& index) {
    if (!can) return;
    const std::optional<Sym> step = stride_of(index, inner.variable);
    can =
        step && !step->has_variables() && stride_of(index, outer.variable) == *step * inner.extent;
  });
  return can;
}

void merge_loops(const Nest& nest, LoopOrder& order) {
  std::vector<Axes*> lists{&order.rows};
  for (Pass& pass : order.passes) lists.push_back(&pass.axes);
  for (const Axes* list : lists) {
    for (size_t i = 1; i < list->size(); ++i) {
      const Axis outer = (*list)[i - 1];
      const Axis inner = (*list)[i];
      if (!can_merge(nest, outer, inner)) continue;
      // Passes share all of their axes or none.
      for (Axes* other : lists) {
        if (!contains(*other, inner)) continue;
        std::ranges::find(*other, inner.variable, &Axis::variable)->extent =
            outer.extent * inner.extent;
        other->erase(std::ranges::find(*other, outer.variable, &Axis::variable));
      }
      order.dropped.push_back(outer.variable);
      --i;
    }
  }
}

/// Each goes to the last pass that runs over its axes. A reduction has only what it computes
/// anyway.
void place_side_stores(const Nest& nest, LoopOrder& order) {
  for (const SideStore& side : nest.side_stores) {
    const VariableSet along = variables_of(side.offset) & ~variables_of(order.rows);
    const auto pass = std::find_if(order.passes.rbegin(), order.passes.rend(), [&](const Pass& p) {
      return variables_of(p.axes) == along &&
             (p.reduce < 0 || std::ranges::count(reachable(nest, p.roots), side.value) > 0);
    });
    if (along.none() && pass != order.passes.rbegin()) {
      order.row_stores.push_back(side);
      continue;
    }
    WOOTZ_ASSERT(pass != order.passes.rend());
    pass->side_stores.push_back(side);
    pass->roots.push_back(side.value);
  }
}

/// Roughly the cycles for each element of `offset` with vectors along `axis`.
double vector_cost(const Sym& offset, const Axis& axis) {
  constexpr double kLanes = 8;
  const double filled = std::clamp(static_cast<double>(axis.extent.hint()), 1.0, kLanes);
  // At a short stride, lanes are picked from a few whole vectors.
  const auto step = static_cast<double>(typical_step(offset, axis.variable));
  return step <= 3 ? std::min(std::max(step, 1.0) / filled, 1.0) : 1;
}

/// What folding the lanes adds for each element. It counts only in the shortest rows.
double folding_cost(const Axes& row) {
  return element_count(extents_of(row)).hint() <= 3 ? 0.25 : 0;
}

}  // namespace

std::vector<ExprId> reachable(const Nest& nest, const std::vector<ExprId>& roots,
                              const std::function<bool(ExprId)>& known) {
  std::vector<bool> needed(nest.exprs.size());
  for (const ExprId root : roots) needed[root] = true;
  std::vector<ExprId> result;
  for (auto id = static_cast<ExprId>(nest.exprs.size()); id-- > 0;) {
    if (!needed[id] || nest.exprs[id].as<expr::Reduce>() != nullptr) continue;
    result.push_back(id);
    if (known && known(id)) continue;
    for (const ExprId operand : nest.exprs[id].operands) needed[operand] = true;
  }
  std::ranges::reverse(result);
  return result;
}

LoopOrder order_loops(const Nest& nest) {
  LoopOrder order;
  for (size_t id = 0; id < nest.exprs.size(); ++id) {
    if (const auto* reduce = nest.exprs[id].as<expr::Reduce>()) {
      Pass pass{static_cast<ExprId>(id), nest.exprs[id].operands, reduce->axes};
      sort_by_step(pass.axes, leading_offset(offsets_read(nest, pass), pass.axes));
      order.passes.push_back(pass);
    }
  }

  Pass store{.roots = nest.store.lookups};
  store.roots.push_back(nest.store.value);
  if (nest.store.partner >= 0) store.roots.push_back(nest.store.partner);
  bool in_order = false;
  for (const Axis& axis : nest.axes) {
    if (axis.extent == 1) continue;
    in_order |= axis.ordered;
    const bool is_row = nest.rows ? nest.rows->test(axis.variable) : !in_order;
    (is_row ? order.rows : store.axes).push_back(axis);
  }
  if (!in_order) sort_by_step(store.axes, nest.store.offset);

  Sym leading = nest.store.offset;
  if (!order.passes.empty()) {
    Axes all = order.rows;
    all.insert(all.end(), order.passes[0].axes.begin(), order.passes[0].axes.end());
    const std::vector<Sym> offsets = offsets_read(nest, order.passes[0]);
    leading = leading_offset(offsets, all);
    Axes as_stored = order.rows;
    sort_by_step(as_stored, nest.store.offset);
    // Of the sides of an outer product, the one that lies along the result leads.
    const auto step = [&](const Sym& x) { return typical_step(x, as_stored.back().variable); };
    if (!order.rows.empty() && step(leading) == 0 && !offsets.empty()) {
      if (const Sym& other = *std::ranges::max_element(offsets, {}, step); step(other) == 1)
        leading = other;
    }
  }
  sort_by_step(order.rows, leading);
  order.passes.push_back(store);
  place_side_stores(nest, order);
  merge_loops(nest, order);

  const Axes& along = order.passes[0].axes;
  order.vectors_across_rows =
      !in_order && !order.rows.empty() &&
      (along.empty() || vector_cost(leading, order.rows.back()) <=
                            vector_cost(leading, along.back()) + folding_cost(along));
  return order;
}

}  // namespace wootz
