#include <algorithm>
#include <bit>

#include "formats/wootz_metadata.h"
#include "program/validate.h"

namespace wootz {
namespace {

constexpr int kMostSymbols = 1 << 20;
constexpr int kMostSegments = 1 << 20;
constexpr int kMostFactors = 256;
constexpr int kDeepestSize = 256;
/// What the budget is charged for an item of a list, besides that item's own lists and text.
constexpr int64_t kItemCost = 16;

void require(bool condition, std::string_view fault) {
  if (!condition) throw Error(ErrorKind::Value, std::string(fault));
}

template <class Values, class Code>
auto value_of(const Values& values, Code code) {
  require(static_cast<size_t>(code) < values.size(), "it has an unknown code for a kind");
  return values[static_cast<size_t>(code)];
}

class Decoder {
  // It comes first, since its type must be known where it is used.
  template <class Stored>
  auto list(const flatbuffers::Vector<Stored>* stored) {
    charge(kItemCost * stored->size());
    std::vector<decltype(get(stored->Get(0)))> items;
    items.reserve(stored->size());
    for (uint32_t i = 0; i < stored->size(); ++i) items.push_back(get(stored->Get(i)));
    return items;
  }

 public:
  explicit Decoder(DecodeContext& context) : context_(context) {}

  Method run(const stored::Method& stored, std::span<const stored::Program* const> programs) {
    Method method{.name = get(stored.name()),
                  .signature = {.parameters = list(stored.parameters()),
                                .positional_count = stored.positional_count(),
                                .result = get(stored.result()),
                                .state = list(stored.state())}};
    if (const auto* rules = stored.layout_rules()) method.signature.layout_rules = list(rules);
    if (const auto* attached = stored.attachments()) method.signature.attachments = list(attached);
    for (const stored::Program* program : programs) {
      validate_program(method.programs.emplace_back(get(program)));
      validate_signature(method.signature, method.programs.back());
    }
    return method;
  }

 private:
  struct Size {
    Sym value;
    int64_t nodes = 1;  // with shared operands counted each time, as evaluation meets them
    int depth = 0;
  };

  void charge(int64_t cost) {
    context_.budget -= cost;
    require(context_.budget >= 0, "it stands for a program out of proportion to its size");
  }

  std::string get(const flatbuffers::String* text) {
    charge(text->size());
    return text->str();
  }

  static DType dtype(const flatbuffers::String* name) {
    const std::optional<DType> known = parse_dtype({name->c_str(), name->size()});
    require(known.has_value(), "it has an unknown dtype");
    return *known;
  }

  Sym get(uint32_t number) {
    require(number < sizes_.size(), "it uses a size that is not defined");
    charge(sizes_[number].nodes);
    return sizes_[number].value;
  }

  std::string if_present(const flatbuffers::String* text) {
    return text != nullptr ? get(text) : "";
  }

  Sym factor(const stored::Factor& stored, Size& whole) {
    const Atom::Kind kind = value_of(kStoredFactorKinds, stored.kind());
    const Range range{stored.least(), stored.most()};
    require(range.min <= range.max, "a size has an empty range");
    ++whole.nodes;
    if (kind == Atom::Kind::Symbol)
      return Sym::symbol(stored.symbol(), range, stored.hint(), if_present(stored.name()));
    const Sym lhs = get(stored.lhs());
    const Sym rhs = get(stored.rhs());
    for (const uint32_t operand : {stored.lhs(), stored.rhs()}) {
      whole.nodes += sizes_[operand].nodes;
      whole.depth = std::max(whole.depth, sizes_[operand].depth + 1);
    }
    require(whole.depth <= kDeepestSize, "a size is nested too deeply");
    return Atom::operation(kind, lhs, rhs, range);
  }

  /// Multiplying puts the factors in this build's order, which need not be the writer's.
  void define_size(const stored::Size& stored) {
    Size size;
    std::vector<Term> terms;
    for (uint32_t i = 0; stored.terms() != nullptr && i < stored.terms()->size(); ++i) {
      const stored::Term& term = *stored.terms()->Get(i);
      require(term.factors()->size() <= kMostFactors, "a size has too many factors");
      Sym product = term.coefficient();
      for (const stored::Factor* next : *term.factors()) {
        charge(kItemCost + term.factors()->size());
        product = product * factor(*next, size);
      }
      require(!product.is_constant(), "a size has a term that does not vary");
      terms.push_back(product.terms().front());
    }
    size.value = Sym::polynomial(stored.offset(), std::move(terms));
    charge(kItemCost);
    sizes_.push_back(std::move(size));
  }

  Buffer get(const stored::Tensor* tensor) {
    const auto& blobs = *context_.model.blobs();
    require(tensor->blob() < blobs.size(), "a weight has no contents");
    require(tensor->shape()->size() <= kMaxRank, "a weight has too many axes");
    const stored::Blob& blob = *blobs.Get(tensor->blob());
    const DType type = dtype(tensor->dtype());
    Sizes shape(tensor->shape()->begin(), tensor->shape()->end());
    require(static_cast<uint64_t>(checked_size_in_bytes(type, shape)) == blob.bytes(),
            "a weight's shape does not match its contents");
    return context_.pool.reinterpret(static_cast<int64_t>(blob.offset()), type, std::move(shape));
  }

  Address get(const stored::Address* address) {
    return {{value_of(kStoredRegionKinds, address->kind()), address->index()},
            get(address->byte_offset())};
  }

  TensorSpec get(const stored::TensorSpec* spec) {
    return {get(spec->name()), dtype(spec->dtype()), list(spec->shape()), list(spec->strides()),
            spec->mutated()};
  }

  Fault get(const stored::Fault* fault) {
    return {value_of(kStoredErrorKinds, fault->kind()), get(fault->message())};
  }

  Origin get(const stored::Origin* origin) {
    return {get(origin->op()), get(origin->module_path())};
  }

  step::Launch get(const stored::Launch* launch) {
    return {.kernel = launch->kernel(),
            .buffers = list(launch->buffers()),
            .scalars = list(launch->scalars()),
            .tasks = get(launch->tasks()),
            .grain = get(launch->grain()),
            .scratch_bytes = get(launch->scratch_bytes()),
            .faults = list(launch->faults()),
            .joins_previous = launch->joins_previous(),
            .origins = list(launch->origins()),
            .flops = get(launch->flops()),
            .bytes_moved = get(launch->bytes_moved()),
            .shapes = if_present(launch->shapes())};
  }

  step::HostTensor get(const stored::HostTensor* tensor) {
    return {get(tensor->address()), get(tensor->spec())};
  }

  Step get(const stored::Step* step) {
    if (const auto* launch = step->action_as_Launch()) return {get(launch)};
    if (const auto* copy = step->action_as_Copy()) {
      return {step::Copy{get(copy->destination()), get(copy->source()), get(copy->bytes())}};
    }
    if (const auto* size = step->action_as_EvaluateSize()) {
      return {step::EvaluateSize{size->symbol(), get(size->value())}};
    }
    if (const auto* read = step->action_as_ReadScalar()) {
      return {step::ReadScalar{read->symbol(), get(read->source()), dtype(read->dtype())}};
    }
    if (const auto* allocate = step->action_as_Allocate()) {
      const Region region{value_of(kStoredRegionKinds, allocate->kind()), allocate->index()};
      return {step::Allocate{region, get(allocate->bytes())}};
    }
    if (const auto* check = step->action_as_Check()) {
      return {step::Check{get(check->condition()), get(check->message()),
                          value_of(kStoredErrorKinds, check->kind())}};
    }
    if (const auto* branch = step->action_as_If()) {
      return {step::If{get(branch->condition()), list(branch->then_steps()),
                       list(branch->else_steps())}};
    }
    if (const auto* loop = step->action_as_While()) {
      return {step::While{list(loop->test()), get(loop->condition()), list(loop->body())}};
    }
    if (const auto* call = step->action_as_StartHostCall()) {
      return {step::StartHostCall{get(call->function()), list(call->arguments()),
                                  list(call->results()), call->ticket()}};
    }
    if (const auto* wait = step->action_as_WaitHostCall()) {
      return {step::WaitHostCall{wait->ticket()}};
    }
    const auto* release = step->action_as_Release();
    require(release != nullptr, "it has an unknown kind of step");
    return {step::Release{release->input()}};
  }

  Kernel get(const stored::Kernel* kernel) {
    charge(kernel->code()->size());
    const auto code = std::as_bytes(std::span(kernel->code()->data(), kernel->code()->size()));
    return {get(kernel->name()), {code.begin(), code.end()}, kernel->group_size()};
  }

  Program get(const stored::Program* program) {
    require(program->symbol_count() <= kMostSymbols, "it has too many symbols");
    require(program->segment_count() <= kMostSegments, "its arena has too many segments");
    const Target target = decode_target(*program);
    sizes_.clear();
    for (const stored::Size* size : *program->sizes()) define_size(*size);
    return {.target = target,
            .symbol_count = program->symbol_count(),
            .segment_count = program->segment_count(),
            .inputs = list(program->inputs()),
            .outputs = list(program->outputs()),
            .weights = list(program->weights()),
            .kernels = list(program->kernels()),
            .steps = list(program->steps())};
  }

  Literal get(const stored::Literal* literal) {
    switch (literal->kind()) {
      case stored::LiteralKind::None: return {};
      case stored::LiteralKind::Bool: return literal->bits() != 0;
      case stored::LiteralKind::Integer: return literal->bits();
      case stored::LiteralKind::Real: return std::bit_cast<double>(literal->bits());
      case stored::LiteralKind::Text: break;
    }
    require(literal->kind() == stored::LiteralKind::Text && literal->text() != nullptr,
            "it has an unknown kind of constant");
    return get(literal->text());
  }

  Tree get(const stored::Tree* tree) {
    return {.kind = value_of(kStoredTreeKinds, tree->kind()),
            .slot = tree->slot(),
            .value = get(tree->value()),
            .type_name = get(tree->type_name()),
            .keys = list(tree->keys()),
            .children = list(tree->children())};
  }

  Parameter get(const stored::Parameter* parameter) {
    return {get(parameter->name()), get(parameter->tree())};
  }

  StateSpec get(const stored::State* state) {
    return {get(state->name()), state->slot(), get(state->initial())};
  }

  Attachment get(const stored::Attachment* attachment) {
    return {get(attachment->name()), get(attachment->data())};
  }

  LayoutRule get(const stored::LayoutRule* rule) {
    charge(kItemCost * (int64_t{rule->shape()->size()} + rule->strides()->size()));
    return {.slot = rule->slot(),
            .shape = {rule->shape()->begin(), rule->shape()->end()},
            .strides = {rule->strides()->begin(), rule->strides()->end()},
            .allows_gaps = rule->allows_gaps(),
            .starts_storage = rule->starts_storage(),
            .reason = get(rule->reason())};
  }

  DecodeContext& context_;
  std::vector<Size> sizes_;  // of the Program that is being read
};

}  // namespace

Target decode_target(const stored::Program& program) {
  Target target = Target::parse(program.target()->str());
  const stored::GpuLimits* limits = program.gpu();
  require(target.is_gpu() == (limits != nullptr), "a target does not match its limits");
  if (!target.is_gpu()) {
    target.cpu().l1_bytes = program.l1_bytes();
    target.cpu().l2_bytes = program.l2_bytes();
    return target;
  }
  GpuTarget& gpu = target.gpu();
  gpu.max_group_size = limits->max_group_size();
  gpu.group_memory_bytes = limits->group_memory_bytes();
  gpu.max_parameter_bytes = limits->max_parameter_bytes();
  gpu.float64 = limits->float64();
  gpu.compute_units = limits->compute_units();
  return target;
}

Method decode_method(const stored::Method& method, std::span<const stored::Program* const> programs,
                     DecodeContext& context) {
  return Decoder(context).run(method, programs);
}

}  // namespace wootz
