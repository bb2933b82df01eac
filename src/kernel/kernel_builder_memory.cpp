// How the builder turns an address into loads and stores.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "kernel/kernel_builder.h"

namespace wootz {
namespace {

Sym at_lane(const Sym& value, int lane) {
  return value.substitute([&](const Atom& leaf) -> std::optional<Sym> {
    if (leaf.kind == Atom::Kind::Variable && leaf.id == kLaneVariable) return lane;
    return std::nullopt;
  });
}

/// What an offset comes to while no remainder in it wraps around between the lanes.
struct StraightRun {
  Sym holds = 1;
  Sym offset;
};

StraightRun straight_run(const Sym& offset, const Lanes& lanes) {
  StraightRun run{.offset = offset.offset()};
  const auto straightened = [&](const AtomPtr& atom) {
    const bool is_remainder = atom->kind == Atom::Kind::Mod;
    if ((!is_remainder && atom->kind != Atom::Kind::FloorDiv) ||
        atom->rhs.hint() < int64_t{2} * lanes.width || atom->rhs.uses_variable(kLaneVariable) ||
        stride_of(atom->lhs, kLaneVariable) != Sym(1)) {
      return Sym::of(atom);
    }
    const Sym first = at_lane(atom->lhs, 0);
    run.holds = run.holds * less_equal(mod(first, atom->rhs) + lanes.width, atom->rhs);
    return is_remainder ? mod(first, atom->rhs) + lanes.number() : floor_div(first, atom->rhs);
  };
  for (const Term& term : offset.terms()) {
    Sym product = term.coefficient;
    for (const AtomPtr& atom : term.factors) product = product * straightened(atom);
    run.offset = run.offset + product;
  }
  return run;
}

}  // namespace

Memory KernelBuilder::scratch(DType dtype, const Sym& elements) {
  const int size = size_in_bytes(dtype);
  Memory memory{kScratchBuffer, dtype, floor_div(kernel_.scratch_bytes, size)};
  kernel_.scratch_bytes =
      kernel_.scratch_bytes + ceil_div(elements * size, kKernelAlignment) * kKernelAlignment;
  return memory;
}

bool KernelBuilder::is_contiguous(const Sym& offset) const {
  return stride_of(offset, kLaneVariable) == Sym(1) && width_of(at_lane(offset, 0)) == 1;
}

Instruction KernelBuilder::access(Opcode opcode, const Memory& memory, const Sym& offset,
                                  const Lanes& lanes, const Sym& guard) {
  Instruction instruction{.dtype = memory.dtype,
                          .width = lanes.width,
                          .slot = memory.buffer,
                          .index = memory.base + offset,
                          .active = lanes.width};
  const bool contiguous = lanes.width == 1 || is_contiguous(offset);
  if (contiguous) instruction.index = at_lane(instruction.index, 0);
  if (lanes.active.is_constant()) instruction.active = static_cast<int>(lanes.active.offset());
  if (guard != 1 || !(lanes.is_full() || (contiguous && lanes.active.is_constant()))) {
    instruction.operands = {splat(active_mask(lanes) & condition(guard), lanes.width).id};
  }
  const Opcode per_lane = opcode == Opcode::Load ? Opcode::Gather : Opcode::Scatter;
  instruction.opcode = contiguous ? opcode : per_lane;
  return instruction;
}

Reg KernelBuilder::load_and_pick(const Memory& memory, const Sym& offset, const Lanes& lanes) {
  constexpr int kLongestStride = 3;
  const int64_t stride = stride_of(offset, kLaneVariable).value_or(0).as_constant().value_or(0);
  const int width = lanes.width;
  if (target_.is_gpu() || !lanes.is_full() || width < 4 || stride < -1 || stride == 0 ||
      stride > kLongestStride) {
    return {};
  }
  const auto vector_at = [&](int64_t start) {
    return load(memory, at_lane(offset, 0) + start + lanes.number(), lanes);
  };
  std::vector<int> picks(width);
  std::iota(picks.rbegin(), picks.rend(), 0);
  if (stride < 0) return shuffle({vector_at(1 - width)}, picks);
  Reg result = vector_at(0);
  for (int part = 1; part < stride; ++part) {
    // The last ends where the last lane does.
    const int64_t start = std::min<int64_t>(int64_t{part} * width, (stride - 1) * (width - 1));
    for (int lane = 0; lane < width; ++lane) {
      const auto place = static_cast<int>(lane * stride);
      const bool is_new = place >= part * width && place < (part + 1) * width;
      picks[lane] = is_new                       ? width + place - static_cast<int>(start)
                    : part == 1 && place < width ? place
                                                 : lane;
    }
    result = shuffle({result, vector_at(start)}, picks);
  }
  return result;
}

Reg KernelBuilder::load_in_runs(const Memory& memory, const Sym& offset, const Lanes& lanes) {
  const auto one_by_one = [&] {
    std::vector<Reg> elements;
    elements.reserve(lanes.width);
    for (int lane = 0; lane < lanes.active.offset(); ++lane) {
      elements.push_back(load(memory, at_lane(offset, lane)));
    }
    return add(Opcode::Assemble, memory.dtype, lanes.width, elements);
  };
  const StraightRun run = straight_run(offset, lanes);
  if (target_.is_gpu() || run.holds == 0 || !is_contiguous(run.offset)) return one_by_one();
  const Local value = local(constant(memory.dtype, 0), lanes.width);
  branch(
      run.holds, [&] { value.set(load(memory, run.offset, lanes)); },
      [&] { value.set(one_by_one()); });
  return value.get();
}

Reg KernelBuilder::load(const Memory& memory, const Sym& offset, const Lanes& lanes,
                        const Sym& guard) {
  if (width_of(guard) == 1) {
    const bool uniform = width_of(offset) == 1;
    if (guard != 1) {
      const Local value = local(constant(memory.dtype, 0), uniform ? 1 : lanes.width);
      branch(guard, [&] { value.set(load(memory, offset, lanes)); });
      return value.get();
    }
    if (uniform) return add(access(Opcode::Load, memory, offset, {}, 1));
  }
  // Where each lane has a scalar address of its own, plain loads beat the gather instructions.
  if (guard == 1 && lanes.active.is_constant() && !is_contiguous(offset) &&
      width_of(at_lane(offset, 0)) == 1) {
    if (const Reg picked = load_and_pick(memory, offset, lanes)) return picked;
    return load_in_runs(memory, offset, lanes);
  }
  if (!target_.is_gpu() && lanes.width >= 4 && stride_of(offset, kLaneVariable) == Sym(2) &&
      width_of(at_lane(offset, 0)) == 1) {
    const Lanes both = Lanes::all(2 * lanes.width);
    const Reg mask = zip(splat(active_mask(lanes) & condition(guard), lanes.width),
                         splat(constant(DType::Bool, false), lanes.width));
    Instruction pairs = access(Opcode::Load, memory, at_lane(offset, 0) + both.number(), both, 1);
    pairs.operands = {mask.id};
    return unzip(add(std::move(pairs)), 0);
  }
  return add(access(Opcode::Load, memory, offset, lanes, guard));
}

void KernelBuilder::store(const Memory& memory, const Sym& offset, Reg value, const Lanes& lanes) {
  WOOTZ_ASSERT(value.dtype == memory.dtype);
  if (lanes.width > 1 && lanes.active.is_constant() && !is_contiguous(offset) &&
      width_of(at_lane(offset, 0)) == 1) {
    for (int lane = 0; lane < lanes.active.offset(); ++lane) {
      store(memory, at_lane(offset, lane), extract(value, lane));
    }
    return;
  }
  const Reg stored = splat(value, lanes.width);
  Instruction instruction = access(Opcode::Store, memory, offset, lanes, 1);
  instruction.operands.insert(instruction.operands.begin(), stored.id);
  add(std::move(instruction));
}

void KernelBuilder::store_pairs(const Memory& memory, const Sym& offset, Reg first, Reg second,
                                const Lanes& lanes) {
  if (target_.is_gpu() || lanes.width == 1 || stride_of(offset, kLaneVariable) != Sym(2) ||
      width_of(at_lane(offset, 0)) != 1) {
    store(memory, offset, first, lanes);
    return store(memory, offset + 1, second, lanes);
  }
  const Lanes both{2 * lanes.width, 2 * lanes.active};
  store(memory, at_lane(offset, 0) + both.number(),
        zip(splat(first, lanes.width), splat(second, lanes.width)), both);
}

void KernelBuilder::prefetch(const Memory& memory, const Sym& offset) {
  add(access(Opcode::Prefetch, memory, offset, {}, 1));
}

}  // namespace wootz
