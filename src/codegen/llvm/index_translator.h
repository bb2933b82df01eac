// Turns Syms into LLVM's integer arithmetic.
//
// Vectors of indices and divisions are several times faster in 32 bits, and get those where the
// range of a Sym allows it. Only the whole of a sum must fit: what wraps around on the way cancels.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "base/sym.h"

namespace wootz {

class IndexTranslator {
 public:
  IndexTranslator(llvm::IRBuilder<>& ir, bool may_narrow) : ir_(ir), may_narrow_(may_narrow) {}

  void define_symbol(int id, llvm::Value* value) { symbols_[id] = value; }
  void define_variable(int id, llvm::Value* value) { variables_[id] = value; }

  /// An i64, or a vector of them if the Sym differs between lanes.
  llvm::Value* integer(const Sym& sym);
  /// Whether the Sym is not 0, as i1.
  llvm::Value* condition(const Sym& sym);
  /// The address of an element. Terms of outer loops come first, so that they can be hoisted.
  llvm::Value* address(llvm::Value* base, llvm::Type* element, const Sym& offset);

 private:
  bool is_vector(const Sym& sym) const;
  /// 32 if that holds both, and otherwise 64.
  unsigned fewest_bits(const Sym& a, const Sym& b = 0) const;
  /// As `fewest_bits` for vectors. Scalars gain nothing by it.
  unsigned fastest_bits(const Sym& a, const Sym& b = 0) const;
  llvm::Value* resized(llvm::Value* value, unsigned bits);
  llvm::Value* integer(const Sym& sym, unsigned bits);
  llvm::Value* product(const Term& term, unsigned bits);
  /// In any number of bits that holds it.
  llvm::Value* atom(const Atom& atom);
  llvm::Value* comparison(const Atom& atom);
  llvm::Value* division(const Atom& atom);
  /// Repeats whichever is a scalar, if the other is a vector.
  void match(llvm::Value*& a, llvm::Value*& b);

  llvm::IRBuilder<>& ir_;
  bool may_narrow_;
  std::unordered_map<int, llvm::Value*> symbols_;
  std::unordered_map<int, llvm::Value*> variables_;
};

}  // namespace wootz
