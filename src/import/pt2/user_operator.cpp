// An operator that its user has registered becomes a call of the host, with a tensor for each
// argument.
#include <algorithm>
#include <map>

#include "execute/host_call.h"
#include "import/pt2/scope.h"
#include "tensor/addressing.h"
#include "tensor/elementwise.h"

namespace wootz::pt2 {
namespace {

using ops::support_only;
using ops::Tensor;
using Parameter = Schema::Parameter;

Tensor text_tensor(GraphBuilder& graph, const std::string& text) {
  const Buffer bytes(DType::UInt8, {std::ssize(text)});
  std::ranges::copy(std::as_bytes(std::span(text)), bytes.data());
  return {graph, graph.weight(text, bytes)};
}

void append_operands(GraphBuilder& graph, const Parameter& parameter, ops::Argument& argument,
                     Values& operands) {
  const auto typed = [&](Tensor x) { return x.to(parameter.number_dtype.value_or(x.dtype())); };
  const bool is_list = argument.as<ops::Arguments>() != nullptr;
  if (argument.is_none()) {
    operands.push_back(graph.full(DType::Bool, {0}, false));
  } else if (const auto* text = argument.as<std::string>()) {
    operands.push_back(text_tensor(graph, *text).value());
  } else if (!is_list) {
    operands.push_back(typed(unpack(argument, ops::As<Tensor>())).value());
  } else if (parameter.type == Schema::Type::Tensor || parameter.type == Schema::Type::String) {
    for (ops::Argument& item : items_of(argument))
      append_operands(graph, parameter, item, operands);
  } else {
    ops::Tensors items = unpack(argument, ops::As<ops::Tensors>());
    std::ranges::transform(items, items.begin(), typed);
    operands.push_back(items.empty()
                           ? graph.full(parameter.number_dtype.value_or(DType::Int64), {0}, 0)
                           : ops::stack(items, 0).value());
  }
}

/// "mylib.pick.sizes" for "mylib.pick.default", and "mylib.pick.rows_sizes" for "mylib.pick.rows".
std::string sizes_function_of(const std::string& name) {
  return name.ends_with(".default") ? name.substr(0, name.rfind('.')) + ".sizes" : name + "_sizes";
}

}  // namespace

void Scope::lower_user_operator(const Node& node, std::span<const ops::NamedArgument> given) {
  const std::optional<std::string> declaration = find_operator_schema(node.target);
  if (!declaration) {
    const bool is_builtin = node.target.starts_with("aten.") || node.target.starts_with("prims.") ||
                            node.target.starts_with("torch.") ||
                            std::ranges::count(node.target, '.') != 2;
    fail(ErrorKind::NotImplemented, "{}",
         is_builtin ? "" : "supply it with register_op before loading");
  }
  const ops::Operator op{.declaration = *declaration, .schema = Schema::parse(*declaration)};
  ops::Arguments arguments = op.bind(builder_, given);
  Values operands;
  for (size_t i = 0; i < arguments.size(); ++i)
    append_operands(builder_, op.schema.parameters[i], arguments[i], operands);

  prim::HostCall call{node.target};
  Values sizes;
  int64_t place = 0;
  int64_t size_count = 0;
  for (const Argument& output : node.outputs) {
    const TensorMeta* recorded = meta(output);
    support_only(recorded != nullptr && recorded->dtype && *recorded->dtype <= DType::Float64,
                 "its results must be tensors of bools, integers or floats");
    size_count += std::ssize(recorded->sizes);
  }
  // Room is made for the results before the call, so a size that depends on data is asked for
  // first.
  std::map<std::string, Sym> asked;
  const auto ask = [&](const Size& size) {
    if (const auto known = asked.find(size.expression); known != asked.end()) return known->second;
    const std::string function = sizes_function_of(node.target);
    support_only(find_operator_schema(function).has_value(),
                 "the size of a result depends on data, so register {} too", function);
    if (sizes.empty())
      sizes = builder_.host_call({function, {{DType::Int64, {size_count}}}}, operands);
    const Tensor answer = Tensor(builder_, sizes[0]).select(0, place);
    ops::check_everywhere(answer >= 0, format("{} gave a negative size", function));
    return asked[size.expression] =
               ops::read_size(answer, {0, INT64_MAX}, translation_.symbols.example(size));
  };
  for (const Argument& output : node.outputs) {
    prim::HostCall::Type& type = call.results.emplace_back();
    type.dtype = meta(output)->dtype.value_or(type.dtype);
    for (const Size& size : meta(output)->sizes) {
      type.shape.push_back(size.hint ? translation_.symbols.evaluate(size) : ask(size));
      ++place;
    }
  }
  ops::Tensors results;
  for (Value value : builder_.host_call(std::move(call), operands))
    results.emplace_back(builder_, value);
  bind_new_results(node, results);
}

}  // namespace wootz::pt2
