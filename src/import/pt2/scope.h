// Lowers the nodes of one exported graph. Each subgraph has a scope of its own.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "aten/operator.h"
#include "graph/batching.h"
#include "import/import.h"
#include "import/pt2/exported_program.h"
#include "import/pt2/loose_axes.h"
#include "import/pt2/premises.h"
#include "import/pt2/symbols.h"
#include "import/pt2/variable.h"

namespace wootz::pt2 {

/// A file may record no shape, a false one, or ranges that its example lies outside of.
void require_within_limits(std::span<const Sym> shape, std::string_view what);

/// The default dtype that the graph was traced with, if a node's result shows it.
std::optional<DType> recorded_default_dtype(const Graph& graph);

/// What all the scopes of a model share.
struct Translation {
  Symbols symbols;
  Premises premises;
  /// Symbols from this one on are read from data, so their hints are guesses.
  int first_data_symbol = 0;
  size_t primitive_count = 0;
  std::vector<UnsupportedOperator> unsupported;
  /// For each name and reason, its place in `unsupported` and its paths there.
  std::map<std::pair<std::string, std::string>, std::pair<size_t, std::set<std::string>>> reported;

  void report(const std::string& name, const std::string& reason, const std::string& module_path);
};

/// A value that Wootz cannot provide. That matters only if something uses it.
struct Unavailable {
  std::string reason;
  ErrorKind kind = ErrorKind::NotImplemented;
};

using Binding = std::variant<Variable, Unavailable>;

class Scope {
 public:
  Scope(Translation& translation, GraphBuilder& builder, const Graph& source,
        bool autocasts = false)
      : translation_(translation),
        builder_(builder),
        source_(source),
        autocasts_(autocasts),
        loose_axes_(builder, source) {}

  /// Gives the name in `reference` a value. A literal has no name, and is skipped.
  void bind(const Argument& reference, Binding value);
  /// What the file records about a tensor; null for anything else.
  const TensorMeta* meta(const Argument& reference) const;
  /// Appends the nodes. An unsupported one is reported, and its results get stand-ins.
  void lower_nodes();
  /// The variable that an argument names, or a new one that holds its literal number.
  Variable variable(const Argument& argument);
  /// Zeros of the type that the file records.
  Variable stand_in(const Argument& reference);
  /// For a decomposed program, which gives `value` as the new contents of `target`. If that undoes
  /// a reshape, the program took the reshape for a view.
  void rely_on_views_written_back(const Argument& value, const Variable& target);

 private:
  Variable* find(const Argument& argument);
  ops::Argument evaluate(const Argument& argument);
  void lower(const Node& node);
  void lower_operator(const Node& node);
  std::vector<Variable> lower_view(const Node& node, const ops::Operator& op,
                                   ops::Arguments& arguments);
  std::vector<Variable> views_of_each(const Node& node, const ops::Operator& op,
                                      const ops::Arguments& arguments, const ops::Tensors& values);
  std::vector<Variable> lower_on_storage(const Node& node, const ops::Operator& op,
                                         ops::Arguments& arguments);
  ops::Argument layout_of(const Argument& tensor);
  void write(const Argument& target, ops::Tensor value, bool may_resize);
  /// Compares the results with what the file records, and names them.
  void bind_results(const Node& node, std::vector<Variable> results);
  bool matches(ops::Tensor value, const TensorMeta& recorded) const;

  // In eager_layouts.cpp.
  Premise operand_premises(const Node& node, Premise LayoutPremises::* which);
  /// Of a result in new memory.
  LayoutPremises premises_of_result(const Node& node, int rank);
  /// For a node whose result depends on the strides of `tensor`.
  void rely_on_layout(const Node& node, const Variable& tensor);
  /// The result of such as `reshape`, which `make` gives as a view of `source` or as a copy.
  Variable view_or_copy(const Node& node, const ops::Operator& op, Variable source,
                        ops::Tensor result, const std::function<Variable(bool is_view)>& make);

  // In implied_dtypes.cpp.
  ops::Argument evaluate_operand(const Node& node, const Argument& argument);
  ops::Tensors compute(const Node& node, const ops::Operator& op, ops::Arguments& arguments);

  // In user_operator.cpp.
  void lower_user_operator(const Node& node, std::span<const ops::NamedArgument> given);

  // In control_flow.cpp.
  void lower_higher_order(const Node& node);
  void lower_inline(const Node& node, size_t graph_position, size_t first_operand, bool autocasts);
  void lower_cond(const Node& node);
  void lower_while(const Node& node);
  void lower_scan(const Node& node, const ops::Tensors& carried, size_t sequences_position);
  ops::Tensors read_list(const Node& node, size_t position);
  /// The subgraph is the node's argument at `position`. `inputs` and the results are tensors of
  /// `builder`, which is not this scope's.
  ops::Tensors lower_subgraph(const Node& node, size_t position, GraphBuilder& builder,
                              const ops::Tensors& inputs);
  void bind_new_results(const Node& node, const ops::Tensors& values);

  // In batched_regions.cpp.
  void lower_vmap_step(const Node& node);
  void lower_associative_scan(const Node& node);

  // In flex_attention.cpp.
  void lower_flex_attention(const Node& node);

  /// A `vmap` that has begun.
  struct BatchedRegion {
    Batching batching;
    std::vector<Variable> examples;
    /// Where its nodes start, if each example is to draw random numbers of its own.
    std::optional<size_t> first_node;
  };

  Translation& translation_;
  GraphBuilder& builder_;
  const Graph& source_;
  bool autocasts_;
  LooseAxes loose_axes_;
  std::unordered_map<std::string, Binding> bindings_;
  std::vector<BatchedRegion> regions_;
};

}  // namespace wootz::pt2
