// `squeeze` drops an axis of a dynamic size when that is 1, but a graph's ranks are fixed. Such a
// loose axis is followed through the operators that give the same with it and without, and a call
// in which its size is 1 is refused only if it gets to any other, or to an output.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "aten/operator.h"
#include "import/pt2/exported_program.h"

namespace wootz::pt2 {

class LooseAxes {
 public:
  LooseAxes(GraphBuilder& builder, const Graph& source) : builder_(builder), source_(source) {}

  /// Takes note of a node, whose `arguments` are bound to the parameters of `op`.
  void follow(const Node& node, const ops::Operator& op, ops::Arguments& arguments);
  /// Refuses the calls in which eager's tensors among `argument` would lack an axis.
  void require_rank(const Argument& argument);

 private:
  struct Axis {
    Sym size;
    /// The first axis is special: broadcasting supplies it, and negative dims do not count it.
    bool is_first = false;
    const Node* squeeze = nullptr;
  };
  using Axes = std::vector<Axis>;

  const TensorMeta* meta(const Argument& argument) const;
  int rank(const Argument& argument) const;
  const Axes* find(const Argument& argument) const;
  void require_kept(const Axis& axis);
  bool ignores_rank(const Node& node, const ops::Operator& op, const NamedArgument& operand) const;
  bool passes_first_axis(const Node& node, const ops::Operator& op,
                         const NamedArgument& operand) const;
  bool is_supplied_by_another(const Node& node, const ops::Operator& op, int own_rank) const;

  GraphBuilder& builder_;
  const Graph& source_;
  std::unordered_map<std::string, Axes> loose_;
};

}  // namespace wootz::pt2
