#include "import/onnx/call.h"

#include <algorithm>

#include "import/onnx/families/families.h"
#include "import/onnx/scope.h"

namespace wootz::onnx {
namespace {

/// The items of an attribute, if it is there. A writer may leave out a lone 0.
template <class Item>
std::span<const Item> items_of(const Attribute* x, std::vector<Item> Attribute::* field,
                               Text expected, size_t most = SIZE_MAX) {
  if (x == nullptr) return {};
  const size_t count = x->integers.size() + x->reals.size() + x->texts.size();
  require(count == (x->*field).size() && count <= most && !x->tensor && !x->graph,
          "its attribute '{}' must be {}", x->name, expected);
  return x->*field;
}

}  // namespace

Operand Operand::sequence(Tensors items) {
  Operand operand;
  operand.items = std::move(items);
  return operand;
}

Call::Call(Scope& scope, const Node& node, int64_t opset, Operands inputs,
           std::vector<const Attribute*> attributes, bool widens)
    : scope_(scope),
      node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      widens_(widens) {}

GraphBuilder& Call::graph() const { return scope_.builder(); }

const Operand& Call::operand(size_t input) const {
  static const Operand kAbsent;
  return input < inputs_.size() ? inputs_[input] : kAbsent;
}

Tensor Call::operator[](size_t input) const {
  const MaybeTensor& x = operand(input).tensor;
  if (!x) fail(ErrorKind::Value, "input {} must be a tensor", input);
  if (!widens_) return *x;
  // As in ONNX Runtime, a chain of float16 operators is rounded only at its end.
  Value value = x->value();
  const bool was_widened = x->dtype() == DType::Float16 && value->is<prim::Cast>() &&
                           value->operands[0]->dtype == DType::Float32 && value->origin &&
                           !value->origin->op.starts_with("onnx.Cast");
  return was_widened ? x->wrap(value->operands[0]) : x->widened();
}

Tensors Call::from(size_t first) const {
  Tensors tensors;
  for (size_t i = first; i < count(); ++i) tensors.push_back((*this)[i]);
  return tensors;
}

Tensors Call::sequence(size_t input) const {
  require(operand(input).items.has_value(), "input {} must be a sequence", input);
  return operand(input).items.value_or(Tensors());
}

Shape Call::sizes(size_t input, Range range) const {
  return scope_.sizes_in((*this)[input], range);
}

Sym Call::size(size_t input, Range range) const {
  const Shape all = sizes(input, range);
  require(all.size() == 1, "input {} must have one element", input);
  return all[0];
}

Ints Call::constants(size_t input) const {
  Ints integers;
  for (const Known& x : scope_.constants_in((*this)[input], input)) {
    const std::optional<Sym> size = as_size(x);
    integers.push_back(size ? size->offset() : Scalar(as_number(x).value_or(0)).as_int());
  }
  return integers;
}

std::vector<double> Call::real_constants(size_t input) const {
  std::vector<double> reals;
  for (const Known& x : scope_.constants_in((*this)[input], input))
    reals.push_back(as_number(x).value_or(0));
  return reals;
}

std::optional<double> Call::constant(size_t input) const {
  const Knowns* elements = has(input) ? scope_.known().find((*this)[input].value()) : nullptr;
  return elements != nullptr && elements->size() == 1 ? as_number(elements->front()) : std::nullopt;
}

Ints Call::constants(size_t input, Text attribute) const {
  return has(input) ? constants(input) : integers(attribute);
}

Shape Call::sizes(size_t input, Text attribute, Range range) const {
  const Ints listed = integers(attribute);
  return has(input) ? sizes(input, range) : Shape(listed.begin(), listed.end());
}

const Attribute* Call::find(Text name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found != node_.attributes.end() ? attributes_[found - node_.attributes.begin()] : nullptr;
}

int64_t Call::integer(Text name, std::optional<int64_t> otherwise) const {
  const Attribute* attribute = find(name);
  const auto items = items_of(attribute, &Attribute::integers, "an integer", 1);
  if (attribute != nullptr) return items.empty() ? 0 : items[0];
  require(otherwise.has_value(), "it lacks the attribute '{}'", name);
  return otherwise.value_or(0);
}

std::optional<double> Call::real(Text name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) return std::nullopt;
  const auto items = items_of(attribute, &Attribute::reals, "a float", 1);
  return items.empty() ? 0 : items[0];
}

std::vector<double> Call::reals(Text name) const {
  const auto items = items_of(find(name), &Attribute::reals, "a list of floats");
  return {items.begin(), items.end()};
}

Text Call::text(Text name, Text otherwise) const {
  const auto items = items_of(find(name), &Attribute::texts, "a string", 1);
  return items.empty() || items[0].empty() ? otherwise : items[0];
}

Text Call::choice(Text name, std::initializer_list<Text> choices, Text otherwise) const {
  const Text given = text(name);
  if (given.empty()) return otherwise.empty() ? *choices.begin() : otherwise;
  require(std::ranges::count(choices, given) > 0, "its attribute '{}' must be one of {}, not '{}'",
          name, join(choices, ", "), given);
  return given;
}

Ints Call::integers(Text name, const Ints& otherwise) const {
  const auto items = items_of(find(name), &Attribute::integers, "a list of integers");
  return items.empty() ? otherwise : Ints(items.begin(), items.end());
}

const Graph& Call::body(Text name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr || !attribute->graph)
    fail(ErrorKind::Value, "it lacks the graph '{}'", name);
  return *attribute->graph;
}

DType Call::dtype(Text name, DType otherwise) const {
  return integer(name, 0) != 0 ? type_of(integer(name)).dtype : otherwise;
}

Tensors Call::aten(Text name, const Arguments& arguments) const {
  return call(graph(), format("aten.{}", name), arguments);
}

const Table& operators() {
  static const Table kTable = [] {
    Table table;
    for (const auto declare :
         {declare_activations, declare_arithmetic, declare_attention, declare_control_flow,
          declare_fused_layers, declare_indexing, declare_normalization, declare_packing,
          declare_products, declare_quantization, declare_recurrent, declare_reductions,
          declare_resampling, declare_sequences, declare_shapes, declare_signals, declare_sources,
          declare_windows}) {
      declare(table);
    }
    return table;
  }();
  return kTable;
}

}  // namespace wootz::onnx
