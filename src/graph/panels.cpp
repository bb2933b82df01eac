#include "graph/panels.h"

namespace wootz {

Value cut_into_panels(GraphBuilder& b, Value matrices, int64_t width, int64_t bands) {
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
  if (bands == 1) return b.materialize(b.view(b.pad(matrices, before, after, 0), shape, at));

  const int along = static_cast<int>(rank) - 2;
  const Sym rows = matrices->shape[along];
  Values parts;
  for (int64_t band = 0; band < bands; ++band) {
    const Sym start = floor_div(rows * band, bands);
    Value part = b.slice(matrices, along, start, floor_div(rows * (band + 1), bands) - start);
    parts.push_back(cut_into_panels(b, part, width)->operands[0]);
  }
  return b.concat(parts, along + 1);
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
