// A convolution with one filter for each channel, in vectors of channels.
//
// A task is one row of the result. Neighbouring pixels are computed together, since they share
// their weights and most of their inputs. Padding is never read: its taps are skipped.
#include <algorithm>

#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

/// Pixels computed together, for each setting of the tile.
constexpr std::array<int, kSettingsOfAKnob> kMostPixels = {8, 6, 12};
/// Wider windows are looped over, to bound the size of the code.
constexpr int64_t kMostUnrolledTaps = 11;

class Depthwise {
 public:
  Depthwise(const Nest& nest, const CpuTarget& target, const Tuning& tuning)
      : nest_(nest),
        window_(std::get<prim::Convolution>(nest.anchor->primitive)),
        input_(nest.anchor->operands[0]),
        weight_(nest.anchor->operands[1]),
        shape_(extents_of(nest.axes)),
        most_pixels_(kMostPixels[tuning[Knob::Tile]]),
        b_(target) {}

  KernelCode run() {
    Shape rows{shape_[0]};
    rows.insert(rows.end(), shape_.begin() + 2, shape_.end() - 1);
    const Sym taps = element_count(std::span(weight_.shape).subspan(2));
    const Sym cycles =
        ceil_div(shape_[1] * shape_.back() * (taps + total_cost(nest_)), b_.target().lanes());
    b_.for_each_task(element_count(rows), cycles, [&](const Sym& task) {
      row_ = b_.let_position(task, rows);
      run_row();
    });
    return b_.finish();
  }

 private:
  /// The input coordinate that a tap reads, along spatial axis `d`.
  Sym source(size_t d, const Sym& pixel, const Sym& tap) const {
    return pixel * window_.stride[d] + tap * window_.dilation[d] - window_.pad_before[d];
  }
  Sym is_inside(size_t d, const Sym& coordinate) const {
    return less_equal(0, coordinate) * less(coordinate, input_.shape[d + 2]);
  }
  size_t last_axis() const { return shape_.size() - 3; }

  void run_row() {
    const size_t d = last_axis();
    const Sym& width = shape_.back();
    // Pixels from `first` to below `end` have their whole window inside the input.
    const Sym first = min(ceil_div(window_.pad_before[d], window_.stride[d]), width);
    const Sym end =
        max(min(floor_div(input_.shape.back() - 1 - source(d, 0, weight_.shape.back() - 1),
                          window_.stride[d]) +
                    1,
                width),
            first);
    if (width.is_constant() && end.is_constant() && first.offset() <= most_pixels_ &&
        width.offset() - end.offset() <= most_pixels_) {
      return run_static_row(width.offset(), first.offset(), end.offset());
    }
    const Sym tiles = b_.let(floor_div(end - first, most_pixels_), width + 1);
    b_.loop(tiles,
            [&](const Sym& t) { run_pixels(first + t * most_pixels_, most_pixels_, false); });
    b_.loop(width - tiles * most_pixels_, [&](const Sym& i) {
      run_pixels(b_.let(i + less_equal(first, i) * tiles * most_pixels_, width), 1, true);
    });
  }

  /// With sizes known, the tiles at the borders get code of their own, without the padding's taps.
  void run_static_row(int64_t width, int64_t first, int64_t end) {
    const int64_t tiles = (width + most_pixels_ - 1) / most_pixels_;
    const int pixels = static_cast<int>((width + tiles - 1) / tiles);
    const int64_t inner_begin = (first + pixels - 1) / pixels;
    const int64_t inner_end = std::max(end / pixels, inner_begin);
    const auto run_borders = [&](int64_t from, int64_t to) {
      for (int64_t x = from; x < std::min(to, width); x += pixels) {
        run_pixels(x, static_cast<int>(std::min<int64_t>(pixels, width - x)), true);
      }
    };
    run_borders(0, inner_begin * pixels);
    b_.loop(inner_end - inner_begin,
            [&](const Sym& t) { run_pixels((inner_begin + t) * pixels, pixels, false); });
    run_borders(inner_end * pixels, width);
  }

  void run_pixels(const Sym& first, int pixels, bool at_border) {
    const int width = b_.lanes_for(input_.dtype);
    b_.vector_loop(shape_[1], width, [&](const Sym& channel, const Lanes& lanes) {
      const RegisterTile sums(b_, input_.dtype, pixels, 1, width);
      const auto add_tap = [&](const Index& input, const Index& weight, const Sym& tap) {
        const Reg factor =
            b_.load(memory_of(weight_), weight_.offset_at(extended(weight, {tap})), lanes);
        sums.for_each([&](int pixel, int, const Local& sum) {
          const Sym x = source(last_axis(), first + pixel, tap);
          b_.branch(at_border ? is_inside(last_axis(), x) : 1, [&] {
            const Reg value =
                b_.load(memory_of(input_), input_.offset_at(extended(input, {x})), lanes);
            sum.set(fma(value, factor, sum.get()));
          });
        });
      };
      for_window_rows(
          {row_[0], channel}, {channel, 0}, [&](const Index& input, const Index& weight) {
            const Sym& taps = weight_.shape.back();
            if (!taps.is_constant() || taps.offset() > kMostUnrolledTaps) {
              return b_.loop(taps, [&](const Sym& tap) { add_tap(input, weight, tap); });
            }
            for (int64_t tap = 0; tap < taps.offset(); ++tap) add_tap(input, weight, tap);
          });
      Index position = row_;
      position.insert(position.begin() + 1, channel);
      for (int done = 0; done < pixels; done += KernelBuilder::kInterleaved) {
        b_.interleave(std::min(KernelBuilder::kInterleaved, pixels - done), [&](int i) {
          emit_epilogue(nest_, extended(position, {first + done + i}), lanes,
                        sums.sum(done + i, 0).get());
        });
      }
    });
  }

  /// Loops over the window's axes but the last, extending both positions.
  void for_window_rows(const Index& input, const Index& weight,
                       const std::function<void(const Index&, const Index&)>& body) {
    const size_t d = input.size() - 2;
    if (d == last_axis()) return body(input, weight);
    b_.loop(weight_.shape[d + 2], [&](const Sym& tap) {
      const Sym y = source(d, row_[d + 1], tap);
      b_.branch(is_inside(d, y),
                [&] { for_window_rows(extended(input, {y}), extended(weight, {tap}), body); });
    });
  }

  const Nest& nest_;
  const prim::Convolution& window_;
  const AnchorOperand& input_;
  const AnchorOperand& weight_;
  Shape shape_;
  int most_pixels_;
  KernelBuilder b_;
  Index row_;  // the image, then each spatial coordinate but the last
};

}  // namespace

KernelCode depthwise_kernel(const Nest& nest, const CpuTarget& target, const Tuning& tuning) {
  return Depthwise(nest, target, tuning).run();
}

}  // namespace wootz
