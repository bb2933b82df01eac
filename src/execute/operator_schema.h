// The schemas of users' own operators, as `torch.library` writes them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace wootz {

struct OperatorSchema {
  /// Such as "mylib.scale.default".
  std::string name;
  /// As it was given, for Schema::parse.
  std::string text;
  /// The type of each parameter, such as "int[]" or "Tensor?".
  std::vector<std::string> parameter_types;

  /// Throws if the text is malformed, or has a type that cannot reach a host function.
  static OperatorSchema parse(std::string_view text);
};

}  // namespace wootz
