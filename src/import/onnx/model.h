// The parts of an ONNX file that the importer reads. Text and data are views of the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "device/buffer.h"

namespace wootz::onnx {

using Text = std::string_view;
using Entries = std::vector<std::pair<Text, Text>>;

/// A TensorProto. `tensors.h` gives its elements.
struct StoredTensor {
  Text name;
  int type = 0;
  Sizes shape;
  std::optional<Text> raw;
  /// The typed fields: the bits of floats, or integers.
  std::vector<uint64_t> numbers;
  Entries external;
  bool is_external = false;
};

struct Dimension {
  int64_t size = -1;  // negative if it varies
  Text name;
};

struct ValueInfo {
  enum class Kind : uint8_t { Unknown, Tensor, Sequence, Optional, Other };
  Text name;
  Kind kind = Kind::Unknown;
  int type = 0;  // of the elements
  std::optional<std::vector<Dimension>> shape;
};

struct Graph;

struct Attribute {
  Text name;
  /// In a function, the name of the caller's attribute that this one stands for.
  Text reference;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<Text> texts;
  std::shared_ptr<const StoredTensor> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  Text name;
  Text domain;  // empty for ONNX's own
  Text op;
  Text overload;
  std::vector<Text> inputs;  // one that is left out is empty
  std::vector<Text> outputs;
  std::vector<Attribute> attributes;
};

struct Graph {
  Text name;
  Text description;
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  bool has_sparse_initializers = false;
};

using Opsets = std::vector<std::pair<Text, int64_t>>;

struct Function {
  Text name;
  Text domain;
  Text overload;
  Opsets opsets;
  std::vector<Attribute> defaults;
  Graph body;
};

struct Model {
  Opsets opsets;
  Graph graph;
  std::vector<Function> functions;
  Text producer;
  Text domain;
  Text description;
  int64_t version = 0;
  Entries metadata;
};

/// How deeply graphs, and calls of functions, may be nested.
inline constexpr int kMostDepth = 32;

/// Throws a Value error, with the offset, if the bytes are no ModelProto.
Model parse_model(Text bytes);

}  // namespace wootz::onnx
