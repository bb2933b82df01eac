// Lowers the nodes of a graph, whose names it holds.
#pragma once

#include <unordered_map>

#include "import/onnx/call.h"
#include "import/onnx/import.h"
#include "import/onnx/known_values.h"

namespace wootz::onnx {

/// What all the scopes of one import share.
struct Translation {
  const Model& model;
  const Buffer& file;
  ExternalFiles& external;
  /// The outermost graph's builder.
  const GraphBuilder* root = nullptr;
  /// Each operator, with its opset and the reason, and the places.
  std::map<std::string, std::vector<std::string>> unsupported;
  int64_t nodes_lowered = 0;
  int depth = 0;
};

/// Thrown past a node whose cause is in `Translation::unsupported` already.
struct AlreadyReported {};

/// A function that is being inlined, or the model itself.
struct Frame {
  const Opsets* opsets = nullptr;
  std::map<Text, const Attribute*> attributes;
};

class Scope {
 public:
  Scope(Translation& translation, GraphBuilder& builder, KnownValues& known, const Frame& frame,
        const Scope* outer = nullptr)
      : translation_(translation), builder_(builder), known_(known), frame_(frame), outer_(outer) {}

  GraphBuilder& builder() const { return builder_; }
  KnownValues& known() const { return known_; }

  void bind(Text name, Operand operand);
  const Operand& lookup(Text name) const;
  Operand constant(const StoredTensor& tensor) const;
  Operand constant(Text name, const Buffer& data, int bits = 0) const;

  /// The graph's inputs have been bound.
  Operands run(const Graph& graph);
  /// Lowers a graph within this one, as if its nodes stood here.
  Operands run_inline(const Graph& graph, const Operands& inputs);
  /// A scope for the same frame that builds another graph, and sees none of these names.
  Scope apart(GraphBuilder& builder, KnownValues& known) const {
    return {translation_, builder, known, frame_};
  }

  /// See Call.
  Shape sizes_in(Tensor x, Range range) const;
  const Knowns& constants_in(Tensor x, size_t input) const;

 private:
  void lower(const Node& node);
  Operands lower_operator(const Node& node, const Declaration& declaration, Operands inputs);
  Operands call_function(const Node& node, const Function& function, const Operands& inputs);
  std::vector<const Attribute*> attributes_of(const Node& node) const;
  Operand settled(Operand operand) const;
  /// Throws, since something about `x` must be known now.
  [[noreturn]] void refuse_unknown(Tensor x, const std::string& what) const;

  Translation& translation_;
  GraphBuilder& builder_;
  KnownValues& known_;
  const Frame& frame_;
  const Scope* outer_;
  /// Nothing stands for the result of a node that is not supported.
  std::unordered_map<Text, std::optional<Operand>> names_;
};

/// Notes every operator of the model that Wootz does not know at all.
void find_unknown_operators(Translation& translation);

}  // namespace wootz::onnx
