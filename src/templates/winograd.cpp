// Winograd's two transforms, in vectors of channels. A task is one tile.
#include "graph/winograd.h"

#include "loops/expr_emitter.h"
#include "templates/register_tile.h"
#include "templates/templates.h"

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

/// M X M^T, for one tile of all channels. The half-done square goes through scratch, since it is
/// larger than the registers; each half is a loop, to keep the code small.
void transform(
    KernelBuilder& b, const Matrix& matrix, const Sym& channels,
    const std::function<Reg(const Sym& i, const Sym& j, const Sym& channel, const Lanes&)>& read,
    const std::function<void(const Sym& i, int j, const Sym& channel, const Lanes&, Reg)>& write) {
  const int side = static_cast<int>(matrix[0].size());
  const int width = b.lanes_for(DType::Float32);
  const Sym padded = ceil_div(channels, width) * width;
  const Memory half = b.scratch(DType::Float32, std::ssize(matrix) * side * padded);
  const Lanes whole = Lanes::all(width);
  std::vector<Reg> line(side);
  b.loop(side, [&](const Sym& j) {
    b.vector_loop(channels, width, [&](const Sym& channel, const Lanes& lanes) {
      for (int i = 0; i < side; ++i) line[i] = read(i, j, channel, lanes);
      const std::vector<Reg> column = multiply(matrix, line);
      for (int i = 0; i < std::ssize(column); ++i)
        b.store(half, (i * side + j) * padded + channel, column[i], whole);
    });
  });
  b.loop(std::ssize(matrix), [&](const Sym& i) {
    b.vector_loop(channels, width, [&](const Sym& channel, const Lanes& lanes) {
      for (int j = 0; j < side; ++j)
        line[j] = b.load(half, (i * side + j) * padded + channel, whole);
      const std::vector<Reg> row = multiply(matrix, line);
      for (int j = 0; j < std::ssize(row); ++j) write(i, j, channel, lanes, row[j]);
    });
  });
}

/// Calls `body` with the image, and the tile's row and column. `shape` is that of the transformed.
void for_each_tile(KernelBuilder& b, const Shape& shape,
                   const std::function<void(const Index&)>& body) {
  const Shape tiles(shape.begin() + 1, shape.end() - 1);
  const Sym cycles = ceil_div(shape[0] * shape.back() * 8, b.target().lanes);
  b.for_each_task(element_count(tiles), cycles,
                  [&](const Sym& task) { body(b.let_position(task, tiles)); });
}

}  // namespace

KernelCode winograd_input_kernel(const Nest& nest, const Target& target) {
  const auto& attributes = std::get<prim::WinogradInput>(nest.anchor->primitive);
  const AnchorOperand& image = nest.anchor->operands[0];
  const int side = attributes.tile + 2;
  KernelBuilder b(target);
  for_each_tile(b, extents_of(nest.axes), [&](const Index& tile) {
    transform(
        b, winograd_matrix(attributes.tile, attributes.side), image.shape[1],
        [&](const Sym& i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          const Sym y = tile[1] * attributes.tile + i - attributes.pad_before[0];
          const Sym x = tile[2] * attributes.tile + j - attributes.pad_before[1];
          const Sym inside = less_equal(0, y) * less(y, image.shape[2]) * less_equal(0, x) *
                             less(x, image.shape[3]);
          return b.load(memory_of(image), image.offset_at({tile[0], channel, y, x}), lanes, inside);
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
    transform(
        b, transposed(winograd_matrix(size, attributes.side)), shape[1],
        [&](const Sym& i, const Sym& j, const Sym& channel, const Lanes& lanes) {
          const Index position{i * (size + 2) + j, tile[0], tile[1], tile[2], channel};
          return b.load(memory_of(products), products.offset_at(position), lanes);
        },
        [&](const Sym& i, int j, const Sym& channel, const Lanes& lanes, Reg value) {
          const Sym y = tile[1] * size + i;
          const Sym x = tile[2] * size + j;
          b.branch(less(y, shape[2]) * less(x, shape[3]),
                   [&] { emit_epilogue(nest, {tile[0], channel, y, x}, lanes, value); });
        });
  });
  return b.finish();
}

}  // namespace wootz
