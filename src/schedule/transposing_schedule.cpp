#include "schedule/transposing_schedule.h"

#include <algorithm>

#include "schedule/expr_emitter.h"

namespace wootz {
namespace {

/// The nest is repeated for each row of a square, and heavier ones do not wait for memory anyway.
constexpr int kMostCost = 24;
constexpr int kSide = 8;
/// A task spans whole cache lines along the axis that is read, and this much of the other.
constexpr int64_t kTaskRead = 64;
constexpr int64_t kTaskWritten = 64;

class Transposer {
 public:
  Transposer(const Nest& nest, const LoopOrder& order, Transposition transposition,
             const Target& target)
      : nest_(nest),
        order_(order),
        outer_(std::move(transposition.outer)),
        read_(std::move(transposition.read)),
        written_(order.rows.back()),
        turned_(std::move(transposition.loads)),
        b_(target) {}

  KernelCode run() {
    Shape tasks = extents_of(outer_);
    tasks.insert(tasks.end(),
                 {ceil_div(written_.extent, kTaskWritten), ceil_div(read_.extent, kTaskRead)});
    const Sym cycles =
        floor_div(min(read_.extent, kTaskRead) * min(written_.extent, kTaskWritten), 2);
    b_.for_each_task(element_count(tasks), cycles, [&](const Sym& task) {
      const Index position = b_.let_position(task, tasks);
      ExprEmitter emitter = emitter_in_order(b_, nest_, order_);
      for (size_t d = 0; d < outer_.size(); ++d)
        emitter.set_coordinate(outer_[d].variable, position[d]);
      run_task(emitter, position.back() * kTaskRead, position.end()[-2] * kTaskWritten);
    });
    return b_.finish();
  }

 private:
  void run_task(const ExprEmitter& emitter, const Sym& first_read, const Sym& first_written) {
    const auto span = [&](const Axis& axis, const Sym& first, int64_t most) {
      return divide_exactly(axis.extent, most) ? Sym(most) : min(most, axis.extent - first);
    };
    const Sym reads = span(read_, first_read, kTaskRead);
    const Sym writes = span(written_, first_written, kTaskWritten);
    const Sym whole_reads = floor_div(reads, kSide);
    const Sym whole_writes = floor_div(writes, kSide);
    b_.loop(whole_reads, [&](const Sym& i) {
      b_.loop(whole_writes, [&](const Sym& j) {
        run_square(emitter, first_read + i * kSide, first_written + j * kSide);
      });
    });
    if (divide_exactly(read_.extent, kSide) && divide_exactly(written_.extent, kSide)) return;
    b_.loop(reads, [&](const Sym& i) {
      const Sym done =
          b_.let(less(i, whole_reads * kSide) * whole_writes * kSide, kTaskWritten + 1);
      b_.loop(writes - done, [&](const Sym& j) {
        at(emitter, first_read + i, first_written + done + j, {}).emit_store();
      });
    });
  }

  ExprEmitter at(ExprEmitter emitter, const Sym& read, const Sym& written,
                 const Lanes& lanes) const {
    emitter.set_coordinate(read_.variable, read);
    emitter.set_coordinate(written_.variable, written);
    emitter.set_lanes(lanes);
    return emitter;
  }

  void run_square(const ExprEmitter& emitter, const Sym& read, const Sym& written) {
    const Lanes lanes = Lanes::all(kSide);
    std::vector<std::vector<Reg>> squares;
    for (const ExprId load : turned_) {
      std::vector<Reg> lines(kSide);
      for (int i = 0; i < kSide; ++i)
        lines[i] = at(emitter, read + lanes.number(), written + i, lanes).emit(load);
      squares.push_back(b_.transpose(lines));
    }
    for (int i = 0; i < kSide; ++i) {
      ExprEmitter line = at(emitter, read + i, written + lanes.number(), lanes);
      for (size_t k = 0; k < turned_.size(); ++k) line.set_value(turned_[k], squares[k][i]);
      line.emit_store();
    }
  }

  const Nest& nest_;
  const LoopOrder& order_;
  Axes outer_;
  Axis read_;
  Axis written_;
  std::vector<ExprId> turned_;
  KernelBuilder b_;
};

}  // namespace

std::optional<Transposition> find_transposition(const Nest& nest, const LoopOrder& order,
                                                int64_t shortest) {
  if (nest.rows || !order.vectors_across_rows) return std::nullopt;
  const Axis& written = order.rows.back();
  if (written.extent.hint() < shortest ||
      stride_of(nest.store.offset, written.variable) != Sym(1) ||
      std::ranges::any_of(nest.exprs,
                          [](const Expr& e) { return e.as<expr::Lookup>() != nullptr; })) {
    return std::nullopt;
  }
  Axes outer(order.rows.begin(), order.rows.end() - 1);
  for (auto read = outer.begin(); read != outer.end(); ++read) {
    Transposition found{.read = *read};
    for (size_t id = 0; id < nest.exprs.size() && read->extent.hint() >= shortest; ++id) {
      const auto* load = nest.exprs[id].as<expr::Load>();
      if (load != nullptr && load->offset.uses_variable(written.variable) &&
          stride_of(load->offset, written.variable) != Sym(1) &&
          stride_of(load->offset, read->variable) == Sym(1)) {
        found.loads.push_back(static_cast<ExprId>(id));
      }
    }
    if (found.loads.empty()) continue;
    outer.erase(read);
    found.outer = std::move(outer);
    return found;
  }
  return std::nullopt;
}

std::optional<KernelCode> schedule_transposing(const Nest& nest, const LoopOrder& order,
                                               const Target& target) {
  std::optional<Transposition> transposition = find_transposition(nest, order, kSide);
  if (!transposition || total_cost(nest) > kMostCost) return std::nullopt;
  return Transposer(nest, order, *std::move(transposition), target).run();
}

}  // namespace wootz
