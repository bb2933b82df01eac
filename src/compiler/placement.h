// Where the values of one graph lie, and for how long.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/arena_planner.h"
#include "nest/fusion.h"

namespace wootz {

Sym bytes_of(DType dtype, const Shape& shape);
Sym bytes_of(Value value);

class Placement {
 public:
  /// `nests` are those of each node, and the `kept` values never die. Segments of the arena are
  /// allocated at the end of `steps`.
  Placement(const Graph& graph, std::span<const std::vector<BoundNest>> nests, const Values& kept,
            ArenaPlanner& arena, Steps& steps);

  /// The values that get their contents at this node's turn.
  Values results_at(Value node) const;
  /// Those that are last used there.
  const Values& dying_at(Value node) const { return dying_at_[node->id]; }

  /// A value that has no place yet gets one in the arena.
  const Address& of(Value value);
  std::vector<Address> of(std::span<const Value> values);
  /// The input of the graph whose memory the value has, or -1.
  int input_holding(Value value) const { return places_[value->id].input; }

  /// In memory that outlives the value.
  void put(Value value, const Address& address) { places_[value->id].address = address; }
  void put_input(Value value, const Address& address, int input);
  /// In memory from `allocate`, which goes back when the value dies.
  void put_in_own_slot(Value value, const Address& address);

  /// The operands that nests compute, and that the node could then overwrite.
  Values forerunners_of(Value node) const;
  /// Whether a result may be written over that input of the graph now.
  using MayUpdate = std::function<bool(Value result, int input)>;
  /// Lets the node's results take the memory of operands that die with it. True if its first nest
  /// then only copies a value onto itself, as a Scatter's does.
  bool reuse_memory(Value node, const MayUpdate& may_update);

  /// Frees the value's slot. Where it lay, if that was elsewhere.
  std::optional<Address> release(Value value);

  Address allocate(const Sym& bytes);
  /// After this, `allocate` adds no step.
  void open_segment();
  /// The first size that depends on it starts another segment.
  void note_new_symbol(int symbol) { new_symbols_.push_back(symbol); }

 private:
  struct Place {
    std::optional<Address> address;
    bool owns_slot = false;
    int input = -1;
  };

  bool is_spare_at(Value node, Value operand) const;

  std::span<const std::vector<BoundNest>> nests_;
  ArenaPlanner& arena_;
  Steps& steps_;
  std::optional<int> segment_;
  std::vector<int> new_symbols_;  // since the segment was opened
  std::vector<Place> places_;
  std::vector<bool> on_the_side_;  // whether a later node's nest stores it
  std::vector<Values> dying_at_;
};

}  // namespace wootz
