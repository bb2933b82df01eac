#include "execute/operator_schema.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/schema.h"

namespace wootz {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::array<std::string_view, 7> kTypes = {"Tensor", "Scalar", "int", "SymInt",
                                                    "float",  "bool",   "str"};

bool reaches_host_function(std::string_view type) {
  return std::ranges::count(kTypes, type.substr(0, type.find_first_of("?["))) > 0 &&
         !type.starts_with("str[") && type.find("][") == kNotFound;
}

}  // namespace

OperatorSchema OperatorSchema::parse(std::string_view text) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::NotImplemented, "cannot register '{}': {}", text, reason);
  };
  const Schema schema = Schema::parse(text, "");
  OperatorSchema checked{
      format("{}.{}", schema.name, schema.overload.empty() ? "default" : schema.overload),
      std::string(text)};
  for (const Schema::Parameter& parameter : schema.parameters) {
    const std::string& type = checked.parameter_types.emplace_back(parameter.type_text);
    if (type.find('(') != kNotFound)
      refuse(format("it may write to or alias '{}'", parameter.name));
    if (!reaches_host_function(type)) {
      refuse(
          format("'{}' has the type {}, and the types are {}", parameter.name, type, join(kTypes)));
    }
  }
  if (schema.result_types.empty()) refuse("it has no result");
  for (const std::string& type : schema.result_types) {
    if (type != "Tensor" && type != "Tensor[]") {
      refuse(format("a result is {}, and results must be new tensors", type));
    }
  }
  return checked;
}

}  // namespace wootz
