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

/// Computes M X M^T for one tile of all channels, or M X for a tile of a line, which has one
/// column. It lies in scratch, since it is larger than the registers; each half of the product is a
/// loop, to keep the code small.
class Square {
 public:
  using Read = std::function<Reg(int i, const Sym& j, const Sym& channel, const Lanes&)>;
  using Write =
      std::function<void(const Sym& i, const Sym& j, const Sym& channel, const Lanes&, Reg)>;

  Square(KernelBuilder& b, Matrix matrix, bool is_of_lines, const Sym& channels)
      : b_(b),
        matrix_(std::move(matrix)),
        columns_(is_of_lines ? 1 : static_cast<int>(matrix_[0].size())),
        width_(b.lanes_for(DType::Float32)),
        channels_(channels),
        padded_(ceil_div(channels, width_) * width_),
        memory_(b.scratch(DType::Float32, result_rows() * columns_ * padded_)) {}

  int columns() const { return columns_; }
  int result_rows() const { return static_cast<int>(matrix_.size()); }
  int result_columns() const { return columns_ == 1 ? 1 : result_rows(); }
  int width() const { return width_; }

  void for_each_vector(const std::function<void(Sym, Lanes)>& body) const {
    b_.vector_loop(channels_, width_, body);
  }
  /// Always a whole vector.
  Reg load(const Sym& i, const Sym& j, const Sym& channel) const {
    return b_.load(memory_, (i * columns_ + j) * padded_ + channel, Lanes::all(width_));
  }
  void store(const Sym& i, const Sym& j, const Sym& channel, Reg value) const {
    b_.store(memory_, (i * columns_ + j) * padded_ + channel, value, Lanes::all(width_));
  }

  /// `write` may `store` what it is given.
  void transform(const Read& read, const Write& write) const {
    std::vector<Reg> line(matrix_[0].size());
    b_.loop(columns_, [&](const Sym& j) {
      for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        for (int i = 0; i < std::ssize(line); ++i) line[i] = read(i, j, channel, lanes);
        const std::vector<Reg> column = multiply(matrix_, line);
        for (int i = 0; i < result_rows(); ++i) {
          columns_ == 1 ? write(i, 0, channel, lanes, column[i]) : store(i, j, channel, column[i]);
        }
      });
    });
    if (columns_ == 1) return;
    b_.loop(result_rows(), [&](const Sym& i) {
      for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        for (int j = 0; j < columns_; ++j) line[j] = load(i, j, channel);
        const std::vector<Reg> row = multiply(matrix_, line);
        for (int j = 0; j < result_rows(); ++j) write(i, j, channel, lanes, row[j]);
      });
    });
  }

 private:
  KernelBuilder& b_;
  Matrix matrix_;
  int columns_;
  int width_;
  Sym channels_;
  Sym padded_;
  Memory memory_;
};

/// Of element (i, j) of a tile, which is an image, a row and a column.
Index position_in(const prim::WinogradTiling& tiling, const Index& tile, const Sym& channel,
                  const Sym& i, const Sym& j) {
  const Sym row = tile[1] * tiling.tile + i;
  if (tiling.is_of_lines()) return {tile[0], channel, row * tiling.dilation + tile[2]};
  return {tile[0], channel, row, tile[2] * tiling.tile + j};
}

/// `at` counts from the start of the padding, which gives zeros.
Reg load_pixel(KernelBuilder& b, const AnchorOperand& image, const prim::WinogradTiling& tiling,
               Index at, const Lanes& lanes) {
  Sym inside = 1;
  for (size_t d = 2; d < at.size(); ++d) {
    at[d] = at[d] - tiling.pad_before[d - 2];
    inside = inside * less_equal(0, at[d]) * less(at[d], image.shape[d]);
  }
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
void convolve_directly(KernelBuilder& b, const Anchor& anchor, const Index& tile,
                       const Square& square) {
  const auto& [tiling, side, groups] = std::get<prim::WinogradOutput>(anchor.primitive);
  const AnchorOperand& image = anchor.operands[1];
  const AnchorOperand& filter = anchor.operands[2];
  const Sym& channels = image.shape[1];
  const Sym& depth = filter.shape[1];
  const Sym outputs = floor_div(filter.shape[0], groups);
  const int rows = square.result_rows();
  const int columns = square.result_columns();
  const int rows_at_once = rows * columns > 9 ? 2 : rows;  // at most nine accumulators
  const Memory under_tap = b.scratch(DType::Float32, rows * columns * channels);
  const Reg zero = b.constant(DType::Float32, 0);
  const Patch whole{rows, columns};

  const auto copy_pixels = [&](const Sym& u, const Sym& v) {
    whole.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
      b.vector_loop(channels, square.width(), [&](const Sym& k, const Lanes& lanes) {
        const Index at = position_in(tiling, tile, k, i + u, j + v);
        b.store(under_tap, (i * columns + j) * channels + k,
                load_pixel(b, image, tiling, at, lanes), lanes);
      });
    });
  };
  const auto add_products = [&](const Sym& u, const Sym& v, const Sym& group,
                                const Sym& first_row) {
    b.vector_loop(outputs, square.width(), [&](const Sym& in_group, const Lanes& lanes) {
      const Sym channel = group * outputs + in_group;
      std::vector<Local> sums(static_cast<size_t>(rows_at_once) * columns);
      for (Local& sum : sums) sum = b.local(zero, square.width());
      b.loop(depth, [&](const Sym& k) {
        Index tap{channel, k, u, v};
        tap.resize(filter.shape.size());
        const Reg weight = b.load(memory_of(filter), filter.offset_at(tap), lanes);
        for (int p = 0; p < std::ssize(sums); ++p) {
          const Reg pixel =
              b.load(under_tap, (first_row * columns + p) * channels + group * depth + k);
          sums[p].set(fma(pixel, weight, sums[p].get()));
        }
      });
      for (int p = 0; p < std::ssize(sums); ++p) {
        const Sym i = first_row + p / columns;
        square.store(i, p % columns, channel, square.load(i, p % columns, channel) + sums[p].get());
      }
    });
  };

  whole.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
    square.for_each_vector(
        [&](const Sym& channel, const Lanes& /*lanes*/) { square.store(i, j, channel, zero); });
  });
  b.loop(filter.shape[2], [&](const Sym& u) {
    b.loop(tiling.is_of_lines() ? 1 : filter.shape[3], [&](const Sym& v) {
      copy_pixels(u, v);
      b.loop(groups, [&](const Sym& group) {
        b.loop(rows / rows_at_once,
               [&](const Sym& run) { add_products(u, v, group, run * rows_at_once); });
      });
    });
  });
}

Patch patch_of(KernelBuilder& b, const prim::WinogradTiling& tiling, const Index& tile,
               const Square& square, const Shape& result) {
  const int most = square.result_rows();
  const auto within = [&](const Sym& extent, const Sym& number) {
    return b.let(max(min(most, extent - number * tiling.tile), 0), most + 1);
  };
  if (tiling.is_of_lines())
    return {within(ceil_div(result[2] - tile[2], tiling.dilation), tile[1]), 1};
  return {within(result[2], tile[1]), within(result[3], tile[2])};
}

}  // namespace

KernelCode winograd_input_kernel(const Nest& nest, const Target& target) {
  const auto& [tiling, side] = std::get<prim::WinogradInput>(nest.anchor->primitive);
  const AnchorOperand& image = nest.anchor->operands[0];
  KernelBuilder b(target);
  for_each_tile(b, extents_of(nest.axes), [&](const Index& tile) {
    const Square square(b, winograd_matrix(tiling, side), tiling.is_of_lines(), image.shape[1]);
    square.transform(
        [&](int i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          return load_pixel(b, image, tiling, position_in(tiling, tile, channel, i, j), lanes);
        },
        [&](const Sym& i, const Sym& j, const Sym& channel, const Lanes& lanes, Reg value) {
          const Sym point = i * square.result_columns() + j;
          emit_epilogue(nest, {point, tile[0], tile[1], tile[2], channel}, lanes, value);
        });
  });
  return b.finish();
}

KernelCode winograd_output_kernel(const Nest& nest, const Target& target) {
  const auto& [tiling, side, groups] = std::get<prim::WinogradOutput>(nest.anchor->primitive);
  const AnchorOperand& products = nest.anchor->operands[0];
  const Shape shape = extents_of(nest.axes);
  KernelBuilder b(target);
  for_each_tile(b, products.shape, [&](const Index& tile) {
    const Square square(b, transposed(winograd_matrix(tiling, side)), tiling.is_of_lines(),
                        shape[1]);
    // As integers, magnitudes keep their order, and NaN is the largest.
    const Local largest = b.local(b.constant(DType::Int32, 0), square.width());
    square.transform(
        [&](int i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          const Index position{i * square.columns() + j, tile[0], tile[1], tile[2], channel};
          const Reg product = b.load(memory_of(products), products.offset_at(position), lanes);
          const Reg magnitude = b.bitcast(b.apply(ScalarOp::Abs, {product}), DType::Int32);
          largest.set(at_least(largest.get(), magnitude));
          return product;
        },
        [&](const Sym& i, const Sym& j, const Sym& channel, const Lanes& /*lanes*/, Reg value) {
          square.store(i, j, channel, value);
        });

    const Patch patch = patch_of(b, tiling, tile, square, shape);
    Reduction over_lanes(b, ReduceOp::Max, DType::Int32, square.width(), square.width());
    over_lanes.add(largest.get(), 0, Lanes::all(square.width()));
    const Reg largest_product = b.bitcast(over_lanes.total(), DType::Float32);
    b.branch(!is_accurate(b, square, patch, largest_product, side),
             [&] { convolve_directly(b, *nest.anchor, tile, square); });

    patch.for_each_pixel(b, [&](const Sym& i, const Sym& j) {
      square.for_each_vector([&](const Sym& channel, const Lanes& lanes) {
        emit_epilogue(nest, position_in(tiling, tile, channel, i, j), lanes,
                      square.load(i, j, channel));
      });
    });
  });
  return b.finish();
}

}  // namespace wootz
