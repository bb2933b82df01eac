#include "compiler/pipeline.h"

#include <algorithm>
#include <array>
#include <variant>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "passes/batch_siblings.h"
#include "passes/fold_into_convolutions.h"
#include "passes/fold_into_matmuls.h"
#include "passes/hoist_packing.h"
#include "passes/lower_convolutions.h"
#include "passes/merge_matmuls.h"
#include "passes/pack_operands.h"
#include "passes/precision/factor_scales.h"
#include "passes/precision/keep_halves.h"
#include "passes/precision/narrow_products.h"
#include "passes/precision/widen_bfloat16.h"
#include "passes/recognize_attention.h"
#include "passes/share_subexpressions.h"
#include "passes/simplify.h"
#include "passes/sparsity/sparsify_weights.h"
#include "passes/split_reductions.h"
#include "passes/sum_matmuls.h"
#include "passes/tile_chains.h"
#include "passes/unroll_matmuls.h"
#include "passes/winograd.h"
#include "target/product_instructions.h"

namespace wootz {
namespace {

struct Goal {
  const Precision& precision;
  const Target& target;
};

bool for_gpu(const Goal& goal) { return goal.target.is_gpu(); }
bool for_cpu(const Goal& goal) { return !for_gpu(goal); }
/// Winograd's transforms would magnify the rounding of the weights, and multiply their size.
bool for_cpu_unless_quantized(const Goal& goal) {
  return for_cpu(goal) && !goal.precision.quantizes_weights();
}

struct Pass {
  std::string_view name;
  std::variant<Graph (*)(const Graph&), Graph (*)(const Graph&, const Precision&)> run;
  bool (*suits)(const Goal&) = nullptr;  // null for every goal
  bool optional = true;
};

constexpr std::array kPasses = {
    Pass{"simplify", simplify},
    Pass{"share_subexpressions", share_subexpressions},
    Pass{"recognize_attention", recognize_attention},
    Pass{"sparsify_weights", sparsify_weights, for_cpu},
    Pass{"fold_into_convolutions", fold_into_convolutions},
    Pass{"fold_into_matmuls", fold_into_matmuls},
    Pass{"factor_scales", factor_scales},
    Pass{"batch_siblings", batch_siblings},
    Pass{"unroll_matmuls", unroll_matmuls},
    Pass{"merge_matmuls", merge_matmuls},
    Pass{"tile_chains", tile_chains, for_cpu},
    Pass{"split_reductions", split_reductions},
    Pass{"winograd", winograd, for_cpu_unless_quantized},
    Pass{"lower_convolutions", lower_convolutions, nullptr, false},
    Pass{"simplify", simplify},
    Pass{"sum_matmuls", sum_matmuls},
    Pass{"narrow_products", narrow_products},
    Pass{"pack_operands", pack_operands, for_cpu},
    Pass{"pack_operands", pack_constants, for_gpu},
    Pass{"hoist_packing", hoist_packing},
    Pass{"simplify", simplify},
    Pass{"share_subexpressions", share_subexpressions},
};

/// What else can be switched off, in the stages after the passes.
constexpr std::array kLaterSwitches = {"fold_constants", "fusion",         "epilogues",
                                       "layouts",        "in_place",       "side_stores",
                                       "join_launches",  "narrow_indices", "keep_halves"};

}  // namespace

Pipeline::Pipeline(std::vector<std::string> disabled) : disabled_(std::move(disabled)) {
  std::vector<std::string_view> known;
  for (const Pass& pass : kPasses) {
    if (pass.optional && std::ranges::count(known, pass.name) == 0) known.push_back(pass.name);
  }
  known.insert(known.end(), kLaterSwitches.begin(), kLaterSwitches.end());
  for (const std::string& name : disabled_) {
    if (std::ranges::count(known, name) == 0) {
      fail(ErrorKind::Value, "cannot disable \"{}\"; the optimisations are {}", name, join(known));
    }
  }
}

SplitGraph Pipeline::optimize(Graph graph, const Precision& precision, const Target& target,
                              Dump& dump) const {
  verify(graph);
  dump.stage("import", [&] { return to_string(graph); });
  for (const Pass& pass : kPasses) {
    if (!enabled(pass.name) || (pass.suits != nullptr && !pass.suits({precision, target})))
      continue;
    graph = for_all_graphs(graph, [&](const Graph& each) {
      const auto* plain = std::get_if<0>(&pass.run);
      return plain != nullptr ? (*plain)(each) : std::get<1>(pass.run)(each, precision);
    });
    dump.stage(pass.name, [&] { return to_string(graph); });
  }
  return split_constants(graph, enabled("fold_constants"));
}

std::optional<Graph> Pipeline::adapt(const Graph& graph, const Precision& precision,
                                     const Target& target) const {
  if (target.is_gpu() && enabled("keep_halves")) {
    return for_all_graphs(
        graph, [&](const Graph& each) { return keep_halves(each, target.gpu(), precision); });
  }
  if (!has_instruction(target, kBFloat16Pairs)) {
    if (!takes_dot_products(graph, prim::Packing::BFloat16s)) return std::nullopt;
    return for_all_graphs(graph, widen_bfloat16);
  }
  if (!enabled("keep_halves")) return std::nullopt;
  return for_all_graphs(
      graph, [&](const Graph& each) { return keep_bfloat16_attention(each, precision); });
}

FusionOptions Pipeline::fusion_options() const {
  return {enabled("fusion"), enabled("epilogues"), enabled("layouts"), enabled("in_place"),
          enabled("side_stores")};
}

bool Pipeline::enabled(std::string_view name) const {
  return std::ranges::count(disabled_, name) == 0;
}

}  // namespace wootz
