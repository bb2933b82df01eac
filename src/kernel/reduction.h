// The running state of one reduction in a kernel.
#pragma once

#include "kernel/kernel_builder.h"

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
  Reg total() const { return result_of(fold_lanes()); }

  /// What some of the elements come to. Only ArgMax and ArgMin have a position.
  struct Partial {
    Reg value;
    Reg position;
  };
  Partial fold_lanes() const;
  Partial fold(const Partial& a, const Partial& b) const;
  Reg result_of(const Partial& partial) const;

 private:
  Partial state() const;

  KernelBuilder& b_;
  ReduceOp op_;
  DType dtype_;
  Local value_;
  Local position_;
};

}  // namespace wootz
