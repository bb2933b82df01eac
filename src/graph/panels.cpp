#include "graph/panels.h"

namespace wootz {

Value cut_into_panels(GraphBuilder& b, Value matrices, int64_t width) {
  const size_t rank = matrices->shape.size();
  const Sym columns = matrices->shape.back();
  const Sym panels = ceil_div(columns, width);
  const std::vector<Sym> before(rank, 0);
  std::vector<Sym> after = before;
  after.back() = panels * width - columns;

  Shape shape = matrices->shape;
  shape.insert(shape.end() - 2, panels);
  shape.back() = width;
  Index at = coordinates(shape);
  at.back() = at.back() + at[rank - 2] * width;
  at.erase(at.end() - 3);
  return b.materialize(b.view(b.pad(matrices, before, after, 0), shape, at));
}

Value join_panels(GraphBuilder& b, Value panels, const Sym& rows, const Sym& columns) {
  const Sym& width = panels->shape.back();
  Shape shape(panels->shape.begin(), panels->shape.end() - 3);
  shape.insert(shape.end(), {rows, columns});
  Index at = coordinates(shape);
  at.insert(at.end() - 2, floor_div(at.back(), width));
  at.back() = mod(at.back(), width);
  return b.view(panels, shape, at);
}

}  // namespace wootz
