#include "schedule/element_loop.h"

#include <algorithm>
#include <bit>

#include "kernel/conversions.h"
#include "kernel/vector_math.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

using Loop = prim::ElementLoop;

constexpr int64_t kTaskElements = 1024;

/// Remembers what it has emitted. Copy it on entering a loop or a branch.
class BodyEmitter {
 public:
  BodyEmitter(KernelBuilder& builder, const Graph& body)
      : b_(&builder), body_(&body), values_(body.nodes.size()) {}

  void set_input(size_t number, Reg value) { values_[body_->inputs[number].value->id] = value; }
  Reg output(size_t number) { return emit(body_->outputs[number].value); }

  /// Emits all that the inputs so far determine.
  void hoist() {
    for (const auto& node : body_->nodes) {
      if (!node->is<prim::Input>() &&
          std::ranges::all_of(node->operands, [&](Value x) { return bool{values_[x->id]}; })) {
        emit(node.get());
      }
    }
  }

 private:
  Reg emit(Value x) {
    if (values_[x->id]) return values_[x->id];
    if (const auto* full = x->as<prim::Full>())
      return values_[x->id] = make_constant(*b_, x->dtype, full->value);
    std::vector<Reg> operands;
    operands.reserve(x->operands.size());
    for (Value operand : x->operands) operands.push_back(emit(operand));
    return values_[x->id] = x->is<prim::Cast>() ? cast(operands[0], x->dtype)
                            : x->is<prim::Bitcast>()
                                ? b_->bitcast(operands[0], x->dtype)
                                : compute(std::get<prim::Pointwise>(x->primitive).op, operands);
  }

  KernelBuilder* b_;
  const Graph* body_;
  std::vector<Reg> values_;
};

void run_vector(KernelBuilder& b, const Nest& nest, const Index& position, const Lanes& lanes) {
  const auto& loop = std::get<Loop>(nest.anchor->primitive);
  BodyEmitter before(b, *loop.body);
  size_t inputs = 0;
  before.set_input(inputs++,
                   b.index(linearize(position, contiguous_strides(extents_of(nest.axes)))));
  for (const AnchorOperand& x : nest.anchor->operands)
    before.set_input(inputs++, b.load(memory_of(x), x.offset_at(position), lanes));

  const Local result = b.local(before.output(Loop::Otherwise), lanes.width);
  const Local is_active = b.local(before.output(Loop::Starts) & b.active_mask(lanes), lanes.width);
  const auto is_any_active = [&] { return b.any_lane(is_active.get()); };
  b.branch(is_any_active(), [&] {
    before.hoist();
    std::vector<Local> carried;
    for (size_t i = Loop::FirstCarried; i < loop.body->outputs.size(); i += 2)
      carried.push_back(b.local(before.output(i), lanes.width));
    b.loop_while(loop.most_steps, is_any_active, [&] {
      BodyEmitter step = before;
      for (size_t i = 0; i < carried.size(); ++i) step.set_input(inputs + i, carried[i].get());
      result.set(select(is_active.get(), step.output(Loop::Outcome), result.get()));
      is_active.set(is_active.get() & step.output(Loop::GoesOn));
      for (size_t i = 0; i < carried.size(); ++i)
        carried[i].set(step.output(Loop::FirstCarried + 2 * i + 1));
    });
  });
  emit_epilogue(nest, position, lanes, result.get());
}

}  // namespace

KernelCode element_loop_kernel(const Nest& nest, const Target& target) {
  KernelBuilder b(target);
  Shape tasks = extents_of(nest.axes);
  if (target.is_gpu() || tasks.empty()) {
    b.for_each_task(element_count(tasks), 100,
                    [&](const Sym& task) { run_vector(b, nest, b.let_position(task, tasks), {}); });
    return b.finish();
  }
  const Sym length = tasks.back();
  const auto width = static_cast<int>(
      std::bit_ceil<uint64_t>(std::clamp<int64_t>(length.bounds().max, 1, target.lanes())));
  tasks.back() = ceil_div(length, kTaskElements);
  const auto cost = std::ssize(std::get<Loop>(nest.anchor->primitive).body->nodes);
  b.for_each_task(
      element_count(tasks), 20 + min(length, kTaskElements) * cost, [&](const Sym& task) {
        Index position = b.let_position(task, tasks);
        const Sym first = position.back() * kTaskElements;
        const Sym count = min(length - first, kTaskElements);
        // The body is long, and so even whole vectors take the code that has masks.
        b.loop(ceil_div(count, width), [&](const Sym& i) {
          const Lanes lanes{width, divide_exactly(length, width)
                                       ? Sym(width)
                                       : b.let(min(count - i * width, width), width + 1)};
          position.back() = first + i * width + lanes.number();
          run_vector(b, nest, position, lanes);
        });
      });
  return b.finish();
}

}  // namespace wootz
