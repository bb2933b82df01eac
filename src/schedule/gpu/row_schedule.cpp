// Reductions on a GPU. A group has several rows, and several threads for each.
#include <algorithm>
#include <array>
#include <map>

#include "kernel/reduction.h"
#include "schedule/gpu/schedule.h"
#include "schedule/gpu/schedules.h"

namespace wootz {
namespace {

constexpr int kLargestGroup = 256;
/// So many neighbouring threads read whole cache lines.
constexpr int kCoalesced = 32;
/// A thread with no more steps along its row keeps its values in registers for the later passes.
constexpr int64_t kMostKeptSteps = 4;
/// How many threads' results each thread folds after a barrier.
constexpr int kFoldedAtOnce = 16;
/// A long sum is made of sums of this many terms, which keeps its error small without float64.
constexpr int64_t kTermsInRun = 256;

bool may_fault(const Expr& expr) {
  const auto* apply = expr.as<expr::Apply>();
  return expr.as<expr::Lookup>() != nullptr || (apply != nullptr && apply->fault >= 0);
}

class RowSchedule {
 public:
  RowSchedule(const Nest& nest, const LoopOrder& order, const GpuTarget& target)
      : nest_(nest), order_(order), b_(target), rows_(element_count(extents_of(order.rows))) {
    choose_shape(target);
  }

  KernelCode run() {
    // Nothing may run if the result is empty.
    const Sym groups = ceil_div(rows_, group_rows_) * less(0, length_of(order_.passes.back()));
    b_.for_each_group(groups, group_rows_ * row_threads_, [&](const Sym& group, const Sym& thread) {
      thread_ = thread;
      part_ = mod(floor_div(thread, part_stride()), row_threads_);
      const Sym row =
          group * group_rows_ +
          (order_.vectors_across_rows ? mod(thread, group_rows_) : floor_div(thread, row_threads_));
      // A thread past the last row must reach the barriers too. It reads that row and writes
      // nothing.
      has_row_ = divide_exactly(rows_, group_rows_) ? 1 : less(row, rows_);
      ExprEmitter emitter = emitter_in_order(b_, nest_, order_);
      move_to_point(b_, emitter, order_.rows, b_.let(min(row, rows_ - 1), rows_));
      run_passes(emitter);
    });
    return b_.finish();
  }

 private:
  using Body = std::function<void(ExprEmitter&)>;

  static Sym length_of(const Pass& pass) { return element_count(extents_of(pass.axes)); }
  Sym vectors_of(const Pass& pass) const {
    return pass.axes.empty() ? 1 : floor_div(length_of(pass), width_);
  }
  Sym steps_of(const Pass& pass) const { return ceil_div(vectors_of(pass), row_threads_); }
  /// How far apart the threads of one row are numbered.
  int part_stride() const { return order_.vectors_across_rows ? group_rows_ : 1; }

  void choose_shape(const GpuTarget& gpu) {
    const int most = power_of_two_from(kLargestGroup, gpu.max_group_size);
    int64_t length = 1;
    for (const Pass& pass : order_.passes) length = std::max(length, length_of(pass).hint());
    if (order_.vectors_across_rows) {
      const bool fills_device = rows_.hint() >= int64_t{gpu.compute_units} * 2 * kLargestGroup;
      const int across = power_of_two_from(rows_.hint(), std::min(kCoalesced, most));
      row_threads_ = fills_device ? 1 : power_of_two_from(length / kFoldedAtOnce, most / across);
    } else {
      width_ = length >= int64_t{4} * kCoalesced ? 4 : 1;
      for (const Pass& pass : order_.passes) {
        if (pass.axes.empty()) continue;
        width_ = std::min(width_, gpu_vector_width(nest_, pass.roots, pass.axes.back()));
      }
      const int64_t vectors = length / width_;
      row_threads_ = power_of_two_from(std::max(std::min<int64_t>(vectors, kCoalesced),
                                                ceil_div(vectors, kMostKeptSteps).offset()),
                                       most);
    }
    // Threads exchange registers only within whole warps.
    group_rows_ = power_of_two_from(
        std::max<int64_t>(rows_.bounds().max, gpu.warp_size() / row_threads_), most / row_threads_);
  }

  void run_passes(ExprEmitter& row) {
    for (const Pass& pass : order_.passes) {
      if (pass.reduce < 0) {
        b_.branch(has_row_ * equal(part_, 0),
                  [&] { ExprEmitter(row).emit_side_stores(order_.row_stores); });
        return sweep(row, pass, [&](ExprEmitter& point) { point.emit_store(pass.side_stores); });
      }
      const Reg total = reduce(row, pass);
      row.set_value(pass.reduce, total);
      for (auto& [variables, points] : kept_) {
        for (ExprEmitter& point : points) point.set_value(pass.reduce, total);
      }
    }
  }

  Reg reduce(const ExprEmitter& row, const Pass& pass) {
    const auto& reduce = std::get<expr::Reduce>(nest_.exprs[pass.reduce].operation);
    const ExprId operand = pass.roots[0];
    const DType dtype = nest_.exprs[operand].dtype;
    const auto start = [&] { return Reduction(b_, reduce.op, dtype, width_, kTermsInRun); };
    const auto add_to = [&](Reduction& reduction) {
      return [&](ExprEmitter& point) {
        const Reg value = point.emit(operand);
        point.emit_side_stores(pass.side_stores);
        reduction.add(value, point.translate(reduce.position), {});
      };
    };
    Reduction reduction = pass.axes.empty() ? Reduction(b_, reduce.op, dtype, 1, 1) : start();
    if (reduce.op == ReduceOp::Sum && dtype == DType::Float32 &&
        steps_of(pass).bounds().max > kTermsInRun) {
      b_.in_even_runs(steps_of(pass), kTermsInRun, [&](const Sym& first, const Sym& count) {
        Reduction run = start();
        b_.loop(count, [&](const Sym& i) { visit(row, pass, first + i, add_to(run)); });
        reduction.add(run.lanes(), 0, {});
      });
    } else {
      sweep(row, pass, add_to(reduction));
    }
    return reduction.result_of(fold_threads(reduction, reduction.fold_lanes()));
  }

  /// Gives each thread the result of all that share its row.
  Reduction::Partial fold_threads(const Reduction& reduction, Reduction::Partial own) {
    const int end = part_stride() * row_threads_;
    int stride = part_stride();
    for (; stride < std::min(end, b_.target().gpu().warp_size()); stride *= 2) {
      own = reduction.fold(own, {b_.exchange(own.value, stride),
                                 own.position ? b_.exchange(own.position, stride) : Reg()});
    }
    for (; stride < end; stride *= kFoldedAtOnce) {
      const int count = std::min(kFoldedAtOnce, end / stride);
      const Memory values = next_board(own.value.dtype);
      const Memory positions = own.position ? next_board(DType::Int64) : Memory();
      b_.store(values, thread_, own.value);
      if (own.position) b_.store(positions, thread_, own.position);
      b_.barrier();
      const Sym first = thread_ - mod(floor_div(thread_, stride), count) * stride;
      for (int i = 0; i < count; ++i) {
        const Sym slot = first + int64_t{i} * stride;
        const Reduction::Partial other{b_.load(values, slot),
                                       own.position ? b_.load(positions, slot) : Reg()};
        own = i == 0 ? other : reduction.fold(own, other);
      }
    }
    return own;
  }

  /// Group memory for one value of each thread. The boards are taken in turn, at most two between
  /// barriers, so none is written while a slower thread still reads it.
  Memory next_board(DType dtype) {
    std::optional<Memory>& board = boards_.at(boards_taken_++ % boards_.size());
    if (!board) board = b_.group_memory(DType::Int64, int64_t{group_rows_} * row_threads_);
    return {board->buffer, dtype,
            board->base * (size_in_bytes(DType::Int64) / size_in_bytes(dtype))};
  }

  Sym vector_at(const Sym& step) const { return step * row_threads_ + part_; }
  Sym has_vector(const Pass& pass, const Sym& step) const {
    if (divide_exactly(vectors_of(pass), row_threads_)) return has_row_;
    return has_row_ * less(vector_at(step), vectors_of(pass));
  }

  void visit(ExprEmitter point, const Pass& pass, const Sym& step, const Body& body) {
    b_.branch(has_vector(pass, step), [&] {
      move_to_point(b_, point, pass.axes, b_.let(vector_at(step), vectors_of(pass)), width_);
      body(point);
    });
  }

  /// Runs `body` at each of this thread's points of the pass.
  void sweep(const ExprEmitter& row, const Pass& pass, const Body& body) {
    const std::optional<int64_t> steps = steps_of(pass).as_constant();
    // What is kept is computed by idle threads too, which must have no fault to report.
    if (!steps || *steps > kMostKeptSteps || order_.passes.size() == 1 ||
        std::ranges::any_of(nest_.exprs, may_fault)) {
      return b_.loop(steps_of(pass), [&](const Sym& step) { visit(row, pass, step, body); });
    }
    std::vector<int> variables;
    for (const Axis& axis : pass.axes) variables.push_back(axis.variable);
    std::vector<ExprEmitter>& points = kept_[variables];
    for (int64_t step = 0; step < *steps; ++step) {
      if (step == std::ssize(points)) {
        const Sym vector = b_.let(min(vector_at(step), vectors_of(pass) - 1), vectors_of(pass));
        move_to_point(b_, points.emplace_back(row), pass.axes, vector, width_);
      }
      if (pass.reduce >= 0) points[step].emit(pass.roots[0]);
      b_.branch(has_vector(pass, step), [&] {
        ExprEmitter point = points[step];
        body(point);
      });
    }
  }

  const Nest& nest_;
  const LoopOrder& order_;
  KernelBuilder b_;
  Sym rows_;
  int group_rows_ = 1;
  int row_threads_ = 1;
  int width_ = 1;

  Sym thread_;
  Sym part_;  // which of its row's threads this is
  Sym has_row_;
  /// For the axes of a pass, what is known at each of the thread's points.
  std::map<std::vector<int>, std::vector<ExprEmitter>> kept_;
  std::array<std::optional<Memory>, 4> boards_;
  size_t boards_taken_ = 0;
};

}  // namespace

KernelCode schedule_rows_for_gpu(const Nest& nest, const LoopOrder& order,
                                 const GpuTarget& target) {
  return RowSchedule(nest, order, target).run();
}

}  // namespace wootz
