#include "execute/operator_schema.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace wootz {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::array<std::string_view, 7> kTypes = {"Tensor", "Scalar", "int", "SymInt",
                                                    "float",  "bool",   "str"};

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

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  OperatorSchema run() {
    const size_t open = text_.find('(');
    const size_t arrow = text_.rfind("->");
    require(open < arrow && arrow != kNotFound, "it needs parameters and results");
    const std::string_view parameters = trimmed(text_.substr(open + 1, arrow - open - 1));
    require(parameters.ends_with(')'), "its parameters are not closed");
    const std::string_view name = trimmed(text_.substr(0, open));
    schema_.name = dotted(name);
    std::vector<std::string> spaced;
    for (const std::string_view item : split_list(parameters.substr(0, parameters.size() - 1))) {
      spaced.push_back(item == "*" ? "*" : parameter(item));
    }
    schema_.text =
        format("{}({}) -> {}", name, join(spaced), results(trimmed(text_.substr(arrow + 2))));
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

  [[noreturn]] void refuse(const std::string& reason) const {
    fail(ErrorKind::NotImplemented, "cannot register '{}': {}", text_, reason);
  }

  std::string dotted(std::string_view name) const {
    const size_t colons = name.find("::");
    require(colons != kNotFound, "its name has no namespace");
    const std::string_view space = name.substr(0, colons);
    name.remove_prefix(colons + 2);
    const size_t dot = name.find('.');
    const std::string_view overload = dot == kNotFound ? "default" : name.substr(dot + 1);
    name = name.substr(0, dot);
    require(is_identifier(space) && is_identifier(name) && is_identifier(overload),
            "its name is malformed");
    return format("{}.{}.{}", space, name, overload);
  }

  std::string parameter(std::string_view text) {
    const size_t equals = text.find('=');
    const std::string_view declaration = trimmed(text.substr(0, equals));
    const size_t space = declaration.rfind(' ');
    const std::string_view name = declaration.substr(space + 1);
    require(space != kNotFound && is_identifier(name), "a parameter needs a type and a name");
    const std::string_view type = trimmed(declaration.substr(0, space));
    if (type.find('(') != kNotFound) refuse(format("it may write to or alias '{}'", name));
    if (std::ranges::count(kTypes, type.substr(0, type.find_first_of("?["))) == 0 ||
        type.starts_with("str[") || type.find("][") != kNotFound) {
      refuse(format("'{}' has the type {}, and the types are {}", name, type, join(kTypes)));
    }
    schema_.parameter_types.emplace_back(type);
    if (equals == kNotFound) return format("{} {}", type, name);
    return format("{} {}={}", type, name, trimmed(text.substr(equals + 1)));
  }

  std::string results(std::string_view text) const {
    const bool is_tuple = text.starts_with('(') && text.ends_with(')');
    std::vector<std::string_view> types =
        split_list(is_tuple ? text.substr(1, text.size() - 2) : text);
    if (types.empty()) refuse("it has no result");
    for (std::string_view& type : types) {
      type = type.substr(0, type.find(' '));
      if (type != "Tensor" && type != "Tensor[]") {
        refuse(format("a result is {}, and results must be new tensors", type));
      }
    }
    return types.size() == 1 ? join(types) : format("({})", join(types));
  }

  std::string_view text_;
  OperatorSchema schema_;
};

}  // namespace

OperatorSchema OperatorSchema::parse(std::string_view text) { return Parser(text).run(); }

}  // namespace wootz
