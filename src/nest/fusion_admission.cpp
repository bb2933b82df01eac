#include "nest/fusion_admission.h"

#include <algorithm>
#include <set>

#include "graph/analysis.h"
#include "graph/layouts.h"

namespace wootz {
namespace {

// These bound a kernel's size, and so the time to compile it.
constexpr size_t kMaxGroupUses = 400;
constexpr int kMaxGroupVariables = kMaxNestVariables / 2;
// Each reshape in a chain may double the size of a position.
constexpr int kMostLeavesInPosition = 96;
// Fewer rows than this, if they are long, would leave threads idle while they are rewritten.
constexpr double kFewRows = 4;
constexpr double kLongRow = 1 << 15;

int count_leaves(const Index& position) {
  int count = 0;
  for (const Sym& at : position) at.for_each_leaf([&](const AtomPtr&) { ++count; });
  return count;
}

bool is_subset(const VariableSet& part, const VariableSet& whole) { return (part & ~whole).none(); }

bool may_fault(Value value) { return value->is<prim::Gather>() || divides_integers(value); }

/// If `offset` counts through the points of `axes` in some order of them, those points in terms of
/// `count`, which does the same.
std::optional<Index> invert(const Sym& offset, const Axes& axes, const Sym& count) {
  Index inverse(axes.size(), 0);
  Sym rest = offset;
  Sym stride = 1;
  auto left = std::ranges::count_if(axes, [](const Axis& axis) { return axis.extent != 1; });
  for (; left > 0; --left) {
    size_t d = 0;
    while (d < axes.size() && stride_of(rest, axes[d].variable) != stride) ++d;
    if (d == axes.size()) return std::nullopt;
    const Sym& extent = axes[d].extent;
    inverse[d] = left == 1 ? floor_div(count, stride) : mod(floor_div(count, stride), extent);
    rest = rest - axes[d].coordinate() * stride;
    stride = stride * extent;
  }
  return rest == 0 ? std::optional(inverse) : std::nullopt;
}

Axes axes_of(const Shape& domain) {
  Axes axes;
  for (const Sym& extent : domain) axes.push_back({static_cast<int>(axes.size()), extent});
  return axes;
}

/// For each node, whether it only finishes, element by element, a node for which `is_start` holds.
std::vector<bool> find_followers(const Graph& graph, const std::vector<int>& users,
                                 bool (*is_start)(Value)) {
  std::vector<bool> follows(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    follows[node->id] = is_start(node.get()) ||
                        (node->is<prim::Pointwise, prim::Cast, prim::View, prim::Materialize>() &&
                         std::ranges::any_of(node->operands, [&](Value x) {
                           return follows[x->id] && users[x->id] == 1 &&
                                  element_count(x->shape) == element_count(node->shape);
                         }));
  }
  return follows;
}

/// The number of points that the group's axes among `variables` span.
double span_of(const Group& group, const VariableSet& variables) {
  double count = 1;
  for (size_t d = 0; d < group.domain.size(); ++d) {
    if (variables.test(d)) count *= typical_count({&group.domain[d], 1});
  }
  return count;
}

/// Whether the use depends only on the group's own axes, and differs at each point of them.
bool once_for_each_point(const Use& use, const Group& group) {
  const VariableSet variables = variables_of(use.position);
  return is_subset(variables, variables_of(coordinates(group.domain))) &&
         span_of(group, variables) <= typical_count(use.value->shape);
}

}  // namespace

Admission::Admission(const Graph& graph, const FusionOptions& options, FusionPlan& plan)
    : graph_(graph), options_(options), plan_(plan) {
  const std::vector<int> users = count_users(graph);
  in_epilogue_ = find_followers(graph, users, has_template);
  is_statistic_ = find_followers(graph, users, [](Value x) { return x->is<prim::Reduce>(); });
}

bool Admission::admit(int use_id, bool is_stored) {
  const Use& use = plan_.uses[use_id];
  const Group& group = plan_.groups[use.group];
  Value value = use.value;
  if (!options_.fuse || group.uses.size() > kMaxGroupUses || !has_room_for_operands(group, value) ||
      group.next_variable + value->rank() > kMaxGroupVariables ||
      count_leaves(use.position) > kMostLeavesInPosition) {
    return false;
  }
  if (value->is<prim::Pad>()) return true;
  if (value->is<prim::Materialize>()) return is_stored;
  if (value->is<prim::Pointwise, prim::Cast, prim::Gather>()) {
    return (use.guard == 1 || !may_fault(value)) && !repeats_work(use);
  }
  if (use.guard != 1 || may_collide(group)) return false;
  if (value->is<prim::Reduce>()) return admit_reduction(use);
  return has_template(value) && options_.epilogues && admit_anchor(use_id);
}

bool Admission::admit_side_store(int use_id) {
  const Use& use = plan_.uses[use_id];
  const Group& group = plan_.groups[use.group];
  Value value = use.value;
  // An epilogue costs nothing where it is, so it moves only if its template can come along.
  // A mutation could not be made in place by a nest of several passes.
  if (group.writes_updates || (in_epilogue_[value->id] && (group.rows || group.anchor >= 0)) ||
      (group.rows && std::ranges::count(graph_.mutations, value, &Mutation::value) > 0) ||
      !covers_once(use) || !admit(use_id, true)) {
    return false;
  }
  const bool is_for_rows = element_count(value->shape) != element_count(group.domain);
  return !is_for_rows || group.rows || admit_reduction(use);
}

bool Admission::covers_once(const Use& use) const {
  const Group& group = plan_.groups[use.group];
  const Sym offset = linearize(use.position, plan_.strides[use.value->id]);
  const auto counts_through = [&](const Axes& axes) {
    return element_count(extents_of(axes)) == element_count(use.value->shape) &&
           invert(offset, axes, 0);
  };
  if (use.guard != 1) return false;
  Axes rows = axes_of(group.domain);
  if (counts_through(rows)) {
    const Sym own = linearize(group.target, plan_.strides[group.root->id]);
    return axis_order(offset, group.domain) == axis_order(own, group.domain);
  }

  if (!group.rows && !is_statistic_[use.value->id]) return false;
  const VariableSet variables = group.rows.value_or(variables_of(use.position));
  const auto is_along_row = [&](const Axis& axis) { return !variables.test(axis.variable); };
  Sym row_length = 1;
  for (const Axis& axis : rows) row_length = row_length * (is_along_row(axis) ? axis.extent : 1);
  if (row_length.bounds().min <= 0) return false;  // Nothing runs for an empty row.
  std::erase_if(rows, is_along_row);
  return counts_through(rows) || std::ranges::any_of(group.reduced, [&](Axes axes) {
           axes.insert(axes.end(), rows.begin(), rows.end());
           return counts_through(axes);
         });
}

bool Admission::has_room_for_operands(const Group& group, Value value) const {
  constexpr int64_t kMostTemplateOperands = 4;
  const int64_t others =
      1 + kMostTemplateOperands + std::ssize(group.side_stores) + std::ssize(value->operands);
  if (others + std::ssize(group.uses) <= options_.max_buffers) return true;
  std::set<Value> loaded;
  for (const int id : group.uses) {
    const Use& use = plan_.uses[id];
    if (!use.computed && !source_of(use.value)->is<prim::Full, prim::Iota>())
      loaded.insert(use.value);
  }
  return others + std::ssize(loaded) <= options_.max_buffers;
}

bool Admission::repeats_work(const Use& use) const {
  if (use.evaluations < 2 * typical_count(use.value->shape)) return false;
  // A broadcast value is computed only once if it can be hoisted out of the inner loop.
  const Group& group = plan_.groups[use.group];
  if (!once_for_each_point(use, group) || group.anchor >= 0) return true;
  const VariableSet variables = variables_of(use.position);
  if (group.rows) return !is_subset(variables, *group.rows);
  const std::vector<int> order =
      axis_order(linearize(group.target, plan_.strides[group.root->id]), group.domain);
  const auto innermost =
      std::find_if(order.rbegin(), order.rend(), [&](int d) { return group.domain[d] != 1; });
  return innermost != order.rend() && variables.test(*innermost);
}

bool Admission::admit_reduction(const Use& use) {
  Group& group = plan_.groups[use.group];
  if (group.anchor >= 0 || !once_for_each_point(use, group)) return false;
  const VariableSet rows = variables_of(use.position);
  if (group.rows) return rows == *group.rows;
  const double row_count = span_of(group, rows);
  if (row_count < kFewRows && typical_count(group.domain) / row_count > kLongRow) return false;
  group.rows = rows;
  // A reduction that runs along the rest of the group's axes reuses their variables. Then the
  // passes over a row read each value at one position, and share it.
  Axes rest;
  for (size_t d = 0; d < group.domain.size(); ++d) {
    if (!rows.test(d) && group.domain[d] != 1)
      rest.push_back({static_cast<int>(d), group.domain[d]});
  }
  group.reduced.push_back(rest);
  return true;
}

bool Admission::admit_anchor(int use_id) {
  const Use& use = plan_.uses[use_id];
  Group& group = plan_.groups[use.group];
  const Shape& shape = use.value->shape;
  if (group.anchor >= 0 || group.rows || element_count(shape) != element_count(group.domain)) {
    return false;
  }
  // The group must count through the result, in row-major order or with the two axes before
  // the last swapped, as where attention heads or convolution groups are merged.
  const auto permuted = [](const std::vector<Sym>& list, const std::vector<int>& order) {
    std::vector<Sym> result;
    result.reserve(order.size());
    for (const int d : order) result.push_back(list[d]);
    return result;
  };
  std::vector<int> order = row_major(shape.size());
  for (int attempt = 0; attempt < (shape.size() >= 3 ? 2 : 1); ++attempt) {
    if (attempt == 1) std::iter_swap(order.end() - 3, order.end() - 2);
    const std::vector<Sym> strides = contiguous_strides(permuted(shape, order));
    const Index result = coordinates(shape, group.next_variable);
    if (auto inverse = invert(linearize(permuted(use.position, order), strides),
                              axes_of(group.domain), linearize(permuted(result, order), strides))) {
      group.anchor = use_id;
      group.anchor_axes = group.new_axes(shape);
      group.from_anchor = *std::move(inverse);
      return true;
    }
  }
  return false;
}

}  // namespace wootz
