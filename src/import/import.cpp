// The outermost graph: its inputs, stored tensors, outputs and mutations.
#include "import/import.h"

#include <algorithm>
#include <map>
#include <set>

#include "execute/overlap.h"
#include "import/pt2/archive.h"
#include "import/pt2/guards.h"
#include "import/pt2/repeated_examples.h"
#include "import/pt2/scope.h"
#include "import/pt2/training_mode.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace pt2 {
namespace {

using ops::require;
using ops::support_only;
using ops::Tensor;

/// Calls `visit` with each leaf and its name, such as "batch.ids" or "output_0".
template <class Visit>
void for_each_leaf(Tree& tree, const std::string& name, const Visit& visit) {
  if (tree.kind <= Tree::Kind::Constant) visit(tree, name);
  for (size_t i = 0; i < tree.children.size(); ++i) {
    const auto* key = tree.keys.empty() ? nullptr : std::get_if<std::string>(&tree.keys[i]);
    const std::string child = key == nullptr ? format("{}_{}", name.empty() ? "output" : name, i)
                                             : (name.empty() ? *key : format("{}.{}", name, *key));
    for_each_leaf(tree.children[i], child, visit);
  }
}

/// The arguments whose spec is of the kind `User`.
template <class Spec>
std::vector<const Argument*> of_user(const std::vector<Argument>& arguments,
                                     const std::vector<Spec>& specs) {
  std::vector<const Argument*> selected;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].kind == Spec::Kind::User) selected.push_back(&arguments[i]);
  }
  return selected;
}

/// Moves the checks that need only the first `known_symbols` up to the node `first`, so that a call
/// which they refuse has written nothing.
void check_sizes_first(wootz::Graph& graph, size_t first, int known_symbols) {
  const auto is_known_early = [&](const std::unique_ptr<wootz::Node>& node) {
    const auto* check = node->as<prim::Check>();
    bool is_known = check != nullptr;
    if (is_known)
      check->condition.for_each_leaf([&](const AtomPtr& x) { is_known &= x->id < known_symbols; });
    return is_known;
  };
  std::ranges::stable_partition(std::span(graph.nodes).subspan(first), is_known_early);
  for (size_t id = first; id < graph.nodes.size(); ++id) graph.nodes[id]->id = static_cast<int>(id);
}

bool share_elements(const Buffer& a, const Buffer& b) {
  return a.may_overlap(b) && share_bytes(view_of(a), view_of(b), b.data() - a.data());
}

/// A parameter, buffer or constant. Tied ones are one, under the first of their names.
struct StoredTensor {
  std::string name;
  Buffer data;
  Variable variable;
};

class Importer {
 public:
  /// The stored tensors named in `state` become inputs, and the others weights.
  Importer(const ExportedProgram& program, const LoadTensor& load,
           std::span<const RepeatedExample> repeats, const std::set<std::string>& state)
      : load_(load),
        program_(program),
        repeats_(repeats),
        state_(state),
        translation_{Symbols(program_)},
        scope_(translation_, builder_, program_.graph),
        signature_(program_.signature) {}

  ImportedModel run() {
    bind_user_inputs();
    bind_stored_tensors();
    translation_.first_data_symbol = builder_.graph().symbol_count;
    check_guards();
    const size_t first_computed = builder_.graph().nodes.size();
    for (const RepeatedExample& repeat : repeats_) check_equal(repeat);
    scope_.lower_nodes();
    collect_outputs();
    check_sizes_first(builder_.graph(), first_computed, translation_.first_data_symbol);
    signature_.layout_rules = translation_.premises.layout_rules();
    return {builder_.finish(), std::move(signature_), std::move(translation_.unsupported)};
  }

  /// The stored tensors that `run` found to be written to.
  std::set<std::string> written() const {
    std::set<std::string> names;
    for (const auto& [address, tensor] : stored_) {
      if (!tensor.variable.was_written()) continue;
      names.insert(tensor.name);
      for (const auto& [other_address, other] : stored_) {
        support_only(&other == &tensor || !share_elements(other.data, tensor.data),
                     "the model writes to '{}', which shares memory with '{}'", tensor.name,
                     other.name);
      }
    }
    return names;
  }

 private:
  Tensor add_input(const std::string& name, DType dtype, Shape shape) {
    return ops::add_input(builder_, name, dtype, std::move(shape));
  }

  Tensor user_input(const Argument& argument, const std::string& name) {
    const auto* reference = argument.as<Reference>();
    support_only(argument.as<LargeInteger>() == nullptr, "the input '{}' does not fit in int64",
                 name);
    support_only(reference != nullptr, "the input '{}' is neither a tensor nor a literal", name);
    if (const TensorMeta* meta = scope_.meta(argument)) {
      support_only(meta->is_dense, "the input '{}' is sparse", name);
      support_only(meta->dtype.has_value(), "Wootz does not know the dtype of the input '{}'",
                   name);
      Shape shape;
      for (const Size& size : meta->sizes) shape.push_back(translation_.symbols.evaluate(size));
      require_within_limits(shape, format("the input '{}'", name));
      return add_input(name, meta->dtype.value_or(DType::Bool), std::move(shape));
    }
    if (reference->kind == Reference::Kind::Float)
      return add_input(name, DType::Float64, {}).as_number();
    const auto size = program_.graph.integers.find(reference->name);
    require(size != program_.graph.integers.end(), "the type of the input '{}' is not recorded",
            name);
    const Tensor input = add_input(name, DType::Int64, {});
    return input.number(translation_.symbols.read_input(input, size->second));
  }

  LayoutPremises layout_premises(int slot, const TensorMeta& meta) {
    const auto examples = [&](const std::vector<Size>& sizes) {
      Sizes values;
      for (const Size& size : sizes) values.push_back(translation_.symbols.example(size));
      return values;
    };
    return translation_.premises.of_input(slot, examples(meta.sizes), examples(meta.strides));
  }

  void bind_user_inputs() {
    const auto arguments = of_user(program_.graph.inputs, program_.input_specs);
    for (const Argument* argument : arguments) {
      if (const TensorMeta* meta = scope_.meta(*argument)) {
        for (const Size& size : meta->sizes) translation_.symbols.define_from_input(builder_, size);
      }
    }
    for (Parameter& parameter : signature_.parameters) {
      for_each_leaf(parameter.tree, parameter.name, [&](Tree& leaf, const std::string& name) {
        const Argument& argument = *arguments.at(leaf.slot);
        if (const auto* literal = argument.as<Literal>()) {
          leaf = {.kind = Tree::Kind::Constant, .value = *literal};
          return;
        }
        const Tensor input = user_input(argument, name);
        leaf = {.kind = input.is_number() ? Tree::Kind::Number : Tree::Kind::Tensor,
                .slot = static_cast<int>(inputs_.size())};
        const TensorMeta* meta = scope_.meta(argument);
        inputs_.emplace_back(input, meta)
            .set_layout_premises(meta != nullptr ? layout_premises(leaf.slot, *meta)
                                                 : LayoutPremises());
        scope_.bind(argument, inputs_.back());
      });
    }
  }

  Tensor weight(const std::string& name, const Buffer& data) {
    if (is_complex(data.dtype())) return ops::as_complex(weight(name, ops::as_real(data)));
    if (data.is_contiguous()) return {builder_, builder_.weight(name, data)};
    const Shape shape(data.shape().begin(), data.shape().end());
    const Sym offset =
        linearize(coordinates(shape), {data.strides().begin(), data.strides().end()});
    const Buffer span = data.as_strided({offset.bounds().max + 1}, {1});
    return Tensor(builder_, builder_.weight(name, span)).view(shape, {offset});
  }

  Variable stored_tensor(const std::string& name, const TensorMeta* meta) {
    const Buffer data = load_(name);
    const auto [first, end] = stored_.equal_range(data.data());
    const auto tied = std::find_if(
        first, end, [&](const auto& entry) { return entry.second.data.same_view(data); });
    if (tied != end) return tied->second.variable;
    const bool is_state = state_.contains(name);
    Variable variable(
        is_state ? add_input(name, data.dtype(), {data.shape().begin(), data.shape().end()})
                 : weight(name, data),
        meta);
    variable.set_layout_premises({});
    if (is_state) {
      signature_.state.push_back({name, static_cast<int>(inputs_.size()), data.copy()});
      inputs_.push_back(variable);
    }
    stored_.emplace(data.data(), StoredTensor{name, data, variable});
    return variable;
  }

  void bind_stored_tensors() {
    for (size_t i = 0; i < program_.input_specs.size(); ++i) {
      const InputSpec& spec = program_.input_specs[i];
      const Argument& argument = program_.graph.inputs[i];
      if (spec.kind == InputSpec::Kind::Token) scope_.bind(argument, scope_.stand_in(argument));
      if (spec.kind != InputSpec::Kind::Stored) continue;
      stored_arguments_[spec.target] = &argument;
      try {
        scope_.bind(argument, stored_tensor(spec.target, scope_.meta(argument)));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::NotImplemented) throw;
        scope_.bind(argument, Unavailable{error.what()});
      }
    }
  }

  void check_guards() {
    ops::Tensors values;
    for (Variable& input : inputs_) values.push_back(input.read());
    for (const std::string& guard : program_.guards) {
      try {
        check_guard(builder_, guard, signature_, values);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::NotImplemented) throw;
        translation_.report("a guard on the inputs", error.what(), "");
      }
    }
  }

  /// The name that callers know an input of the exported graph by.
  const std::string& name_of_input(size_t position) {
    const Variable input = scope_.variable(program_.graph.inputs[position]);
    const auto found = std::ranges::find_if(
        inputs_, [&](const Variable& x) { return x.shares_memory_with(input); });
    return builder_.graph().inputs.at(found - inputs_.begin()).name;
  }

  std::string describe(const RepeatedExample& repeat) {
    return format(
        "the inputs '{}' and '{}' were one tensor at export, so torch.export took both for '{}'",
        name_of_input(repeat.ignored), name_of_input(repeat.read), name_of_input(repeat.read));
  }

  void check_equal(const RepeatedExample& repeat) {
    const auto elements = [&](size_t position) {
      const Tensor x = ops::as_real(scope_.variable(program_.graph.inputs[position]).read());
      return is_float8(x.dtype()) ? x.to(DType::Float32) : x;
    };
    const Tensor a = elements(repeat.ignored);
    const Tensor b = elements(repeat.read);
    ops::check_everywhere(
        (a == b) | (ops::is_nan(a) & ops::is_nan(b)),
        format("{}. They must be equal; export with a tensor for each", describe(repeat)));
  }

  Tensor output_value(const Argument& argument) {
    try {
      return scope_.variable(argument).read();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NotImplemented) throw;
      translation_.report("an output", error.what(), "");
      return scope_.stand_in(argument).read();
    }
  }

  void collect_outputs() {
    wootz::Graph& graph = builder_.graph();
    const auto arguments = of_user(program_.graph.outputs, program_.output_specs);
    for_each_leaf(signature_.result, "", [&](Tree& leaf, const std::string& name) {
      const Argument& argument = *arguments.at(leaf.slot);
      if (const auto* literal = argument.as<Literal>()) {
        leaf = {.kind = Tree::Kind::Constant, .value = *literal};
        return;
      }
      leaf = {.kind = scope_.meta(argument) != nullptr ? Tree::Kind::Tensor : Tree::Kind::Number,
              .slot = static_cast<int>(graph.outputs.size())};
      ops::add_output(name.empty() ? "output" : name, output_value(argument));
    });
    apply_listed_mutations();
    for (const RepeatedExample& repeat : repeats_) {
      support_only(!scope_.variable(program_.graph.inputs[repeat.read]).was_written(),
                   "{}, and the model writes to one; export with a tensor for each",
                   describe(repeat));
    }
    for (const Variable& input : inputs_) input.expose();
    for (const auto& [address, tensor] : stored_) tensor.variable.expose();
    for (int slot = 0; slot < std::ssize(inputs_); ++slot) {
      if (inputs_[slot].was_written())
        graph.mutations.push_back({slot, ops::as_real(inputs_[slot].read()).value()});
    }
  }

  /// A decomposed program has no in-place writes. It returns new values, which take effect at once.
  void apply_listed_mutations() {
    std::vector<std::pair<Variable, Tensor>> writes;
    for (size_t i = 0; i < program_.output_specs.size(); ++i) {
      const auto& [kind, target] = program_.output_specs[i];
      Argument input{Reference{Reference::Kind::Tensor, target}};
      if (kind == OutputSpec::Kind::StoredMutation) {
        require(stored_arguments_.contains(target), "the mutated tensor '{}' is not an input",
                target);
        input = *stored_arguments_[target];
      } else if (kind != OutputSpec::Kind::InputMutation) {
        continue;
      }
      if (kind == OutputSpec::Kind::InputMutation)
        scope_.rely_on_views_written_back(program_.graph.outputs[i], scope_.variable(input));
      writes.emplace_back(scope_.variable(input), output_value(program_.graph.outputs[i]));
    }
    for (auto& [variable, value] : writes) variable.write(value);
  }

  const LoadTensor& load_;
  const ExportedProgram& program_;
  std::span<const RepeatedExample> repeats_;
  const std::set<std::string>& state_;
  GraphBuilder builder_;
  Translation translation_;
  Scope scope_;
  Signature signature_;
  /// One for each input of the graph being built.
  std::vector<Variable> inputs_;
  std::multimap<const std::byte*, StoredTensor> stored_;
  std::unordered_map<std::string, const Argument*> stored_arguments_;
};

/// Which stored tensors are state shows only once the aliases have been followed, so a model that
/// has any is lowered twice.
ImportedModel import_program(const ExportedProgram& program, const LoadTensor& load,
                             std::span<const RepeatedExample> repeats = {},
                             const std::set<std::string>& shared_state = {}) {
  const ops::DefaultDTypeScope default_dtype(
      recorded_default_dtype(program.graph).value_or(ops::default_dtype()));
  const ops::ReleaseScope release(program.release);
  Importer first(program, load, repeats, shared_state);
  ImportedModel model = first.run();
  std::set<std::string> state = first.written();
  state.insert(shared_state.begin(), shared_state.end());
  return state == shared_state ? std::move(model) : Importer(program, load, repeats, state).run();
}

}  // namespace
}  // namespace pt2

ImportedModel import_pt2(const Buffer& archive, const std::string& name,
                         const std::set<std::string>& shared_state) {
  pt2::Archive contents(archive, name);
  try {
    ImportedModel model = pt2::import_program(
        contents.program(), [&](const std::string& tensor) { return contents.tensor(tensor); },
        pt2::find_repeated_examples(contents.program(), [&] { return contents.examples(); }),
        shared_state);
    model.training = pt2::find_training_operators(contents.program().graph);
    return model;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(name)) throw;
    fail(error.kind(), "{} cannot be loaded: {}", name, error.what());
  }
}

ImportedModel import_json(std::string_view program, const LoadTensor& load) {
  return pt2::import_program(pt2::parse_program(program), load);
}

void require_supported(const ImportedModel& model) {
  if (model.unsupported.empty()) return;
  constexpr size_t kPathsShown = 3;
  std::string lines;
  for (const auto& [name, reason, paths] : model.unsupported) {
    lines += "\n  " + name;
    if (!paths.empty())
      lines += " in " + join(std::span(paths).first(std::min(paths.size(), kPathsShown)));
    if (paths.size() > kPathsShown) lines += format(" and {} more", paths.size() - kPathsShown);
    if (!reason.empty()) lines += ": " + reason;
  }
  fail(ErrorKind::NotImplemented,
       "the model uses what Wootz does not support:{}\n`wootz ops` lists the supported operators. "
       "ExportedProgram.run_decompositions() rewrites many others in terms of them.",
       lines);
}

}  // namespace wootz
