// Winograd's two transforms, in vectors of channels. A task is one tile.
//
// The transforms mix all the pixels of a tile, so one that is huge or NaN would spoil results that
// never read it. The way back notices that, and computes such a tile as a plain convolution.
#include "graph/winograd.h"

#include "kernel/reduction.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

using Matrix = WinogradMatrix;

std::vector<Reg> multiply(const Matrix& matrix, const std::vector<Reg>& x) {
  std::vector<Reg> result;
  for (const std::vector<double>& row : matrix) {
    Reg sum;
    // Terms that need no product go first, so that the sum does not start with one.
    for (const bool plain : {true, false}) {
      for (size_t j = 0; j < row.size(); ++j) {
        if (row[j] == 0 || (row[j] == 1) != plain) continue;
        const Reg factor = x[j].like(row[j]);
        if (sum) {
          sum = plain ? sum + x[j] : fma(x[j], factor, sum);
        } else {
          sum = plain ? x[j] : x[j] * factor;
        }
      }
    }
    result.push_back(sum);
  }
  return result;
}

/// Computes M X M^T for one tile of all channels. The square lies in scratch, since it is larger
/// than the registers; each half of the product is a loop, to keep the code small.
class Square {
 public:
  using Read = std::function<Reg(int i, const Sym& j, const Sym& channel, const Lanes&)>;
  using Write = std::function<void(const Sym& i, int j, const Sym& channel, const Lanes&, Reg)>;

  Square(KernelBuilder& b, Matrix matrix, const Sym& channels)
      : b_(b),
        matrix_(std::move(matrix)),
        side_(static_cast<int>(matrix_[0].size())),
        width_(b.lanes_for(DType::Float32)),
        channels_(channels),
        padded_(ceil_div(channels, width_) * width_),
        memory_(b.scratch(DType::Float32, result_side() * side_ * padded_)) {}

  int result_side() const { return static_cast<int>(matrix_.size()); }
  int width() const { return width_; }

  void for_each_vector(const std::function<void(Sym, Lanes)>& body) const {
    b_.vector_loop(channels_, width_, body);
  }
  /// Always a whole vector.
  Reg load(const Sym& i, const Sym& j, const Sym& channel) const {
    return b_.load(memory_, (i * side_ + j) * padded_ + channel, Lanes::all(width_));
  }
  void store(const Sym& i, const Sym& j, const Sym& channel, Reg value) const {
    b_.store(memory_, (i * side_ + j) * padded_ + channel, value, Lanes::all(width_));
  }

  /// `write` may `store` what it is given.
  void transform(const Read& read, const Write& write) const {
    std::vector<Reg> line(side_);
    b_.loop(side_, [&](const Sym& j) {
      for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        for (int i = 0; i < side_; ++i) line[i] = read(i, j, channel, lanes);
        const std::vector<Reg> column = multiply(matrix_, line);
        for (int i = 0; i < result_side(); ++i) store(i, j, channel, column[i]);
      });
    });
    b_.loop(result_side(), [&](const Sym& i) {
      for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        for (int j = 0; j < side_; ++j) line[j] = load(i, j, channel);
        const std::vector<Reg> row = multiply(matrix_, line);
        for (int j = 0; j < result_side(); ++j) write(i, j, channel, lanes, row[j]);
      });
    });
  }

 private:
  KernelBuilder& b_;
  Matrix matrix_;
  int side_;
  int width_;
  Sym channels_;
  Sym padded_;
  Memory memory_;
};

/// Zeros outside the image.
Reg load_pixel(KernelBuilder& b, const AnchorOperand& image, const Index& at, const Lanes& lanes) {
  const Sym inside = less_equal(0, at[2]) * less(at[2], image.shape[2]) * less_equal(0, at[3]) *
                     less(at[3], image.shape[3]);
  return b.load(memory_of(image), image.offset_at(at), lanes, inside);
}

/// Calls `body` with the image, and the tile's row and column. `shape` is that of the transformed.
void for_each_tile(KernelBuilder& b, const Shape& shape,
                   const std::function<void(const Index&)>& body) {
  const Shape tiles(shape.begin() + 1, shape.end() - 1);
  const Sym cycles = ceil_div(shape[0] * shape.back() * 8, b.target().lanes());
  b.for_each_task(element_count(tiles), cycles,
                  [&](const Sym& task) { body(b.let_position(task, tiles)); });
}

/// The part of a tile that lies within the result.
struct Patch {
  Sym image;
  Sym top;
  Sym left;
  Sym rows;
  Sym columns;

  void for_each_pixel(KernelBuilder& b, const std::function<void(Sym, Sym)>& body) const {
    b.loop(rows, [&](const Sym& i) { b.loop(columns, [&](const Sym& j) { body(i, j); }); });
  }
};

/// Every pixel of a tile inherits the rounding of the tile's `largest` product, about 1e-6 of it,
/// whether or not its window holds the cause. So a pixel is accurate if one of its channels is
/// within a small factor of that product. False for NaN, and near overflow.
Reg is_accurate(KernelBuilder& b, const Square& square, const Patch& patch, Reg largest,
                prim::WinogradSide side) {
  // Photographs and noise stay under half of these. A filter's matrix shrinks its largest products.
  const double factor = side == prim::WinogradSide::Filter ? 64 : 20;
  constexpr double kNearOverflow = 0x1p120;
  const Reg least = largest * largest.like(1 / factor);
  const Local accurate = b.local(largest < largest.like(kNearOverflow), 1);
  patch.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
    const auto is_large = [&](const Sym& channel) {
      return b.any_lane(least <= b.apply(ScalarOp::Abs, {square.load(i, j, channel)}));
    };
    b.branch(!is_large(Lanes::all(square.width()).number()), [&] {
      const Local found = b.local(b.constant(DType::Bool, false), 1);
      square.for_each_vector([&](const Sym& channel, const Lanes& /*lanes*/) {
        found.set(found.get() | is_large(channel));
      });
      accurate.set(accurate.get() & found.get());
    });
  });
  return accurate.get();
}

/// Fills the square with the convolution's plain sums, a tap of the filter at a time.
void convolve_directly(KernelBuilder& b, const Anchor& anchor, const Patch& patch,
                       const Square& square) {
  const auto& pad_before = std::get<prim::WinogradOutput>(anchor.primitive).pad_before;
  const AnchorOperand& image = anchor.operands[1];
  const AnchorOperand& filter = anchor.operands[2];
  const Sym& depth = image.shape[1];
  const int side = square.result_side();
  const int rows_at_once = side % 2 == 0 ? 2 : side;  // at most nine accumulators
  const Memory under_tap = b.scratch(DType::Float32, side * side * depth);
  const Reg zero = b.constant(DType::Float32, 0);
  const Patch whole{.rows = side, .columns = side};

  const auto copy_pixels = [&](const Sym& y, const Sym& x) {
    whole.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
      b.vector_loop(depth, square.width(), [&](const Sym& k, const Lanes& lanes) {
        const Reg pixel = load_pixel(b, image, {patch.image, k, y + i, x + j}, lanes);
        b.store(under_tap, (i * side + j) * depth + k, pixel, lanes);
      });
    });
  };
  const auto add_products = [&](const Sym& u, const Sym& v, const Sym& first_row) {
    square.for_each_vector([&](const Sym& channel, const Lanes& lanes) {
      std::vector<Local> sums(static_cast<size_t>(rows_at_once) * side);
      for (Local& sum : sums) sum = b.local(zero, square.width());
      b.loop(depth, [&](const Sym& k) {
        const Reg weight = b.load(memory_of(filter), filter.offset_at({channel, k, u, v}), lanes);
        for (int p = 0; p < std::ssize(sums); ++p) {
          const Reg pixel = b.load(under_tap, (first_row * side + p) * depth + k);
          sums[p].set(fma(pixel, weight, sums[p].get()));
        }
      });
      for (int p = 0; p < std::ssize(sums); ++p) {
        const Sym i = first_row + p / side;
        square.store(i, p % side, channel, square.load(i, p % side, channel) + sums[p].get());
      }
    });
  };

  whole.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
    square.for_each_vector(
        [&](const Sym& channel, const Lanes& /*lanes*/) { square.store(i, j, channel, zero); });
  });
  b.loop(filter.shape[2], [&](const Sym& u) {
    b.loop(filter.shape[3], [&](const Sym& v) {
      copy_pixels(patch.top + u - pad_before[0], patch.left + v - pad_before[1]);
      b.loop(side / rows_at_once, [&](const Sym& run) { add_products(u, v, run * rows_at_once); });
    });
  });
}

}  // namespace

KernelCode winograd_input_kernel(const Nest& nest, const Target& target) {
  const auto& attributes = std::get<prim::WinogradInput>(nest.anchor->primitive);
  const AnchorOperand& image = nest.anchor->operands[0];
  const int side = attributes.tile + 2;
  KernelBuilder b(target);
  for_each_tile(b, extents_of(nest.axes), [&](const Index& tile) {
    const Square square(b, winograd_matrix(attributes.tile, attributes.side), image.shape[1]);
    square.transform(
        [&](int i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          const Sym y = tile[1] * attributes.tile + i - attributes.pad_before[0];
          const Sym x = tile[2] * attributes.tile + j - attributes.pad_before[1];
          return load_pixel(b, image, {tile[0], channel, y, x}, lanes);
        },
        [&](const Sym& i, int j, const Sym& channel, const Lanes& lanes, Reg value) {
          emit_epilogue(nest, {i * side + j, tile[0], tile[1], tile[2], channel}, lanes, value);
        });
  });
  return b.finish();
}

KernelCode winograd_output_kernel(const Nest& nest, const Target& target) {
  const auto& attributes = std::get<prim::WinogradOutput>(nest.anchor->primitive);
  const int size = attributes.tile;
  const AnchorOperand& products = nest.anchor->operands[0];
  const Shape shape = extents_of(nest.axes);
  KernelBuilder b(target);
  for_each_tile(b, products.shape, [&](const Index& tile) {
    const Square square(b, transposed(winograd_matrix(size, attributes.side)), shape[1]);
    // As integers, magnitudes keep their order, and NaN is the largest.
    const Local largest = b.local(b.constant(DType::Int32, 0), square.width());
    square.transform(
        [&](int i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          const Index position{i * (size + 2) + j, tile[0], tile[1], tile[2], channel};
          const Reg product = b.load(memory_of(products), products.offset_at(position), lanes);
          const Reg magnitude = b.bitcast(b.apply(ScalarOp::Abs, {product}), DType::Int32);
          largest.set(at_least(largest.get(), magnitude));
          return product;
        },
        [&](const Sym& i, int j, const Sym& channel, const Lanes& /*lanes*/, Reg value) {
          square.store(i, j, channel, value);
        });

    const auto within = [&](int axis) {
      const int side = square.result_side();
      return b.let(min(side, shape[axis] - tile[axis - 1] * size), side + 1);
    };
    const Patch patch{tile[0], tile[1] * size, tile[2] * size, within(2), within(3)};
    Reduction over_lanes(b, ReduceOp::Max, DType::Int32, square.width(), square.width());
    over_lanes.add(largest.get(), 0, Lanes::all(square.width()));
    const Reg largest_product = b.bitcast(over_lanes.total(), DType::Float32);
    b.branch(!is_accurate(b, square, patch, largest_product, attributes.side),
             [&] { convolve_directly(b, *nest.anchor, patch, square); });

    patch.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
      square.for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        emit_epilogue(nest, {patch.image, channel, patch.top + i, patch.left + j}, lanes,
                      square.load(i, j, channel));
      });
    });
  });
  return b.finish();
}

}  // namespace wootz
