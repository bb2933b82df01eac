#include "compiler/compile.h"

#include "base/error.h"
#include "compiler/assemble.h"
#include "compiler/complex_interface.h"
#include "compiler/pipeline.h"
#include "runtime/executable.h"
#include "runtime/kernel_abi.h"
#include "runtime/program_printer.h"

namespace wootz {
namespace {

class Compilation {
 public:
  explicit Compilation(const CompileOptions& options)
      : options_(options), dump_(options.dump_directory), pipeline_(options.disabled) {}

  Program run(Graph graph) {
    const SplitGraph split = pipeline_.optimize(std::move(graph), dump_);
    const std::vector<Buffer> weights = prepare_weights(split);
    return build("main", split.main, {.weights = weights});
  }

 private:
  Program build(std::string_view name, const Graph& graph, AssembleOptions assembly,
                const Target& target) {
    verify(graph);
    dump_.stage(name, [&] { return to_string(graph); });
    assembly.fusion = pipeline_.fusion_options();
    KernelTable kernels(target, name == "main" ? "" : format("{}_", name), options_);
    Program program = assemble(graph, assembly, kernels);
    program.target = target;
    program.kernels = kernels.compile(dump_);
    dump_.stage(format("{}_steps", name), [&] { return to_string(program); });
    return program;
  }
  Program build(std::string_view name, const Graph& graph, const AssembleOptions& assembly) {
    return build(name, graph, assembly, options_.target);
  }

  /// The results share one block of memory, so that it can have huge pages.
  std::vector<Buffer> prepare_weights(const SplitGraph& split) {
    std::vector<int64_t> offsets{0};
    for (const auto& [name, value] : split.prepare.outputs) {
      const Sym bytes = element_count(value->shape) * size_in_bytes(value->dtype);
      offsets.push_back(offsets.back() +
                        ceil_div(bytes, kKernelAlignment).offset() * kKernelAlignment);
    }
    const Buffer block(DType::UInt8, {offsets.back()});
    std::vector<Buffer> weights;
    for (const auto& [name, value] : split.prepare.outputs) {
      Sizes shape;
      for (const Sym& size : value->shape) shape.push_back(size.offset());
      weights.push_back(block.reinterpret(offsets[weights.size()], value->dtype, shape));
    }
    // This part runs here, even where the rest is for another CPU.
    const bool runs_here = options_.target.runs_on_host();
    const Executable prepare(build("prepare", split.prepare, {.release_inputs = true},
                                   runs_here ? options_.target : Target::host()));
    prepare.run(split.weights, weights, {.threads = options_.threads});
    return weights;
  }

  const CompileOptions& options_;
  Dump dump_;
  Pipeline pipeline_;
};

}  // namespace

Program compile(Graph graph, const CompileOptions& options) {
  const ComplexInterface complex(graph);
  Program program = Compilation(options).run(std::move(graph));
  complex.describe(program.inputs, program.outputs);
  return program;
}

}  // namespace wootz
