#include "kernel/kernel_builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "target/product_instructions.h"

namespace wootz {
namespace {

int widest(const std::vector<Reg>& operands) {
  return std::ranges::max(operands, {}, &Reg::width).width;
}

}  // namespace

Reg Reg::like(Scalar value) const { return builder->constant(dtype, value); }

Reg Local::get() const { return slot.builder->add(Opcode::Get, slot.dtype, slot.width, {slot}); }

void Local::set(Reg value) const {
  WOOTZ_ASSERT(value.dtype == slot.dtype);
  slot.builder->add(Opcode::Set, slot.dtype, slot.width,
                    {slot, slot.builder->splat(value, slot.width)});
}

int KernelBuilder::lanes_for(DType dtype) const {
  return size_in_bytes(dtype) > 4 ? target_.lanes() / 2 : target_.lanes();
}

KernelCode KernelBuilder::finish() {
  if (threads_own_scratch_) {
    kernel_.thread_scratch_bytes = kernel_.scratch_bytes;
    kernel_.scratch_bytes = kernel_.scratch_bytes * kernel_.tasks * kernel_.group_size;
  }
  kernel_.collect_symbols();
  return std::move(kernel_);
}

Reg KernelBuilder::add(Instruction instruction) {
  const Reg result{this, static_cast<int>(kernel_.instructions.size()), instruction.dtype,
                   instruction.width};
  kernel_.instructions.push_back(std::move(instruction));
  return result;
}

Reg KernelBuilder::add(Opcode opcode, DType dtype, int width, const std::vector<Reg>& operands,
                       int slot) {
  Instruction instruction{.opcode = opcode, .dtype = dtype, .width = width, .slot = slot};
  for (const Reg& operand : operands) instruction.operands.push_back(operand.id);
  return add(std::move(instruction));
}

void KernelBuilder::for_each_task(const Sym& tasks, const Sym& cycles,
                                  const std::function<void(Sym)>& body) {
  if (target_.is_gpu()) {
    threads_own_scratch_ = true;
    constexpr int kFewThreads = 32;  // such tasks are long, and may be few
    return in_groups(tasks, std::min(kFewThreads, target_.gpu().max_group_size), body);
  }
  kernel_.tasks = tasks;
  kernel_.task_cycles = cycles;
  if (tasks.bounds().max <= 1) return body(0);
  const Sym first = Sym::variable(kFirstTaskVariable, tasks);
  loop(Sym::variable(kEndTaskVariable, tasks + 1) - first,
       [&](const Sym& i) { body(let(first + i, tasks)); });
}

void KernelBuilder::for_each_run(const Sym& rows, const Sym& columns, const Sym& cycles,
                                 const std::function<void(Sym, Sym, Sym)>& body) {
  if (columns == 1) return for_each_task(rows, cycles, [&](const Sym& row) { body(row, 0, 1); });
  if (target_.is_gpu()) {
    return for_each_task(rows * columns, cycles, [&](const Sym& task) {
      const Index position = let_position(task, {rows, columns});
      body(position[0], position[1], 1);
    });
  }
  const Sym tasks = kernel_.tasks = rows * columns;
  kernel_.task_cycles = cycles;
  const Sym begin = Sym::variable(kFirstTaskVariable, tasks);
  const Sym end = Sym::variable(kEndTaskVariable, tasks + 1);
  const Sym first_row = let(floor_div(begin, columns), rows);
  loop(rows == 1 ? rows : floor_div(end - 1, columns) + 1 - first_row, [&](const Sym& i) {
    const Sym row = let(first_row + i, rows);
    const Sym first = let(max(begin - row * columns, 0), columns);
    body(row, first, let(min(end - row * columns, columns) - first, columns + 1));
  });
}

void KernelBuilder::in_even_runs(const Sym& count, int64_t longest,
                                 const std::function<void(Sym, Sym)>& body) {
  if (count.bounds().max <= longest) return body(0, count);
  const Sym runs = let(ceil_div(count, longest), INT64_MAX);
  const Sym length = let(ceil_div(count, runs), longest + 1);
  loop(runs, [&](const Sym& run) {
    body(run * length, let(min(length, count - run * length), longest + 1));
  });
}

void KernelBuilder::loop(const Sym& count, const std::function<void(Sym)>& body) {
  if (count.bounds().max <= 1) return branch(less(0, count), [&] { body(0); });
  const int variable = next_variable_++;
  add({.opcode = Opcode::Loop, .slot = variable, .index = count});
  body(Sym::variable(variable, count));
  add({.opcode = Opcode::End});
}

void KernelBuilder::loop_while(const Sym& most, const std::function<Reg()>& test,
                               const Body& body) {
  add({.opcode = Opcode::Loop, .slot = next_variable_++, .index = most});
  add(Opcode::Break, DType::Bool, 1, {!test()});
  body();
  add({.opcode = Opcode::End});
}

void KernelBuilder::vector_loop(const Sym& count, int width,
                                const std::function<void(Sym, Lanes)>& body) {
  const Lanes full = Lanes::all(width);
  const Sym whole = floor_div(count, width);
  loop(whole, [&](const Sym& i) { body(i * width + full.number(), full); });
  const Sym rest = mod(count, width);
  branch(less(0, rest), [&] { body(whole * width + full.number(), {width, rest}); });
}

void KernelBuilder::branch(const Sym& condition, const Body& then_body, const Body& else_body) {
  if (!condition.is_constant()) return branch(this->condition(condition), then_body, else_body);
  const Body& taken = condition == 0 ? else_body : then_body;
  if (taken) taken();
}

void KernelBuilder::branch(Reg condition, const Body& then_body, const Body& else_body) {
  WOOTZ_ASSERT(condition.dtype == DType::Bool && condition.width == 1);
  add(Opcode::If, DType::Bool, 1, {condition});
  then_body();
  if (else_body) {
    add({.opcode = Opcode::Else});
    else_body();
  }
  add({.opcode = Opcode::End});
}

Local KernelBuilder::local(Reg initial, int width) {
  const Local variable{add(Opcode::Local, initial.dtype, width, {})};
  variable.set(initial);
  return variable;
}

void KernelBuilder::interleave(int count, const std::function<void(int)>& body) {
  std::vector<Instruction>& code = kernel_.instructions;
  const int first = static_cast<int>(code.size());
  std::vector<std::pair<int, int>> turns;  // each instruction's place in its body, and its id
  for (int i = 0; i < count; ++i) {
    const int start = static_cast<int>(code.size());
    body(i);
    for (int id = start; id < std::ssize(code); ++id) turns.emplace_back(id - start, id);
  }
  if (std::any_of(code.begin() + first, code.end(),
                  [](const Instruction& x) { return x.opcode == Opcode::End; }))
    return;

  std::ranges::sort(turns);
  std::vector<int> new_ids(turns.size());
  std::vector<Instruction> mixed;
  for (const auto& [place, id] : turns) {
    new_ids[id - first] = first + static_cast<int>(mixed.size());
    for (int& operand : mixed.emplace_back(std::move(code[id])).operands) {
      if (operand >= first) operand = new_ids[operand - first];
    }
  }
  std::ranges::move(mixed, code.begin() + first);
}

void KernelBuilder::interleaved_loop(const Sym& count, int parts,
                                     const std::function<void(Sym, int)>& body) {
  const auto run = [&](const Sym& first, int steps) {
    for (int done = 0; done < steps * parts; done += kInterleaved) {
      interleave(std::min(kInterleaved, steps * parts - done),
                 [&](int i) { body(first + (done + i) / parts, (done + i) % parts); });
    }
  };
  const int steps = std::max(kInterleaved / parts, 1);
  const Sym rounds = floor_div(count, steps);
  loop(rounds, [&](const Sym& round) { run(round * steps, steps); });
  loop(mod(count, steps), [&](const Sym& i) { run(rounds * steps + i, 1); });
}

Reg KernelBuilder::constant(DType dtype, Scalar value) {
  WOOTZ_ASSERT(!(is_half(dtype) || is_float8(dtype)) || value.as_double() == 0);
  return add({.opcode = Opcode::Constant, .dtype = dtype, .constant = value});
}

int KernelBuilder::width_of(const Sym& value) const {
  int width = 1;
  value.for_each_leaf([&](const AtomPtr& leaf) {
    if (leaf->kind != Atom::Kind::Variable) return;
    if (leaf->id == kLaneVariable) width = static_cast<int>(leaf->lhs.offset());
    if (const auto found = vector_variables_.find(leaf->id); found != vector_variables_.end()) {
      width = found->second;
    }
  });
  return width;
}

Reg KernelBuilder::index(const Sym& value) {
  return add(
      {.opcode = Opcode::Index, .dtype = DType::Int64, .width = width_of(value), .index = value});
}

Reg KernelBuilder::condition(const Sym& value) {
  return add(
      {.opcode = Opcode::Index, .dtype = DType::Bool, .width = width_of(value), .index = value});
}

Sym KernelBuilder::bind(Reg value, const Sym& extent) {
  WOOTZ_ASSERT(value.dtype == DType::Int64);
  const int variable = next_variable_++;
  add(Opcode::Bind, DType::Int64, value.width, {value}, variable);
  if (value.width > 1) vector_variables_[variable] = value.width;
  return Sym::variable(variable, extent);
}

Sym KernelBuilder::bind_clamped(Reg value, const Sym& extent) {
  return bind(at_least(at_most(convert(value, DType::Int64), index(extent - 1)), index(0)), extent);
}

Sym KernelBuilder::let(const Sym& value, const Sym& extent) {
  if (extent.bounds().max <= 1) return 0;
  return value.is_constant() ? value : bind(index(value), extent);
}

Index KernelBuilder::let_position(const Sym& number, const Shape& shape) {
  Index position = delinearize(number, shape);
  for (size_t d = 0; d < shape.size(); ++d) position[d] = let(position[d], shape[d]);
  return position;
}

Reg KernelBuilder::active_mask(const Lanes& lanes) {
  if (lanes.is_full()) return constant(DType::Bool, true);
  return convert(index(lanes.number()), DType::Int32) < convert(index(lanes.active), DType::Int32);
}

Reg KernelBuilder::apply(ScalarOp op, std::vector<Reg> operands) {
  const DType dtype = operands.back().dtype;
  WOOTZ_ASSERT(static_cast<int>(operands.size()) == arity(op) && accepts(op, dtype));
  WOOTZ_ASSERT(operands[op == ScalarOp::Select ? 1 : 0].dtype == dtype);
  const int width = widest(operands);
  for (Reg& operand : operands) operand = splat(operand, width);
  const Reg result = add(Opcode::Apply, is_comparison(op) ? DType::Bool : dtype, width, operands);
  kernel_.instructions.back().op = op;
  return result;
}

Reg KernelBuilder::fma(Reg a, Reg b, Reg c) {
  if (!is_floating(a.dtype)) return a * b + c;
  const int width = widest({a, b, c});
  return add(Opcode::Fma, a.dtype, width, {splat(a, width), splat(b, width), splat(c, width)});
}

Reg KernelBuilder::dot(const ProductForm& form, const std::vector<Reg>& operands) {
  const std::optional<int> instruction = native_instruction(target_, form);
  WOOTZ_ASSERT(instruction && form.is_dot_product());
  const int width = operands[0].width;
  if (width <= target_.cpu().level().lanes) {
    return add(Opcode::Dot, operands[0].dtype, width, operands, *instruction);
  }
  const auto half = [&](int first) {
    std::vector<Reg> halves = operands;
    for (Reg& operand : halves) operand = extract(operand, first, width / 2);
    return dot(form, halves);
  };
  std::vector<int> lanes(width);
  std::iota(lanes.begin(), lanes.end(), 0);
  return shuffle({half(0), half(width / 2)}, lanes);
}

Reg KernelBuilder::convert(Reg x, DType dtype) {
  return x.dtype == dtype ? x : add(Opcode::Convert, dtype, x.width, {x});
}

Reg KernelBuilder::bitcast(Reg x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (x.dtype == DType::Bool) return bitcast(convert(x, DType::UInt8), dtype);
  if (dtype == DType::Bool) return convert(bitcast(x, DType::UInt8), dtype);
  const int width = x.width * size_in_bits(x.dtype) / size_in_bits(dtype);
  return add(Opcode::Bitcast, dtype, width, {x});
}

Reg KernelBuilder::splat(Reg x, int width) {
  if (x.width == width) return x;
  WOOTZ_ASSERT(x.width == 1);
  return add(Opcode::Splat, x.dtype, width, {x});
}

Reg KernelBuilder::extract(Reg x, int first_lane, int width) {
  if (x.width == 1) return x;
  std::vector<int> lanes(width);
  std::iota(lanes.begin(), lanes.end(), first_lane);
  return shuffle({x}, lanes);
}

Reg KernelBuilder::shuffle(const std::vector<Reg>& sources, std::vector<int> lanes) {
  const Reg result =
      add(Opcode::Shuffle, sources[0].dtype, static_cast<int>(lanes.size()), sources);
  kernel_.instructions.back().lanes = std::move(lanes);
  return result;
}

Reg KernelBuilder::zip(Reg first, Reg second) {
  if (first.width == 1) return assemble({first, second}, 2);
  std::vector<int> lanes;
  for (int lane = 0; lane < first.width; ++lane)
    lanes.insert(lanes.end(), {lane, first.width + lane});
  return shuffle({first, second}, lanes);
}

Reg KernelBuilder::unzip(Reg pairs, int part) {
  std::vector<int> lanes;
  for (int lane = part; lane < pairs.width; lane += 2) lanes.push_back(lane);
  return shuffle({pairs}, lanes);
}

std::vector<Reg> KernelBuilder::transpose(std::vector<Reg> rows) {
  const int side = static_cast<int>(rows.size());
  for (Reg& row : rows) row = splat(row, side);
  // Swaps the off-diagonal quarters of the square, then those of each quarter, and so on.
  for (int block = side / 2; block > 0; block /= 2) {
    std::vector<int> upper(side);
    std::vector<int> lower(side);
    for (int lane = 0; lane < side; ++lane) {
      const bool right = (lane & block) != 0;
      upper[lane] = right ? side + lane - block : lane;
      lower[lane] = right ? side + lane : lane + block;
    }
    for (int i = 0; i < side; ++i) {
      if ((i & block) != 0) continue;
      const std::vector<Reg> pair{rows[i], rows[i + block]};
      rows[i] = shuffle(pair, upper);
      rows[i + block] = shuffle(pair, lower);
    }
  }
  return rows;
}

Reg KernelBuilder::any_lane(Reg mask) {
  return mask.width == 1 ? mask : add(Opcode::AnyLane, DType::Bool, 1, {mask});
}

Reg KernelBuilder::call_math(MathFunction function, Reg a, Reg b) {
  const int width = widest({a, b});
  const DType dtype = target_.is_gpu() ? a.dtype : DType::Float64;
  const Reg x = convert(a, dtype);
  const Reg y = convert(b, dtype);
  std::vector<Reg> results;
  results.reserve(width);
  for (int lane = 0; lane < width; ++lane) {
    results.push_back(add(Opcode::CallMath, dtype, 1, {extract(x, lane), extract(y, lane)},
                          static_cast<int>(function)));
  }
  return convert(assemble(results, width), a.dtype);
}

Reg KernelBuilder::assemble(const std::vector<Reg>& scalars, int width) {
  return width == 1 ? scalars[0] : add(Opcode::Assemble, scalars[0].dtype, width, scalars);
}

void KernelBuilder::report(int fault, Reg bad, Reg value, const Sym& limit) {
  branch(any_lane(bad), [&] {
    Reg culprit = extract(value, 0);
    for (int lane = value.width - 1; lane >= 0; --lane) {
      culprit = select(extract(bad, lane), extract(value, lane), culprit);
    }
    add(Opcode::Fault, DType::Bool, 1, {convert(culprit, DType::Int64), index(limit)}, fault);
  });
}

Reg operator+(Reg a, Reg b) { return a.builder->apply(ScalarOp::Add, {a, b}); }
Reg operator-(Reg a, Reg b) { return a.builder->apply(ScalarOp::Sub, {a, b}); }
Reg operator*(Reg a, Reg b) { return a.builder->apply(ScalarOp::Mul, {a, b}); }
Reg operator/(Reg a, Reg b) { return a.builder->apply(ScalarOp::Div, {a, b}); }
Reg operator&(Reg a, Reg b) { return a.builder->apply(ScalarOp::And, {a, b}); }
Reg operator|(Reg a, Reg b) { return a.builder->apply(ScalarOp::Or, {a, b}); }
Reg operator^(Reg a, Reg b) { return a.builder->apply(ScalarOp::Xor, {a, b}); }
Reg operator<(Reg a, Reg b) { return a.builder->apply(ScalarOp::Less, {a, b}); }
Reg operator<=(Reg a, Reg b) { return a.builder->apply(ScalarOp::LessEqual, {a, b}); }
Reg operator!(Reg a) { return a.builder->apply(ScalarOp::Not, {a}); }
Reg operator<<(Reg a, int count) {
  return a.builder->apply(ScalarOp::ShiftLeft, {a, a.like(count)});
}
Reg operator>>(Reg a, int count) {
  return a.builder->apply(ScalarOp::ShiftRight, {a, a.like(count)});
}
Reg equal(Reg a, Reg b) { return a.builder->apply(ScalarOp::Equal, {a, b}); }
Reg select(Reg condition, Reg a, Reg b) {
  return a.builder->apply(ScalarOp::Select, {condition, a, b});
}
Reg fma(Reg a, Reg b, Reg c) { return a.builder->fma(a, b, c); }

}  // namespace wootz
