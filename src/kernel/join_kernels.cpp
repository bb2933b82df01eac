#include "kernel/join_kernels.h"

#include <algorithm>

namespace wootz {

bool can_be_joined(const KernelCode& kernel) {
  return kernel.scratch_bytes == 0 && kernel.group_memory_bytes == 0 &&
         std::ranges::none_of(kernel.instructions, [](const Instruction& x) {
           return x.opcode == Opcode::Barrier || x.opcode == Opcode::Exchange ||
                  x.opcode == Opcode::WarpMatMul;
         });
}

KernelCode join_kernels(std::span<const JoinedPart> parts) {
  KernelCode joined{.narrow_indices = parts[0].kernel->narrow_indices, .has_aligned_buffers = true};
  // Each part's own group and thread get variables that no part has.
  int own_group = kThreadVariable + 1;
  for (const auto& [kernel, fault_count] : parts) {
    joined.tasks = joined.tasks + kernel->tasks;
    joined.has_aligned_buffers &= kernel->has_aligned_buffers;
    joined.group_size = std::max(joined.group_size, kernel->group_size);
    for (const Instruction& x : kernel->instructions) {
      if (x.opcode == Opcode::Bind || x.opcode == Opcode::Loop)
        own_group = std::max(own_group, x.slot + 1);
    }
  }
  const int own_thread = own_group + 1;
  const auto renamed = [&](const Atom& leaf) -> std::optional<Sym> {
    if (leaf.kind != Atom::Kind::Variable) return std::nullopt;
    if (leaf.id == kGroupVariable) return Sym::variable(own_group, leaf.lhs);
    if (leaf.id == kThreadVariable) return Sym::variable(own_thread, leaf.lhs);
    return std::nullopt;
  };

  std::vector<Instruction>& code = joined.instructions;
  const auto use_index = [&](Opcode opcode, DType dtype, const Sym& value, int slot = 0) {
    code.push_back({.opcode = Opcode::Index, .dtype = dtype, .index = value});
    code.push_back({.opcode = opcode,
                    .dtype = dtype,
                    .operands = {static_cast<int>(code.size()) - 1},
                    .slot = slot});
  };
  Sym group = Sym::variable(kGroupVariable, joined.tasks);
  const Sym thread = Sym::variable(kThreadVariable, joined.group_size);
  int first_buffer = 0;
  int first_fault = 0;
  for (const auto& [kernel, fault_count] : parts) {
    use_index(Opcode::If, DType::Bool,
              less_equal(0, group) * less(group, kernel->tasks) * less(thread, kernel->group_size));
    use_index(Opcode::Bind, DType::Int64, group, own_group);
    use_index(Opcode::Bind, DType::Int64, thread, own_thread);
    const int first_value = static_cast<int>(code.size());
    for (Instruction x : kernel->instructions) {
      for (int& operand : x.operands) operand += first_value;
      x.index = x.index.substitute(renamed);
      if (x.touches_memory()) x.slot += first_buffer;
      if (x.opcode == Opcode::Fault) x.slot += first_fault;
      code.push_back(std::move(x));
    }
    code.push_back({.opcode = Opcode::End});
    group = group - kernel->tasks;
    first_buffer += kernel->buffer_count();
    first_fault += fault_count;
  }
  joined.collect_symbols();
  return joined;
}

}  // namespace wootz
