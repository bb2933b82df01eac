#include "schedule/gpu/group_tile.h"

#include <algorithm>

#include "target/product_instructions.h"

namespace wootz::gpu {
namespace {

// For the tensor cores, a warp is 8 by 4 threads.
constexpr int kWarpDown = 8;
constexpr int kWarpAcross = 4;
/// The depth of one round of the inner loop, and of one step of the tensor cores.
constexpr int kCellsInRound = 8;

}  // namespace

bool TileShape::is_valid() const {
  if (!on_tensor_cores()) return height() % 8 == 0 && width() % 8 == 0;
  return down % kWarpDown == 0 && across % kWarpAcross == 0 && rows % 2 == 0 && vectors % 2 == 0;
}

DType staged_dtype(const GpuTarget& gpu, const std::vector<Factor>& factors, DType sum_dtype) {
  const DType first = factors.front().dtype();
  const bool agree =
      std::ranges::all_of(factors, [&](const Factor& factor) { return factor.dtype() == first; });
  return agree && has_instruction(gpu, warp_tile_of(first)) ? first : sum_dtype;
}

RegisterTile new_sums(KernelBuilder& b, DType dtype, int rows, int vectors, int lanes) {
  RegisterTile::MultiplyAdd multiply_add;
  if (!is_floating(dtype)) multiply_add = [](Reg x, Reg y, Reg sum) { return x * y + sum; };
  return {b, dtype, rows, vectors, lanes, multiply_add};
}

void drain(const RegisterTile& sums, const TakeSum& body) {
  sums.sum(0, 0).slot.builder->loop(sums.rows(), [&](const Sym& number) {
    for (int v = 0; v < sums.vectors(); ++v) body(number, v, sums.sum(0, v).get());
    // Registers have no addresses, so the rows move up instead.
    sums.for_each([&](int row, int v, const Local& sum) {
      if (row + 1 < sums.rows()) sum.set(sums.sum(row + 1, v).get());
    });
  });
}

GroupTile::GroupTile(KernelBuilder& builder, const TileShape& shape, const Sym& thread)
    : b_(builder),
      shape_(shape),
      sums_(new_sums(builder, shape.sum_dtype(), shape.rows, shape.vectors, shape.lanes())),
      x_(mod(thread, shape.across)),
      y_(floor_div(thread, shape.across)) {
  if (shape.on_tensor_cores()) {
    const Index at = b_.let_position(
        thread, {shape.down / kWarpDown, shape.across / kWarpAcross, kWarpDown, kWarpAcross});
    y_ = at[0] * kWarpDown + at[2];
    x_ = at[1] * kWarpAcross + at[3];
  }
}

int GroupTile::rows_in_run() const {
  return shape_.on_tensor_cores() ? 1 : std::min(shape_.rows, shape_.lanes());
}

Sym GroupTile::row(const Sym& number) const {
  const int run = rows_in_run();
  return (floor_div(number, run) * shape_.down + y_) * run + mod(number, run);
}

Sym GroupTile::first_column(const Sym& x, const Sym& vector) const {
  const int run = shape_.on_tensor_cores() ? 2 : 1;
  return ((floor_div(vector, run) * shape_.across + x) * run + mod(vector, run)) * shape_.lanes();
}

Reg GroupTile::load(const Stage& stage, const Sym& place, const Sym& cell, int width) const {
  const Lanes lanes = Lanes::all(width);
  return b_.load(stage.memory, stage.offset_of(place, cell) + lanes.number(), lanes);
}

void GroupTile::add_product(const Stage& left, const Stage& right) const {
  b_.loop(left.cells_deep() / kCellsInRound, [&](const Sym& round) {
    if (shape_.on_tensor_cores()) return add_with_tensor_cores(left, right, round * kCellsInRound);
    add_with_threads(left, right, round * kCellsInRound);
  });
}

void GroupTile::add_with_threads(const Stage& left, const Stage& right,
                                 const Sym& first_cell) const {
  // A vector of the left side is several steps of one row, or several rows of one step.
  const int steps = left.depth_innermost ? shape_.lanes() : 1;
  const int rows = left.depth_innermost ? 1 : rows_in_run();
  std::vector<Reg> held(shape_.rows / rows);
  for (int k = 0; k < kCellsInRound; ++k) {
    for (int i = 0; k % steps == 0 && i < std::ssize(held); ++i) {
      held[i] = load(left, row(int64_t{i} * rows), first_cell + k, steps * rows);
    }
    sums_.add_product(
        first_cell + k,
        [&](int i, const Sym&) { return b_.extract(held[i / rows], i % rows + k % steps); },
        [&](int v, const Sym& cell) { return load(right, first_column(v), cell, shape_.lanes()); });
  }
}

/// The instruction does not care which rows, columns and cells its own numbers stand for, so they
/// are assigned such that threads load vectors. A thread's two cells are neighbours. Four steps
/// take the four lanes of the right's vectors, and a step's two columns are in two vectors of sums.
void GroupTile::add_with_tensor_cores(const Stage& left, const Stage& right,
                                      const Sym& first_cell) const {
  const Sym cell = first_cell + mod(x_, kWarpAcross) * 2;
  const Sym column = mod(y_, kWarpDown);  // of the instruction's eight, the one that it supplies
  const Sym owner = floor_div(x_, kWarpAcross) * kWarpAcross + floor_div(column, 2);
  const int lanes = shape_.lanes();

  std::vector<Reg> lefts;
  for (int i = 0; i < shape_.rows; i += 2) {
    const Reg upper = load(left, row(i), cell, 2);
    const Reg lower = load(left, row(i + 1), cell, 2);
    lefts.push_back(b_.assemble(
        {b_.extract(upper, 0), b_.extract(lower, 0), b_.extract(upper, 1), b_.extract(lower, 1)},
        4));
  }
  for (int v = 0; v < shape_.vectors; v += 2) {
    const Sym place = first_column(owner, v + mod(column, 2));
    const Reg first = load(right, place, cell, lanes);
    const Reg second = load(right, place, cell + 1, lanes);
    for (int i = 0; i < shape_.rows; i += 2) {
      const auto corner = [&](int c) -> const Local& { return sums_.sum(i + c / 2, v + c % 2); };
      const auto across = [&](const std::vector<Reg>& vectors, int lane) {
        std::vector<Reg> parts = vectors;
        for (Reg& part : parts) part = b_.extract(part, lane);
        return b_.assemble(parts, static_cast<int>(parts.size()));
      };
      const std::vector before{corner(0).get(), corner(1).get(), corner(2).get(), corner(3).get()};
      std::vector<Reg> steps(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        steps[lane] = b_.warp_matmul(warp_tile_of(shape_.element), lefts[i / 2],
                                     across({first, second}, lane), across(before, lane));
      }
      for (int c = 0; c < 4; ++c) corner(c).set(across(steps, c));
    }
  }
}

}  // namespace wootz::gpu
