// The file's symbols, as Syms. Only the inputs' sizes are read from the file: all others are
// computed by the lowerings, which hold for sizes 0 and 1 too, where PyTorch's formulas may not.
#pragma once

#include <string>
#include <unordered_map>

#include "import/pt2/exported_program.h"
#include "tensor/tensor.h"

namespace wootz::pt2 {

class Symbols {
 public:
  explicit Symbols(const ExportedProgram& program)
      : ranges_(program.ranges), names_(program.size_names) {}

  /// If the size of an input is linear in one new symbol, as `2*s0 + 1` is, defines that symbol.
  void define_from_input(GraphBuilder& graph, const Size& size);
  /// The value of an integer input, given as a tensor of rank 0.
  Sym read_input(ops::Tensor input, const Size& size);
  /// Checks an integer that was read from data against its range, and gives it that range.
  Sym narrow(GraphBuilder& graph, const Sym& value, const Size& size,
             const std::string& what) const;
  /// Raises NotImplemented if the size uses a symbol that no input defines.
  Sym evaluate(const Size& size) const;
  /// The size in the example. Where it depends on data, that stands for a size that is nothing
  /// special.
  int64_t example(const Size& size) const;

 private:
  Range input_range(const std::string& name) const;
  /// Empty if the user gave it none, or one that could be taken for another symbol's.
  std::string users_name(const std::string& name) const;

  const std::unordered_map<std::string, Range>& ranges_;
  const std::unordered_map<std::string, std::string>& names_;
  std::unordered_map<std::string, Sym> defined_;
};

}  // namespace wootz::pt2
