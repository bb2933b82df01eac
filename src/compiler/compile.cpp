#include "compiler/compile.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "compiler/assemble.h"
#include "passes/fold_into_convolutions.h"
#include "passes/hoist_packing.h"
#include "passes/lower_convolutions.h"
#include "passes/pack_operands.h"
#include "passes/recognize_attention.h"
#include "passes/rewrite.h"
#include "passes/share_subexpressions.h"
#include "passes/simplify.h"
#include "passes/split_constants.h"
#include "passes/split_reductions.h"
#include "passes/winograd.h"
#include "runtime/executable.h"
#include "runtime/kernel_abi.h"
#include "runtime/program_printer.h"

namespace wootz {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  bool optional = true;
};

constexpr std::array kPasses = {
    Pass{"simplify", simplify},
    Pass{"share_subexpressions", share_subexpressions},
    Pass{"recognize_attention", recognize_attention},
    Pass{"fold_into_convolutions", fold_into_convolutions},
    Pass{"split_reductions", split_reductions},
    Pass{"winograd", winograd},
    Pass{"lower_convolutions", lower_convolutions, false},
    Pass{"simplify", simplify},
    Pass{"pack_operands", pack_operands},
    Pass{"hoist_packing", hoist_packing},
    Pass{"simplify", simplify},
    Pass{"share_subexpressions", share_subexpressions},
};

/// What else can be switched off, in the stages after the passes.
constexpr std::array<std::string_view, 5> kLaterSwitches = {"fold_constants", "fusion", "epilogues",
                                                            "layouts", "in_place"};

class Compilation {
 public:
  explicit Compilation(const CompileOptions& options)
      : options_(options), dump_(options.dump_directory) {
    std::vector<std::string_view> known;
    for (const Pass& pass : kPasses) {
      if (pass.optional && std::ranges::count(known, pass.name) == 0) known.push_back(pass.name);
    }
    known.insert(known.end(), kLaterSwitches.begin(), kLaterSwitches.end());
    for (const std::string& name : options.disabled) {
      if (std::ranges::count(known, name) == 0) {
        fail(ErrorKind::Value, "cannot disable \"{}\"; the optimisations are {}", name,
             join(known));
      }
    }
  }

  Program run(Graph graph) {
    verify(graph);
    dump_.stage("import", [&] { return to_string(graph); });
    for (const Pass& pass : kPasses) {
      if (!enabled(pass.name)) continue;
      graph = for_all_graphs(graph, pass.run);
      dump_.stage(pass.name, [&] { return to_string(graph); });
    }
    const SplitGraph split = split_constants(graph, enabled("fold_constants"));
    const std::vector<Buffer> weights = prepare_weights(split);
    return build("main", split.main, {.weights = weights});
  }

 private:
  bool enabled(std::string_view name) const {
    return std::ranges::count(options_.disabled, name) == 0;
  }

  Program build(std::string_view name, const Graph& graph, AssembleOptions assembly,
                const Target& target) {
    verify(graph);
    dump_.stage(name, [&] { return to_string(graph); });
    assembly.fusion = {enabled("fusion"), enabled("epilogues"), enabled("layouts"),
                       enabled("in_place")};
    KernelTable kernels(target, name == "main" ? "" : format("{}_", name));
    Program program = assemble(graph, assembly, kernels);
    program.target = target;
    program.kernels = kernels.compile(options_, dump_);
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
    const bool runs_here = options_.target.instruction_set <= Target::host().instruction_set;
    const Executable prepare(build("prepare", split.prepare, {.release_inputs = true},
                                   runs_here ? options_.target : Target::host()));
    prepare.run(split.weights, weights, {.threads = options_.threads});
    return weights;
  }

  const CompileOptions& options_;
  Dump dump_;
};

}  // namespace

Program compile(Graph graph, const CompileOptions& options) {
  return Compilation(options).run(std::move(graph));
}

}  // namespace wootz
