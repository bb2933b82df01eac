#include "aten/schema.h"

#include "base/error.h"

namespace wootz::ops {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

/// Splits at each ", " outside brackets.
std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[' || text[i] == '(') ++depth;
    if (text[i] == ']' || text[i] == ')') --depth;
    if (text[i] != ',' || depth != 0) continue;
    items.push_back(text.substr(start, i - start));
    start = i + 2;
  }
  if (start < text.size()) items.push_back(text.substr(start));
  return items;
}

Schema::Type parse_type(std::string_view name) {
  using enum Schema::Type;
  if (name == "Tensor") return Tensor;
  if (name == "Scalar") return Scalar;
  if (name == "str") return String;
  if (name == "ScalarType") return DType;
  if (name == "Device" || name == "Layout" || name == "MemoryFormat" || name == "Generator")
    return Placement;
  WOOTZ_ASSERT(name == "int" || name == "SymInt" || name == "float" || name == "bool");
  return Number;
}

Schema::Parameter parse_parameter(std::string_view text) {
  Schema::Parameter parameter;
  if (const size_t equals = text.find('='); equals != kNotFound) {
    parameter.default_value = text.substr(equals + 1);
    text = text.substr(0, equals);
  }
  const size_t space = text.rfind(' ');
  WOOTZ_ASSERT(space != kNotFound);
  parameter.name = text.substr(space + 1);
  const std::string_view type = text.substr(0, space);
  parameter.type = parse_type(type.substr(0, type.find_first_of("(?[")));
  if (parameter.type == Schema::Type::Number) {
    parameter.number_dtype = type.starts_with("float")  ? DType::Float64
                             : type.starts_with("bool") ? DType::Bool
                                                        : DType::Int64;
  }
  parameter.is_optional = type.ends_with('?');
  if (const size_t bracket = type.find('['); bracket != kNotFound) {
    parameter.is_list = true;
    if (type[bracket + 1] != ']') parameter.list_size = type[bracket + 1] - '0';
  }
  return parameter;
}

}  // namespace

Schema Schema::parse(std::string_view text) {
  const size_t open = text.find('(');
  const size_t arrow = text.rfind(") -> ");
  WOOTZ_ASSERT(open != kNotFound && arrow != kNotFound);

  Schema schema;
  std::string_view name = text.substr(0, open);
  std::string_view space = "aten";
  if (const size_t colons = name.find("::"); colons != kNotFound) {
    space = name.substr(0, colons);
    name.remove_prefix(colons + 2);
  }
  const size_t dot = name.find('.');
  schema.name = format("{}.{}", space, name.substr(0, dot));
  if (dot != kNotFound) {
    schema.overload = name.substr(dot + 1);
  } else if (space != "builtins" && space != "_operator" && space != "math" && space != "torch") {
    schema.overload = "default";
  }

  for (const std::string_view item : split_list(text.substr(open + 1, arrow - open - 1))) {
    if (item != "*") schema.parameters.push_back(parse_parameter(item));
  }
  std::string_view results = text.substr(arrow + 5);
  schema.returns_alias = results.find("Tensor(a)") != kNotFound;
  schema.is_in_place = results == "Tensor(a!)";
  if (results.starts_with('(')) results = results.substr(1, results.size() - 2);
  for (const std::string_view item : split_list(results)) {
    if (item.starts_with("Tensor") && item.find('[') == kNotFound) ++schema.tensor_results;
  }
  return schema;
}

}  // namespace wootz::ops
