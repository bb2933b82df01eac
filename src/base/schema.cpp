#include "base/schema.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"

namespace wootz {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

bool is_identifier(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

/// Splits at each comma outside brackets and quotes.
std::vector<std::string_view> split_list(std::string_view text) {
  if (trimmed(text).empty()) return {};
  std::vector<std::string_view> items;
  int depth = 0;
  char quote = 0;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != 0) {
      if (c == quote) quote = 0;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == '[' || c == '(') {
      ++depth;
    } else if (c == ']' || c == ')') {
      --depth;
    } else if (c == ',' && depth == 0) {
      items.push_back(trimmed(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  items.push_back(trimmed(text.substr(start)));
  return items;
}

Schema::Type type_named(std::string_view name) {
  using enum Schema::Type;
  if (name == "Tensor") return Tensor;
  if (name == "Scalar") return Scalar;
  if (name == "int" || name == "SymInt" || name == "float" || name == "bool") return Number;
  if (name == "str") return String;
  if (name == "ScalarType") return DType;
  if (name == "Device" || name == "Layout" || name == "MemoryFormat" || name == "Generator")
    return Placement;
  return Other;
}

void set_type(Schema::Parameter& parameter, std::string_view type) {
  parameter.type_text = type;
  parameter.type = type_named(type.substr(0, type.find_first_of("(?[")));
  if (parameter.type == Schema::Type::Number) {
    parameter.number_dtype = type.starts_with("float")  ? DType::Float64
                             : type.starts_with("bool") ? DType::Bool
                                                        : DType::Int64;
  }
  parameter.is_optional = type.ends_with('?');
  if (const size_t bracket = type.find('['); bracket != kNotFound) {
    parameter.is_list = true;
    const std::string_view size = type.substr(bracket + 1);
    std::from_chars(size.begin(), size.end(), parameter.list_size);
  }
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Schema run(std::string_view implied_namespace) {
    const size_t open = text_.find('(');
    const size_t arrow = text_.rfind("->");
    require(open < arrow && arrow != kNotFound, "it needs parameters and results");
    const std::string_view parameters = trimmed(text_.substr(open + 1, arrow - open - 1));
    require(parameters.ends_with(')'), "its parameters are not closed");
    read_name(trimmed(text_.substr(0, open)), implied_namespace);
    for (const std::string_view item : split_list(parameters.substr(0, parameters.size() - 1))) {
      if (item != "*") read_parameter(item);
    }
    read_results(trimmed(text_.substr(arrow + 2)));
    return std::move(schema_);
  }

 private:
  void require(bool condition, std::string_view reason) const {
    if (condition) return;
    fail(ErrorKind::Value,
         "cannot read the schema '{}': {}. One looks like 'mylib::scale(Tensor x, float by=2) -> "
         "Tensor'",
         text_, reason);
  }

  void read_name(std::string_view name, std::string_view space) {
    if (const size_t colons = name.find("::"); colons != kNotFound) {
      space = name.substr(0, colons);
      name.remove_prefix(colons + 2);
    } else {
      require(!space.empty(), "its name has no namespace");
    }
    const size_t dot = name.find('.');
    const std::string_view overload = dot == kNotFound ? "default" : name.substr(dot + 1);
    name = name.substr(0, dot);
    require(is_identifier(space) && is_identifier(name) && is_identifier(overload),
            "its name is malformed");
    schema_.name = format("{}.{}", space, name);
    const bool is_pythons =
        space == "builtins" || space == "_operator" || space == "math" || space == "torch";
    if (dot != kNotFound || !is_pythons) schema_.overload = overload;
  }

  void read_parameter(std::string_view text) {
    Schema::Parameter& parameter = schema_.parameters.emplace_back();
    const size_t equals = text.find('=');
    if (equals != kNotFound) parameter.default_value = trimmed(text.substr(equals + 1));
    const std::string_view declaration = trimmed(text.substr(0, equals));
    const size_t space = declaration.rfind(' ');
    parameter.name = declaration.substr(space + 1);
    require(space != kNotFound && is_identifier(parameter.name),
            "a parameter needs a type and a name");
    set_type(parameter, trimmed(declaration.substr(0, space)));
  }

  void read_results(std::string_view text) {
    schema_.returns_alias = text.find("Tensor(a)") != kNotFound;
    schema_.is_in_place = text == "Tensor(a!)";
    if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
    for (const std::string_view item : split_list(text)) {
      const std::string_view type = item.substr(0, item.find(' '));
      schema_.result_types.emplace_back(type);
      if (type.starts_with("Tensor") && type.find('[') == kNotFound) ++schema_.tensor_results;
    }
  }

  std::string_view text_;
  Schema schema_;
};

}  // namespace

Schema Schema::parse(std::string_view text, std::string_view implied_namespace) {
  return Parser(text).run(implied_namespace);
}

}  // namespace wootz
