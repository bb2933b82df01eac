#include "aten/operator.h"

#include <algorithm>
#include <charconv>

#include "aten/complex_forms.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

using Type = Schema::Type;

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

Argument parse_default(std::string_view text) {
  if (text == "None" || text == "contiguous_format") return {};
  if (text == "True" || text == "False") return {Tensor(text == "True")};
  if (text == "Mean") return {Tensor(1)};
  if (text == "long") return {DType::Int64};
  if (text.starts_with('\'') || text.starts_with('"')) {
    return {std::string(text.substr(1, text.size() - 2))};
  }
  if (text.starts_with('[')) {
    Arguments items;
    for (size_t start = 1; start + 1 < text.size();) {
      const size_t end = text.find_first_of(",]", start);
      items.push_back(parse_default(text.substr(start, end - start)));
      start = text.find_first_not_of(", ", end);
    }
    return {items};
  }
  if (const auto integer = parse_number<int64_t>(text)) return {Tensor(*integer)};
  if (const auto real = parse_number<double>(text)) return {Tensor(*real)};
  fail(ErrorKind::Value, "a schema has the unknown default {}", text);
}

bool has_type(const Argument& argument, Type type) {
  const auto* tensor = argument.as<Tensor>();
  switch (type) {
    case Type::Tensor: return tensor != nullptr;
    case Type::Scalar:
    case Type::Number: return tensor != nullptr && tensor->is_number();
    case Type::String: return argument.as<std::string>() != nullptr;
    case Type::DType: return argument.as<DType>() != nullptr;
    case Type::Placement: return true;
    case Type::Other: break;
  }
  return false;
}

bool fits(const Argument& argument, const Schema::Parameter& parameter) {
  if (argument.is_none()) return parameter.is_optional || parameter.type == Type::Placement;
  const auto* items = argument.as<Arguments>();
  if (items == nullptr) {
    return (!parameter.is_list || parameter.list_size > 0) && has_type(argument, parameter.type);
  }
  return parameter.is_list && std::ranges::all_of(*items, [&](const Argument& item) {
           return item.is_none() || has_type(item, parameter.type);
         });
}

const Argument* find(std::span<const NamedArgument> given, std::string_view name) {
  const auto found = std::ranges::find(given, name, &NamedArgument::name);
  // PyTorch 2.14 renamed this parameter of some operators.
  if (found == given.end() && name == "grad") return find(given, "grad_output");
  return found == given.end() ? nullptr : &found->argument;
}

/// 8-bit floats can be converted, viewed and looked up, and no more.
void refuse_float8_arithmetic(const Operator& op, Arguments& arguments) {
  if (op.has(Trait::TakesFloat8)) return;
  const auto refuse = [](DType dtype) {
    support_only(!is_float8(dtype), "Wootz does not compute in {}; convert it first", dtype);
  };
  for (Argument& argument : arguments) {
    if (const auto* dtype = argument.as<DType>()) refuse(*dtype);
    for_each_tensor(argument, [&](Tensor& x) { refuse(x.dtype()); });
  }
}

/// A tensor of floats, or a dtype, outranks the default dtype.
bool names_dtype(Arguments& arguments) {
  bool names_one = false;
  for (Argument& argument : arguments) {
    names_one |= argument.as<DType>() != nullptr;
    for_each_tensor(argument,
                    [&](Tensor& x) { names_one |= !x.is_number() && is_inexact(x.dtype()); });
  }
  return names_one;
}

/// Converts the tensors as `compute` says. Gives the dtype of the results, if they are to change.
std::optional<DType> convert_operands(const Operator& op, Arguments& arguments) {
  if (op.compute == Compute::AsGiven) return std::nullopt;
  const auto for_each_operand = [&](bool with_scalars, const auto& visit) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Type type = op.schema.parameters[i].type;
      if (type == Type::Tensor || (with_scalars && type == Type::Scalar)) {
        for_each_tensor(arguments[i], visit);
      }
    }
  };
  if (op.compute == Compute::Widened || op.compute == Compute::Contraction) {
    std::optional<DType> first;
    for_each_operand(false, [&](Tensor& x) {
      if (!first && is_floating(x.dtype()) && !x.is_number()) first = x.dtype();
      x = x.widened();
    });
    return first;
  }
  Tensors operands;
  for_each_operand(true, [&](Tensor& x) { operands.push_back(x); });
  DType common = result_type(operands);
  if (op.compute == Compute::Floating) common = floating(common);
  for_each_operand(false, [&](Tensor& x) {
    if (!x.is_number()) x = x.to(common).widened();
  });
  return common;
}

}  // namespace

bool Operator::accepts(std::span<const NamedArgument> given) const {
  size_t used = 0;
  for (const Schema::Parameter& parameter : schema.parameters) {
    const Argument* argument = find(given, parameter.name);
    if (argument == nullptr ? !parameter.default_value : !fits(*argument, parameter)) return false;
    if (argument != nullptr) ++used;
  }
  return used == given.size();
}

Arguments Operator::bind(GraphBuilder& graph, std::span<const NamedArgument> given) const {
  require(accepts(given), "the arguments ({}) do not fit {}",
          join(given, ", ", [](const auto& x) { return format("{}={}", x.name, x.argument); }),
          declaration);
  Arguments arguments;
  for (const Schema::Parameter& parameter : schema.parameters) {
    const Argument* found = find(given, parameter.name);
    Argument argument =
        found != nullptr ? *found : parse_default(parameter.default_value.value_or(""));
    if (parameter.list_size > 0 && argument.as<Tensor>() != nullptr) {
      argument = {Arguments(parameter.list_size, argument)};
    }
    for_each_tensor(argument, [&](Tensor& x) { x = x.in(graph); });
    arguments.push_back(std::move(argument));
  }
  return arguments;
}

Tensors Operator::lower(GraphBuilder& graph, Arguments& arguments) const {
  auto& nodes = graph.graph().nodes;
  const size_t first_node = nodes.size();
  refuse_float8_arithmetic(*this, arguments);
  // Where the default dtype has no say in eager, it must not reach the lowering's own literals.
  const DefaultDTypeScope literals(names_dtype(arguments) ? DType::Float32 : default_dtype());
  Arguments converted = arguments;
  Tensors results;
  try {
    const auto lower_directly = [&](Arguments& given) {
      const std::optional<DType> dtype = convert_operands(*this, given);
      Tensors values = lowering(graph, given);
      for (Tensor& value : values) {
        value = value.in(graph);
        if (dtype && value.dtype() == widen(*dtype)) value = value.to(*dtype);
      }
      return values;
    };
    results = has_complex(converted) ? lower_complex(*this, converted, lower_directly)
                                     : lower_directly(converted);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::NotImplemented) throw;
    fail(error.kind(), "{}({}): {}", schema.full_name(), join(arguments), error.what());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (converted[i].was_written) arguments[i] = converted[i];
  }
  for (size_t i = first_node; i < nodes.size(); ++i) {
    if (auto* check = std::get_if<prim::Check>(&nodes[i]->primitive)) {
      check->message = format("{}: {}", schema.full_name(), check->message);
    }
  }
  return results;
}

Operator& Family::declare(std::string_view schema, Compute compute, Erased lowering,
                          std::string_view samples) {
  Operator& op = operators_.emplace_back(Operator{.family = std::string(name_),
                                                  .declaration = std::string(schema),
                                                  .schema = Schema::parse(schema),
                                                  .compute = compute,
                                                  .properties = shared_,
                                                  .samples = std::string(samples),
                                                  .lowering = std::move(lowering)});
  WOOTZ_ASSERT(std::ranges::count(op.schema.parameters, Type::Other, &Schema::Parameter::type) ==
               0);
  if (op.schema.returns_alias) op.aliases(Aliasing::Always).with(Complex::AsWritten);
  return op;
}

}  // namespace wootz::ops
