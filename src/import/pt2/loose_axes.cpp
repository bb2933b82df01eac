#include "import/pt2/loose_axes.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace wootz::pt2 {
namespace {

using ops::Trait;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool has_parameter(const ops::Operator& op, std::string_view name) {
  return std::ranges::count(op.schema.parameters, name, &Schema::Parameter::name) > 0;
}

/// Its arguments that are values of the graph, with those in a list one by one.
std::vector<NamedArgument> operands_of(const Node& node) {
  std::vector<NamedArgument> operands;
  for (const NamedArgument& input : node.inputs) {
    for_each_reference(input.argument,
                       [&](const Reference& value) { operands.push_back({input.name, {value}}); });
  }
  return operands;
}

/// Those that the node passes as `dim`, if they are literals.
ops::Ints dims_of(const Node& node) {
  const Argument& given = node.passed("dim");
  const auto* list = given.as<std::vector<Argument>>();
  ops::Ints dims;
  for (const Argument& item : list != nullptr ? *list : std::vector{given}) {
    const auto* dim = std::get_if<int64_t>(item.as<Literal>());
    if (dim == nullptr) return {};
    dims.push_back(*dim);
  }
  return dims;
}

}  // namespace

const TensorMeta* LooseAxes::meta(const Argument& argument) const {
  const auto* named = argument.as<Reference>();
  if (named == nullptr) return nullptr;
  const auto found = source_.tensors.find(named->name);
  return found == source_.tensors.end() ? nullptr : &found->second;
}

int LooseAxes::rank(const Argument& argument) const {
  const TensorMeta* recorded = meta(argument);
  return recorded != nullptr ? static_cast<int>(recorded->sizes.size()) : 0;
}

const LooseAxes::Axes* LooseAxes::find(const Argument& argument) const {
  const auto* named = argument.as<Reference>();
  const auto found = named != nullptr ? loose_.find(named->name) : loose_.end();
  return found == loose_.end() ? nullptr : &found->second;
}

void LooseAxes::require_kept(const Axis& axis) {
  const std::string& path = axis.squeeze->module_path;
  builder_.check(logical_not(equal(axis.size, 1)),
                 format("{}{} would drop an axis of size 1 that it kept at export, and a model's "
                        "ranks are fixed; give it only the dims that are always 1, or export for "
                        "this size",
                        axis.squeeze->target, path.empty() ? "" : format(" in '{}'", path)));
}

void LooseAxes::require_rank(const Argument& argument) {
  for_each_reference(argument, [&](const Reference& tensor) {
    if (const auto entry = loose_.extract(tensor.name)) {
      for (const Axis& axis : entry.mapped()) require_kept(axis);
    }
  });
}

bool LooseAxes::ignores_rank(const Node& node, const ops::Operator& op,
                             const NamedArgument& operand) const {
  const std::string& name = op.schema.name;
  if (operand.name == "index") {
    return is_among(name, {"aten.index_select", "aten.index_fill"}) && rank(operand.argument) == 1;
  }
  if (operand.name != op.schema.parameters[0].name) return false;
  if (op.has(Trait::IgnoresRank)) return true;
  if (node.outputs.empty()) return false;
  if (name == "aten.flatten") return rank(node.outputs[0]) == 1;
  return op.has(Trait::Reduction) && dims_of(node).empty() && rank(node.outputs[0]) == 0;
}

bool LooseAxes::passes_first_axis(const Node& node, const ops::Operator& op,
                                  const NamedArgument& operand) const {
  const int own = rank(operand.argument);
  if (op.has(Trait::Elementwise)) {
    // A tensor that is left with no axis gives way in type promotion.
    return own > 1 || std::ranges::all_of(operands_of(node), [&](const NamedArgument& other) {
             const TensorMeta* recorded = meta(other.argument);
             return recorded == nullptr || recorded->dtype == meta(operand.argument)->dtype;
           });
  }
  const std::string& name = op.schema.name;
  if (name == "aten.addmm") return operand.name == "mat1";
  if (operand.name != op.schema.parameters[0].name) return false;
  if (is_among(name, {"aten.linear", "aten.mm", "aten.layer_norm", "aten.native_layer_norm"}))
    return own > 1;
  if (name == "aten.matmul") return own > 1 && rank(node.passed("other")) <= 2;
  const ops::Ints dims = dims_of(node);
  if (name == "aten.unsqueeze" && dims == ops::Ints{own}) return true;
  const bool works_along_dims =
      op.has(Trait::AlongDims) && std::ranges::count_if(node.inputs, [&](const NamedArgument& x) {
                                    return meta(x.argument) != nullptr;
                                  }) == 1;
  return works_along_dims && !dims.empty() &&
         std::ranges::all_of(dims, [&](int64_t dim) { return dim < 0 && dim > -own; });
}

bool LooseAxes::is_supplied_by_another(const Node& node, const ops::Operator& op,
                                       int own_rank) const {
  if (!op.has(Trait::Elementwise) || is_among(op.schema.name, {"aten.to", "aten.type_as"}))
    return false;
  return std::ranges::any_of(operands_of(node), [&](const NamedArgument& other) {
    const int other_rank = rank(other.argument);
    return other_rank > own_rank || (other_rank == own_rank && find(other.argument) == nullptr);
  });
}

void LooseAxes::follow(const Node& node, const ops::Operator& op, ops::Arguments& arguments) {
  const bool squeezes = is_among(op.schema.name, {"aten.squeeze", "aten.squeeze_copy"});
  if (loose_.empty() && !squeezes) return;
  Axes passed;
  for (const NamedArgument& operand : operands_of(node)) {
    const Axes* axes = find(operand.argument);
    if (axes == nullptr || ignores_rank(node, op, operand)) continue;
    if (!passes_first_axis(node, op, operand)) {
      require_rank(operand.argument);
      continue;
    }
    for (const Axis& axis : *axes) {
      if (!axis.is_first) {
        require_kept(axis);
      } else if (passed.empty() && !is_supplied_by_another(node, op, rank(operand.argument))) {
        passed.push_back(axis);
      }
    }
  }
  if (squeezes) {
    const ops::Tensor x = unpack(arguments[0], ops::As<ops::Tensor>());
    const ops::Axes named =
        has_parameter(op, "dim") ? axes_of(x, dims_of(node)) : ops::axis_range(0, x.rank());
    int dropped = 0;
    for (const int d : named) {
      const Range range = x.size(d).bounds();
      if (range.max <= 1 && x.size(d).hint() == 1) {
        ++dropped;
      } else if (range.min <= 1 && range.max >= 1) {
        passed.push_back({x.size(d), d == dropped, &node});
      }
    }
  }
  if (passed.empty()) return;
  for (const Argument& output : node.outputs) {
    if (rank(output) > 0) loose_[output.as<Reference>()->name] = passed;
  }
}

}  // namespace wootz::pt2
