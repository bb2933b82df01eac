#include "schedule/lines.h"

#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {

Lines::Lines(const Nest& nest, int axis)
    : nest_(nest), input_(nest.anchor.value().operands[0]), axis_(axis), starts_(input_.shape) {
  starts_[axis] = 1;
}

Index Lines::position(const Sym& line, const Sym& i) const {
  Index position = delinearize(line, starts_);
  position[axis_] = i;
  return position;
}

Reg Lines::load(KernelBuilder& builder, const Sym& line, const Sym& i, const Lanes& lanes) const {
  return builder.load(memory_of(input_), input_.offset_at(position(line, i)), lanes);
}

void Lines::finish(const Sym& line, const Sym& i, Reg value) const {
  emit_epilogue(nest_, position(line, i), {}, value);
}

}  // namespace wootz
