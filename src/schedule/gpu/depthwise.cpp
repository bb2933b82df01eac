// A convolution with one filter for each channel, on a GPU.
//
// A thread computes a vector of channels for a few neighbouring pixels, which share their weights
// and most of their inputs. Neighbouring threads have neighbouring channels.
#include <algorithm>
#include <map>

#include "schedule/expr_emitter.h"
#include "schedule/gpu/contractions.h"
#include "schedule/gpu/cost.h"

namespace wootz::gpu {
namespace {

constexpr int64_t kPixels = 4;
/// Wider windows are looped over, to bound the size of the code.
constexpr int64_t kMostUnrolledTaps = 7;

class Depthwise {
 public:
  Depthwise(const Nest& nest, const GpuTarget& target, const Tuning& tuning)
      : nest_(nest),
        window_(std::get<prim::Convolution>(nest.anchor->primitive)),
        input_(nest.anchor->operands[0]),
        weight_(nest.anchor->operands[1]),
        shape_(extents_of(nest.axes)),
        pixels_(static_cast<int>(
            expected(min(shape_.back(), tuning.scale(Knob::Tile, kPixels)), 2 * kPixels))),
        b_(target) {
    lanes_ = Lanes::all(run_along(input_, 1, kGpuAlignment / size_in_bytes(input_.dtype)));
  }

  KernelCode run() {
    Shape threads = shape_;
    threads.back() = ceil_div(shape_.back(), pixels_);
    threads.erase(threads.begin() + 1);
    threads.push_back(floor_div(shape_[1], lanes_.width));
    b_.for_each_thread(element_count(threads), [&](const Sym& thread) {
      first_ = b_.let_position(thread, threads);
      std::rotate(first_.begin() + 1, first_.end() - 1, first_.end());
      first_[1] = first_[1] * lanes_.width + lanes_.number();
      first_.back() = first_.back() * pixels_;

      const RegisterTile sums(b_, input_.dtype, pixels_, 1, lanes_.width);
      add_window(sums, {first_[0], first_[1]}, {first_[1], 0});
      drain(sums, [&](const Sym& pixel, int, Reg sum) {
        Index position = first_;
        position.back() = first_.back() + pixel;
        b_.branch(less(position.back(), shape_.back()),
                  [&] { emit_epilogue(nest_, position, lanes_, sum); });
      });
    });
    return b_.finish();
  }

 private:
  /// The input coordinate that a tap of the thread's first pixel reads, along `axis`.
  Sym source(size_t axis, const Sym& tap) const {
    const size_t d = axis - 2;
    return first_[axis] * window_.stride[d] + tap * window_.dilation[d] - window_.pad_before[d];
  }
  Sym is_inside(size_t axis, const Sym& coordinate) const {
    return less_equal(0, coordinate) * less(coordinate, input_.shape[axis]);
  }

  /// Goes through the axes that the two positions still lack.
  void add_window(const RegisterTile& sums, const Index& input, const Index& weight) {
    const size_t axis = input.size();
    const Sym& taps = weight_.shape[axis];
    if (axis + 1 < shape_.size()) {
      return b_.loop(taps, [&](const Sym& tap) {
        const Sym y = source(axis, tap);
        b_.branch(is_inside(axis, y),
                  [&] { add_window(sums, extended(input, {y}), extended(weight, {tap})); });
      });
    }
    if (taps.is_constant() && taps.offset() <= kMostUnrolledTaps) {
      return add_taps(sums, input, weight, 0, taps.offset());
    }
    b_.loop(taps, [&](const Sym& tap) { add_taps(sums, input, weight, tap, 1); });
  }

  /// Adds `count` taps along the last axis. Each input is loaded once, before any is used.
  void add_taps(const RegisterTile& sums, const Index& input, const Index& weight,
                const Sym& first_tap, int64_t count) {
    const size_t axis = input.size();
    const auto distance = [&](int pixel, int64_t tap) {
      return pixel * window_.stride.back() + tap * window_.dilation.back();
    };
    std::map<int64_t, Reg> values;
    for (int64_t tap = 0; tap < count; ++tap) {
      for (int pixel = 0; pixel < pixels_; ++pixel) values[distance(pixel, tap)] = {};
    }
    for (auto& [from_first, value] : values) {
      const Sym x = source(axis, first_tap) + from_first;
      value = b_.load(memory_of(input_), input_.offset_at(extended(input, {x})), lanes_,
                      is_inside(axis, x));
    }
    for (int64_t tap = 0; tap < count; ++tap) {
      const Sym offset = weight_.offset_at(extended(weight, {first_tap + tap}));
      const Reg factor = b_.load(memory_of(weight_), offset, lanes_);
      sums.for_each([&](int pixel, int, const Local& sum) {
        sum.set(fma(values[distance(pixel, tap)], factor, sum.get()));
      });
    }
  }

  const Nest& nest_;
  const prim::Convolution& window_;
  const AnchorOperand& input_;
  const AnchorOperand& weight_;
  Shape shape_;
  int pixels_;
  KernelBuilder b_;
  Lanes lanes_;
  Index first_;  // the position of the thread's first pixel
};

}  // namespace

KernelCode depthwise_kernel(const Nest& nest, const GpuTarget& target, const Tuning& tuning) {
  return Depthwise(nest, target, tuning).run();
}

}  // namespace wootz::gpu
