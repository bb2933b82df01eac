// Runs one operator on Buffers. It is compiled on first use, for the shapes, dtypes and numbers of
// the call, and the most recent compilations are kept.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "device/buffer.h"
#include "device/device.h"

namespace wootz {

struct CallArgument {
  using List = std::vector<CallArgument>;
  /// `monostate` is None.
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, Buffer, List> value;
  /// An axis of a Buffer whose size may double before the call is compiled anew, or -1. All such
  /// axes of a call have one size.
  int varying_axis = -1;
};

struct OperatorCall {
  /// ATen's, without its namespace or overload: "add", or "add_" to write to the first argument.
  std::string name;
  std::vector<CallArgument> positional;
  std::vector<std::pair<std::string, CallArgument>> keywords;
  /// Empty, or one Buffer for each result.
  std::vector<Buffer> out;
  /// Whether the name is instead one of those behind `wootz.sparse`: see aten/sparse.h.
  bool is_sparse = false;
};

struct OperatorResults {
  std::vector<Buffer> values;
  /// Whether the schema gives a list, which may have one item.
  bool is_list = false;
  Device device = Device::cpu();
  /// The arguments that it writes to besides its results, such as a batch norm's statistics.
  std::vector<Buffer> mutated;
};

bool is_in_place(std::string_view name);

/// Runs on the device of its tensors, and goes to that one's current stream. It waits if the size
/// of a result depends on the data.
OperatorResults call_operator(const OperatorCall& call);

/// Sorted.
std::vector<std::string> operator_names();

}  // namespace wootz
