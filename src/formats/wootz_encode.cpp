// The order of calls decides the bytes, so no call that appends is an argument beside another.
#include <algorithm>
#include <bit>
#include <map>

#include "base/overloaded.h"
#include "formats/wootz_metadata.h"
#include "target/kernel_abi.h"

namespace wootz {
namespace {

template <class T>
using Offset = flatbuffers::Offset<T>;

template <class Code, class Values>
Code code_of(const Values& values, typename Values::value_type value) {
  const auto found = std::ranges::find(values, value);
  WOOTZ_ASSERT(found != values.end());
  return static_cast<Code>(found - values.begin());
}

class Encoder {
  // It comes first, since its type must be known where it is used.
  template <class Items>
  auto list(const Items& items) {
    std::vector<decltype(put(*items.begin()))> stored_items;
    for (const auto& item : items) stored_items.push_back(put(item));
    return out_.CreateVector(stored_items);
  }

 public:
  explicit Encoder(BlobPool& pool) : pool_(pool) {}

  std::vector<std::byte> run(std::span<const Method> methods) {
    const auto stored_methods = list(methods);
    std::vector<stored::Blob> blobs;
    int64_t offset = 0;
    for (const auto& [tensor, checksum] : pool_.blobs()) {
      blobs.emplace_back(offset, tensor.size_in_bytes(), checksum);
      offset += padded_size(tensor.size_in_bytes());
    }
    out_.Finish(stored::CreateModel(out_, stored_methods, out_.CreateVectorOfStructs(blobs)));
    const auto bytes = std::as_bytes(std::span(out_.GetBufferPointer(), out_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  struct Before {
    bool operator()(const Sym& a, const Sym& b) const { return a.order(b) < 0; }
  };

  Offset<flatbuffers::String> put(const std::string& text) { return out_.CreateSharedString(text); }
  Offset<flatbuffers::String> put(DType dtype) { return put(to_string(dtype)); }

  uint32_t put(const Sym& size) {
    if (const auto known = size_numbers_.find(size); known != size_numbers_.end()) {
      return known->second;
    }
    sizes_.push_back(size.is_constant()
                         ? stored::CreateSize(out_, size.offset())
                         : stored::CreateSize(out_, size.offset(), list(size.terms())));
    return size_numbers_[size] = static_cast<uint32_t>(sizes_.size() - 1);
  }

  Offset<stored::Term> put(const Term& term) {
    return stored::CreateTerm(out_, term.coefficient, list(term.factors));
  }

  Offset<stored::Factor> put(const AtomPtr& atom) {
    const bool is_leaf = atom->is_leaf();
    const uint32_t lhs = is_leaf ? 0 : put(atom->lhs);
    const uint32_t rhs = is_leaf ? 0 : put(atom->rhs);
    return stored::CreateFactor(out_, code_of<stored::FactorKind>(kStoredFactorKinds, atom->kind),
                                atom->id, lhs, rhs, atom->range.min, atom->range.max,
                                is_leaf ? atom->hint : 0, atom->name.empty() ? 0 : put(atom->name));
  }

  Offset<stored::Tensor> put(const Buffer& tensor) {
    const auto dtype = put(tensor.dtype());
    return stored::CreateTensor(out_, pool_.add(tensor), dtype, out_.CreateVector(tensor.shape()));
  }

  stored::Address put(const Address& address) {
    return {address.region.index, put(address.byte_offset),
            code_of<stored::RegionKind>(kStoredRegionKinds, address.region.kind)};
  }

  Offset<stored::TensorSpec> put(const TensorSpec& spec) {
    const auto name = put(spec.name);
    const auto dtype = put(spec.dtype);
    const auto shape = list(spec.shape);
    return stored::CreateTensorSpec(out_, name, dtype, shape, list(spec.strides), spec.mutated);
  }

  Offset<stored::Fault> put(const Fault& fault) {
    return stored::CreateFault(out_, code_of<stored::ErrorKind>(kStoredErrorKinds, fault.kind),
                               put(fault.message));
  }

  Offset<stored::Origin> put(const Origin& origin) {
    const auto op = put(origin.op);
    return stored::CreateOrigin(out_, op, put(origin.module_path));
  }

  Offset<stored::Launch> put(const step::Launch& launch) {
    std::vector<stored::Address> addresses;
    for (const Address& address : launch.buffers) addresses.push_back(put(address));
    const auto buffers = out_.CreateVectorOfStructs(addresses);
    const auto scalars = list(launch.scalars);
    const auto faults = list(launch.faults);
    const auto origins = list(launch.origins);
    const uint32_t tasks = put(launch.tasks);
    const uint32_t grain = put(launch.grain);
    const uint32_t scratch_bytes = put(launch.scratch_bytes);
    const uint32_t flops = put(launch.flops);
    const auto shapes = put(launch.shapes);
    return stored::CreateLaunch(out_, launch.kernel, buffers, scalars, tasks, grain, scratch_bytes,
                                faults, launch.joins_previous, origins, flops,
                                put(launch.bytes_moved), shapes);
  }

  Offset<stored::Copy> put(const step::Copy& copy) {
    const stored::Address destination = put(copy.destination);
    const stored::Address source = put(copy.source);
    return stored::CreateCopy(out_, &destination, &source, put(copy.bytes));
  }

  Offset<stored::EvaluateSize> put(const step::EvaluateSize& size) {
    return stored::CreateEvaluateSize(out_, size.symbol, put(size.value));
  }

  Offset<stored::ReadScalar> put(const step::ReadScalar& read) {
    const stored::Address source = put(read.source);
    return stored::CreateReadScalar(out_, read.symbol, &source, put(read.dtype));
  }

  Offset<stored::Allocate> put(const step::Allocate& allocate) {
    const auto kind = code_of<stored::RegionKind>(kStoredRegionKinds, allocate.region.kind);
    return stored::CreateAllocate(out_, kind, allocate.region.index, put(allocate.bytes));
  }

  Offset<stored::Check> put(const step::Check& check) {
    const uint32_t condition = put(check.condition);
    return stored::CreateCheck(out_, condition, put(check.message),
                               code_of<stored::ErrorKind>(kStoredErrorKinds, check.kind));
  }

  Offset<stored::If> put(const step::If& branch) {
    const uint32_t condition = put(branch.condition);
    const auto then_steps = list(branch.then_steps);
    return stored::CreateIf(out_, condition, then_steps, list(branch.else_steps));
  }

  Offset<stored::While> put(const step::While& loop) {
    const auto test = list(loop.test);
    const uint32_t condition = put(loop.condition);
    return stored::CreateWhile(out_, test, condition, list(loop.body));
  }

  Offset<stored::HostTensor> put(const step::HostTensor& tensor) {
    const stored::Address address = put(tensor.address);
    return stored::CreateHostTensor(out_, &address, put(tensor.spec));
  }

  Offset<stored::StartHostCall> put(const step::StartHostCall& call) {
    const auto function = put(call.function);
    const auto arguments = list(call.arguments);
    return stored::CreateStartHostCall(out_, function, arguments, list(call.results), call.ticket);
  }

  Offset<stored::WaitHostCall> put(const step::WaitHostCall& wait) {
    return stored::CreateWaitHostCall(out_, wait.ticket);
  }

  Offset<stored::Release> put(const step::Release& release) {
    return stored::CreateRelease(out_, release.input);
  }

  template <class Action>
  Offset<stored::Step> step_of(Offset<Action> action) {
    return stored::CreateStep(out_, stored::ActionTraits<Action>::enum_value, action.Union());
  }

  Offset<stored::Step> put(const Step& step) {
    return std::visit([this](const auto& action) { return this->step_of(this->put(action)); },
                      step.action);
  }

  Offset<stored::Kernel> put(const Kernel& kernel) {
    const auto name = put(kernel.name);
    const auto* code = reinterpret_cast<const uint8_t*>(kernel.code.data());
    return stored::CreateKernel(out_, name, out_.CreateVector(code, kernel.code.size()),
                                kernel.group_size);
  }

  Offset<stored::GpuLimits> put(const GpuTarget& gpu) {
    return stored::CreateGpuLimits(out_, gpu.max_group_size, gpu.group_memory_bytes,
                                   gpu.max_parameter_bytes, gpu.float64, gpu.compute_units);
  }

  Offset<stored::Program> put(const Program* program) {
    sizes_.clear();
    size_numbers_.clear();
    const Target& target = program->target;
    const auto name = put(to_string(target));
    const auto features = list(target.feature_names());
    const auto extensions = list(extensions_);
    const auto inputs = list(program->inputs);
    const auto outputs = list(program->outputs);
    const auto weights = list(program->weights);
    const auto kernels = list(program->kernels);
    const auto steps = list(program->steps);
    const auto gpu = target.is_gpu() ? put(target.gpu()) : Offset<stored::GpuLimits>();
    const int64_t l1_bytes = target.is_gpu() ? 0 : target.cpu().l1_bytes;
    const int64_t l2_bytes = target.is_gpu() ? 0 : target.cpu().l2_bytes;
    return stored::CreateProgram(out_, name, features, extensions, kKernelAbiVersion, l1_bytes,
                                 l2_bytes, program->symbol_count, program->segment_count,
                                 out_.CreateVector(sizes_), inputs, outputs, weights, kernels,
                                 steps, gpu);
  }

  Offset<stored::Literal> put(const Literal& literal) {
    using Kind = stored::LiteralKind;
    return std::visit(
        Overloaded{
            [&](std::monostate) { return stored::CreateLiteral(out_, Kind::None); },
            [&](bool flag) { return stored::CreateLiteral(out_, Kind::Bool, flag ? 1 : 0); },
            [&](int64_t number) { return stored::CreateLiteral(out_, Kind::Integer, number); },
            [&](double number) {
              return stored::CreateLiteral(out_, Kind::Real, std::bit_cast<int64_t>(number));
            },
            [&](const std::string& text) {
              return stored::CreateLiteral(out_, Kind::Text, 0, put(text));
            },
        },
        literal);
  }

  Offset<stored::Tree> put(const Tree& tree) {
    const auto value = put(tree.value);
    const auto type_name = put(tree.type_name);
    const auto keys = list(tree.keys);
    return stored::CreateTree(out_, code_of<stored::TreeKind>(kStoredTreeKinds, tree.kind),
                              tree.slot, value, type_name, keys, list(tree.children));
  }

  Offset<stored::Parameter> put(const Parameter& parameter) {
    const auto name = put(parameter.name);
    return stored::CreateParameter(out_, name, put(parameter.tree));
  }

  Offset<stored::State> put(const StateSpec& state) {
    const auto name = put(state.name);
    return stored::CreateState(out_, name, state.slot, put(state.initial));
  }

  Offset<stored::LayoutRule> put(const LayoutRule& rule) {
    const auto shape = out_.CreateVector(rule.shape);
    const auto strides = out_.CreateVector(rule.strides);
    return stored::CreateLayoutRule(out_, rule.slot, shape, strides, rule.allows_gaps,
                                    rule.starts_storage, put(rule.reason));
  }

  Offset<stored::Attachment> put(const Attachment& attachment) {
    const auto name = put(attachment.name);
    return stored::CreateAttachment(out_, name, put(attachment.data));
  }

  Offset<stored::Method> put(const Method& method) {
    std::vector<const Program*> best_first;
    for (const Program& program : method.programs) best_first.push_back(&program);
    std::ranges::stable_sort(best_first, std::greater(), [](const Program* program) {
      const Target& target = program->target;
      return target.is_gpu() ? std::pair(size_t{0}, target.gpu().compute_capability)
                             : std::pair(target.feature_names().size(), 0);
    });
    const Signature& signature = method.signature;
    const auto name = put(method.name);
    const auto parameters = list(signature.parameters);
    const auto result = put(signature.result);
    const auto state = list(signature.state);
    const auto layout_rules = list(signature.layout_rules);
    const auto attachments = list(signature.attachments);
    extensions_.clear();
    if (!signature.layout_rules.empty()) extensions_.emplace_back(kLayoutRules);
    return stored::CreateMethod(out_, name, parameters, signature.positional_count, result, state,
                                list(best_first), layout_rules, attachments);
  }

  BlobPool& pool_;
  flatbuffers::FlatBufferBuilder out_;
  // Those of the Program that is being written.
  std::vector<std::string> extensions_;
  std::vector<Offset<stored::Size>> sizes_;
  std::map<Sym, uint32_t, Before> size_numbers_;
};

}  // namespace

std::vector<std::byte> encode_metadata(std::span<const Method> methods, BlobPool& pool) {
  return Encoder(pool).run(methods);
}

}  // namespace wootz
