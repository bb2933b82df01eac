// The meaning of each primitive, as plainly as it can be written, in float64.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace wootz {

struct Dense {
  Sizes shape;
  std::vector<double> values;

  double& operator[](const Sizes& position) { return values[offset(position)]; }
  double operator[](const Sizes& position) const { return values[offset(position)]; }
  size_t offset(const Sizes& position) const;
};

class Reference {
 public:
  explicit Reference(std::vector<int64_t> symbols) : symbols_(std::move(symbols)) {}

  Sizes sizes_of(const Shape& shape) const;
  /// For inputs and weights.
  void supply(Value node, std::vector<double> values);
  const Dense& evaluate(Value node);

 private:
  Sizes at(const Index& expressions, const Sizes& position) const;
  Sizes addressed(const prim::Addressing& addressing, std::span<const Value> indices,
                  const Sizes& position);
  double element(Value node, const Sizes& position);
  double reduce(Value node, const prim::Reduce& reduce, const Sizes& position);
  double convolve(Value node, const prim::Convolution& window, const Sizes& position);
  double attend(Value node, const prim::Attention& attention, const Sizes& position);
  std::vector<double> line(Value node, int axis, Sizes position);
  Dense map_lines(Value node, int axis, const std::function<void(std::vector<double>&)>& change);

  std::vector<int64_t> symbols_;
  std::unordered_map<Value, Dense> known_;
};

}  // namespace wootz
