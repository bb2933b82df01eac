#include "compiler/compile.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "compiler/assemble.h"
#include "compiler/gpu_launches.h"
#include "compiler/pipeline.h"
#include "execute/executable.h"
#include "formats/blob_pool.h"
#include "graph/analysis.h"
#include "parallel/float_mode.h"
#include "program/printer.h"
#include "target/gpu_abi.h"
#include "target/kernel_abi.h"

namespace wootz {
namespace {

struct TensorType {
  DType dtype;
  Sizes shape;
};

/// They share one block of memory, so that it can have huge pages.
std::vector<Buffer> allocate_together(const std::vector<TensorType>& types) {
  std::vector<int64_t> offsets{0};
  for (const auto& [dtype, shape] : types) {
    const int64_t lines = ceil_div(checked_size_in_bytes(dtype, shape), kKernelAlignment).offset();
    offsets.push_back(offsets.back() + lines * kKernelAlignment);
  }
  const Buffer block(DType::UInt8, {offsets.back()});
  std::vector<Buffer> tensors;
  for (const auto& [dtype, shape] : types) {
    tensors.push_back(block.reinterpret(offsets[tensors.size()], dtype, shape));
  }
  return tensors;
}

Program build_program(std::string_view name, const Graph& graph, AssembleOptions assembly,
                      const Target& target, const CompileOptions& options, Dump& dump) {
  verify(graph);
  dump.stage(name, [&] { return to_string(graph); });
  const Pipeline pipeline(options.disabled);
  assembly.fusion = pipeline.fusion_options();
  assembly.join_launches = pipeline.enabled("join_launches");
  if (target.is_gpu()) {
    constexpr int kMostSymbolsOfAKernel = 16;
    const int64_t taken =
        gpu_parameter_bytes(0, std::min(graph.symbol_count, kMostSymbolsOfAKernel));
    assembly.fusion.max_buffers = (target.gpu().max_parameter_bytes - taken) /
                                  (gpu_parameter_bytes(1, 0) - gpu_parameter_bytes(0, 0));
  }
  KernelTable kernels(target, name == "main" ? "" : format("{}_", name), options);
  Program program = assemble(graph, assembly, kernels);
  program.target = target;
  if (target.is_gpu()) finish_gpu_launches(program.steps, kernels, target.gpu());
  program.kernels = kernels.compile(dump);
  if (target.is_gpu()) drop_unused_kernels(program);
  dump.stage(format("{}_steps", name), [&] { return to_string(program); });
  return program;
}

std::vector<Buffer> prepare_weights(const SplitGraph& split, const CompileOptions& options,
                                    Dump& dump) {
  std::vector<TensorType> types;
  for (const auto& [name, value] : split.prepare.outputs) {
    TensorType& type = types.emplace_back(TensorType{value->dtype, {}});
    for (const Sym& size : value->shape) type.shape.push_back(size.offset());
  }
  std::vector<Buffer> weights = allocate_together(types);
  // This part runs here, even where the rest is for another CPU.
  const Target target = options.target.runs_on_host() ? options.target : Target::host();
  const Executable prepare(
      build_program("prepare", split.prepare, {.release_inputs = true}, target, options, dump));
  prepare.run(split.weights, weights, {.threads = options.threads});
  return weights;
}

}  // namespace

Compilation::Compilation(Graph graph, CompileOptions options)
    : options_(std::move(options)), dump_(options_.dump_directory), complex_(graph) {
  const DefaultFloatMode float_mode;  // passes fold constants
  SplitGraph split = Pipeline(options_.disabled)
                         .optimize(std::move(graph), options_.precision, options_.target, dump_);
  weights_ = prepare_weights(split, options_, dump_);
  graph_ = std::move(split.main);
}

Program Compilation::build(const Target& target) const {
  const DefaultFloatMode float_mode;
  Dump dump = dump_;
  const std::optional<Graph> adapted =
      Pipeline(options_.disabled).adapt(graph_, options_.precision, target);
  Program program = build_program("main", adapted ? *adapted : graph_, {.weights = weights_},
                                  target, options_, dump);
  complex_.describe(program.inputs, program.outputs);
  return program;
}

bool Compilation::uses(prim::Packing packing) const { return takes_dot_products(graph_, packing); }

void Compilation::share_weights(BlobPool& pool) {
  std::vector<Buffer*> own;
  std::vector<TensorType> types;
  for (Buffer& weight : weights_) {
    if (std::optional<Buffer> shared = pool.find(weight)) {
      weight = *std::move(shared);
    } else {
      own.push_back(&weight);
      types.push_back({weight.dtype(), weight.shape()});
    }
  }
  // The others move, so that the block that they all were in can go.
  if (own.size() < weights_.size()) {
    const std::vector<Buffer> moved = allocate_together(types);
    for (size_t i = 0; i < own.size(); ++i) {
      moved[i].inplace_copy_from(*own[i]);
      *own[i] = moved[i];
    }
  }
  for (const Buffer* weight : own) pool.add(*weight);
}

Program compile(Graph graph, const CompileOptions& options) {
  return Compilation(std::move(graph), options).build(options.target);
}

}  // namespace wootz
