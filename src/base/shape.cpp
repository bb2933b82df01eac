#include "base/shape.h"

#include <algorithm>

#include "base/error.h"

namespace wootz {

Sym element_count(std::span<const Sym> shape) {
  Sym count = 1;
  for (const Sym& size : shape) count = count * size;
  return count;
}

bool is_static(std::span<const Sym> shape) { return std::ranges::all_of(shape, &Sym::is_constant); }

std::vector<Sym> contiguous_strides(const Shape& shape) {
  std::vector<Sym> strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Index extended(Index first, const Index& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

DType counter_for(const Sym& count) {
  return count.bounds().max <= INT32_MAX ? DType::Int32 : DType::Int64;
}

Index coordinates(const Shape& shape, int first_id) {
  Index position;
  position.reserve(shape.size());
  for (const Sym& size : shape) position.push_back(Sym::variable(first_id++, size));
  return position;
}

Sym evaluate_at(const Sym& expression, const Index& position) {
  if (!expression.has_variables()) return expression;
  return expression.substitute([&](const Atom& leaf) -> std::optional<Sym> {
    if (leaf.kind != Atom::Kind::Variable) return std::nullopt;
    WOOTZ_ASSERT(static_cast<size_t>(leaf.id) < position.size());
    return position[leaf.id];
  });
}

Index evaluate_at(const Index& expressions, const Index& position) {
  Index result;
  result.reserve(expressions.size());
  for (const Sym& expression : expressions) result.push_back(evaluate_at(expression, position));
  return result;
}

Sym linearize(const Index& position, const std::vector<Sym>& strides) {
  WOOTZ_ASSERT(position.size() == strides.size());
  Sym offset = 0;
  for (size_t d = 0; d < position.size(); ++d) offset = offset + position[d] * strides[d];
  return recombine(offset);
}

Index delinearize(const Sym& offset, const Shape& shape) {
  Index position(shape.size(), 0);
  if (element_count(shape) == 0) return position;
  // The outermost axis that moves needs no remainder, since the offset lies within the shape.
  const auto outermost = static_cast<size_t>(
      std::ranges::find_if(shape, [](const Sym& size) { return size != 1; }) - shape.begin());
  Sym rest = offset;
  for (size_t d = shape.size(); d-- > outermost;) {
    position[d] = d == outermost ? rest : mod(rest, shape[d]);
    rest = floor_div(rest, shape[d]);
  }
  return position;
}

std::string to_string(const Shape& shape) { return format("[{}]", join(shape)); }

}  // namespace wootz
