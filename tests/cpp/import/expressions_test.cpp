// The two expression languages of a `.pt2` file: SymPy's sizes and Python's guards.
#include <gtest/gtest.h>

#include <algorithm>

#include "import/pt2/guards.h"
#include "import/pt2/symbols.h"

namespace wootz::pt2 {
namespace {

/// Whether `guard` holds for a matrix `x` of these sizes and `options = {"n": 3}`.
bool holds(std::string_view guard, const ops::Ints& sizes) {
  GraphBuilder graph;
  const Shape shape{Sym::symbol(0, {0, INT64_MAX}, 2), Sym::symbol(1, {0, INT64_MAX}, 2)};
  const Tree options{.kind = Tree::Kind::Dict, .keys = {"n"}, .children = {{.value = int64_t{3}}}};
  const Signature signature{.parameters = {{"x", {Tree::Kind::Tensor, 0}}, {"options", options}}};
  check_guard(graph, guard, signature, {{graph, graph.input("x", DType::Float32, shape)}});
  return std::ranges::all_of(graph.graph().nodes, [&](const auto& node) {
    const auto* check = node->template as<prim::Check>();
    return check == nullptr || check->condition.evaluate(sizes) != 0;
  });
}

TEST(GuardTest, FollowsPythonsPrecedence) {
  EXPECT_TRUE(holds("L['x'].size()[0] + 2 * L['x'].size()[1] ** 2 == 23", {5, 3}));
  EXPECT_TRUE(holds("-L['x'].size()[0] ** 2 // 4 == -7", {5, 3}));
  EXPECT_TRUE(holds("20 - L['x'].size()[0] - 5 == 10", {5, 3}));
  EXPECT_TRUE(holds("not L['x'].size()[0] == 1 or False and False", {5, 3}));
  EXPECT_TRUE(holds("(1 if L['x'].size()[0] > 9 else abs(-2)) == min(2, 4, 7)", {5, 3}));
  EXPECT_TRUE(holds("abs(L['x'].size()[1] - 7) == 4", {5, 3}));
}

TEST(GuardTest, ChainsComparisons) {
  EXPECT_TRUE(holds("2 <= L['x'].size()[0] <= 5", {5, 0}));
  EXPECT_FALSE(holds("2 <= L['x'].size()[0] <= 5", {6, 0}));
}

TEST(GuardTest, FindsNestedAndFlattenedInputs) {
  EXPECT_TRUE(holds("L['flat_args'][0].size()[1] % L['options']['n'] == 0", {1, 6}));
  EXPECT_FALSE(holds("L['flat_args'][0].size()[1] % L['options']['n'] == 0", {1, 7}));
}

TEST(GuardTest, RejectsWhatItCannotRead) {
  for (const char* guard : {"", "1 +", "L['y'].size()[0] > 1", "L['x'].size()[2] > 1", "open(1)",
                            "aten.relu.default(1)", "1 1"}) {
    EXPECT_THROW(holds(guard, {1, 1}), Error) << guard;
  }
}

TEST(SymbolsTest, ADerivedSizeDefinesItsRoot) {
  ExportedProgram program;
  program.ranges = {{"s77", {2, 10}}};
  const Size odd{9,
                 "Add(Mul(Integer(2), Symbol('s77', positive=True, integer=True)), Integer(-1))"};
  GraphBuilder graph;
  Symbols symbols(program);
  symbols.define_from_input(graph, odd);
  const Sym root = symbols.evaluate({5, "Symbol('s77')"});
  EXPECT_EQ(to_string(symbols.evaluate(odd)), "2*s0 - 1");
  EXPECT_EQ(root.hint(), 5);
  EXPECT_EQ(root.bounds().min, 0);
  EXPECT_EQ(root.bounds().max, 10);
  EXPECT_THROW(symbols.evaluate({5, "Symbol('u0')"}), Error);
}

}  // namespace
}  // namespace wootz::pt2
