// Where eager's answer depends on how it lays tensors out: which operators copy, and what decides
// the layout of a result.
#include <algorithm>
#include <array>

#include "aten/registry.h"
#include "import/pt2/scope.h"

namespace wootz::pt2 {
namespace {

using ops::Tensor;

struct Form {
  Shape shape;
  Shape strides;
};

/// Unlike a product of conditions, this does not multiply out.
Sym both(const Sym& a, const Sym& b) { return min(a, b); }

Sym has_strides(const Form& x, const Shape& strides) {
  Sym holds = x.strides.size() == strides.size() ? 1 : 0;
  for (size_t d = 0; d < strides.size() && holds != 0; ++d)
    holds = both(holds, logical_or(equal(x.shape[d], 1), equal(x.strides[d], strides[d])));
  return holds;
}

/// The element counts of the first axis, the first two, and so on, after that of none.
Shape boundaries(const Shape& shape) {
  Shape counts{1};
  for (const Sym& size : shape) counts.push_back(counts.back() * size);
  return counts;
}

bool merges_axes(const Shape& from, const Shape& to) {
  const Shape kept = boundaries(to);
  const Shape own = boundaries(from);
  return std::ranges::any_of(own, [&](const Sym& count) {
    return count != own.back() && std::ranges::count(kept, count) == 0;
  });
}

/// A reshape is a view unless one of its axes spans two that do not continue one another.
Sym can_be_viewed_as(const Form& x, const Shape& shape) {
  const Shape own = boundaries(x.shape);
  const Shape kept = boundaries(shape);
  Sym holds = 1;
  for (size_t outer = 0; outer < x.shape.size(); ++outer) {
    Sym is_apart = equal(x.shape[outer], 1);
    for (const Sym& count : kept) is_apart = logical_or(is_apart, equal(count, own[outer + 1]));
    // Its neighbour is the next axis whose size is not 1.
    for (size_t inner = outer + 1; inner < x.shape.size() && is_apart != 1; ++inner) {
      const Sym is_skipped = equal(x.shape[inner], 1);
      const Sym continues = equal(x.strides[outer], x.strides[inner] * x.shape[inner]);
      holds = both(holds, logical_or(is_apart, logical_or(is_skipped, continues)));
      is_apart = logical_or(is_apart, logical_not(is_skipped));
    }
  }
  return holds;
}

/// What an operator that may copy does, unless it need not.
enum class Copying : uint8_t { Reshapes, Ravels, Restrides, Converts };

Copying copying_of(const Schema& schema) {
  if (schema.name == "aten.contiguous") return Copying::Restrides;
  if (schema.name == "aten.ravel") return Copying::Ravels;
  return schema.name == "aten.to" || schema.name == "aten.type_as" ? Copying::Converts
                                                                   : Copying::Reshapes;
}

Sym is_view(Copying copying, const Form& from, const Form& to) {
  if (copying == Copying::Reshapes) return can_be_viewed_as(from, to.shape);
  return has_strides(from,
                     copying == Copying::Ravels ? contiguous_strides(from.shape) : to.strides);
}

Form example_of(const TensorMeta& meta, const Symbols& symbols) {
  Form form;
  for (const Size& size : meta.sizes) form.shape.emplace_back(symbols.example(size));
  for (const Size& stride : meta.strides) form.strides.emplace_back(symbols.example(stride));
  return form;
}

bool varies(const TensorMeta& meta) {
  const auto is_symbolic = [](const Size& size) { return !size.expression.empty(); };
  return std::ranges::any_of(meta.sizes, is_symbolic) ||
         std::ranges::any_of(meta.strides, is_symbolic);
}

/// An operator that may copy, as it was called.
struct Reshaping {
  Copying copying;
  const Symbols& symbols;
  const TensorMeta& from;
  const TensorMeta& to;
  Shape from_shape;
  Shape to_shape;

  bool was_view() const {
    return is_view(copying, example_of(from, symbols), example_of(to, symbols)) == 1;
  }

  /// The sizes for which it does as in the example, given that the strides' formulas hold.
  Sym does_the_same() const {
    const Sym is_empty = equal(element_count(from_shape), 0);
    try {
      const Sym view = is_view(copying, evaluated(from, from_shape), evaluated(to, to_shape));
      return logical_or(is_empty, was_view() ? view : logical_not(view));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NotImplemented) throw;
    }
    // Strides that follow from data have no formula here. Only a size of 1 changes their relations.
    const Form example = example_of(from, symbols);
    if (was_view() && has_strides(example, contiguous_strides(example.shape)) == 1) return 1;
    Sym holds = 1;
    for (const Sym& size : from_shape) {
      if (!size.is_constant()) holds = both(holds, logical_not(equal(size, 1)));
    }
    return logical_or(is_empty, holds);
  }

  Form evaluated(const TensorMeta& meta, const Shape& shape) const {
    ops::require(meta.strides.size() == shape.size(),
                 "a tensor's recorded layout has another rank");
    Form form{shape, {}};
    for (const Size& stride : meta.strides) form.strides.push_back(symbols.evaluate(stride));
    return form;
  }
};

bool names_memory_format(const Node& node) {
  constexpr int64_t kPreserveFormat = 4;
  const Literal* format = node.passed("memory_format").as<Literal>();
  return format != nullptr && *format != Literal() && *format != Literal(kPreserveFormat);
}

/// Whether its results are laid out alike whatever the layouts of its operands.
bool sets_layout(const Node& node) {
  static constexpr std::array kContiguous = {
      "aten.linear.",    "aten.matmul.",  "aten.mm.",       "aten.bmm.",        "aten.addmm.",
      "aten.embedding.", "aten.softmax.", "aten._softmax.", "aten.layer_norm.", "aten.new_"};
  // `to` takes a memory format as a mere hint.
  return (names_memory_format(node) && !node.target.starts_with("aten.to.")) ||
         std::ranges::any_of(kContiguous,
                             [&](const char* name) { return node.target.starts_with(name); });
}

std::string place_of(const Node& node) {
  return node.module_path.empty() ? node.target
                                  : format("{} in '{}'", node.target, node.module_path);
}

}  // namespace

Premise Scope::operand_premises(const Node& node, Premise LayoutPremises::* which) {
  std::vector<Premise> premises;
  for (const NamedArgument& input : node.inputs) {
    for_each_reference(input.argument, [&](const Reference& operand) {
      const auto found = bindings_.find(operand.name);
      if (found == bindings_.end()) return;
      if (const auto* known = std::get_if<Variable>(&found->second))
        premises.push_back(known->layout_premises().*which);
    });
  }
  return translation_.premises.all_of(std::move(premises));
}

LayoutPremises Scope::premises_of_result(const Node& node, int rank) {
  if (rank < 2 || sets_layout(node)) return {};
  const Premise order = operand_premises(node, &LayoutPremises::order);
  return {order, order, order};
}

void Scope::rely_on_layout(const Node& node, const Variable& tensor) {
  // Where PyTorch wrote another operator in these terms, that one meant the same in any layout.
  const auto mentions = [&](const char* word) {
    return node.function.find(word) != std::string::npos;
  };
  if (!node.function.empty() &&
      std::ranges::none_of(std::array{"stride", "resize", "storage", "contiguous"}, mentions)) {
    return;
  }
  const Literal* offset = node.passed("storage_offset").as<Literal>();
  const bool counts_from_start =
      offset == nullptr || *offset != Literal() || node.target.starts_with("aten.sym_storage");
  const LayoutPremises layout = tensor.layout_premises();
  translation_.premises.rely_on(counts_from_start ? layout.place : layout.strides,
                                format("{} depends on the layout in memory", place_of(node)));
}

Variable Scope::view_or_copy(const Node& node, const ops::Operator& op, Variable source,
                             Tensor result, const std::function<Variable(bool)>& make) {
  const TensorMeta& from = *meta(node.passed(op.schema.parameters[0].name));
  const TensorMeta* to = node.outputs.empty() ? nullptr : meta(node.outputs[0]);
  const Literal* copy = node.passed("copy").as<Literal>();
  if (to == nullptr || !from.is_dense || !to->is_dense || from.dtype != to->dtype ||
      from.device != to->device || (copy != nullptr && *copy == Literal(true))) {
    return make(false);
  }
  const Copying copying = copying_of(op.schema);
  const Reshaping call{copying, translation_.symbols,  from,
                       *to,     source.read().shape(), result.shape()};
  const bool was_view = call.was_view();
  Variable variable = make(was_view);
  // Only a tensor of four or five axes is ever in another memory format.
  if (copying == Copying::Converts && (!names_memory_format(node) || result.rank() < 4))
    return variable;
  if (copying == Copying::Reshapes && !merges_axes(call.from_shape, call.to_shape)) return variable;

  Premises& premises = translation_.premises;
  const LayoutPremises operand = source.layout_premises();
  Premise outcome = copying == Copying::Converts ? operand.order : operand.strides;
  if (copying != Copying::Converts && varies(from)) {
    outcome = premises.of_sizes(
        outcome, builder_, [call] { return call.does_the_same(); },
        format("at these sizes {} {} in eager PyTorch, unlike at export", place_of(node),
               was_view ? "copies" : "gives a view"));
  }
  const bool is_contiguous = copying == Copying::Restrides || copying == Copying::Ravels;
  const Premise strides = is_contiguous ? Premise::None : outcome;
  variable.set_layout_premises(
      {.order = result.rank() < 2 ? Premise::None : strides,
       .strides = strides,
       .place = premises.all_of({outcome, was_view ? operand.place : Premise::None})});
  if (outcome == Premise::None) return variable;
  variable.may_share_memory_with(source, [&premises, outcome, place = place_of(node)] {
    premises.rely_on(outcome, format("the model writes to the operand or the result of {}, which "
                                     "share memory only in some layouts",
                                     place));
  });
  return variable;
}

void Scope::rely_on_views_written_back(const Argument& value, const Variable& target) {
  const Argument* next = &value;
  for (auto node = source_.nodes.rbegin(); node != source_.nodes.rend(); ++node) {
    const auto* wanted = next->as<Reference>();
    if (wanted == nullptr) return;
    const auto* given = node->outputs.empty() ? nullptr : node->outputs[0].as<Reference>();
    if (given == nullptr || given->name != wanted->name) continue;
    const ops::Operator* op = ops::find_operator(node->target);
    if (op == nullptr || !(op->has(ops::Trait::Rearranges) || op->has(ops::Trait::WritesToView)))
      return;
    next = &node->passed(op->has(ops::Trait::Rearranges) ? "self" : "src");
    if (node->target != "aten.view.default" ||
        !merges_axes(variable(node->outputs[0]).read().shape(), variable(*next).read().shape())) {
      continue;
    }
    translation_.premises.rely_on(target.layout_premises().strides,
                                  "the model writes to it through a reshape, which is a view only "
                                  "in some layouts");
    return;
  }
}

}  // namespace wootz::pt2
