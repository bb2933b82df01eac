// Works out small tensors while a model is imported, as far as they follow from constants and from
// the sizes. ONNX computes shapes with ordinary operators, so this reads the primitives that those
// were lowered to, and no operator needs a rule of its own.
#pragma once

#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace wootz::onnx {

/// An integer or a bool; or a float that was made from sizes.
struct Ratio {
  Sym numerator;
  int64_t denominator = 1;
};

/// One element. A constant float is a double, and `monostate` is not known.
using Known = std::variant<std::monostate, double, Ratio>;
using Knowns = std::vector<Known>;

std::optional<Sym> as_size(const Known& element);
std::optional<double> as_number(const Known& element);

/// For the values of one graph.
class KnownValues {
 public:
  static constexpr int64_t kMostElements = 128;

  /// In row-major order. Null if the tensor is too large, or its shape varies.
  const Knowns* find(Value value) { return find(value, 0); }
  /// Notes that an element has been read from the data.
  void learn(Value value, size_t element, const Sym& size) {
    known_.at(value)[element] = Ratio{size};
  }

  /// The same elements in `graph`, with nothing left to compute. Nothing unless all are constants
  /// or sizes.
  ops::MaybeTensor settled(Value value, GraphBuilder& graph);

 private:
  const Knowns* find(Value value, int depth);
  Known element(Value value, const Sizes& position, int depth);

  std::unordered_map<Value, Knowns> known_;
};

}  // namespace wootz::onnx
