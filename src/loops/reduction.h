// The running state of one reduction in a kernel.
#pragma once

#include "loops/kernel_builder.h"

namespace wootz {

class Reduction {
 public:
  /// Keeps `width` partial results of at most `length` elements in all.
  Reduction(KernelBuilder& builder, ReduceOp op, DType dtype, int width, const Sym& length);

  /// Folds in the active lanes of `value`. `position` is for ArgMax and ArgMin.
  void add(Reg value, const Sym& position, const Lanes& lanes);
  /// The result of each lane.
  Reg lanes() const;
  /// The result over all lanes.
  Reg total() const;

 private:
  struct Candidate {
    Reg value;
    Reg position;
  };
  Candidate better(const Candidate& a, const Candidate& b) const;

  KernelBuilder& b_;
  ReduceOp op_;
  DType dtype_;
  Local value_;
  Local position_;
};

}  // namespace wootz
