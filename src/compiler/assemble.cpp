#include "compiler/assemble.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/arena_planner.h"
#include "compiler/launch_batch.h"
#include "compiler/undo_log.h"
#include "program/undo.h"

namespace wootz {
namespace {

Sym bytes_of(DType dtype, const Shape& shape) {
  return element_count(shape) * size_in_bytes(dtype);
}
Sym bytes_of(Value value) { return bytes_of(value->dtype, value->shape); }

TensorSpec spec_of(const NamedValue& tensor) {
  const Shape& shape = tensor.value->shape;
  return {tensor.name, tensor.value->dtype, shape, contiguous_strides(shape)};
}

struct Context {
  const AssembleOptions& options;
  KernelTable& kernels;
  Program program;
  ArenaPlanner arena;
  int tickets = 0;
  bool has_guessed_sizes = false;
};

/// Appends the steps of one graph, whose inputs and outputs lie at given addresses.
class Assembler {
 public:
  Assembler(Context& context, const Graph& graph, Steps& steps)
      : context_(context),
        graph_(graph),
        steps_(steps),
        batch_(steps),
        nests_(fuse(graph, context.options.fusion)),
        places_(graph.nodes.size()),
        in_arena_(graph.nodes.size()),
        in_input_(graph.nodes.size(), -1),
        on_the_side_(graph.nodes.size()),
        dies_at_(graph.nodes.size()) {}

  /// For the outermost graph, whose mutations a failed call must not leave half done. `log` may be
  /// null, and otherwise holds the graph.
  void run_all_or_nothing(const std::vector<Address>& inputs, const std::vector<Address>& outputs,
                          const UndoLog* log) {
    log_ = log;
    if (!graph_.mutations.empty()) start_of_commit_ = last_node_before_commit(graph_, nests_) + 1;
    run(inputs, outputs, graph_.mutations);
  }

  /// `outputs` may be fewer than the graph's, if `mutations` write the others to its inputs, or
  /// they are kept for the undo log.
  void run(const std::vector<Address>& inputs, const std::vector<Address>& outputs,
           const std::vector<Mutation>& mutations = {}) {
    mutations_ = mutations;
    std::erase_if(mutations_,
                  [&](const Mutation& m) { return m.value == graph_.inputs[m.input].value; });
    find_lifetimes();
    tune_kernels();
    destinations_.resize(graph_.nodes.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      destinations_[graph_.outputs[i].value->id].push_back(outputs[i]);

    for (const auto& node : graph_.nodes) {
      if (node->id == start_of_commit_) start_commit(outputs);
      if (const auto* input = node->as<prim::Input>()) {
        places_[node->id] = inputs[input->index];
        in_input_[node->id] = input->index;
      }
      const Values results = results_of(node.get());
      for (Value result : results) claim_destination(result, !nests_[node->id].empty());
      reuse_memory(node.get());
      if (in_input_[node->id] >= 0 && is_logged(node.get())) add_undo_point(node.get());
      compute(node.get());
      for (Value result : results) {
        for (const Address& output : destinations_[result->id]) copy(output, result);
      }
      for (Value dead : dies_at_[node->id]) release(dead);
    }
    if (std::ssize(graph_.nodes) == start_of_commit_) start_commit(outputs);
    write_mutations(inputs);
  }

 private:
  template <class Action>
  void add(Action action) {
    steps_.push_back({std::move(action)});
  }

  /// The values that get their contents at this node's turn.
  Values results_of(Value node) const {
    if (on_the_side_[node->id]) return {};
    Values results{node};
    for (const BoundNest& bound : nests_[node->id]) {
      for (const SideStore& side : bound.nest.side_stores)
        results.push_back(bound.buffers[side.buffer].value);
    }
    return results;
  }

  /// Nests write straight into the value's first destination. The others get copies.
  void claim_destination(Value value, bool has_nests) {
    std::vector<Address>& destinations = destinations_[value->id];
    for (const Address& output : destinations) {
      if (output.region.kind == Region::Kind::Output) allocate_output(output.region.index);
    }
    if (!has_nests || destinations.empty()) return;
    places_[value->id] = destinations.front();
    destinations.erase(destinations.begin());
  }

  void allocate_output(int index) {
    if (!allocated_outputs_.insert(index).second) return;
    batch_.add(
        step::Allocate{{Region::Kind::Output, index}, bytes_of(graph_.outputs[index].value)});
  }

  void copy(const Address& destination, Value value) {
    if (bytes_of(value) != 0) add(step::Copy{destination, place_of(value), bytes_of(value)});
  }

  /// The commit cannot fail, so all the memory that it needs is allocated here.
  void start_commit(const std::vector<Address>& outputs) {
    for (const Address& output : outputs) allocate_output(output.region.index);
    if (!segment_) segment_ = context_.arena.open_segment(steps_);
    steps_.push_back(undo_point({}));
    is_committing_ = true;
  }

  bool is_logged(Value node) const { return log_ != nullptr && log_->entries.contains(node); }

  void add_undo_point(Value scatter) {
    if (is_committing_) return;
    const auto& [kept, restore] = log_->entries.at(scatter);
    std::vector<Address> inputs = places_of(kept);
    inputs.insert(inputs.begin(), place_of(scatter));
    Steps undo;
    Assembler(context_, restore, undo).run(inputs, {}, restore.mutations);
    steps_.push_back(undo_point(std::move(undo)));
  }

  Address allocate(Value like) { return allocate(bytes_of(like)); }
  Address allocate(const Sym& bytes) {
    if (!segment_) segment_ = context_.arena.open_segment(steps_);
    return context_.arena.allocate(*segment_, bytes);
  }

  const Address& place_of(Value value) {
    std::optional<Address>& place = places_[value->id];
    if (!place) {
      place = allocate(value);
      in_arena_[value->id] = true;
    }
    return *place;
  }

  void release(Value value) {
    const std::optional<Address>& place = places_[value->id];
    if (!place) return;
    if (in_arena_[value->id]) {
      context_.arena.release(*place);
    } else if (context_.options.release_inputs && place->region.kind == Region::Kind::Input) {
      add(step::Release{place->region.index});
    }
  }

  /// A size that is read from data has only a guess as its hint, which the nests may not fit.
  void tune_kernels() {
    std::vector<const BoundNest*> nests;
    for (const auto& node : graph_.nodes) {
      context_.has_guessed_sizes |= node->is<prim::BindSymbol>();
      if (context_.has_guessed_sizes) break;
      for (const BoundNest& bound : nests_[node->id]) nests.push_back(&bound);
    }
    context_.kernels.tune(nests);
  }

  void find_lifetimes() {
    std::vector<int> last_use(graph_.nodes.size());
    for (const auto& node : graph_.nodes) {
      last_use[node->id] = node->id;
      for (const BoundNest& bound : nests_[node->id]) {
        for (const BufferBinding& buffer : bound.buffers) last_use[buffer.value->id] = node->id;
        for (const SideStore& side : bound.nest.side_stores)
          on_the_side_[bound.buffers[side.buffer].value->id] = true;
      }
      if (node->is_step()) {
        for (Value operand : node->operands) last_use[operand->id] = node->id;
      }
    }
    for (const Mutation& mutation : mutations_) last_use[mutation.value->id] = -1;
    if (log_ != nullptr) {
      for (const auto& [scatter, entry] : log_->entries) {
        for (Value value : entry.kept) last_use[value->id] = -1;
      }
    }
    for (const auto& node : graph_.nodes) {
      if (last_use[node->id] >= 0) dies_at_[last_use[node->id]].push_back(node.get());
    }
  }

  /// Lets a result take the memory of an operand that dies with it. Then a Scatter need not copy.
  void reuse_memory(Value node) {
    std::vector<BoundNest>& nests = nests_[node->id];
    if (nests.empty()) return;
    const BoundNest& first = nests.front();
    const auto is_spare = [&](Value value) {
      return places_[value->id] && std::ranges::count(dies_at_[node->id], value) > 0 &&
             std::all_of(nests.begin() + 1, nests.end(), [&](const BoundNest& later) {
               return std::ranges::count(later.buffers, value, &BufferBinding::value) == 0;
             });
    };
    bool is_copy_onto_itself = false;
    for (const auto& [buffer, overwritable] : first.written) {
      Value result = first.buffers[buffer].value;
      if (places_[result->id]) continue;
      // A mutated input's own memory is the best, since it saves the copy at the end.
      auto found = std::ranges::find_if(overwritable, [&](Value x) {
        return is_spare(x) && updates_input_in_place(result, in_input_[x->id]);
      });
      if (found == overwritable.end()) {
        found = std::ranges::find_if(overwritable,
                                     [&](Value x) { return is_spare(x) && in_arena_[x->id]; });
      }
      if (found == overwritable.end()) continue;
      const int old = (*found)->id;
      places_[result->id] = places_[old];
      in_arena_[result->id] = in_arena_[old];
      in_arena_[old] = false;
      in_input_[result->id] = in_input_[old];
      is_copy_onto_itself = first.nest.exprs.size() == 1 && first.written.size() == 1;
    }
    if (is_copy_onto_itself) nests.erase(nests.begin());
  }

  /// Whether `node` is the new value of `input`, or one of a chain of Scatters that gives it, and
  /// may be written there now.
  bool updates_input_in_place(Value node, int input) const {
    if (start_of_commit_ && !is_committing_ && !is_logged(node)) return false;
    for (const Mutation& mutation : mutations_) {
      if (mutation.input != input) continue;
      if (mutation.value == node) return true;
      for (Value link = mutation.value; link->is<prim::Scatter>(); link = link->operands[0]) {
        if (link == node) return true;
      }
    }
    return false;
  }

  void compute(Value node) {
    if (const auto* weight = node->as<prim::Weight>()) {
      std::vector<Buffer>& weights = context_.program.weights;
      places_[node->id] = Address{{Region::Kind::Weight, static_cast<int>(weights.size())}, 0};
      weights.push_back(weight->data.copy());
    } else if (const auto* check = node->as<prim::Check>()) {
      add(step::Check{check->condition, check->message});
    } else if (const auto* bind = node->as<prim::BindSymbol>()) {
      add(step::ReadScalar{bind->symbol, place_of(node->operands[0])});
      segment_.reset();  // Later sizes may depend on the symbol.
    } else if (const auto* cond = node->as<prim::Cond>()) {
      branch(node, *cond);
    } else if (const auto* loop = node->as<prim::While>()) {
      repeat(node, *loop);
    } else if (const auto* call = node->as<prim::HostCall>()) {
      call_host(node, *call);
    } else if (const auto* result = node->as<prim::Result>()) {
      places_[node->id] = results_.at(node->operands[0])[result->index];
      in_arena_[node->id] = node->operands[0]->is<prim::HostCall>();
    }
    for (const BoundNest& bound : nests_[node->id]) launch(bound);
  }

  void launch(const BoundNest& bound) {
    std::vector<step::Launch> launches = context_.kernels.launches_for(bound);
    launches.front().bytes_moved = bound.bytes_moved;
    for (step::Launch& launch : launches) {
      for (const auto& [value, offset] : bound.buffers) {
        Address address = place_of(value);
        address.byte_offset = address.byte_offset + offset * size_in_bytes(value->dtype);
        launch.buffers.push_back(address);
      }
      launch.faults = bound.faults;
      launch.origins = bound.origins;
      if (context_.options.join_launches && launches.size() == 1) {
        batch_.add(std::move(launch), bound);
      } else {
        add(std::move(launch));
      }
    }
  }

  std::vector<Address> places_of(std::span<const Value> values) {
    std::vector<Address> places;
    for (Value value : values) places.push_back(place_of(value));
    return places;
  }

  /// The results of control flow keep their memory to the end of the graph.
  std::vector<Address> allocate_outputs(const Graph& graph) {
    std::vector<Address> places;
    for (const NamedValue& output : graph.outputs) places.push_back(allocate(output.value));
    return places;
  }

  Sym read_condition(const Address& place, Steps& steps) {
    const int symbol = context_.program.symbol_count++;
    steps.push_back({step::ReadScalar{symbol, place, DType::Bool}});
    return Sym::symbol(symbol, {0, 1}, 1);
  }

  void branch(Value node, const prim::Cond& cond) {
    const std::vector<Address> inputs = places_of(std::span(node->operands).subspan(1));
    const std::vector<Address>& outputs = results_[node] = allocate_outputs(*cond.then_branch);
    step::If choice{.condition = read_condition(place_of(node->operands[0]), steps_)};
    Assembler(context_, *cond.then_branch, choice.then_steps).run(inputs, outputs);
    Assembler(context_, *cond.else_branch, choice.else_steps).run(inputs, outputs);
    add(std::move(choice));
  }

  void repeat(Value node, const prim::While& loop) {
    const std::vector<Address>& carried = results_[node] = allocate_outputs(*loop.body);

    const std::vector<Address> condition = allocate_outputs(*loop.test);
    std::vector<Address> inputs = places_of(node->operands);
    std::vector<Mutation> updates;
    for (size_t i = 0; i < carried.size(); ++i) {
      copy(carried[i], node->operands[i]);
      inputs[i] = carried[i];
      updates.push_back({static_cast<int>(i), loop.body->outputs[i].value});
    }
    step::While repetition;
    Assembler(context_, *loop.test, repetition.test).run(inputs, condition);
    repetition.condition = read_condition(condition[0], repetition.test);
    Assembler(context_, *loop.body, repetition.body).run(inputs, {}, updates);
    add(std::move(repetition));
  }

  void call_host(Value node, const prim::HostCall& call) {
    step::StartHostCall start{.function = call.function, .ticket = context_.tickets++};
    for (Value argument : node->operands) {
      start.arguments.push_back({place_of(argument), spec_of({"", argument})});
    }
    std::vector<Address>& results = results_[node];
    for (const auto& [dtype, shape] : call.results) {
      results.push_back(allocate(bytes_of(dtype, shape)));
      start.results.push_back({results.back(), {"", dtype, shape, contiguous_strides(shape)}});
    }
    const step::WaitHostCall wait{start.ticket};
    add(std::move(start));
    add(wait);
  }

  /// An input that is not updated in place changes last, so an error leaves it as it was.
  void write_mutations(const std::vector<Address>& inputs) {
    for (const Mutation& mutation : mutations_) {
      if (!mutation.value->is<prim::Input>()) continue;
      const Address saved = allocate(mutation.value);
      copy(saved, mutation.value);
      places_[mutation.value->id] = saved;
    }
    for (const auto& [input, value] : mutations_) {
      if (in_input_[value->id] != input) copy(inputs[input], value);
    }
  }

  Context& context_;
  const Graph& graph_;
  Steps& steps_;
  LaunchBatch batch_;
  std::vector<std::vector<BoundNest>> nests_;
  std::optional<int> segment_;
  std::vector<std::optional<Address>> places_;
  std::vector<bool> in_arena_;
  std::vector<int> in_input_;      // the input whose memory a node has, or -1
  std::vector<bool> on_the_side_;  // whether a later node's nest stores it
  std::vector<std::vector<Address>> destinations_;
  std::unordered_set<int> allocated_outputs_;
  std::vector<Mutation> mutations_;
  std::vector<Values> dies_at_;
  const UndoLog* log_ = nullptr;
  std::optional<int> start_of_commit_;  // its first node, if there is one
  bool is_committing_ = false;
  std::unordered_map<Value, std::vector<Address>> results_;
};

}  // namespace

Program assemble(const Graph& graph, const AssembleOptions& options, KernelTable& kernels) {
  Context context{options, kernels};
  Program& program = context.program;
  program.symbol_count = graph.symbol_count;
  program.weights.assign(options.weights.begin(), options.weights.end());

  std::vector<Address> inputs;
  const int own_inputs = static_cast<int>(graph.inputs.size() - options.weights.size());
  for (int i = 0; i < static_cast<int>(graph.inputs.size()); ++i) {
    if (i < own_inputs) program.inputs.push_back(spec_of(graph.inputs[i]));
    inputs.push_back({i < own_inputs ? Region{Region::Kind::Input, i}
                                     : Region{Region::Kind::Weight, i - own_inputs},
                      0});
  }
  for (const Mutation& mutation : graph.mutations) program.inputs[mutation.input].mutated = true;
  std::vector<Address> outputs;
  for (const NamedValue& output : graph.outputs) {
    outputs.push_back({{Region::Kind::Output, static_cast<int>(outputs.size())}, 0});
    program.outputs.push_back(spec_of(output));
  }

  const std::optional<UndoLog> log = log_partial_writes(graph, options.fusion);
  Assembler(context, log ? log->graph : graph, program.steps)
      .run_all_or_nothing(inputs, outputs, log ? &*log : nullptr);
  context.arena.finish(program);
  return std::move(program);
}

}  // namespace wootz
