// Turns Syms into LLVM's integer arithmetic.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "base/sym.h"

namespace wootz {

class IndexTranslator {
 public:
  explicit IndexTranslator(llvm::IRBuilder<>& ir) : ir_(ir) {}

  void define_symbol(int id, llvm::Value* value) { symbols_[id] = value; }
  void define_variable(int id, llvm::Value* value) { variables_[id] = value; }

  /// An i64, or a vector of them if the Sym differs between lanes.
  llvm::Value* integer(const Sym& sym);
  /// Whether the Sym is not 0, as i1.
  llvm::Value* condition(const Sym& sym);
  /// The address of an element. Terms of outer loops come first, so that they can be hoisted.
  llvm::Value* address(llvm::Value* base, llvm::Type* element, const Sym& offset);

 private:
  llvm::Value* product(const Term& term);
  llvm::Value* atom(const Atom& atom);
  llvm::Value* comparison(const Atom& atom);
  llvm::Value* division(const Atom& atom);
  /// Repeats whichever is a scalar, if the other is a vector.
  void match(llvm::Value*& a, llvm::Value*& b);

  llvm::IRBuilder<>& ir_;
  std::unordered_map<int, llvm::Value*> symbols_;
  std::unordered_map<int, llvm::Value*> variables_;
};

}  // namespace wootz
