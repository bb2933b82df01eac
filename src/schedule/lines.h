// What the scans and sorts of every target share.
#pragma once

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

/// The lines along one axis of an anchor's first operand.
class Lines {
 public:
  Lines(const Nest& nest, int axis);

  const Sym& length() const { return input_.shape[axis_]; }
  /// That of the result, which a sort may cut short.
  const Sym& kept() const { return nest_.axes[axis_].extent; }
  Sym count() const { return element_count(starts_); }
  DType dtype() const { return input_.dtype; }

  Reg load(KernelBuilder& builder, const Sym& line, const Sym& i, const Lanes& lanes = {}) const;
  /// Hands the anchor's result for that element to the epilogue.
  void finish(const Sym& line, const Sym& i, Reg value) const;

 private:
  Index position(const Sym& line, const Sym& i) const;

  const Nest& nest_;
  const AnchorOperand& input_;
  int axis_;
  Shape starts_;
};

}  // namespace wootz
