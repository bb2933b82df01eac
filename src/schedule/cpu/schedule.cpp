#include "schedule/cpu/schedule.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "kernel/cache_line.h"
#include "kernel/reduction.h"
#include "schedule/expr_emitter.h"
#include "schedule/loop_order.h"
#include "schedule/transposing_schedule.h"

namespace wootz {
namespace {

/// Elements in a task, where rows are too small to be tasks of their own.
constexpr int64_t kTaskElements = 2048;
/// A value that several passes need is kept in scratch if it costs this much, and rows are short.
constexpr int kCostWorthKeeping = 3;
constexpr int64_t kLongestKeptRow = 1 << 16;
/// Stages pay where a row fills their vectors many times, and still fits the first cache.
constexpr int64_t kShortestStagedRow = 128;
constexpr int64_t kLongestStagedRow = 4096;
/// A pass that costs this much for each element leaves memory idle, and fetches the next row.
constexpr int kCostThatHidesMemory = 16;

class Schedule {
 public:
  Schedule(const Nest& nest, LoopOrder order, const CpuTarget& target)
      : nest_(nest), order_(std::move(order)), dependencies_(dependencies(nest)), b_(target) {}

  KernelCode run() {
    ExprEmitter emitter = emitter_in_order(b_, nest_, order_);
    if (order_.vectors_across_rows) {
      run_across_rows(emitter);
    } else {
      stage_long_functions();
      plan_kept_values(1);
      const Shape rows = extents_of(order_.rows);
      b_.for_each_task(count_tasks(element_count(rows)), cycles_for(1), [&](const Sym& task) {
        enter(emitter, order_.rows, delinearize(task, rows));
        run_passes(emitter);
      });
    }
    return b_.finish();
  }

 private:
  /// A value that one pass leaves in scratch for later ones.
  struct Kept {
    size_t producer = 0;
    Memory memory;
  };

  /// Nothing may run, not even what is hoisted, if the result is empty.
  Sym count_tasks(const Sym& tasks) const {
    return tasks * less(0, element_count(extents_of(order_.passes.back().axes)));
  }

  /// For a task of `rows` rows.
  Sym cycles_for(const Sym& rows) const {
    Sym instructions = 0;
    for (const Pass& pass : order_.passes) {
      const int cost = cost_of(reachable(nest_, pass.roots)) + 2;
      instructions = instructions + element_count(extents_of(pass.axes)) * cost;
    }
    return 4 + floor_div(rows * instructions, b_.target().lanes());
  }

  int cost_of(const std::vector<ExprId>& exprs) const {
    int cost = 0;
    for (const ExprId id : exprs) cost += own_cost(nest_.exprs[id]);
    return cost;
  }

  /// Vectors may be wider than the target's: LLVM splits them, which hides latency as unrolling
  /// would.
  int vector_width(const std::vector<ExprId>& exprs, int cost, const Axis& axis,
                   bool wants_four) const {
    int lanes = b_.target().lanes();
    bool regular = true;
    for (const ExprId id : exprs) {
      const Expr& expr = nest_.exprs[id];
      if (!dependencies_[id].test(axis.variable)) continue;
      lanes = std::min(lanes, b_.lanes_for(expr.dtype));
      const auto* load = expr.as<expr::Load>();
      regular &= expr.as<expr::Lookup>() == nullptr &&
                 (load == nullptr || stride_of(load->offset, axis.variable) == Sym(1));
    }
    const int most_for_four = divide_exactly(axis.extent, 4 * lanes) ? 40 : 8;
    if (regular && cost <= 100) lanes *= wants_four && cost <= most_for_four ? 4 : 2;
    const auto longest =
        static_cast<uint64_t>(std::clamp<int64_t>(axis.extent.bounds().max, 1, lanes));
    return static_cast<int>(std::bit_ceil(longest));
  }

  static void enter(ExprEmitter& emitter, const Axes& axes, const Index& position) {
    for (size_t d = 0; d < position.size(); ++d)
      emitter.set_coordinate(axes[d].variable, position[d]);
  }

  /// Computes now what does not change along the `inner` axes.
  void hoist(ExprEmitter& emitter, const std::vector<ExprId>& exprs,
             const VariableSet& inner) const {
    for (const ExprId id : exprs) {
      if ((dependencies_[id] & inner).none()) emitter.emit(id);
    }
  }

  void run_across_rows(ExprEmitter& emitter) {
    const Axis& axis = order_.rows.back();
    std::vector<ExprId> exprs;
    for (const Pass& pass : order_.passes) {
      std::ranges::copy(reachable(nest_, pass.roots), std::back_inserter(exprs));
    }
    const int width = vector_width(exprs, cost_of(exprs), axis, nest_.rows.has_value());
    plan_kept_values(width);

    int64_t row_length = 1;
    for (const Pass& pass : order_.passes) {
      row_length = std::max(row_length, element_count(extents_of(pass.axes)).hint());
    }
    const int64_t vectors = std::max<int64_t>(kTaskElements / width / row_length, 1);
    Shape tasks = extents_of(order_.rows);
    tasks.back() = axis.extent.bounds().max <= vectors * width
                       ? less(0, axis.extent)
                       : ceil_div(axis.extent, vectors * width);
    const Sym cycles = cycles_for(min(axis.extent, vectors * width));
    b_.for_each_task(count_tasks(element_count(tasks)), cycles, [&](const Sym& task) {
      Index position = delinearize(task, tasks);
      const Sym first = b_.let(position.back(), tasks.back()) * vectors;
      position.pop_back();
      enter(emitter, order_.rows, position);
      if (!nest_.rows) hoist(emitter, exprs, VariableSet().set(axis.variable));
      const auto run_vector = [&](const Sym& vector, const Lanes& lanes) {
        ExprEmitter inner = emitter;
        inner.set_lanes(lanes);
        inner.set_coordinate(axis.variable, vector * width + lanes.number());
        run_passes(inner);
      };
      const Sym whole = floor_div(axis.extent, width);
      const Sym rest = mod(axis.extent, width);
      b_.loop(min(whole - first, vectors),
              [&](const Sym& i) { run_vector(first + i, Lanes::all(width)); });
      b_.branch(less(0, rest) * less(whole, first + vectors),
                [&] { run_vector(whole, {width, rest}); });
    });
  }

  /// Leaves each pass one transcendental function, and gives the others passes of their own. One
  /// function leaves registers for four vectors at a time, which hide its latency.
  void stage_long_functions() {
    std::vector<Pass> passes;
    std::vector<bool> is_computed(nest_.exprs.size());
    for (Pass& pass : order_.passes) {
      const int64_t length = element_count(extents_of(pass.axes)).hint();
      const bool has_stages = length >= kShortestStagedRow && length <= kLongestStagedRow;
      int functions = 0;
      for (const ExprId id : reachable(nest_, pass.roots)) {
        const auto* apply = nest_.exprs[id].as<expr::Apply>();
        if (is_computed[id] || apply == nullptr || !is_transcendental(apply->op)) continue;
        is_computed[id] = true;
        if (has_stages && varies_in(pass, id) && ++functions > 1) {
          passes.push_back({.roots = {id}, .axes = pass.axes, .side_stores = {}, .is_stage = true});
        }
      }
      passes.push_back(std::move(pass));
    }
    order_.passes = std::move(passes);
  }

  void plan_kept_values(int width) {
    std::map<ExprId, size_t> first_pass;
    for (size_t p = 0; p < order_.passes.size(); ++p) {
      const Pass& pass = order_.passes[p];
      const Sym length = element_count(extents_of(pass.axes)) * width;
      const auto keep = [&](ExprId id) {
        if (kept_.contains(id)) return true;
        const auto earlier = first_pass.find(id);
        if (earlier == first_pass.end() || !varies_in(pass, id) ||
            length.hint() > kLongestKeptRow || defines_coordinate(id) ||
            cost_of(reachable(nest_, {id}, [&](ExprId x) { return kept_.contains(x); })) <
                kCostWorthKeeping) {
          return false;
        }
        kept_[id] = {earlier->second, b_.scratch(nest_.exprs[id].dtype, length)};
        return true;
      };
      for (const ExprId id : reachable(nest_, pass.roots, keep)) first_pass.try_emplace(id, p);
    }
  }

  bool varies_in(const Pass& pass, ExprId id) const {
    return (dependencies_[id] & variables_of(pass.axes)).any();
  }

  bool defines_coordinate(ExprId id) const { return nest_.exprs[id].as<expr::Lookup>() != nullptr; }

  void run_passes(ExprEmitter& row) {
    for (size_t p = 0; p < order_.passes.size(); ++p) {
      const Pass& pass = order_.passes[p];
      const auto is_loaded = [&](ExprId id) {
        const auto kept = kept_.find(id);
        return kept != kept_.end() && kept->second.producer < p;
      };
      const std::vector<ExprId> exprs = reachable(nest_, pass.roots, is_loaded);
      int cost = 0;  // for each element
      for (const ExprId id : exprs) {
        if (varies_in(pass, id)) cost += is_loaded(id) ? 1 : own_cost(nest_.exprs[id]);
      }
      // What a reduction reads may not exist where it has no elements, so it must stay inside.
      const bool stores = pass.reduce < 0 && !pass.is_stage;
      if (stores) {
        hoist(row, exprs, variables_of(pass.axes));
        row.emit_side_stores(order_.row_stores);
      }
      const bool vectors =
          !order_.vectors_across_rows && !pass.axes.empty() && !pass.axes.back().ordered;
      const int width = vectors ? vector_width(exprs, cost, pass.axes.back(), !stores) : 0;
      if (width > 0 && p > 0 && !prefetching_pass_ && cost >= kCostThatHidesMemory) {
        prefetching_pass_ = p;
      }
      if (pass.reduce < 0) {
        sweep(row, pass.axes, width, [&](ExprEmitter& point) {
          if (prefetching_pass_ == p) prefetch_next_row(point, pass);
          exchange_kept_values(point, exprs, p);
          if (stores) point.emit_store(pass.side_stores);
        });
      } else {
        row.set_value(pass.reduce, reduce(row, p, exprs, width));
      }
    }
  }

  Reg reduce(const ExprEmitter& row, size_t p, const std::vector<ExprId>& exprs, int width) {
    const Pass& pass = order_.passes[p];
    const auto& reduce = std::get<expr::Reduce>(nest_.exprs[pass.reduce].operation);
    const ExprId operand = pass.roots[0];
    Shape steps = extents_of(pass.axes);
    if (width > 0) steps.back() = ceil_div(steps.back(), width);
    Reduction reduction(b_, reduce.op, nest_.exprs[operand].dtype,
                        width > 0 ? width : row.lanes().width, element_count(steps));
    sweep(row, pass.axes, width, [&](ExprEmitter& point) {
      if (prefetching_pass_ == p) prefetch_next_row(point, pass);
      exchange_kept_values(point, exprs, p);
      const Reg value = point.emit(operand);
      point.emit_side_stores(pass.side_stores);
      reduction.add(value, point.translate(reduce.position), width > 0 ? point.lanes() : Lanes());
    });
    return width > 0 ? reduction.total() : reduction.lanes();
  }

  /// What the next row will load and store at this point of the pass.
  void prefetch_next_row(ExprEmitter& point, const Pass& pass) {
    if (order_.rows.empty()) return;
    const VariableSet unknown = ~(variables_of(order_.rows) | variables_of(pass.axes));
    const auto prefetch = [&](const Memory& memory, const Sym& offset) {
      const std::optional<Sym> row_stride = stride_of(offset, order_.rows.back().variable);
      if ((variables_of(offset) & unknown).any() || !row_stride || *row_stride == 0 ||
          stride_of(offset, pass.axes.back().variable) != Sym(1)) {
        return;
      }
      const Sym start = point.translate(offset + *row_stride) - point.lanes().number();
      const int64_t line = in_cache_line(memory.dtype);
      for (int64_t i = 0; i < point.lanes().width; i += line) b_.prefetch(memory, start + i);
    };
    for (const Expr& expr : nest_.exprs) {
      if (const auto* load = expr.as<expr::Load>())
        prefetch({load->buffer, expr.dtype}, load->offset);
    }
    prefetch({kResultBuffer, nest_.exprs[nest_.store.value].dtype}, nest_.store.offset);
  }

  /// Loads what earlier passes kept, and keeps what later ones need.
  void exchange_kept_values(ExprEmitter& point, const std::vector<ExprId>& exprs, size_t p) {
    for (const ExprId id : exprs) {
      const auto found = kept_.find(id);
      if (found == kept_.end()) continue;
      const auto& [producer, memory] = found->second;
      Sym slot = 0;
      for (const Axis& axis : order_.passes[producer].axes) {
        slot = slot * axis.extent + point.translate(axis.coordinate());
      }
      if (order_.vectors_across_rows) slot = slot * point.lanes().width + point.lanes().number();
      if (producer < p) {
        point.set_value(id, b_.load(memory, slot, point.lanes()));
      } else {
        b_.store(memory, slot, point.emit(id), point.lanes());
      }
    }
  }

  /// Loops over `axes`, the last in vectors of `width` unless that is 0.
  void sweep(const ExprEmitter& outer, std::span<const Axis> axes, int width,
             const std::function<void(ExprEmitter&)>& body) {
    if (axes.empty()) {
      ExprEmitter point = outer;
      return body(point);
    }
    const auto step = [&](const Sym& coordinate, const Lanes& lanes) {
      ExprEmitter inner = outer;
      inner.set_coordinate(axes[0].variable, coordinate);
      inner.set_lanes(lanes);
      sweep(inner, axes.subspan(1), width, body);
    };
    if (axes.size() == 1 && width > 0) return b_.vector_loop(axes[0].extent, width, step);
    b_.loop(axes[0].extent, [&](const Sym& i) { step(i, outer.lanes()); });
  }

  const Nest& nest_;
  LoopOrder order_;
  std::vector<VariableSet> dependencies_;
  KernelBuilder b_;
  std::map<ExprId, Kept> kept_;
  std::optional<size_t> prefetching_pass_;
};

}  // namespace

KernelCode schedule_for_cpu(const Nest& nest, const CpuTarget& target) {
  LoopOrder order = order_loops(nest);
  if (auto kernel = schedule_transposing(nest, order, target)) return *std::move(kernel);
  return Schedule(nest, std::move(order), target).run();
}

}  // namespace wootz
