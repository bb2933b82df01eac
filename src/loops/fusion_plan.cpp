#include "loops/fusion_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "passes/layouts.h"
#include "passes/rewrite.h"
#include "runtime/interrupt.h"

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

double typical_count(std::span<const Sym> shape) {
  double count = 1;
  for (const Sym& size : shape) count *= static_cast<double>(std::max<int64_t>(size.hint(), 1));
  return count;
}

int count_leaves(const Index& position) {
  int count = 0;
  for (const Sym& at : position) at.for_each_leaf([&](const AtomPtr&) { ++count; });
  return count;
}

bool is_subset(const VariableSet& part, const VariableSet& whole) { return (part & ~whole).none(); }

bool comes_from_elsewhere(Value value) {
  return value->is<prim::Input, prim::Weight, prim::Result>();
}

/// Computing it wherever it is read costs no more than loading it.
bool is_free(Value value) {
  return value->is<prim::View, prim::Full, prim::Iota, prim::Bitcast>() ||
         (value->is<prim::Cast>() &&
          size_in_bits(value->dtype) > size_in_bits(value->operands[0]->dtype));
}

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

class Planner {
 public:
  Planner(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        uses_of_(graph.nodes.size()),
        stored_(graph.nodes.size()),
        first_load_(graph.nodes.size(), INT32_MAX) {
    const std::vector<int> users = count_users(graph);
    in_epilogue_ = find_followers(graph, users, has_template);
    is_statistic_ = find_followers(graph, users, [](Value x) { return x->is<prim::Reduce>(); });
    plan_.strides = choose_strides(graph, options.layouts);
    for (const NamedValue& output : graph.outputs) stored_[output.value->id] = true;
    for (const Mutation& mutation : graph.mutations) stored_[mutation.value->id] = true;
  }

  FusionPlan run() {
    for (size_t id = graph_.nodes.size(); id-- > 0;) visit(graph_.nodes[id].get());
    return std::move(plan_);
  }

 private:
  void visit(Value value) {
    check_interrupt();
    if (value->is_step()) {
      for (Value operand : value->operands) load_whole(operand, value);
      return;
    }
    if (comes_from_elsewhere(value)) return;
    // A copy, since expanding a use adds to the lists.
    const std::vector<int> uses = uses_of_[value->id];
    const bool inlined = is_free(value) ? !stored_[value->id] || value->is<prim::Full, prim::Iota>()
                                        : !stored_[value->id] && uses.size() == 1 && admit(uses[0]);
    if (inlined) {
      for (const int use : uses) expand(use);
    }
    if (!stored_[value->id] && (inlined || uses.empty())) return;
    if (inlined || !store_on_the_side(value, uses)) store(value);
  }

  /// Notes that a template or a step reads `value` from memory, when `reader` is computed.
  void load_whole(Value value, Value reader) {
    stored_[value->id] = true;
    first_load_[value->id] = std::min(first_load_[value->id], reader->id);
  }

  /// Leaves the value to the group that reads it first, if that one can compute and store it.
  bool store_on_the_side(Value value, const std::vector<int>& uses) {
    if (!options_.side_stores || uses.empty() || value->is<prim::Pad>()) return false;
    const auto time_of = [&](int use) { return plan_.groups[plan_.uses[use].group].root->id; };
    const int first = std::ranges::min(uses, {}, time_of);
    if (std::ranges::count(uses, time_of(first), time_of) > 1 ||
        first_load_[value->id] <= time_of(first)) {
      return false;
    }
    const int host = plan_.uses[first].group;
    const Group& group = plan_.groups[host];
    // An epilogue costs nothing where it is, so it moves only if its template can come along.
    // A mutation could not be made in place by a nest of several passes.
    if (group.writes_updates || (in_epilogue_[value->id] && (group.rows || group.anchor >= 0)) ||
        (group.rows && std::ranges::count(graph_.mutations, value, &Mutation::value) > 0) ||
        !covers_once(plan_.uses[first]) || !admit(first, true)) {
      return false;
    }
    const bool is_for_rows = element_count(value->shape) != element_count(group.domain);
    if (is_for_rows && !group.rows && !admit_reduction(plan_.uses[first])) return false;
    plan_.groups[host].side_stores.push_back(first);
    expand(first);
    return true;
  }

  /// Whether one of the group's passes visits each element of the use's value once, and in about
  /// the order of its memory.
  bool covers_once(const Use& use) const {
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

  /// Whether the group can compute the use's value. If so, the group is prepared for it.
  bool admit(int use_id, bool is_stored = false) {
    const Use& use = plan_.uses[use_id];
    const Group& group = plan_.groups[use.group];
    Value value = use.value;
    if (!options_.fuse || group.uses.size() > kMaxGroupUses ||
        !has_room_for_operands(group, value) ||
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

  /// A use that is not computed by now may yet be a load.
  bool has_room_for_operands(const Group& group, Value value) const {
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

  /// The number of points that the group's axes among `variables` span.
  static double span_of(const Group& group, const VariableSet& variables) {
    double count = 1;
    for (size_t d = 0; d < group.domain.size(); ++d) {
      if (variables.test(d)) count *= typical_count({&group.domain[d], 1});
    }
    return count;
  }

  /// Whether the use depends only on the group's own axes, and differs at each point of them.
  static bool once_for_each_point(const Use& use, const Group& group) {
    const VariableSet variables = variables_of(use.position);
    return is_subset(variables, variables_of(coordinates(group.domain))) &&
           span_of(group, variables) <= typical_count(use.value->shape);
  }

  bool repeats_work(const Use& use) const {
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

  bool admit_reduction(const Use& use) {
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

  bool admit_anchor(int use_id) {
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
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int attempt = 0; attempt < (shape.size() >= 3 ? 2 : 1); ++attempt) {
      if (attempt == 1) std::iter_swap(order.end() - 3, order.end() - 2);
      const std::vector<Sym> strides = contiguous_strides(permuted(shape, order));
      const Index result = coordinates(shape, group.next_variable);
      if (auto inverse =
              invert(linearize(permuted(use.position, order), strides), axes_of(group.domain),
                     linearize(permuted(result, order), strides))) {
        group.anchor = use_id;
        group.anchor_axes = new_axes(group, shape);
        group.from_anchor = *std::move(inverse);
        return true;
      }
    }
    return false;
  }

  static Axes new_axes(Group& group, const Shape& extents) {
    Axes axes;
    for (const Sym& extent : extents) axes.push_back({group.next_variable++, extent});
    return axes;
  }

  int add_use(Use use) {
    const int id = static_cast<int>(plan_.uses.size());
    plan_.groups[use.group].uses.push_back(id);
    plan_.uses.push_back(std::move(use));
    return id;
  }

  int request(Value value, int group, Index position, const Sym& guard, double evaluations) {
    for (size_t d = 0; d < position.size(); ++d) {
      if (value->shape[d] == 1) position[d] = 0;
    }
    std::vector<int>& known = uses_in_group_[{value->id, group}];
    for (const int id : known) {
      if (plan_.uses[id].position == position && plan_.uses[id].guard == guard) return id;
    }
    known.push_back(add_use({value, group, std::move(position), guard, evaluations}));
    uses_of_[value->id].push_back(known.back());
    return known.back();
  }

  /// Computes the use's value in its group, by requesting the operands.
  void expand(int use_id) {
    Use use = plan_.uses[use_id];
    Value value = use.value;
    Group& group = plan_.groups[use.group];
    Index position = use.position;
    Sym guard = use.guard;
    double evaluations = use.evaluations;
    size_t leading = value->operands.size();  // how many operands are read at `position`

    if (const auto* view = value->as<prim::View>()) {
      position = evaluate_at(view->position, use.position);
    } else if (const auto* pad = value->as<prim::Pad>()) {
      for (size_t d = 0; d < position.size(); ++d) position[d] = position[d] - pad->before[d];
      guard = guard * inside_padding(use);
    } else if (const auto* gather = value->as<prim::Gather>()) {
      position = look_up(gather->addressing, value->operands[0], use.position, group, use.axes);
      for (const Axis& axis : use.axes) guard = guard * less(0, axis.extent);
      leading = 1;
    } else if (const auto* reduce = value->as<prim::Reduce>()) {
      use.axes = reduce_along(*reduce, value->operands[0], group, position);
      for (const Axis& axis : use.axes) {
        if (axis.coordinate() == 0) guard = guard * less(0, axis.extent);
      }
      evaluations = typical_count(value->operands[0]->shape);
    } else if (has_template(value)) {
      for (Value operand : value->operands) load_whole(source_of(operand), group.root);
    }
    for (size_t i = 0; i < value->operands.size() && !has_template(value); ++i) {
      use.operands.push_back(
          i < leading
              ? request(value->operands[i], use.group, position, guard, evaluations)
              : request(value->operands[i], use.group, use.position, use.guard, evaluations));
    }
    use.computed = true;
    plan_.uses[use_id] = std::move(use);
  }

  static Index look_up(const prim::Addressing& addressing, Value target, const Index& point,
                       Group& group, Axes& axes) {
    Index position = evaluate_at(addressing.position, point);
    for (const int d : addressing.axes) {
      axes.push_back({group.next_variable++, target->shape[d]});
      position[d] = axes.back().coordinate();
    }
    return position;
  }

  static Axes reduce_along(const prim::Reduce& reduce, Value operand, Group& group,
                           Index& position) {
    std::vector<int> moving = reduce.axes;
    std::erase_if(moving, [&](int d) { return operand->shape[d] == 1; });
    Shape extents;
    for (const int d : moving) extents.push_back(operand->shape[d]);
    auto axes = std::ranges::find(group.reduced, extents, extents_of);
    if (axes == group.reduced.end()) axes = group.reduced.insert(axes, new_axes(group, extents));
    for (size_t i = 0; i < moving.size(); ++i) position[moving[i]] = (*axes)[i].coordinate();
    return *axes;
  }

  /// A group that writes the box of `shape` that starts at `corner` in `root`.
  int add_group(Value root, const Shape& shape, const Index& corner = {}) {
    Index target = coordinates(shape);
    for (size_t d = 0; d < corner.size(); ++d) target[d] = target[d] + corner[d];
    plan_.groups.push_back({.root = root,
                            .domain = shape,
                            .target = target,
                            .next_variable = static_cast<int>(shape.size())});
    return static_cast<int>(plan_.groups.size()) - 1;
  }

  int request_whole(Value value, int group) {
    const Shape& domain = plan_.groups[group].domain;
    return request(value, group, coordinates(domain), 1, typical_count(domain));
  }

  /// A group that writes `source` into `root`.
  int add_copy(Value root, Value source, const Index& corner = {}) {
    const int group = add_group(root, source->shape, corner);
    plan_.groups[group].value = request_whole(source, group);
    return group;
  }

  void store(Value value) {
    if (const auto* concat = value->as<prim::Concat>()) {
      Index corner(value->shape.size(), 0);
      for (Value part : value->operands) {
        add_copy(value, part, corner);
        corner[concat->axis] = corner[concat->axis] + part->shape[concat->axis];
      }
    } else if (const auto* pad = value->as<prim::Pad>()) {
      store_padded(value, *pad);
    } else if (const auto* scatter = value->as<prim::Scatter>()) {
      store_scattered(value, *scatter);
    } else {
      const int id = add_group(value, value->shape);
      Group& group = plan_.groups[id];
      group.value = add_use({value, id, group.target, 1, typical_count(value->shape)});
      if (value->is<prim::Reduce>()) group.rows = variables_of(group.target);
      if (has_template(value)) {
        group.anchor = group.value;
        group.from_anchor = coordinates(value->shape, group.next_variable);
        group.anchor_axes = new_axes(group, value->shape);
      }
      expand(group.value);
    }
  }

  /// The borders are filled apart, so that the operand's producer writes straight into the middle.
  void store_padded(Value value, const prim::Pad& pad) {
    Value operand = value->operands[0];
    Shape box = value->shape;
    Index corner(box.size(), 0);
    for (size_t d = 0; d < box.size(); ++d) {
      box[d] = pad.before[d];
      add_group(value, box, corner);
      box[d] = pad.after[d];
      corner[d] = pad.before[d] + operand->shape[d];
      add_group(value, box, corner);
      box[d] = operand->shape[d];
      corner[d] = pad.before[d];
    }
    add_copy(value, operand, corner);
  }

  void store_scattered(Value value, const prim::Scatter& scatter) {
    add_copy(value, value->operands[0]);
    const int id = add_copy(value, value->operands[1]);
    Group& group = plan_.groups[id];
    group.writes_updates = true;
    group.target =
        look_up(scatter.addressing, value, coordinates(group.domain), group, group.lookups);
    for (size_t i = 2; i < value->operands.size(); ++i) {
      group.indices.push_back(request_whole(value->operands[i], id));
    }
  }

  const Graph& graph_;
  FusionOptions options_;
  FusionPlan plan_;
  std::vector<std::vector<int>> uses_of_;
  std::map<std::pair<int, int>, std::vector<int>> uses_in_group_;
  std::vector<bool> stored_;
  std::vector<int> first_load_;
  std::vector<bool> in_epilogue_;
  std::vector<bool> is_statistic_;
};

}  // namespace

bool divides_integers(Value value) {
  const auto* pointwise = value->as<prim::Pointwise>();
  return pointwise != nullptr && is_integer(value->dtype) &&
         (pointwise->op == ScalarOp::Div || pointwise->op == ScalarOp::Rem);
}

bool may_collide(const Group& group) {
  return group.writes_updates &&
         (!group.lookups.empty() || std::get<prim::Scatter>(group.root->primitive).combine);
}

Sym inside_padding(const Use& use) {
  const auto& pad = std::get<prim::Pad>(use.value->primitive);
  Sym inside = 1;
  for (size_t d = 0; d < use.position.size(); ++d) {
    if (pad.before[d] != 0) inside = inside * less_equal(pad.before[d], use.position[d]);
    if (pad.after[d] != 0)
      inside = inside * less(use.position[d], use.value->shape[d] - pad.after[d]);
  }
  return inside;
}

FusionPlan plan_fusion(const Graph& graph, const FusionOptions& options) {
  return Planner(graph, options).run();
}

}  // namespace wootz
