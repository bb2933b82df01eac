// What the assembled Programs look like, and control flow through them.
#include <gtest/gtest.h>

#include "compiler/run_graph.h"
#include "program/printer.h"

namespace wootz {
namespace {

using enum ScalarOp;

Program compile_result(GraphBuilder& b, Value result) {
  b.graph().outputs = {{"y", result}};
  return compile(b.finish(), {.target = Target::host()});
}

Program layers(int count) {
  GraphBuilder b;
  Value x = b.input("x", DType::Float32, {16, 32});
  for (int i = 0; i < count; ++i) {
    Buffer weight(DType::Float32, {32, 32});
    std::ranges::fill(elements<float>(weight), 0);
    x = b.pointwise(Tanh, {b.matmul(x, b.weight("w", weight))});
  }
  return compile_result(b, x);
}

TEST(Programs, EqualLayersShareOneKernelAndTwoSlots) {
  const Program program = layers(20);
  EXPECT_EQ(program.kernels.size(), 1);
  EXPECT_TRUE(to_string(program).starts_with("allocate 4096 bytes for arena0\n"))
      << to_string(program);
}

TEST(Programs, LargeWorkHasTasksForManyThreadsAndSmallWorkForOne) {
  const auto threads_used = [](int64_t rows, int64_t side) {
    GraphBuilder b;
    Value product = b.matmul(b.input("a", DType::Float32, {rows, side}),
                             b.input("b", DType::Float32, {side, 4 * side}));
    const Program program = compile_result(b, product);
    const auto& launch = std::get<step::Launch>(program.steps.back().action);
    return launch.tasks.offset() / launch.grain.offset();
  };
  EXPECT_GE(threads_used(128, 768), 64);
  EXPECT_LE(threads_used(4, 16), 1);
}

TEST(Programs, StateIsUpdatedInPlaceAndABadIndexLeavesIt) {
  GraphBuilder b;
  Value cache = b.input("cache", DType::Float32, {4});
  Value at = b.input("at", DType::Int64, {1});
  Value updated = b.scatter(cache, b.full(DType::Float32, {1}, 9), {at}, {{0}, {0}});
  b.graph().mutations = {{0, updated}};
  const Executable executable(compile_result(b, b.reduce(ReduceOp::Sum, updated, {0})));
  EXPECT_EQ(to_string(executable.program()).find("copy"), std::string::npos);

  const Buffer state = buffer_of<float>(DType::Float32, {1, 2, 3, 4});
  const auto run = [&](int64_t index) {
    Buffer sum;
    executable.run(std::vector{state, buffer_of<int64_t>(DType::Int64, {index})}, {&sum, 1}, {});
    return elements<float>(sum)[0];
  };
  EXPECT_THROW(run(4), Error);
  EXPECT_EQ(run(2), 1 + 2 + 9 + 4);
  EXPECT_EQ(elements<float>(state)[2], 9);
}

TEST(Programs, AnInputIsOverwrittenInPlaceOnlyIfNothingCanFailLater) {
  for (const bool can_fail : {false, true}) {
    GraphBuilder b;
    Value state = b.input("state", DType::Float32, {3});
    Value at = b.input("at", DType::Int64, {1});
    Value doubled = b.pointwise(ScalarOp::Add, {state, state});
    b.graph().mutations = {{0, doubled}};
    const Executable executable(compile_result(
        b, can_fail ? b.gather(doubled, {at}, {{0}, {0}}) : b.reduce(ReduceOp::Max, doubled, {0})));
    EXPECT_EQ(to_string(executable.program()).find("copy") != std::string::npos, can_fail);

    const Buffer values = buffer_of<float>(DType::Float32, {1, 2, 3});
    const auto run = [&](int64_t index) {
      Buffer result;
      executable.run(std::vector{values, buffer_of<int64_t>(DType::Int64, {index})}, {&result, 1},
                     {});
      return elements<float>(result)[0];
    };
    if (can_fail) EXPECT_THROW(run(3), Error);
    EXPECT_EQ(run(2), 6);
    EXPECT_EQ(elements<float>(values)[0], 2);
  }
}

TEST(Programs, AWhileLoopAroundACond) {
  // The steps that the Collatz sequence takes from n to 1.
  const auto graph_of = [](int inputs,
                           const std::function<Values(GraphBuilder&, const Values&)>& body) {
    GraphBuilder b;
    Values arguments(inputs);
    for (Value& argument : arguments) argument = b.input("x", DType::Int64, {});
    for (Value result : body(b, arguments)) b.graph().outputs.push_back({"y", result});
    return b.finish();
  };
  const auto with = [](GraphBuilder& b, ScalarOp op, Value x, int number) {
    return b.pointwise(op, {x, b.full_like(x, number)});
  };
  Graph body = graph_of(2, [&](GraphBuilder& b, const Values& x) {
    Graph halve = graph_of(
        1, [&](GraphBuilder& g, const Values& n) { return Values{with(g, Div, n[0], 2)}; });
    Graph triple = graph_of(1, [&](GraphBuilder& g, const Values& n) {
      return Values{with(g, Add, with(g, Mul, n[0], 3), 1)};
    });
    Value is_even = with(b, Equal, with(b, Rem, x[0], 2), 0);
    return Values{b.cond(is_even, std::move(halve), std::move(triple), {x[0]})[0],
                  with(b, Add, x[1], 1)};
  });
  Graph test = graph_of(2, [&](GraphBuilder& b, const Values& x) {
    return Values{b.pointwise(Not, {with(b, Equal, x[0], 1)})};
  });

  GraphBuilder b;
  Value n = b.reshape(b.input("n", DType::Int64, {1}), {});
  Value steps = b.while_loop(std::move(test), std::move(body), {n, b.full_like(n, 0)})[1];
  EXPECT_EQ(elements<int64_t>(
                run_graph(b, steps, {buffer_of<int64_t>(DType::Int64, {27})}, Target::host()))[0],
            111);
}

}  // namespace
}  // namespace wootz
