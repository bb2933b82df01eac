#pragma once

#include <string>

namespace wootz {

/// Where a piece of work came from in the model.
struct Origin {
  std::string op;           // such as "aten.linear.default"
  std::string module_path;  // such as "encoder.layer.0.output.dense"; empty at the top level
  bool operator==(const Origin&) const = default;
};

}  // namespace wootz
