#include "aten/registry.h"

#include <algorithm>
#include <unordered_map>

#include "aten/families/families.h"

namespace wootz::ops {
namespace {

struct Registry {
  Registry();

  std::deque<Operator> operators;
  /// Those that PyTorch lacks, and that lists of operators leave out.
  std::deque<Operator> own;
  std::unordered_map<std::string, const Operator*> by_full_name;
  std::unordered_map<std::string, std::vector<const Operator*>> overloads;
};

Registry::Registry() {
  const auto declare = [&](std::string_view name, void (*declare_family)(Family&)) {
    Family family(name, operators);
    declare_family(family);
  };
  declare("arithmetic", declare_arithmetic);
  declare("math", declare_math);
  declare("math", declare_numerics);
  declare("special", declare_special);
  declare("special", declare_bessel);
  declare("special", declare_polynomials);
  declare("logic", declare_logic);
  declare("activations", declare_activations);
  declare("reductions", declare_reductions);
  declare("reductions", declare_norms);
  declare("reductions", declare_calculus);
  declare("sorting", declare_sorting);
  declare("sorting", declare_unique);
  declare("sorting", declare_histograms);
  declare("normalization", declare_normalization);
  declare("losses", declare_losses);
  declare("losses", declare_margin_losses);
  declare("losses", declare_sequence_losses);
  declare("losses", declare_head_losses);
  declare("views", declare_views);
  declare("layouts", declare_layouts);
  declare("assembly", declare_assembly);
  declare("assembly", declare_padding);
  declare("factories", declare_factories);
  declare("conversions", declare_conversions);
  declare("quantization", declare_quantization);
  declare("quantization", declare_fake_quantization);
  declare("indexing", declare_indexing);
  declare("indexing", declare_embedding_bags);
  declare("scatter", declare_scatter);
  declare("linear algebra", declare_linear_algebra);
  declare("linear systems", declare_linear_systems);
  declare("linear algebra", declare_matrix_functions);
  declare("decompositions", declare_decompositions);
  declare("convolution", declare_convolution);
  declare("pooling", declare_pooling);
  declare("resampling", declare_resampling);
  declare("resampling", declare_grid_sampling);
  declare("vision", declare_vision);
  declare("attention", declare_attention);
  declare("recurrent", declare_recurrent);
  declare("random", declare_random);
  declare("random", declare_sampling);
  declare("complex", declare_complex);
  declare("fourier", declare_fourier);
  declare("fourier", declare_window_functions);
  declare("lists", declare_lists);
  declare("gradients", declare_gradients);
  declare("gradients", declare_normalization_gradients);
  declare("gradients", declare_convolution_gradients);
  declare("gradients", declare_pooling_gradients);
  declare("numbers", declare_numbers);
  declare("synonyms", declare_synonyms);
  Family copies("views", operators);
  declare_view_copies(copies, operators);
  for (const Operator& op : operators) {
    const bool is_new = by_full_name.emplace(op.schema.full_name(), &op).second;
    WOOTZ_ASSERT(is_new);
    overloads[op.schema.name].push_back(&op);
  }
  Family decoding("decoding", own);
  declare_decoding(decoding);
  for (const Operator& op : own) by_full_name.emplace(op.schema.full_name(), &op);
}

const Registry& registry() {
  static const Registry kRegistry;
  return kRegistry;
}

bool has_in_place_form(const Operator& op) {
  const auto& parameters = op.schema.parameters;
  return op.schema.tensor_results == 1 && !parameters.empty() && !parameters[0].is_list &&
         parameters[0].type == Schema::Type::Tensor;
}

bool has_out_form(const Operator& op) {
  return op.schema.tensor_results > 0 && !op.schema.returns_alias;
}

/// "aten.add" for "aten.add_", and "aten.__and__" for "aten.__iand__".
std::optional<std::string> functional_name(std::string name) {
  if (name.ends_with("__")) {
    const size_t prefix = name.find(".__i");
    return prefix == std::string::npos ? std::nullopt : std::optional(name.erase(prefix + 3, 1));
  }
  return name.ends_with('_') ? std::optional(name.erase(name.size() - 1)) : std::nullopt;
}

}  // namespace

std::vector<OperatorInfo> list_operators() {
  std::vector<OperatorInfo> list;
  for (const Operator& op : registry().operators) {
    OperatorInfo& info = list.emplace_back(OperatorInfo{
        op.schema.full_name(), op.declaration, op.family, {}, op.samples, op.has(Trait::Random)});
    if (has_in_place_form(op)) info.derived_forms.emplace_back("in-place");
    if (has_out_form(op)) info.derived_forms.emplace_back("out");
  }
  return list;
}

const Operator* find_operator(std::string_view name) {
  const auto found = registry().by_full_name.find(std::string(name));
  return found == registry().by_full_name.end() ? nullptr : found->second;
}

std::span<const Operator* const> overloads_of(const std::string& name) {
  const auto found = registry().overloads.find(name);
  if (found == registry().overloads.end()) return {};
  return found->second;
}

std::optional<Resolution> resolve(std::string_view name, std::span<const NamedArgument> arguments) {
  if (const Operator* op = find_operator(name)) return Resolution{op};
  const std::string base(name.substr(0, name.rfind('.')));
  if (const auto functional = functional_name(base)) {
    for (const Operator* op : overloads_of(*functional)) {
      if (has_in_place_form(*op) && op->accepts(arguments)) return Resolution{op, true};
    }
  }
  for (const Operator* op : overloads_of(base)) {
    const auto count = static_cast<size_t>(op->schema.tensor_results);
    if (!has_out_form(*op) || arguments.size() < count) continue;
    const bool ends_with_outputs =
        std::ranges::all_of(arguments.last(count), [&](const NamedArgument& output) {
          return output.argument.as<Tensor>() != nullptr &&
                 (count > 1 || output.name == "out" || output.name == "grad_input");
        });
    if (ends_with_outputs && op->accepts(arguments.first(arguments.size() - count))) {
      return Resolution{op, false, count};
    }
  }
  return std::nullopt;
}

}  // namespace wootz::ops
