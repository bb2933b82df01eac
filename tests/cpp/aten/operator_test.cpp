// The values of each operator are tested against PyTorch, from Python. These test the rest.
#include "aten/operator.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "aten/registry.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

using Named = std::vector<NamedArgument>;

class OperatorTest : public ::testing::Test {
 protected:
  Tensor input(Shape shape, DType dtype = DType::Float32) {
    return {graph, graph.input("x", dtype, std::move(shape))};
  }
  Tensor call(std::string_view name, const Named& given) {
    const Operator* op = find_operator(name);
    Arguments arguments = op->bind(graph, given);
    return op->lower(graph, arguments).at(0);
  }
  std::string error_of(std::string_view name, const Named& given) {
    try {
      call(name, given);
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }
  template <class P>
  Values nodes_of() {
    Values found;
    for (const auto& node : graph.graph().nodes) {
      if (node->is<P>()) found.push_back(node.get());
    }
    return found;
  }
  static Argument ints(const Ints& values) {
    Arguments items;
    for (const int64_t value : values) items.push_back({Tensor(value)});
    return {items};
  }

  GraphBuilder graph;
  const Sym batch = Sym::symbol(0, {0, INT64_MAX}, 4);
};

TEST(SchemaTest, ReadsTypesDefaultsAndAliases) {
  const Schema schema = Schema::parse(
      "split.sizes(Tensor(a -> *) self, int[2] size=[1,2], *, Tensor?[] rest) -> Tensor(a)[]");
  EXPECT_EQ(schema.full_name(), "aten.split.sizes");
  ASSERT_EQ(schema.parameters.size(), 3);
  EXPECT_EQ(schema.parameters[0].name, "self");
  EXPECT_EQ(schema.parameters[1].list_size, 2);
  EXPECT_EQ(schema.parameters[1].default_value, "[1,2]");
  EXPECT_TRUE(schema.parameters[2].is_list);
  EXPECT_FALSE(schema.parameters[2].is_optional);
  EXPECT_TRUE(schema.returns_alias);
  EXPECT_EQ(schema.tensor_results, 0);
}

TEST_F(OperatorTest, IrregularFormsResolveByTheirArguments) {
  const Argument x{input({3})};
  const auto describe = [](std::string_view name, const Named& given) -> std::string {
    const auto found = resolve(name, given);
    if (!found) return "unknown";
    return format("{} {} {}", found->op->schema.full_name(), found->is_in_place, found->out_count);
  };
  EXPECT_EQ(describe("aten.pow_.Tensor", {{"self", x}, {"exponent", x}}),
            "aten.pow.Tensor_Tensor true 0");
  EXPECT_EQ(describe("aten.__ior__.Tensor", {{"self", x}, {"other", x}}),
            "aten.__or__.Tensor true 0");
  EXPECT_EQ(describe("aten.max.dim_max",
                     {{"self", x}, {"dim", {Tensor(0)}}, {"max", x}, {"max_values", x}}),
            "aten.max.dim false 2");
  EXPECT_EQ(describe("aten.neg.other", {{"self", x}, {"other", x}}), "unknown");
}

TEST_F(OperatorTest, NumbersAndRankZeroTensorsGiveWayInPromotion) {
  const Tensor half = input({3}, DType::Float16);
  const Tensor bytes = input({3}, DType::UInt8);
  EXPECT_EQ(result_type({half, input({}, DType::Float64)}), DType::Float16);
  EXPECT_EQ(result_type({bytes, input({}, DType::Float64)}), DType::Float64);
  EXPECT_EQ(result_type({bytes, 300}), DType::UInt8);
  EXPECT_EQ(result_type({bytes, 0.5}), DType::Float32);
  EXPECT_EQ(result_type({bytes, input({3}, DType::Int8)}), DType::Int16);
  EXPECT_EQ(result_type({half, input({3}, DType::BFloat16)}), DType::Float32);
}

TEST_F(OperatorTest, ErrorsNameTheOperatorTheShapesAndTheRule) {
  EXPECT_EQ(error_of("aten.mm.default", {{"self", {input({2, 3})}}, {"mat2", {input({4, 5})}}}),
            "aten.mm.default(float32[2, 3], float32[4, 5]): the inner sizes 3 and 4 differ");
  EXPECT_EQ(error_of("aten.unsqueeze.default", {{"self", {input({2})}}, {"dim", {Tensor(5)}}}),
            "aten.unsqueeze.default(float32[2], 5): dim 5 is out of range for rank 2");
}

TEST_F(OperatorTest, RulesOnDynamicSizesBecomeChecks) {
  call("aten.select.int",
       {{"self", {input({batch})}}, {"dim", {Tensor(0)}}, {"index", {Tensor(2)}}});
  const Values checks = nodes_of<prim::Check>();
  ASSERT_EQ(checks.size(), 1);
  const auto& [condition, message, kind] = *checks[0]->as<prim::Check>();
  EXPECT_EQ(message, "aten.select.int: index 2 is out of range for dim 0 of size s0");
  EXPECT_EQ(condition.evaluate(Ints{2}), 0);
  EXPECT_EQ(condition.evaluate(Ints{3}), 1);
}

TEST_F(OperatorTest, LinearIsOneTallProduct) {
  call("aten.linear.default", {{"input", {input({batch, 7, 3})}}, {"weight", {input({5, 3})}}});
  const Values products = nodes_of<prim::MatMul>();
  ASSERT_EQ(products.size(), 1);
  EXPECT_EQ(products[0]->shape, (Shape{batch * 7, 5}));
  EXPECT_TRUE(nodes_of<prim::Check>().empty());
}

TEST_F(OperatorTest, AHalfOperatorIsRoundedOnce) {
  call("aten.silu.default", {{"self", {input({8}, DType::BFloat16)}}});
  EXPECT_EQ(std::ranges::count(nodes_of<prim::Cast>(), DType::BFloat16, &Node::dtype), 1);
}

TEST_F(OperatorTest, ViewsOfViewsAreOneView) {
  const Tensor x = input({batch, 6});
  Tensor y = call("aten.view.default", {{"self", {x}}, {"size", ints({-1, 2, 3})}});
  y = call("aten.permute.default", {{"self", {y}}, {"dims", ints({2, 0, 1})}});
  EXPECT_EQ(y.shape(), (Shape{3, batch, 2}));
  EXPECT_EQ(y.value()->operands, Values{x.value()});
}

}  // namespace
}  // namespace wootz::ops
