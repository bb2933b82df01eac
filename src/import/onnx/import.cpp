// The outermost graph: its inputs and outputs.
#include "import/onnx/import.h"

#include <algorithm>
#include <set>

#include "import/onnx/scope.h"

namespace wootz::onnx {
namespace {

/// A file has no example, so cost models get a guess.
int64_t typical_size(const Dimension& dimension, size_t axis, size_t rank) {
  const auto is_named = [&](Text part) { return dimension.name.find(part) != Text::npos; };
  if (axis == 0 && !is_named("seq") && !is_named("len") && !is_named("time")) return 2;
  return rank > 3 ? 320 : 128;
}

class Importer {
 public:
  Importer(Translation& translation, const Givens& givens)
      : translation_(translation),
        givens_(givens),
        frame_{.opsets = &translation.model.opsets},
        scope_(translation, builder_, known_, frame_) {
    translation.root = &builder_;
  }

  ImportedModel run() {
    const Graph& graph = translation_.model.graph;
    find_unknown_operators(translation_);
    try {
      bind_inputs(graph);
      add_outputs(graph, scope_.run(graph));
    } catch (const AlreadyReported&) {  // NOLINT(bugprone-empty-catch): the list follows
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NotImplemented || translation_.unsupported.empty()) throw;
    }
    refuse_unsupported();
    return {.graph = builder_.finish(), .signature = std::move(signature_)};
  }

 private:
  /// Sizes with the same `key` are equal, unless it is empty.
  Sym size_of(const Dimension& dimension, const std::string& key, size_t axis, size_t rank) {
    const std::string name(dimension.name == "?" ? "" : dimension.name);
    if (dimension.size >= 0) return dimension.size;
    if (const auto given = givens_.sizes.find(name); given != givens_.sizes.end())
      return given->second;
    if (const auto found = sizes_.find(key); found != sizes_.end() && !key.empty())
      return found->second;
    return sizes_[key] = Sym::symbol(builder_.graph().symbol_count++, {0, INT64_MAX},
                                     typical_size(dimension, axis, rank), name);
  }

  Shape shape_of(const ValueInfo& input) {
    const auto given = givens_.shapes.find(std::string(input.name));
    const bool is_given = given != givens_.shapes.end();
    support_only(
        input.shape || is_given,
        "it has no shape; wootz.onnx.InferenceSession compiles for the rank that it is given");
    std::vector<Dimension> dimensions = input.shape.value_or(std::vector<Dimension>());
    if (is_given) dimensions.resize(given->second.size());
    require(dimensions.size() <= kMaxRank, "it has more than {} axes", kMaxRank);
    Shape shape;
    Sizes least;
    for (Dimension& dimension : dimensions) {
      std::string key(dimension.name == "?" ? "" : dimension.name);
      if (is_given) key = std::to_string(dimension.size = given->second[shape.size()]);
      shape.push_back(size_of(dimension, key, shape.size(), dimensions.size()));
      least.push_back(std::max<int64_t>(shape.back().offset(), 1));
    }
    checked_size_in_bytes(DType::Float64, least);
    return shape;
  }

  void bind_input(const ValueInfo& input) {
    support_only(input.kind == ValueInfo::Kind::Tensor,
                 "it is no tensor, but a sequence, an optional value or a map");
    const ElementType type = type_of(input.type);
    const std::string name(input.name);
    if (const auto given = givens_.values.find(name); given != givens_.values.end()) {
      require(given->second.dtype() == type.dtype, "it must be {}, not {}", type.dtype,
              given->second.dtype());
      return scope_.bind(input.name, scope_.constant(name, given->second, type.bits));
    }
    scope_.bind(input.name,
                {Tensor(builder_, builder_.input(name, type.dtype, shape_of(input))), type.bits});
    signature_.parameters.push_back(
        {name, {.kind = Tree::Kind::Tensor, .slot = signature_.positional_count++}});
  }

  void bind_inputs(const Graph& graph) {
    std::set<Text> stored;
    for (const StoredTensor& tensor : graph.initializers) stored.insert(tensor.name);
    std::set<Text> seen;
    for (const ValueInfo& input : graph.inputs) {
      require(seen.insert(input.name).second, "two inputs are called '{}'", input.name);
      if (stored.contains(input.name) && !givens_.values.contains(std::string(input.name)))
        continue;
      try {
        bind_input(input);
      } catch (const Error& error) {
        fail(error.kind(), "the input '{}': {}", input.name, error.what());
      }
    }
  }

  Tree add_output(const std::string& name, Tensor x) {
    std::vector<NamedValue>& outputs = builder_.graph().outputs;
    outputs.push_back({name, x.value()});
    return {.kind = Tree::Kind::Tensor, .slot = static_cast<int>(outputs.size()) - 1};
  }

  void add_outputs(const Graph& graph, const Operands& results) {
    Tree all{.kind = Tree::Kind::Tuple};
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string name(graph.outputs[i].name);
      const Operand& result = results[i];
      Tree& tree =
          all.children.emplace_back(result.tensor ? add_output(name, *result.tensor) : Tree());
      if (!result.items) continue;
      tree.kind = Tree::Kind::List;
      for (const Tensor item : *result.items)
        tree.children.push_back(add_output(format("{}_{}", name, tree.children.size()), item));
    }
    signature_.result = results.size() == 1 ? all.children[0] : all;
  }

  void refuse_unsupported() const {
    constexpr size_t kPlacesShown = 3;
    std::string lines;
    for (const auto& [what, places] : translation_.unsupported) {
      const auto shown = std::span(places).first(std::min(places.size(), kPlacesShown));
      lines += format("\n  {}, at {}", what,
                      join(shown, ", ", [](const std::string& x) { return format("'{}'", x); }));
      if (places.size() > shown.size())
        lines += format(" and {} more", places.size() - shown.size());
    }
    support_only(
        lines.empty(),
        "it uses what Wootz does not support:{}\n`wootz ops --onnx` lists the supported operators.",
        lines);
  }

  Translation& translation_;
  const Givens& givens_;
  GraphBuilder builder_;
  KnownValues known_;
  Frame frame_;
  Scope scope_;
  Signature signature_;
  std::map<std::string, Sym> sizes_;
};

template <class Read>
auto naming_the_file(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const NeedsInputs&) {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), "{} cannot be loaded: {}", name, error.what());
  }
}

}  // namespace

NeedsInputs::NeedsInputs(const std::string& reason, std::vector<std::string> inputs)
    : Error(
          ErrorKind::NotImplemented,
          format(
              "{}, but it comes from the model's input '{}'. wootz.onnx.InferenceSession compiles "
              "for each value that it is given",
              reason, join(inputs, "', '"))),
      inputs_(std::move(inputs)) {}

bool looks_like_onnx(const Buffer& file) {
  // Writers put the fields in order, and the first is the version of the format, a small number.
  const std::span<const std::byte> bytes = file.bytes();
  return bytes.size() > 2 && bytes[0] == std::byte{0x08} && bytes[1] != std::byte{0} &&
         bytes[1] < std::byte{0x40};
}

Model read_model(const Buffer& file, const std::string& name) {
  const std::span<const std::byte> bytes = file.bytes();
  return naming_the_file(name, [&] {
    return parse_model({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  });
}

ImportedModel import_model(const Buffer& file, const std::string& name, ExternalFiles& external,
                           const Givens& givens) {
  const Model model = read_model(file, name);
  const DefaultDTypeScope default_dtype(DType::Float32);
  Translation translation{model, file, external};
  return naming_the_file(name, [&] { return Importer(translation, givens).run(); });
}

std::vector<std::string> list_operators() {
  std::vector<std::string> names;
  for (const auto& [name, declaration] : operators().all()) names.push_back(name);
  return names;
}

}  // namespace wootz::onnx
