// All that differs between matmuls of floats, of narrow weights and of words (graph/packing.h): how
// a register tile takes one step along the depth. Weights are expanded in registers.
#pragma once

#include "graph/packing.h"
#include "templates/register_tile.h"

namespace wootz {

class MatMulSteps {
 public:
  /// Elements of a row of the left side, at a place along the depth that may hold the lane number.
  using Left = std::function<Reg(int row, const Sym& place, const Lanes& lanes)>;
  /// One vector of a row of the right side.
  using Right = std::function<Reg(int vector, const Sym& row)>;

  MatMulSteps(KernelBuilder& builder, const Anchor& anchor);

  /// How many elements of the left side a step takes, and how many rows of the right.
  int depth() const { return step_.depth; }
  int right_rows() const { return step_.words; }
  int steps_in_round() const { return expands_words() ? 1 : RegisterTile::kUnroll; }
  /// Whether each word of the right side becomes several floats.
  bool expands_words() const { return depth() > 1 && step_.left == DType::Float32; }
  DType sum_dtype() const { return sum_dtype_; }
  StepNeeds needs() const;

  RegisterTile new_tile(int rows, int vectors) const;
  /// Adds `count` steps from `first` on. `each_round` is emitted once for each round.
  void accumulate(const RegisterTile& tile, const Sym& first, const Sym& count, const Left& left,
                  const Right& right, const std::function<void(Sym)>& each_round) const;

 private:
  bool is_dot_product() const { return depth() > 1 && !expands_words(); }
  void add_word(const RegisterTile& tile, const Sym& step, const Left& left,
                const Right& right) const;
  void add_group(const RegisterTile& tile, const Sym& group, const Left& left,
                 const Right& right) const;

  KernelBuilder& b_;
  prim::Packing packing_;
  PackedStep step_;
  bool has_one_row_;
  DType sum_dtype_;
};

}  // namespace wootz
