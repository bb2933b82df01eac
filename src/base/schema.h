// ATen schemas, such as "add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor".
// Wootz's own operators and those that users register are both declared so.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace wootz {

struct Schema {
  enum class Type : uint8_t {
    Tensor,
    Scalar,
    Number,  // int, SymInt, float or bool
    String,
    DType,
    Placement,  // a device, layout or memory format, none of which changes a value
    Other,
  };

  struct Parameter {
    std::string name;
    /// Such as "int[]" or "Tensor(a)".
    std::string type_text;
    Type type = Type::Tensor;
    /// Of a Number: int64, float64 or bool.
    std::optional<DType> number_dtype;
    bool is_optional = false;
    bool is_list = false;
    /// The N of `int[N]`, to which a single number is repeated. Otherwise 0.
    int list_size = 0;
    std::optional<std::string> default_value;
  };

  /// Such as "aten.add".
  std::string name;
  /// Such as "Tensor" or "default". Python's own functions have none.
  std::string overload;
  std::vector<Parameter> parameters;
  /// Such as "Tensor" or "Tensor(a)[]".
  std::vector<std::string> result_types;
  /// How many results are single tensors.
  int tensor_results = 0;
  /// Whether the results are annotated as aliases of the first argument.
  bool returns_alias = false;
  /// Whether the result is the first argument, overwritten. Such a schema is declared only where
  /// ATen has no functional one like it; its lowering gives the new value.
  bool is_in_place = false;

  /// Throws if the text is malformed, or names no namespace when none is implied.
  static Schema parse(std::string_view text, std::string_view implied_namespace = "aten");
  /// Such as "aten.add.Tensor".
  std::string full_name() const { return overload.empty() ? name : name + "." + overload; }
};

}  // namespace wootz
