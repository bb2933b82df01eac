#include "program/validate.h"

#include <algorithm>
#include <string_view>

#include "target/gpu_abi.h"

namespace wootz {
namespace {

class Validator {
 public:
  explicit Validator(const Program& program) : program_(program) {}

  template <class... Parts>
  void all(const Parts&... parts) const {
    ((*this)(parts), ...);
  }

  template <class Part>
  void operator()(const std::vector<Part>& parts) const {
    for (const Part& part : parts) (*this)(part);
  }

  void operator()(const Sym& sym) const {
    if (sym.is_constant()) return;
    if (sym.has_variables()) refuse(format("size {} has a loop variable", sym));
    sym.for_each_leaf([&](const AtomPtr& leaf) { symbol(leaf->id); });
  }

  void operator()(const Region& region) const {
    switch (region.kind) {
      case Region::Kind::Input: index("input", region.index, std::ssize(program_.inputs)); break;
      case Region::Kind::Output: index("output", region.index, std::ssize(program_.outputs)); break;
      case Region::Kind::Weight: index("weight", region.index, std::ssize(program_.weights)); break;
      case Region::Kind::Arena: index("segment", region.index, program_.segment_count); break;
    }
  }

  void operator()(const Address& address) const { all(address.region, address.byte_offset); }

  void operator()(const TensorSpec& spec) const {
    if (spec.shape.size() != spec.strides.size() || spec.shape.size() > kMaxRank) {
      refuse(format("'{}' has shape {} and strides {}", spec.name, spec.shape, spec.strides));
    }
    all(spec.shape, spec.strides);
  }

  void operator()(const Buffer& weight) const {
    if (!weight.defined() || !weight.in_host_memory()) refuse("a weight is not in host memory");
  }

  void operator()(const Kernel& kernel) const {
    if (!program_.target.is_gpu()) return;
    if (kernel.group_size < 1 || kernel.group_size > program_.target.gpu().max_group_size) {
      refuse(format("kernel '{}' has groups of {} threads", kernel.name, kernel.group_size));
    }
    if (std::ranges::find(kernel.code, std::byte()) != kernel.code.end()) {
      refuse(format("kernel '{}' is not source text", kernel.name));
    }
  }

  void operator()(const Step& step) const { std::visit(*this, step.action); }

  void operator()(const step::Launch& launch) const {
    index("kernel", launch.kernel, std::ssize(program_.kernels));
    all(launch.buffers, launch.scalars, launch.tasks, launch.grain, launch.scratch_bytes,
        launch.flops, launch.bytes_moved);
    if (program_.target.is_gpu() &&
        gpu_parameter_bytes(std::ssize(launch.buffers), std::ssize(launch.scalars)) >
            program_.target.gpu().max_parameter_bytes) {
      refuse(format("kernel '{}' has more parameters than its target allows",
                    program_.kernels[launch.kernel].name));
    }
  }
  void operator()(const step::Copy& copy) const { all(copy.destination, copy.source, copy.bytes); }
  void operator()(const step::EvaluateSize& size) const {
    symbol(size.symbol);
    all(size.value);
  }
  void operator()(const step::ReadScalar& read) const {
    symbol(read.symbol);
    all(read.source);
  }
  void operator()(const step::Allocate& allocate) const {
    const Region::Kind kind = allocate.region.kind;
    if (kind != Region::Kind::Output && kind != Region::Kind::Arena) {
      refuse("it allocates an input or a weight");
    }
    all(allocate.region, allocate.bytes);
  }
  void operator()(const step::Check& check) const { all(check.condition); }
  void operator()(const step::If& branch) const {
    all(branch.condition, branch.then_steps, branch.else_steps);
  }
  void operator()(const step::While& loop) const { all(loop.test, loop.condition, loop.body); }
  void operator()(const step::HostTensor& tensor) const { all(tensor.address, tensor.spec); }
  void operator()(const step::StartHostCall& call) const { all(call.arguments, call.results); }
  void operator()(const step::WaitHostCall& /*wait*/) const {}
  void operator()(const step::Release& release) const {
    all(Region{Region::Kind::Input, release.input});
  }

  [[noreturn]] static void refuse(std::string_view reason) {
    fail(ErrorKind::Value, "the compiled program is not valid: {}", reason);
  }

 private:
  static void index(std::string_view what, int64_t index, int64_t count) {
    if (index < 0 || index >= count) refuse(format("it uses {} {} of {}", what, index, count));
  }
  void symbol(int id) const { index("symbol", id, program_.symbol_count); }

  const Program& program_;
};

void validate_tree(const Tree& tree, std::span<const TensorSpec> tensors) {
  using enum Tree::Kind;
  if (tree.kind == Tensor || tree.kind == Number) {
    if (tree.slot < 0 || tree.slot >= std::ssize(tensors)) {
      Validator::refuse(format("its signature uses tensor {} of {}", tree.slot, tensors.size()));
    }
    if (tree.kind == Number && !tensors[tree.slot].shape.empty()) {
      Validator::refuse(format("the number '{}' has axes", tensors[tree.slot].name));
    }
  }
  const bool has_keys = tree.kind == Dict || tree.kind == NamedTuple || tree.kind == Object;
  if (has_keys && tree.keys.size() != tree.children.size()) {
    Validator::refuse("a container's keys do not match its items");
  }
  for (const Tree& child : tree.children) validate_tree(child, tensors);
}

}  // namespace

void validate_signature(const Signature& signature, const Program& program) {
  const int64_t own_inputs = std::ssize(program.inputs) - std::ssize(signature.state);
  if (own_inputs < 0 || signature.positional_count < 0 ||
      signature.positional_count > std::ssize(signature.parameters)) {
    Validator::refuse("its signature has a wrong count");
  }
  for (const Parameter& parameter : signature.parameters) {
    validate_tree(parameter.tree, std::span(program.inputs).first(own_inputs));
  }
  validate_tree(signature.result, program.outputs);
  for (const LayoutRule& rule : signature.layout_rules) {
    if (rule.slot < 0 || rule.slot >= own_inputs ||
        rule.shape.size() != program.inputs[rule.slot].shape.size() ||
        rule.strides.size() != rule.shape.size()) {
      Validator::refuse(format("a layout does not fit input {}", rule.slot));
    }
  }
  std::vector<bool> taken(program.inputs.size());
  for (const StateSpec& state : signature.state) {
    if (state.slot < own_inputs || state.slot >= std::ssize(taken) || taken[state.slot]) {
      Validator::refuse(format("the state '{}' has no input of its own", state.name));
    }
    taken[state.slot] = true;
  }
}

void validate_program(const Program& program) {
  if (program.symbol_count < 0 || program.segment_count < 0) {
    Validator::refuse("a count is negative");
  }
  Validator(program).all(program.inputs, program.outputs, program.weights, program.kernels,
                         program.steps);
}

}  // namespace wootz
