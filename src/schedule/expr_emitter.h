// Emits a nest's expressions into a kernel, at coordinates that a schedule supplies.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

struct LoopOrder;

/// Remembers what it has emitted. Copy it on entering a loop or a branch, so that what is
/// computed inside is forgotten afterwards.
class ExprEmitter {
 public:
  ExprEmitter(KernelBuilder& builder, const Nest& nest)
      : b_(&builder), nest_(&nest), values_(nest.exprs.size()) {}

  void set_coordinate(int variable, const Sym& value) { coordinates_[variable] = value; }
  void set_lanes(const Lanes& lanes) { lanes_ = lanes; }
  const Lanes& lanes() const { return lanes_; }
  /// Supplies what the emitter cannot compute (a Reduce, the AnchorValue), or need not.
  void set_value(ExprId id, Reg value) { values_[id] = value; }
  bool has_value(ExprId id) const { return static_cast<bool>(values_[id]); }

  Reg emit(ExprId id);
  /// An index of the nest in terms of the kernel's variables.
  Sym translate(const Sym& index);
  /// Every value is computed before any is written, since a result may lie where an operand does.
  void emit_store(std::span<const SideStore> side_stores);
  void emit_store() { emit_store(nest_->side_stores); }
  void emit_side_stores(std::span<const SideStore> side_stores);
  /// Whether all the indices that the store looks up are in range.
  Reg emit_valid_position();

 private:
  Reg emit_apply(const Expr& expr, const expr::Apply& apply);
  /// The exp of a softmax or of a sigmoid, whose range is partly known. Nothing for anything else.
  Reg emit_cheaper_exp(const Expr& expr);
  Reg emit_lookup(const Expr& expr, const expr::Lookup& lookup);
  /// Reports the fault if an active lane is `bad`, and returns those that are.
  Reg report(int fault, Reg bad, Reg value, const Sym& limit);

  KernelBuilder* b_;
  const Nest* nest_;
  Lanes lanes_;
  std::vector<Reg> values_;
  std::unordered_map<int, Sym> coordinates_;
};

/// An emitter that knows the coordinates that `order` dropped.
ExprEmitter emitter_in_order(KernelBuilder& builder, const Nest& nest, const LoopOrder& order);

/// Finishes one vector of a template's result: `value` is the anchor's at `position`.
void emit_epilogue(const Nest& nest, const Index& position, const Lanes& lanes, Reg value);

}  // namespace wootz
