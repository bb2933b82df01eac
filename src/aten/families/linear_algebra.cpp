// Products of vectors and matrices.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

/// A `beta` of 0 ignores `x`, even its NaNs.
Tensor scale_and_add(Tensor x, Tensor product, Tensor beta, Tensor alpha) {
  const auto scaled = [&](Tensor term, Tensor factor) {
    return factor.is_constant(1) ? term : term * factor.to(product.dtype());
  };
  if (beta.is_constant(0)) return scaled(product, alpha);
  return scaled(product, alpha) + scaled(x, beta).broadcast_to(product.shape());
}

Tensor add_product(Tensor x, Tensor a, Tensor b, Tensor beta, Tensor alpha) {
  return scale_and_add(x, matmul(a, b), beta, alpha);
}

Tensor outer(Tensor a, Tensor b) { return a.unsqueeze(1) * b; }

Tensor bilinear(Tensor a, Tensor b, Tensor weight, MaybeTensor bias) {
  const Tensor product = einsum("...i,oij,...j->...o", {a, weight, b});
  return bias ? product + *bias : product;
}

/// Each operand lacks the axes that its list names. Their product is summed over `summed`.
Tensor trilinear(Tensor a, Tensor b, Tensor c, const Ints& a_lacks, const Ints& b_lacks,
                 const Ints& c_lacks, const Ints& summed) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  const int rank = a.rank() + static_cast<int>(a_lacks.size());
  require(rank <= std::ssize(kLetters), "there are too many axes");
  const auto all_but = [&](const Ints& dims) {
    std::string letters(kLetters.substr(0, rank));
    for (const int64_t dim : dims) std::erase(letters, kLetters[wrap_dim(dim, rank)]);
    return letters;
  };
  return einsum(
      format("{},{},{}->{}", all_but(a_lacks), all_but(b_lacks), all_but(c_lacks), all_but(summed)),
      {a, b, c});
}

Tensor tensordot(Tensor a, Tensor b, const Ints& a_dims, const Ints& b_dims) {
  require(a_dims.size() == b_dims.size(), "both tensors must have as many dims contracted");
  // A size of 1 broadcasts, so the other side is summed by itself.
  for (size_t i = 0; i < a_dims.size(); ++i) {
    if (a.size(a_dims[i]) == 1) b = b.sum(axes_of(b, {b_dims[i]}));
    if (b.size(b_dims[i]) == 1) a = a.sum(axes_of(a, {a_dims[i]}));
  }
  Shape shape;
  const auto as_matrix = [&](Tensor x, const Ints& dims) {
    const Axes inner = axes_of(x, dims);
    Axes order = axis_range(0, x.rank());
    std::erase_if(order, [&](int d) { return std::ranges::binary_search(inner, d); });
    Shape matrix{1, 1};
    for (const int d : order) matrix[0] = matrix[0] * shape.emplace_back(x.size(d));
    for (const int64_t dim : dims) matrix[1] = matrix[1] * x.size(order.emplace_back(x.axis(dim)));
    require(std::ssize(order) == x.rank(), "a tensor of rank 0 has no dim to contract");
    return x.permute(order).reshape(matrix);
  };
  const Tensor left = as_matrix(a, a_dims);
  const Tensor product = linear(left, as_matrix(b, b_dims), std::nullopt);
  return product.reshape(shape);
}

/// Rows of `a`, up to each of `ends` in turn, are multiplied by the next matrix of `b`.
Tensor grouped_matmul(Tensor a, Tensor b, MaybeTensor ends, MaybeTensor bias) {
  support_only(b.rank() == 3 && !bias, "the right side must be a stack of matrices, without bias");
  if (!ends) return matmul(a, b);
  require(a.rank() == 2 && ends->rank() == 1, "expected a matrix and a vector of offsets");
  GraphBuilder& graph = a.graph();
  const Sym rows = a.size(0);
  const int64_t groups = unrolled_count(b.size(0));
  Tensor result = full(graph, a.dtype(), {rows, b.size(2)}, 0);
  Sym start = 0;
  for (int64_t group = 0; group < groups; ++group) {
    const Tensor end = ends->select(0, checked_index(*ends, 0, group)).to(DType::Int64);
    // The clamp is what keeps the rows within `a`, whatever the offsets hold.
    const Tensor last = clamp(end, a.number(start), a.number(rows));
    const Sym count = read_size(last - a.number(start), {0, rows.bounds().max},
                                (floor_div(rows, groups) + 1).hint());
    const auto rows_of = [&](Tensor x) { return x.slice(0, start, count); };
    result = write_through(result, rows_of, matmul(rows_of(a), b.select(0, group)));
    start = read_size(last, {0, rows.bounds().max}, rows.hint() / 2);
  }
  return result;
}

Tensor cross(Tensor a, Tensor b, int64_t dim) {
  require(a.size(dim) == 3 && b.size(dim) == 3, "dim {} must have size 3", dim);
  const auto component = [&](int j, int k) {
    return a.slice(dim, j, 1) * b.slice(dim, k, 1) - a.slice(dim, k, 1) * b.slice(dim, j, 1);
  };
  return concat({component(1, 2), component(2, 0), component(0, 1)}, dim);
}

Tensor kronecker(Tensor a, Tensor b) {
  const int rank = std::max(a.rank(), b.rank());
  while (a.rank() < rank) a = a.unsqueeze(0);
  while (b.rank() < rank) b = b.unsqueeze(0);
  Shape shape;
  for (int d = 0; d < rank; ++d) shape.push_back(a.size(d) * b.size(d));
  Index block = coordinates(shape);
  Index within = block;
  for (int d = 0; d < rank; ++d) {
    block[d] = floor_div(block[d], max(b.size(d), 1));
    within[d] = mod(within[d], max(b.size(d), 1));
  }
  return a.view(shape, block) * b.view(shape, within);
}

/// In the order that takes the least work at typical sizes.
Tensor multi_dot(Tensors factors) {
  require(factors.size() >= 2, "at least two tensors are needed");
  const size_t count = factors.size();
  support_only(count <= 256, "it takes at most 256 tensors");
  std::vector<double> sizes{
      factors[0].rank() == 1 ? 1 : static_cast<double>(factors[0].size(0).hint())};
  for (const Tensor x : factors) sizes.push_back(static_cast<double>(x.size(-1).hint()));
  if (factors.back().rank() == 1) sizes.back() = 1;
  // For the factors from `first` to `last`: the least work, and the last of the left side.
  std::vector best(count, std::vector<std::pair<double, size_t>>(count));
  for (size_t last = 1; last < count; ++last) {
    for (size_t first = last; first-- > 0;) {
      best[first][last] = {kInfinity, first};
      for (size_t cut = first; cut < last; ++cut) {
        const double work = best[first][cut].first + best[cut + 1][last].first +
                            sizes[first] * sizes[cut + 1] * sizes[last + 1];
        best[first][last] = std::min(best[first][last], {work, cut});
      }
    }
  }
  const std::function<Tensor(size_t, size_t)> product = [&](size_t first, size_t last) {
    if (first == last) return factors[first];
    const size_t cut = best[first][last].second;
    const Tensor left = product(first, cut);
    return matmul(left, product(cut + 1, last));
  };
  return product(0, count - 1);
}

Tensor vandermonde(Tensor x, const std::optional<Sym>& columns) {
  if (!is_floating(x.dtype())) x = x.to(DType::Int64);
  if (x.rank() == 0) x = x.flatten();
  const Sym count = columns.value_or(x.size(-1));
  check(x.graph(), less(1, count), "there must be at least two columns");
  return scan(ReduceOp::Product, where(arange(x.graph(), count) == 0, 1, x.unsqueeze(-1)), -1);
}

}  // namespace

void declare_linear_algebra(Family& ops) {
  using enum Compute;
  ops.add("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", Contraction, linear,
          "t(2, 3, 19), t(5, 19), t(5); t(19), t(5, 19); t(3, 19), t(19)")
      .with(Complex::Multilinear);
  ops.add("matmul(Tensor self, Tensor other) -> Tensor", Contraction, matmul,
          "t(3, 5), t(5, 19); t(5), t(5); t(2, 3, 5), t(5); t(5), t(2, 5, 3); t(2, 1, 3, 5), t(4, "
          "5, 2); t(3, 5), t(2, 5, 4); t(3, 0), t(0, 2)")
      .with(Complex::Multilinear);
  ops.add("linalg_matmul(Tensor self, Tensor other) -> Tensor", Contraction, matmul,
          "t(3, 5), t(5, 4)")
      .with(Complex::Multilinear);
  ops.add("mm(Tensor self, Tensor mat2) -> Tensor", Contraction, matmul, "t(3, 5), t(19, 5).T")
      .with(Complex::Multilinear);
  ops.add("bmm(Tensor self, Tensor mat2) -> Tensor", Contraction, matmul, "t(2, 3, 5), t(2, 5, 19)")
      .with(Complex::Multilinear);
  ops.add(
      "_int_mm(Tensor self, Tensor mat2) -> Tensor",
      [](Tensor a, Tensor b) {
        require(a.rank() == 2 && b.rank() == 2 && size_in_bits(a.dtype()) == 8 &&
                    is_integer(a.dtype()) && b.dtype() == DType::Int8,
                "expected matrices of int8");
        return matmul(a.to(DType::Int32), b.to(DType::Int32));
      },
      "index(256, 33, 41).char(), index(256, 41, 19).char(); index(256, 2, 3).char(), index(256, "
      "3, 4).char()");
  ops.add("mv(Tensor self, Tensor vec) -> Tensor", Contraction, matmul, "vec=t(19)")
      .with(Complex::Multilinear);
  ops.add("dot(Tensor self, Tensor tensor) -> Tensor", Widened, matmul, "t(19), t(19)")
      .with(Complex::Multilinear);
  ops.add(
         "addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
         Contraction, add_product,
         "t(19), t(3, 5), t(5, 19); t(3, 1), t(3, 5), t(5, 4), beta=2, alpha=3; edges(19), t(3, "
         "5), "
         "t(5, 19), beta=0")
      .with(Complex::AddedProduct);
  ops.add("addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
          Contraction, add_product, "t(3), t(3, 5), t(5)")
      .with(Complex::AddedProduct);
  ops.add(
         "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
         "Tensor",
         Contraction, add_product, "t(2, 1, 4), t(2, 3, 5), t(2, 5, 4), alpha=2")
      .with(Complex::AddedProduct);
  ops.add(
         "addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
         "Tensor",
         Contraction,
         [](Tensor x, Tensor a, Tensor b, Tensor beta, Tensor alpha) {
           return scale_and_add(x, einsum("bik,bkj->ij", {a, b}), beta, alpha);
         },
         "t(4), t(2, 3, 5), t(2, 5, 4)")
      .with(Complex::AddedProduct);
  ops.add("outer(Tensor self, Tensor vec2) -> Tensor", outer, "t(3), t(19)")
      .with(Complex::Multilinear);
  ops.add("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
          Contraction, bilinear, "t(2, 3), t(2, 4), t(5, 3, 4), t(5)");
  ops.add(
      "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
      "int[] sumdim, int unroll_dim=1) -> Tensor",
      Widened, trilinear, "t(2, 3), t(5, 3, 4), t(2, 4), [1, 3], [0], [1, 2], [2, 3]");
  ops.add("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
          Contraction, tensordot,
          "t(2, 3, 4), t(4, 5, 2), [2, 0], [0, 2]; t(1, 3), t(3, 4), [0, 1], [1, 0]")
      .with(Complex::Multilinear);
  ops.add("einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", Contraction,
          einsum,
          "'bhqd,bhkd->bhqk', [t(2, 2, 3, 5), t(2, 2, 4, 5)]; 'ii', [t(4, 4)]; 'i,j->ji', [t(3), "
          "t(4)]; "
          "'...ij, ...jk', [t(2, 1, 3, 4), t(5, 4, 2)]; 'ab,bc,cd->da', [t(2, 3), t(3, 4), t(4, "
          "5)]; "
          "'aab,cb->ac', [t(3, 3, 4), t(2, 1)]; 'abc,bd->a', [t(2, 3, 4), t(3, 2)]")
      .with(Complex::Multilinear)
      .aliases(Aliasing::IfUnchanged);
  ops.add(
      "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? "
      "out_dtype=None) -> Tensor",
      Contraction, grouped_matmul,
      "t(9, 8).bfloat16(), t(3, 8, 16).bfloat16(), torch.tensor([4, 4, 9]).int()");
  // What a mixture of experts in `transformers` exports unless it is in bfloat16.
  ops.add(
      "transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
      Widened,
      [](Tensor a, Tensor b, Tensor ends) { return grouped_matmul(a, b, ends, std::nullopt); },
      "t(9, 5), t(3, 5, 19), torch.tensor([4, 4, 8]).int()");
  ops.add("trace(Tensor self) -> Tensor",
          [](Tensor x) {
            const Tensor elements =
                diagonal(is_floating(x.dtype()) ? x : x.to(DType::Int64), 0, 0, 1);
            return elements.sum({0}).reshape({});
          })
      .with(Complex::ByParts);
  ops.add("linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", Promoted, cross,
          "t(5, 3), t(1, 3)")
      .with(Complex::Multilinear);
  ops.add(
      "cross(Tensor self, Tensor other, int? dim=None) -> Tensor", Promoted,
      [](Tensor a, Tensor b, std::optional<int64_t> dim) {
        return cross(a, b, dim.value_or(std::ranges::find(a.shape(), 3) - a.shape().begin()));
      },
      "t(3, 5), t(3, 5)");
  ops.add(
         "addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
         Widened,
         [](Tensor x, Tensor a, Tensor b, Tensor beta, Tensor alpha) {
           return scale_and_add(x, outer(a, b).to(result_type({x, a, b})), beta, alpha);
         },
         "t(19), t(3), t(19); t(3, 19), t(3), t(19), beta=2, alpha=3")
      .with(Complex::AddedProduct);
  ops.add(
         "inner(Tensor self, Tensor other) -> Tensor", Widened,
         [](Tensor a, Tensor b) {
           return a.rank() == 0 || b.rank() == 0 ? a * b : tensordot(a, b, {-1}, {-1});
         },
         "t(2, 3, 5), t(4, 5); other=t()")
      .with(Complex::Multilinear);
  ops.add(
         "linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", Promoted,
         [](Tensor a, Tensor b, int64_t dim) { return sum_last((a * b).move_axis(dim, -1)); },
         "; y=t(19), dim=0")
      .with(Complex::ConjugatedProduct);
  ops.add("kron(Tensor self, Tensor other) -> Tensor", kronecker, "t(2, 3), t(2, 4, 2)")
      .with(Complex::Multilinear);
  ops.add("linalg_multi_dot(Tensor[] tensors) -> Tensor", Widened, multi_dot,
          "[t(3), t(3, 4), t(4, 2), t(2, 5)]");
  ops.add("linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor", vandermonde,
          "t(2, 4); t(5), N=3");
}

}  // namespace wootz::ops
