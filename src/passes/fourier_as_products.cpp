#include "passes/fourier_as_products.h"

#include <algorithm>
#include <span>

#include "graph/rewrite.h"
#include "graph/routines.h"
#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"
#include "tensor/fourier.h"

namespace wootz {
namespace {

using namespace ops;
using namespace fourier;

/// A stage costs 8 flops for each element and unit of its radix, and a pass over memory.
constexpr int64_t kLargestRadix = 32;
constexpr int64_t kLongestSingleStage = 64;

/// One real product, with the parts side by side in both operands.
Tensor direct_transform(Tensor x, Direction direction, const Sym& count) {
  const Tensor roots = root_table(x, {x.size(-1), count}, x.size(-1), direction);
  Tensor matrix = concat({roots.real(), roots.imag()}, 1);
  if (is_complex(x.dtype())) {
    matrix = concat({matrix, concat({-roots.imag(), roots.real()}, 1)}, 0);
    x = concat({x.real(), x.imag()}, -1);
  }
  const Tensor parts = matmul(x, matrix);
  return Tensor::complex(parts.slice(-1, 0, count), parts.slice(-1, count, count));
}

/// Cooley and Tukey's method along the last axis, whose length is the product of `radices`.
Tensor staged_transform(Tensor x, std::span<const Sym> radices, Direction direction,
                        const Sym& count) {
  if (radices.size() == 1) return direct_transform(x, direction, count);
  const Sym& radix = radices[0];
  const Sym rest = element_count(radices.subspan(1));
  const Tensor columns =
      direct_transform(x.unflatten(-1, {radix, rest}).transpose(-2, -1), direction, radix);
  const Tensor turned = columns * root_table(x, {rest, radix}, radix * rest, direction);
  const Tensor rows = staged_transform(turned.transpose(-2, -1), radices.subspan(1), direction,
                                       ceil_div(count, radix));
  return rows.transpose(-2, -1).flatten(-2, -1).slice(-1, 0, count);
}

/// As few and as even as can be.
Shape choose_radices(int64_t length) {
  if (length <= kLongestSingleStage) return {length};
  Ints primes;
  for (int64_t prime = 2; length > 1; ++prime) {
    for (; length % prime == 0; length /= prime) primes.push_back(prime);
  }
  std::ranges::reverse(primes);
  for (size_t stages = 1;; ++stages) {
    Ints radices(stages, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(radices) *= prime;
    if (std::ranges::max(radices) <= std::max(kLargestRadix, primes[0]))
      return {radices.begin(), radices.end()};
  }
}

Tensor as_products(int form, Tensor x, const Sym& length, Tensor turns) {
  const auto has = [&](int flag) { return (form & flag) != 0; };
  if (!has(kRealInput)) x = from_pairs(x);
  if (has(kReadsColumns)) x = x.transpose(-2, -1);
  if (has(kRealOutput)) x = whole_spectrum(x, length);
  Tensor z = staged_transform(x, choose_radices(length.offset()),
                              has(kBackward) ? Direction::Backward : Direction::Forward,
                              has(kRealInput) ? half_of(length) : length);
  if (has(kRealOutput)) return z.real();
  if (has(kRealInput)) z = half_spectrum(z, length);
  if (has(kWritesColumns)) z = z.transpose(-2, -1);
  return in_pairs(has(kTurns) ? z * from_pairs(turns) : z);
}

}  // namespace

Graph fourier_as_products(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* routine = old->as<prim::Routine>();
    if (routine == nullptr || routine->kind != prim::RoutineKind::Fourier) return nullptr;
    const Sym& length = operands[1]->shape[routine->batch_rank];
    if (!length.is_constant()) return nullptr;
    return as_products(routine->form, {b, operands[0]}, length, {b, operands[2]}).value();
  });
}

}  // namespace wootz
