// The graph as text, one node a line.
#include <array>

#include "base/format.h"
#include "base/overloaded.h"
#include "graph/graph.h"
#include "graph/packing.h"
#include "graph/routines.h"

namespace wootz {
namespace {

std::string print_value(Value value) { return format("%{}", value->id); }

std::string print_addressing(const prim::Addressing& addressing) {
  return format(" at {} axes [{}]{}", addressing.position, join(addressing.axes),
                addressing.wrap_negative ? " wrap" : "");
}

std::string print_tiles(const prim::WinogradTiling& tiling, prim::WinogradSide side) {
  return format(" {} tile {} taps {} pad [{}] dilation {}",
                std::array{"image", "filter", "result"}[static_cast<size_t>(side)], tiling.tile,
                tiling.taps, join(tiling.pad_before), tiling.dilation);
}

std::string print_rule(const prim::AttentionRule& rule) {
  return format(" scale {} window {} chunk {} softcap {}", rule.scale, rule.window, rule.chunk,
                rule.softcap);
}

std::string print_attention(const prim::Attention& p) {
  return format(" scale {}{}{}{}", p.scale, p.causal ? " causal" : "",
                p.nan_if_masked ? " nan_if_masked" : "",
                p.low_bias_replaces ? " low_bias_replaces" : "");
}

std::string print_form(const prim::TrainedAttention& form) {
  return format("{}{} dropout {}", print_attention(form.attention), form.has_bias ? " biased" : "",
                form.dropout);
}

std::string print_subgraph(std::string_view label, const Graph& graph) {
  std::string text = format(" {} {{\n  ", label);
  for (const char c : to_string(graph)) {
    text += c;
    if (c == '\n') text += "  ";
  }
  text.replace(text.size() - 2, 2, "}");
  return text;
}

std::string print_attributes(const Primitive& primitive) {
  return std::visit(
      Overloaded{
          [](const prim::Input& p) { return format(" {}", p.index); },
          [](const prim::Weight& p) { return format(" \"{}\"", p.name); },
          [](const prim::Full& p) { return format(" {}", p.value); },
          [](const prim::Iota& p) { return format(" {}", p.expression); },
          [](const prim::View& p) { return format(" at {}", p.position); },
          [](const prim::Pad& p) { return format(" {} {} with {}", p.before, p.after, p.value); },
          [](const prim::Concat& p) { return format(" axis {}", p.axis); },
          [](const prim::Gather& p) { return print_addressing(p.addressing); },
          [](const prim::Scatter& p) {
            return print_addressing(p.addressing) + (p.combine ? format(" {}", *p.combine) : "");
          },
          [](const prim::Reduce& p) { return format(" {} axes [{}]", p.op, join(p.axes)); },
          [](const prim::Scan& p) { return format(" {} axis {}", p.op, p.axis); },
          [](const prim::ArgSort& p) {
            return format(" axis {}{}{}", p.axis, p.descending ? " descending" : "",
                          p.orders_only_last ? " only the last" : "");
          },
          [](const prim::MatMul& p) {
            return std::string(p.packing == prim::Packing::SmallBytes ? " of small pairs" : "");
          },
          [](const prim::Convolution& p) {
            return format(" stride [{}] dilation [{}] pad [{}] [{}] groups {}", join(p.stride),
                          join(p.dilation), join(p.pad_before), join(p.pad_after), p.groups);
          },
          [](const prim::WinogradInput& p) { return print_tiles(p.tiling, p.side); },
          [](const prim::WinogradOutput& p) {
            return format("{} groups {}", print_tiles(p.tiling, p.side), p.groups);
          },
          [](const prim::Attention& p) { return print_attention(p); },
          [](const prim::FlexAttention& p) {
            return print_attention(p.attention) + print_subgraph("score", *p.score_function);
          },
          [](const prim::AttentionForward& p) { return print_form(p.form); },
          [](const prim::AttentionBackward& p) { return print_form(p.form); },
          [](const prim::SideResult& p) { return format(" {}", p.index); },
          [](const prim::Routine& p) { return p.form == 0 ? "" : format(" form {}", p.form); },
          [](const prim::ElementLoop& p) {
            return format(" up to {}", p.most_steps) + print_subgraph("body", *p.body);
          },
          [](const prim::SparseMatMul& p) {
            return format(" {}",
                          std::array{"left", "right", "result"}[static_cast<size_t>(p.side)]);
          },
          [](const prim::QuantizeRows& p) { return format(" for {} bits", p.bits); },
          [](const prim::QuantizedMatMul& p) { return format(" of {} bits", p.bits); },
          [](const prim::SequenceAttention& p) { return print_rule(p.rule); },
          [](const prim::PagedAttention& p) { return print_rule(p.rule); },
          [](const prim::BindSymbol& p) { return format(" s{}", p.symbol); },
          [](const prim::Check& p) { return format(" {} \"{}\"", p.condition, p.message); },
          [](const prim::Cond& p) {
            return print_subgraph("then", *p.then_branch) + print_subgraph("else", *p.else_branch);
          },
          [](const prim::While& p) {
            return print_subgraph("test", *p.test) + print_subgraph("body", *p.body);
          },
          [](const prim::HostCall& p) { return format(" \"{}\"", p.function); },
          [](const prim::Result& p) { return format(" {}", p.index); },
          [](const auto&) { return std::string(); },
      },
      primitive);
}

}  // namespace

std::string name_of(const Primitive& primitive) {
  static constexpr std::array kNames = {"input",
                                        "weight",
                                        "full",
                                        "iota",
                                        "pointwise",
                                        "cast",
                                        "bitcast",
                                        "view",
                                        "pad",
                                        "concat",
                                        "gather",
                                        "scatter",
                                        "reduce",
                                        "scan",
                                        "argsort",
                                        "matmul",
                                        "convolution",
                                        "winograd_input",
                                        "winograd_output",
                                        "attention",
                                        "flex_attention",
                                        "attention_forward",
                                        "attention_backward",
                                        "side_result",
                                        "routine",
                                        "element_loop",
                                        "sparse_matmul",
                                        "semi_structured_matmul",
                                        "expert_matmul",
                                        "quantize_rows",
                                        "quantized_matmul",
                                        "sequence_attention",
                                        "paged_attention",
                                        "join_attention",
                                        "materialize",
                                        "bind_symbol",
                                        "check",
                                        "cond",
                                        "while",
                                        "host_call",
                                        "result"};
  static_assert(kNames.size() == std::variant_size_v<Primitive>);
  if (const auto* routine = std::get_if<prim::Routine>(&primitive))
    return std::string(traits_of(routine->kind).name);
  if (const auto* pointwise = std::get_if<prim::Pointwise>(&primitive)) {
    return to_string(pointwise->op);
  }
  if (const auto* matmul = std::get_if<prim::MatMul>(&primitive)) {
    return format("matmul{}", traits_of(matmul->packing).suffix);
  }
  return kNames[primitive.index()];
}

std::string to_string(const Primitive& primitive) {
  return name_of(primitive) + print_attributes(primitive);
}

std::string to_string(const Node& node) {
  std::string text;
  if (node.has_results()) {
    text = format("%{} = ", node.id);
  } else if (!node.has_effect()) {
    text = format("%{}: {}{} = ", node.id, node.dtype, node.shape);
  }
  text += name_of(node.primitive);
  if (!node.operands.empty()) text += format("({})", join(node.operands, ", ", print_value));
  return text + print_attributes(node.primitive);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const auto& node : graph.nodes) {
    text += to_string(*node);
    if (node->origin) {
      text += format("  # {}", node->origin->op);
      if (!node->origin->module_path.empty()) text += format(" in {}", node->origin->module_path);
    }
    text += '\n';
  }
  for (const Mutation& mutation : graph.mutations) {
    text += format("write %{} to input {}\n", mutation.value->id, mutation.input);
  }
  return text + format("return {}\n", join(graph.outputs, ", ", [](const NamedValue& output) {
                         return print_value(output.value);
                       }));
}

}  // namespace wootz
