// The sweep that fusion.h describes: it notes where each value is read, and makes the groups.
#include "nest/fusion_plan.h"

#include <algorithm>
#include <functional>
#include <map>

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "nest/fusion_admission.h"
#include "os/interrupt.h"

namespace wootz {
namespace {

bool comes_from_elsewhere(Value value) {
  return value->is<prim::Input, prim::Weight, prim::Result>();
}

/// Computing it wherever it is read costs no more than loading it.
bool is_free(Value value) {
  return value->is<prim::View, prim::Full, prim::Iota, prim::Bitcast>() ||
         (value->is<prim::Cast>() &&
          size_in_bits(value->dtype) > size_in_bits(value->operands[0]->dtype));
}

class Planner {
 public:
  Planner(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        admission_(graph, options, plan_),
        uses_of_(graph.nodes.size()),
        stored_(graph.nodes.size()),
        first_load_(graph.nodes.size(), INT32_MAX) {
    plan_.strides = choose_strides(graph, options.layouts);
    plan_.side_results.resize(graph.nodes.size());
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
    if (value->is<prim::SideResult>())
      return plan_.side_results[value->operands[0]->id].push_back(value);
    // A copy, since expanding a use adds to the lists.
    const std::vector<int> uses = uses_of_[value->id];
    if (is_needed_for_side_results(value)) return store(value);
    const bool inlined = is_free(value) || options_.stores_only_outputs
                             ? !stored_[value->id] || value->is<prim::Full, prim::Iota>()
                             : !stored_[value->id] && uses.size() == 1 && admission_.admit(uses[0]);
    if (inlined) {
      for (const int use : uses) expand(use);
    }
    if (!stored_[value->id] && (inlined || uses.empty())) return;
    if (inlined || !store_on_the_side(value, uses)) store(value);
  }

  /// When the group that makes a use runs.
  int time_of(int use) const { return plan_.groups[plan_.uses[use].group].root->id; }

  /// When the value is first read, if ever.
  int first_read(Value value) const {
    int time = first_load_[value->id];
    for (const int use : uses_of_[value->id]) time = std::min(time, time_of(use));
    return time;
  }

  /// Whether its template cannot wait for the first reader of the value itself.
  bool is_needed_for_side_results(Value value) const {
    return std::ranges::any_of(plan_.side_results[value->id],
                               [&](Value side) { return first_read(side) <= first_read(value); });
  }

  /// Notes that a template or a step reads `value` from memory, when `reader` is computed.
  void load_whole(Value value, Value reader) {
    stored_[value->id] = true;
    first_load_[value->id] = std::min(first_load_[value->id], reader->id);
  }

  /// Leaves the value to the group that reads it first, if that one can compute and store it.
  bool store_on_the_side(Value value, const std::vector<int>& uses) {
    if (!options_.side_stores || uses.empty() || value->is<prim::Pad>()) return false;
    const auto time = std::bind_front(&Planner::time_of, this);
    const int first = std::ranges::min(uses, {}, time);
    if (std::ranges::count(uses, time_of(first), time) > 1 ||
        first_load_[value->id] <= time_of(first)) {
      return false;
    }
    if (!admission_.admit_side_store(first)) return false;
    plan_.groups[plan_.uses[first].group].side_stores.push_back(first);
    expand(first);
    return true;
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
    if (axes == group.reduced.end()) axes = group.reduced.insert(axes, group.new_axes(extents));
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

  /// Whether two tensors alternate in memory, as the parts of complex numbers do.
  bool is_pairs(Value value) const {
    const auto* concat = value->as<prim::Concat>();
    return concat != nullptr && options_.side_stores && value->operands.size() == 2 &&
           value->shape[concat->axis] == 2 && value->operands[0]->shape[concat->axis] == 1 &&
           plan_.strides[value->id][concat->axis] == 1;
  }

  void store(Value value) {
    if (is_pairs(value)) {
      const int group = add_copy(value, value->operands[0]);
      plan_.groups[group].partner = request_whole(value->operands[1], group);
    } else if (const auto* concat = value->as<prim::Concat>()) {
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
        group.anchor_axes = group.new_axes(value->shape);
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
  const FusionOptions& options_;
  FusionPlan plan_;
  Admission admission_;
  std::vector<std::vector<int>> uses_of_;
  std::map<std::pair<int, int>, std::vector<int>> uses_in_group_;
  std::vector<bool> stored_;
  std::vector<int> first_load_;
};

}  // namespace

Axes Group::new_axes(const Shape& extents) {
  Axes axes;
  for (const Sym& extent : extents) axes.push_back({next_variable++, extent});
  return axes;
}

double typical_count(std::span<const Sym> shape) {
  double count = 1;
  for (const Sym& size : shape) count *= static_cast<double>(std::max<int64_t>(size.hint(), 1));
  return count;
}

bool divides_integers(Value value) {
  return is_integer(value->dtype) &&
         (applies(value, ScalarOp::Div) || applies(value, ScalarOp::Rem));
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
