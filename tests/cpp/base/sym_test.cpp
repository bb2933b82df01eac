#include "base/sym.h"

#include <gtest/gtest.h>

#include <random>

#include "base/error.h"
#include "base/shape.h"

namespace wootz {
namespace {

Sym size(int id) { return Sym::symbol(id, {0, INT64_MAX}, 8); }

TEST(Sym, PolynomialsHaveOneForm) {
  const Sym a = size(0);
  const Sym b = size(1);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(to_string(2 * a + 1 - b), "2*s0 - s1 + 1");
}

TEST(Sym, ReshapesCancel) {
  for (const Shape& shape : {Shape{2, 12, 7, 64}, Shape{size(0), 12, size(1), 64},
                             Shape{size(0), floor_div(size(1), 2) + 1, size(2) + 3}}) {
    const Sym flat = Sym::variable(9, element_count(shape));
    EXPECT_EQ(to_string(linearize(delinearize(flat, shape), contiguous_strides(shape))), "i9");
    const Index position = coordinates(shape);
    EXPECT_EQ(to_string(delinearize(linearize(position, contiguous_strides(shape)), shape)),
              to_string(position));
  }
}

TEST(Sym, LanesOfAnAlignedVectorStayContiguous) {
  const Sym column = Sym::variable(0, 100) * 8 + Sym::variable(1, 8);
  EXPECT_EQ(stride_of(floor_div(column, 16) * 1000 + mod(column, 16), 1), Sym(1));
  EXPECT_EQ(stride_of(mod(column, 12), 1), std::nullopt);
}

TEST(Sym, OverflowAndDivisionByZeroAreErrors) {
  const std::vector<int64_t> values{int64_t{1} << 40, 0};
  EXPECT_THROW((size(0) * size(0)).evaluate(values), Error);
  EXPECT_THROW(floor_div(size(0), size(1)).evaluate(values), Error);
  EXPECT_EQ(min(size(0), INT64_MAX), size(0));
}

TEST(Sym, EveryCoefficientHasAMagnitude) {
  EXPECT_THROW(size(0) * INT64_MIN, Error);
  const Sym lowest = size(0) * -INT64_MAX;
  EXPECT_THROW(lowest - size(0), Error);
  EXPECT_EQ(divide_exactly(lowest * size(1), -size(1)), size(0) * INT64_MAX);
  EXPECT_EQ(floor_div(lowest, 3).evaluate(std::vector<int64_t>{1}), -INT64_MAX / 3 - 1);
}

/// Builds a random expression together with the value that plain arithmetic gives it.
class RandomExpressions {
 public:
  struct Sample {
    Sym sym;
    int64_t value;
  };

  explicit RandomExpressions(unsigned seed) : random_(seed) {
    for (int id = 0; id < 2; ++id) symbols_.push_back({size(id), pick(1, 9)});
    for (int id = 0; id < 3; ++id) {
      const Sample extent = positive();
      variables_.push_back({Sym::variable(id, extent.sym), pick(0, extent.value - 1)});
    }
  }

  Sample next(int depth) {
    if (depth == 0) return pick(0, 3) == 0 ? positive() : variables_[pick(0, 2)];
    const Sample a = next(depth - 1);
    const Sample b = next(static_cast<int>(pick(0, depth - 1)));
    const Sample d = positive();
    const int64_t remainder = ((a.value % d.value) + d.value) % d.value;
    switch (pick(0, 9)) {
      case 0: return {a.sym - b.sym, a.value - b.value};
      case 1: return {min(a.sym, b.sym), std::min(a.value, b.value)};
      case 2: return {max(a.sym, b.sym), std::max(a.value, b.value)};
      case 3: return {less(a.sym, b.sym), a.value < b.value ? 1 : 0};
      case 4: return {equal(a.sym, b.sym), a.value == b.value ? 1 : 0};
      case 5:
      case 6: return {floor_div(a.sym, d.sym), (a.value - remainder) / d.value};
      case 7: return {mod(a.sym, d.sym), remainder};
      default: return {recombine(a.sym * d.sym + b.sym), a.value * d.value + b.value};
    }
  }

  Sym value_of(const Sym& sym) const {
    return sym.substitute([&](const Atom& leaf) {
      return Sym((leaf.kind == Atom::Kind::Symbol ? symbols_ : variables_)[leaf.id].value);
    });
  }

 private:
  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  Sample positive() {
    const int64_t scale = pick(1, 4) * pick(1, 3);
    if (pick(0, 2) != 0) return {scale, scale};
    const Sample& symbol = symbols_[pick(0, 1)];
    const int64_t extra = pick(0, 3) / 3;
    return {symbol.sym * scale + extra, symbol.value * scale + extra};
  }

  std::mt19937 random_;
  std::vector<Sample> symbols_;
  std::vector<Sample> variables_;
};

TEST(Sym, SimplificationKeepsValuesAndBoundsHold) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    RandomExpressions expressions(seed);
    const auto [sym, value] = expressions.next(4);
    ASSERT_EQ(expressions.value_of(sym).offset(), value)
        << "seed " << seed << ": " << to_string(sym);
    ASSERT_LE(sym.bounds().min, value) << "seed " << seed;
    ASSERT_GE(sym.bounds().max, value) << "seed " << seed;
  }
}

}  // namespace
}  // namespace wootz
