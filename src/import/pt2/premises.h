// The importer settles some questions as they were for the example inputs: whether a reshape
// copies, or which elements `as_strided` reads. This is what those answers rest on.
//
// A premise costs nothing until the model's result depends on it. Only then does it become a
// condition on each call, so ordinary models take any layout and size.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "graph/builder.h"
#include "program/layout_rule.h"

namespace wootz::pt2 {

enum class Premise : int { None = -1 };

/// What it takes for eager to lay a tensor out as the file records.
struct LayoutPremises {
  /// For the order of its axes in memory, which results computed from it inherit.
  Premise order = Premise::None;
  Premise strides = Premise::None;
  /// For its strides, and its place in its storage.
  Premise place = Premise::None;
};

class Premises {
 public:
  /// That the Program's input `slot` is laid out as the example was.
  LayoutPremises of_input(int slot, Sizes shape, Sizes strides);
  /// That `basis` holds, and the condition on sizes that `holds` gives. `otherwise` says what
  /// happens if that does not. The premise may be relied on only while `graph` is being built.
  Premise of_sizes(Premise basis, GraphBuilder& graph, std::function<Sym()> holds,
                   std::string otherwise);
  Premise all_of(std::vector<Premise> premises);

  /// From now on a call that breaks the premise is refused, with `reason`.
  void rely_on(Premise premise, const std::string& reason);
  /// Those on inputs that have been relied on.
  std::vector<LayoutRule> layout_rules() const;

 private:
  struct OfSizes {
    GraphBuilder* graph;
    std::function<Sym()> holds;
    std::string otherwise;
  };
  using Condition = std::variant<std::monostate, LayoutRule, OfSizes>;
  struct Entry {
    std::vector<Premise> basis;
    Condition condition;
    bool is_relied_on = false;
  };

  Premise add(std::vector<Premise> basis, Condition condition);

  std::vector<Entry> entries_;
  std::map<int, LayoutRule> strictest_;
};

}  // namespace wootz::pt2
