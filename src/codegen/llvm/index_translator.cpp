#include "codegen/llvm/index_translator.h"

#include <algorithm>

#include "base/error.h"
#include "kernel/kernel.h"

namespace wootz {
namespace {

using Kind = Atom::Kind;

llvm::Value* constant_like(llvm::Value* value, int64_t number) {
  llvm::Type* type = value->getType();
  return llvm::ConstantInt::get(type, llvm::APInt(64, number).trunc(type->getScalarSizeInBits()));
}

/// Variables are numbered as they are defined, so a higher number means a loop further in.
std::vector<const Term*> outermost_first(const Sym& sym) {
  std::vector<std::pair<int, const Term*>> keyed;
  for (const Term& term : sym.terms()) {
    int depth = -1;
    for (const AtomPtr& factor : term.factors) {
      const auto visit = [&](const AtomPtr& leaf) {
        if (leaf->kind == Kind::Variable) {
          depth = std::max(depth, leaf->id == kLaneVariable ? INT32_MAX : leaf->id);
        }
      };
      Sym::of(factor).for_each_leaf(visit);
    }
    keyed.emplace_back(depth, &term);
  }
  std::ranges::sort(keyed);
  std::vector<const Term*> terms;
  terms.reserve(keyed.size());
  for (const auto& [depth, term] : keyed) terms.push_back(term);
  return terms;
}

bool is_condition(const AtomPtr& atom) {
  return atom->kind == Kind::NonNegative || atom->kind == Kind::IsZero;
}

}  // namespace

void IndexTranslator::match(llvm::Value*& a, llvm::Value*& b) {
  if (a->getType() == b->getType()) return;
  llvm::Value*& scalar = a->getType()->isVectorTy() ? b : a;
  llvm::Value* vector = a->getType()->isVectorTy() ? a : b;
  WOOTZ_ASSERT(!scalar->getType()->isVectorTy());
  scalar = ir_.CreateVectorSplat(
      llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements(), scalar);
}

bool IndexTranslator::is_vector(const Sym& sym) const {
  bool found = false;
  sym.for_each_leaf([&](const AtomPtr& leaf) {
    found |= leaf->kind == Kind::Variable &&
             (leaf->id == kLaneVariable || variables_.at(leaf->id)->getType()->isVectorTy());
  });
  return found;
}

unsigned IndexTranslator::fewest_bits(const Sym& a, const Sym& b) const {
  const auto fits = [](Range range) { return range.min > INT32_MIN && range.max <= INT32_MAX; };
  return may_narrow_ && fits(a.bounds()) && fits(b.bounds()) ? 32 : 64;
}

unsigned IndexTranslator::fastest_bits(const Sym& a, const Sym& b) const {
  return is_vector(a) || is_vector(b) ? fewest_bits(a, b) : 64;
}

llvm::Value* IndexTranslator::resized(llvm::Value* value, unsigned bits) {
  llvm::Type* type = value->getType();
  return ir_.CreateIntCast(value, type->getWithNewBitWidth(bits), !type->isIntOrIntVectorTy(1));
}

llvm::Value* IndexTranslator::integer(const Sym& sym) {
  return resized(integer(sym, fastest_bits(sym)), 64);
}

llvm::Value* IndexTranslator::integer(const Sym& sym, unsigned bits) {
  llvm::Value* sum = nullptr;
  for (const Term* term : outermost_first(sym)) {
    llvm::Value* addend = product(*term, bits);
    if (sum != nullptr) match(sum, addend);
    sum = sum == nullptr ? addend : ir_.CreateAdd(sum, addend);
  }
  if (sum == nullptr) return resized(ir_.getInt64(sym.offset()), bits);
  return sym.offset() == 0 ? sum : ir_.CreateAdd(sum, constant_like(sum, sym.offset()));
}

llvm::Value* IndexTranslator::condition(const Sym& sym) {
  if (sym.offset() == 0 && sym.terms().size() == 1 &&
      std::ranges::all_of(sym.terms()[0].factors, is_condition)) {
    llvm::Value* all = nullptr;
    for (const AtomPtr& factor : sym.terms()[0].factors) {
      llvm::Value* holds = comparison(*factor);
      if (all != nullptr) match(all, holds);
      all = all == nullptr ? holds : ir_.CreateAnd(all, holds);
    }
    return all;
  }
  return ir_.CreateIsNotNull(integer(sym, fastest_bits(sym)));
}

llvm::Value* IndexTranslator::address(llvm::Value* base, llvm::Type* element, const Sym& offset) {
  std::vector<Term> per_lane;
  for (const Term* term : outermost_first(offset)) {
    if (is_vector(Sym::polynomial(0, {*term}))) {
      per_lane.push_back(*term);
    } else {
      base = ir_.CreateGEP(element, base, product(*term, 64));
    }
  }
  if (offset.offset() != 0) base = ir_.CreateGEP(element, base, ir_.getInt64(offset.offset()));
  if (per_lane.empty()) return base;
  const Sym lanes = Sym::polynomial(0, per_lane);
  return ir_.CreateGEP(element, base, integer(lanes, fewest_bits(lanes)));
}

llvm::Value* IndexTranslator::product(const Term& term, unsigned bits) {
  llvm::Value* result = nullptr;
  for (const AtomPtr& factor : term.factors) {
    llvm::Value* value = resized(atom(*factor), bits);
    if (result != nullptr) match(result, value);
    result = result == nullptr ? value : ir_.CreateMul(result, value);
  }
  WOOTZ_ASSERT(result != nullptr);
  return term.coefficient == 1 ? result
                               : ir_.CreateMul(result, constant_like(result, term.coefficient));
}

llvm::Value* IndexTranslator::atom(const Atom& atom) {
  switch (atom.kind) {
    case Kind::Symbol: return symbols_.at(atom.id);
    case Kind::Variable:
      if (atom.id != kLaneVariable) return variables_.at(atom.id);
      return ir_.CreateStepVector(llvm::FixedVectorType::get(ir_.getInt64Ty(), atom.lhs.offset()));
    case Kind::FloorDiv:
    case Kind::Mod: return division(atom);
    case Kind::Min:
    case Kind::Max: {
      const unsigned bits = fastest_bits(atom.lhs, atom.rhs);
      llvm::Value* a = integer(atom.lhs, bits);
      llvm::Value* b = integer(atom.rhs, bits);
      match(a, b);
      return ir_.CreateBinaryIntrinsic(
          atom.kind == Kind::Min ? llvm::Intrinsic::smin : llvm::Intrinsic::smax, a, b);
    }
    default: return comparison(atom);
  }
}

llvm::Value* IndexTranslator::comparison(const Atom& atom) {
  llvm::Value* value = integer(atom.lhs, fastest_bits(atom.lhs));
  return atom.kind == Kind::IsZero ? ir_.CreateIsNull(value) : ir_.CreateIsNotNeg(value);
}

llvm::Value* IndexTranslator::division(const Atom& atom) {
  // LLVM turns a scalar's division by a constant into a product, which is as fast in 64 bits.
  const unsigned bits =
      atom.rhs.is_constant() ? fastest_bits(atom.lhs, atom.rhs) : fewest_bits(atom.lhs, atom.rhs);
  llvm::Value* a = integer(atom.lhs, bits);
  llvm::Value* divisor = integer(atom.rhs, bits);
  // A divisor of 0 belongs to an empty tensor: the result is unused, but it must not trap.
  if (!atom.rhs.is_constant()) {
    divisor = ir_.CreateSelect(ir_.CreateIsNull(divisor), constant_like(divisor, 1), divisor);
  }
  match(a, divisor);
  if (atom.lhs.bounds().min >= 0 && atom.rhs.bounds().min >= 0) {
    return atom.kind == Kind::Mod ? ir_.CreateURem(a, divisor) : ir_.CreateUDiv(a, divisor);
  }
  llvm::Value* remainder = ir_.CreateSRem(a, divisor);
  llvm::Value* rounds_down = ir_.CreateAnd(ir_.CreateIsNotNull(remainder),
                                           ir_.CreateIsNeg(ir_.CreateXor(remainder, divisor)));
  if (atom.kind == Kind::Mod) {
    return ir_.CreateSelect(rounds_down, ir_.CreateAdd(remainder, divisor), remainder);
  }
  return ir_.CreateSub(ir_.CreateSDiv(a, divisor), ir_.CreateZExt(rounds_down, a->getType()));
}

}  // namespace wootz
