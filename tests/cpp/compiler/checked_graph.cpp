#include "compiler/checked_graph.h"

#include <gtest/gtest.h>

#include "compiler/run_graph.h"
#include "execute/cpu/loaded_code.h"
#include "passes/simplify.h"

namespace wootz {
namespace {

double element_of(const Buffer& buffer, size_t i) {
  if (buffer.dtype() == DType::Float32) return elements<float>(buffer)[i];
  if (buffer.dtype() == DType::Float64) return elements<double>(buffer)[i];
  return static_cast<double>(elements<int64_t>(buffer)[i]);
}

}  // namespace

CheckedGraph::CheckedGraph(unsigned seed, std::vector<int64_t> symbols)
    : random_(seed), reference_(symbols) {
  graph().symbol_count = static_cast<int>(symbols.size());
  for (int id = 0; id < graph().symbol_count; ++id) {
    symbols_.push_back(
        Sym::symbol(id, {symbols[id] == 0 ? 0 : pick(0, 1), INT64_MAX}, pick(2, 40)));
    random_input({symbols_.back()});
  }
}

Buffer CheckedGraph::random_buffer(const Sizes& shape, DType dtype, std::vector<double>& values) {
  Buffer buffer(dtype, shape);
  values.resize(buffer.num_elements());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = pick(-3, 3);
    if (dtype == DType::Float32) elements<float>(buffer)[i] = static_cast<float>(values[i]);
    if (dtype == DType::Float64) elements<double>(buffer)[i] = values[i];
  }
  return buffer;
}

Value CheckedGraph::random_input(const Shape& shape, DType dtype) {
  std::vector<double> values;
  inputs_.push_back(random_buffer(reference_.sizes_of(shape), dtype, values));
  Value x = input("x", dtype, shape);
  reference_.supply(x, values);
  return x;
}

Value CheckedGraph::random_weight(const Sizes& shape, DType dtype) {
  std::vector<double> values;
  Value x = weight("w", random_buffer(shape, dtype, values));
  reference_.supply(x, values);
  return x;
}

void CheckedGraph::expect_results(const Values& results, const CompileOptions& options,
                                  double tolerance) {
  std::vector<Dense> expected;
  for (Value result : results) {
    graph().outputs.push_back({"y", result});
    expected.push_back(reference_.evaluate(result));
  }
  SCOPED_TRACE(to_string(options.target) + "\n" + to_string(graph()));
  std::vector<Buffer> outputs(results.size());
  std::vector<Buffer> threaded(results.size());
  ASSERT_NO_THROW({
    if (!options.target.is_gpu() && options.target.cpu().emulated && pick(0, 2) == 0 &&
        options.target.cpu().architecture == Architecture::X86_64) {
      // Where AVX-512 cannot run, its code must at least compile and be freestanding.
      const LoadedCode code(
          compile(simplify(graph()), {.target = Target::parse("x86-64-v4")}).kernels);
    }
    const Executable executable(compile(finish(), options), device_for(options.target));
    executable.run(inputs_, outputs, {.threads = 1});
    executable.run(inputs_, threaded, {.threads = 3});
  });
  for (size_t k = 0; k < results.size(); ++k) {
    ASSERT_EQ(outputs[k].shape(), expected[k].shape);
    for (size_t i = 0; i < expected[k].values.size(); ++i) {
      ASSERT_NEAR(element_of(outputs[k], i), expected[k].values[i], tolerance)
          << "output " << k << ", element " << i;
      ASSERT_EQ(element_of(outputs[k], i), element_of(threaded[k], i));
    }
  }
}

}  // namespace wootz
