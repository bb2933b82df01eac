#include "schedule/expr_emitter.h"

#include "base/error.h"
#include "base/overloaded.h"
#include "kernel/conversions.h"
#include "kernel/vector_math.h"
#include "schedule/loop_order.h"

namespace wootz {
namespace {

bool applies(const Expr& expr, ScalarOp op) {
  const auto* apply = expr.as<expr::Apply>();
  return apply != nullptr && apply->op == op;
}

}  // namespace

Sym ExprEmitter::translate(const Sym& index) {
  return index.substitute([&](const Atom& leaf) -> std::optional<Sym> {
    if (leaf.kind != Atom::Kind::Variable) return std::nullopt;
    for (ExprId id = 0; !coordinates_.contains(leaf.id); ++id) {
      WOOTZ_ASSERT(static_cast<size_t>(id) < nest_->exprs.size());
      const auto* lookup = nest_->exprs[id].as<expr::Lookup>();
      if (lookup != nullptr && lookup->axis.variable == leaf.id) emit(id);
    }
    return coordinates_.at(leaf.id);
  });
}

Reg ExprEmitter::emit(ExprId id) {
  if (values_[id]) return values_[id];
  const Expr& expr = nest_->exprs[id];
  return values_[id] = std::visit(
             Overloaded{
                 [&](const expr::Constant& e) { return make_constant(*b_, expr.dtype, e.value); },
                 [&](const expr::IndexValue& e) {
                   const Sym value = translate(e.value);
                   return expr.dtype == DType::Bool ? b_->condition(value) : b_->index(value);
                 },
                 [&](const expr::Load& e) {
                   const Sym offset = translate(e.offset);
                   return b_->load({e.buffer, expr.dtype}, offset, lanes_, translate(e.guard));
                 },
                 [&](const expr::Apply& e) { return emit_apply(expr, e); },
                 [&](const expr::Cast&) { return cast(emit(expr.operands[0]), expr.dtype); },
                 [&](const expr::Bitcast&) {
                   return b_->bitcast(emit(expr.operands[0]), expr.dtype);
                 },
                 [&](const expr::Lookup& e) { return emit_lookup(expr, e); },
                 [&](const expr::Sequence&) {
                   for (const ExprId operand : expr.operands) emit(operand);
                   return values_[expr.operands.back()];
                 },
                 [&](const auto&) -> Reg { fail(ErrorKind::Internal, "e{} was not supplied", id); },
             },
             expr.operation);
}

Reg ExprEmitter::emit_cheaper_exp(const Expr& expr) {
  const auto at = [&](ExprId id) -> const Expr& { return nest_->exprs[id]; };
  if (applies(expr, ScalarOp::Exp) && applies(at(expr.operands[0]), ScalarOp::Sub)) {
    const std::vector<ExprId>& terms = at(expr.operands[0]).operands;
    const auto* reduce = at(terms[1]).as<expr::Reduce>();
    if (reduce != nullptr && reduce->op == ReduceOp::Max && at(terms[1]).operands[0] == terms[0]) {
      return exp_of_nonpositive(emit(expr.operands[0]));
    }
  }
  for (int side = 0; side < 2 && applies(expr, ScalarOp::Add); ++side) {
    const ExprId other = expr.operands[1 - side];
    const auto* constant = at(expr.operands[side]).as<expr::Constant>();
    if (constant != nullptr && constant->value.as_double() == 1 &&
        applies(at(other), ScalarOp::Exp) && !has_value(other)) {
      return one_plus_exp(emit(at(other).operands[0]));
    }
  }
  return {};
}

Reg ExprEmitter::emit_apply(const Expr& expr, const expr::Apply& apply) {
  if (const Reg cheaper = emit_cheaper_exp(expr)) return cheaper;
  std::vector<Reg> operands;
  operands.reserve(expr.operands.size());
  for (const ExprId operand : expr.operands) operands.push_back(emit(operand));
  if (apply.fault >= 0) {
    report(apply.fault, equal(operands[1], operands[1].like(0)), operands[1], 0);
  }
  return compute(apply.op, operands);
}

Reg ExprEmitter::emit_lookup(const Expr& expr, const expr::Lookup& lookup) {
  const Reg given = emit(expr.operands[0]);
  const Reg zero = given.like(0);
  const Reg limit = b_->index(lookup.axis.extent);
  const Reg wrapped = lookup.wrap_negative ? select(given < zero, given + limit, given) : given;
  const Reg valid = b_->bitcast(wrapped, DType::UInt64) < b_->bitcast(limit, DType::UInt64);
  const Reg bad = report(lookup.fault, !valid, given, lookup.axis.extent);
  coordinates_[lookup.axis.variable] = b_->bind(select(valid, wrapped, zero), lookup.axis.extent);
  return bad;
}

Reg ExprEmitter::report(int fault, Reg bad, Reg value, const Sym& limit) {
  if (bad.width > 1) bad = bad & b_->active_mask(lanes_);
  b_->report(fault, bad, value, limit);
  return bad;
}

void ExprEmitter::emit_side_stores(std::span<const SideStore> side_stores) {
  for (const SideStore& side : side_stores) emit(side.value);
  for (const auto& [buffer, offset, value] : side_stores) {
    b_->store({buffer, values_[value].dtype}, translate(offset), values_[value], lanes_);
  }
}

void ExprEmitter::emit_store(std::span<const SideStore> side_stores) {
  const Store& store = nest_->store;
  for (const ExprId lookup : store.lookups) emit(lookup);
  const Reg value = emit(store.value);
  const Reg partner = store.partner >= 0 ? emit(store.partner) : Reg();
  emit_side_stores(side_stores);
  const Sym offset = translate(store.offset);
  const Memory result{kResultBuffer, value.dtype};
  if (partner) return b_->store_pairs(result, offset, value, partner, lanes_);
  const auto write = [&] {
    const Reg result_value =
        store.combine ? compute(*store.combine, {b_->load(result, offset, lanes_), value}) : value;
    b_->store(result, offset, result_value, lanes_);
  };
  if (store.lookups.empty()) return write();
  // The result may be a caller's tensor, which a bad index must not damage.
  b_->branch(emit_valid_position(), write);
}

Reg ExprEmitter::emit_valid_position() {
  Reg any_bad = b_->constant(DType::Bool, false);
  for (const ExprId lookup : nest_->store.lookups) any_bad = any_bad | b_->any_lane(emit(lookup));
  return !any_bad;
}

ExprEmitter emitter_in_order(KernelBuilder& builder, const Nest& nest, const LoopOrder& order) {
  ExprEmitter emitter(builder, nest);
  for (const int variable : order.dropped) emitter.set_coordinate(variable, 0);
  return emitter;
}

void emit_epilogue(const Nest& nest, const Index& position, const Lanes& lanes, Reg value) {
  ExprEmitter emitter(*value.builder, nest);
  emitter.set_lanes(lanes);
  for (size_t d = 0; d < position.size(); ++d) {
    emitter.set_coordinate(nest.axes[d].variable, position[d]);
  }
  for (size_t id = 0; id < nest.exprs.size(); ++id) {
    if (nest.exprs[id].as<expr::AnchorValue>() != nullptr) {
      emitter.set_value(static_cast<ExprId>(id), value);
    }
  }
  emitter.emit_store();
}

}  // namespace wootz
