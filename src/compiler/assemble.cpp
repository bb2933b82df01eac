#include "compiler/assemble.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/arena_planner.h"
#include "compiler/launch_batch.h"
#include "compiler/placement.h"
#include "compiler/undo_log.h"
#include "program/undo.h"

namespace wootz {
namespace {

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

/// Those that change their input.
std::vector<Mutation> real_mutations(const Graph& graph, std::vector<Mutation> mutations) {
  std::erase_if(mutations,
                [&](const Mutation& m) { return m.value == graph.inputs[m.input].value; });
  return mutations;
}

/// The values that are needed after the graph's last node.
Values kept_values(std::span<const Mutation> mutations, const UndoLog* log) {
  Values kept;
  for (const Mutation& mutation : mutations) kept.push_back(mutation.value);
  if (log == nullptr) return kept;
  for (const auto& [scatter, entry] : log->entries) {
    kept.insert(kept.end(), entry.kept.begin(), entry.kept.end());
  }
  return kept;
}

/// Appends the steps of one graph, whose inputs and outputs lie at given addresses.
class Assembler {
 public:
  /// `log` may be null, and otherwise holds the graph.
  Assembler(Context& context, const Graph& graph, Steps& steps,
            const std::vector<Mutation>& mutations = {}, const UndoLog* log = nullptr)
      : context_(context),
        graph_(graph),
        steps_(steps),
        mutations_(real_mutations(graph, mutations)),
        log_(log),
        is_outermost_(&steps == &context.program.steps),
        batch_(steps),
        nests_(fuse(graph, context.options.fusion)),
        places_(graph, nests_, kept_values(mutations_, log), context.arena, steps) {}

  /// For the outermost graph, whose mutations a failed call must not leave half done.
  void run_all_or_nothing(const std::vector<Address>& inputs, const std::vector<Address>& outputs) {
    if (!graph_.mutations.empty()) start_of_commit_ = last_node_before_commit(graph_, nests_) + 1;
    run(inputs, outputs);
  }

  /// `outputs` may be fewer than the graph's, if mutations write the others to its inputs, or
  /// they are kept for the undo log.
  void run(const std::vector<Address>& inputs, const std::vector<Address>& outputs) {
    tune_kernels();
    destinations_.resize(graph_.nodes.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      destinations_[graph_.outputs[i].value->id].push_back(outputs[i]);
    hand_destinations_back();

    const Placement::MayUpdate may_update = [this](Value result, int input) {
      return updates_input_in_place(result, input);
    };
    for (const auto& each : graph_.nodes) {
      Value node = each.get();
      std::vector<BoundNest>& nests = nests_[node->id];
      if (node->id == start_of_commit_) start_commit(outputs);
      if (const auto* input = node->as<prim::Input>()) {
        places_.put_input(node, inputs[input->index], input->index);
      }
      const Values results = places_.results_at(node);
      for (Value result : results) claim_destination(result, !nests.empty());
      if (places_.reuse_memory(node, may_update)) nests.erase(nests.begin());
      if (places_.input_holding(node) >= 0 && is_logged(node)) add_undo_point(node);
      compute(node);
      for (Value result : results) {
        for (const Address& output : destinations_[result->id]) copy(output, result);
      }
      for (Value dead : places_.dying_at(node)) release(dead);
    }
    if (std::ssize(graph_.nodes) == start_of_commit_) start_commit(outputs);
    write_mutations(inputs);
  }

 private:
  template <class Action>
  void add(Action action) {
    steps_.push_back({std::move(action)});
  }

  /// An operand that a result may overwrite is computed where that result must go. So a reshape at
  /// the end copies nothing.
  void hand_destinations_back() {
    for (size_t id = graph_.nodes.size(); id-- > 0;) {
      if (destinations_[id].empty()) continue;
      for (Value operand : places_.forerunners_of(graph_.nodes[id].get())) {
        if (!destinations_[operand->id].empty()) continue;
        destinations_[operand->id].push_back(destinations_[id].front());
        break;
      }
    }
  }

  /// Nests write straight into the value's first destination. The others get copies.
  void claim_destination(Value value, bool has_nests) {
    std::vector<Address>& destinations = destinations_[value->id];
    for (const Address& output : destinations) {
      if (output.region.kind == Region::Kind::Output) allocate_output(output.region.index);
    }
    if (!has_nests || destinations.empty()) return;
    places_.put(value, destinations.front());
    destinations.erase(destinations.begin());
  }

  void allocate_output(int index) {
    if (!allocated_outputs_.insert(index).second) return;
    batch_.add(
        step::Allocate{{Region::Kind::Output, index}, bytes_of(graph_.outputs[index].value)});
  }

  void copy(const Address& destination, Value value) {
    if (bytes_of(value) != 0) add(step::Copy{destination, places_.of(value), bytes_of(value)});
  }

  /// The commit cannot fail, so all the memory that it needs is allocated here.
  void start_commit(const std::vector<Address>& outputs) {
    for (const Address& output : outputs) allocate_output(output.region.index);
    places_.open_segment();
    steps_.push_back(undo_point({}));
    is_committing_ = true;
  }

  bool is_logged(Value node) const { return log_ != nullptr && log_->entries.contains(node); }

  void add_undo_point(Value scatter) {
    if (is_committing_) return;
    const auto& [kept, restore] = log_->entries.at(scatter);
    std::vector<Address> inputs = places_.of(kept);
    inputs.insert(inputs.begin(), places_.of(scatter));
    Steps undo;
    Assembler(context_, restore, undo, restore.mutations).run(inputs, {});
    steps_.push_back(undo_point(std::move(undo)));
  }

  void release(Value value) {
    const std::optional<Address> place = places_.release(value);
    if (place && place->region.kind == Region::Kind::Input && is_outermost_ &&
        bytes_of(value).hint() >= context_.options.least_released_bytes) {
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
      places_.put(node, {{Region::Kind::Weight, static_cast<int>(weights.size())}, 0});
      weights.push_back(weight->data.copy());
    } else if (const auto* check = node->as<prim::Check>()) {
      add(step::Check{check->condition, check->message, check->kind});
    } else if (const auto* bind = node->as<prim::BindSymbol>()) {
      add(step::ReadScalar{bind->symbol, places_.of(node->operands[0])});
      places_.note_new_symbol(bind->symbol);
    } else if (const auto* cond = node->as<prim::Cond>()) {
      branch(node, *cond);
    } else if (const auto* loop = node->as<prim::While>()) {
      repeat(node, *loop);
    } else if (const auto* call = node->as<prim::HostCall>()) {
      call_host(node, *call);
    } else if (const auto* result = node->as<prim::Result>()) {
      const Address& place = results_.at(node->operands[0])[result->index];
      if (node->operands[0]->is<prim::HostCall>()) {
        places_.put_in_own_slot(node, place);
      } else {
        places_.put(node, place);
      }
    }
    for (const BoundNest& bound : nests_[node->id]) launch(bound);
  }

  void launch(const BoundNest& bound) {
    std::vector<step::Launch> launches = context_.kernels.launches_for(bound);
    launches.front().bytes_moved = bound.bytes_moved;
    for (step::Launch& launch : launches) {
      for (const auto& [value, offset] : bound.buffers) {
        Address address = places_.of(value);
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

  /// The results of control flow keep their memory to the end of the graph.
  std::vector<Address> allocate_outputs(const Graph& graph) {
    std::vector<Address> places;
    for (const NamedValue& output : graph.outputs)
      places.push_back(places_.allocate(bytes_of(output.value)));
    return places;
  }

  Sym read_condition(const Address& place, Steps& steps) {
    const int symbol = context_.program.symbol_count++;
    steps.push_back({step::ReadScalar{symbol, place, DType::Bool}});
    return Sym::symbol(symbol, {0, 1}, 1);
  }

  void branch(Value node, const prim::Cond& cond) {
    const std::vector<Address> inputs = places_.of(std::span(node->operands).subspan(1));
    const std::vector<Address>& outputs = results_[node] = allocate_outputs(*cond.then_branch);
    step::If choice{.condition = read_condition(places_.of(node->operands[0]), steps_)};
    Assembler(context_, *cond.then_branch, choice.then_steps).run(inputs, outputs);
    Assembler(context_, *cond.else_branch, choice.else_steps).run(inputs, outputs);
    add(std::move(choice));
  }

  void repeat(Value node, const prim::While& loop) {
    const std::vector<Address>& carried = results_[node] = allocate_outputs(*loop.body);

    const std::vector<Address> condition = allocate_outputs(*loop.test);
    std::vector<Address> inputs = places_.of(node->operands);
    std::vector<Mutation> updates;
    for (size_t i = 0; i < carried.size(); ++i) {
      copy(carried[i], node->operands[i]);
      inputs[i] = carried[i];
      updates.push_back({static_cast<int>(i), loop.body->outputs[i].value});
    }
    step::While repetition;
    Assembler(context_, *loop.test, repetition.test).run(inputs, condition);
    repetition.condition = read_condition(condition[0], repetition.test);
    Assembler(context_, *loop.body, repetition.body, updates).run(inputs, {});
    add(std::move(repetition));
  }

  void call_host(Value node, const prim::HostCall& call) {
    step::StartHostCall start{.function = call.function, .ticket = context_.tickets++};
    for (Value argument : node->operands) {
      start.arguments.push_back({places_.of(argument), spec_of({"", argument})});
    }
    std::vector<Address>& results = results_[node];
    for (const auto& [dtype, shape] : call.results) {
      results.push_back(places_.allocate(bytes_of(dtype, shape)));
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
      const Address saved = places_.allocate(bytes_of(mutation.value));
      copy(saved, mutation.value);
      places_.put(mutation.value, saved);
    }
    for (const auto& [input, value] : mutations_) {
      if (places_.input_holding(value) != input) copy(inputs[input], value);
    }
  }

  Context& context_;
  const Graph& graph_;
  Steps& steps_;
  std::vector<Mutation> mutations_;
  const UndoLog* log_;
  bool is_outermost_;
  LaunchBatch batch_;
  std::vector<std::vector<BoundNest>> nests_;
  Placement places_;
  std::vector<std::vector<Address>> destinations_;
  std::unordered_set<int> allocated_outputs_;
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

  if (options.is_all_or_nothing) {
    const std::optional<UndoLog> log = log_partial_writes(graph, options.fusion);
    const Graph& logged = log ? log->graph : graph;
    Assembler(context, logged, program.steps, logged.mutations, log ? &*log : nullptr)
        .run_all_or_nothing(inputs, outputs);
  } else {
    Assembler(context, graph, program.steps, graph.mutations).run(inputs, outputs);
  }
  context.arena.finish(program);
  return std::move(program);
}

}  // namespace wootz
