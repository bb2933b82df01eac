#include "schedule/register_tile.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

namespace wootz {
namespace {

/// Past this, the rows' addresses no longer fit in the general registers.
constexpr int kMostRows = 8;
constexpr int kMostVectors = 8;

/// Cycles for one step, with two multiply-adds and two loads a cycle and a latency of four. Of
/// tiles that tie, the one that loads less leaves more room for the rest.
double step_cycles(int64_t rows, int64_t vectors) {
  const auto loads = static_cast<double>(rows + vectors);
  return std::max({static_cast<double>(rows * vectors) / 2, loads / 2, 4.0}) + 0.02 * loads +
         0.04 * static_cast<double>(vectors);
}

double matrix_cycles(int64_t rows, int64_t vectors, int height, int tile_vectors) {
  const int64_t tiles = (rows + height - 1) / height;
  const auto column_of = [&](int64_t width) {
    const int64_t higher = rows % tiles;
    return static_cast<double>(higher) * step_cycles(rows / tiles + 1, width) +
           static_cast<double>(tiles - higher) * step_cycles(rows / tiles, width);
  };
  const int64_t whole = vectors / tile_vectors;
  const int64_t rest = vectors % tile_vectors;
  return static_cast<double>(whole) * column_of(tile_vectors) + (rest > 0 ? column_of(rest) : 0);
}

/// A size that varies may well be large, whatever it was at export.
int64_t expected(const Sym& size) {
  constexpr int64_t kLarge = 960;
  return std::max<int64_t>(size.is_constant() ? size.offset() : std::min(size.bounds().max, kLarge),
                           1);
}

}  // namespace

Tiling::Tiling(KernelBuilder& builder, const Sym& rows, const Sym& columns, DType dtype, int place,
               const StepNeeds& needs)
    : b_(builder), rows_(rows), columns_(columns), lanes_(builder.lanes_for(dtype)) {
  const Target& target = builder.target();
  const int registers =
      target.cpu().vector_registers() - std::max(target.has_fma() ? 0 : 1, needs.spare_registers);
  const int64_t all_vectors = (expected(columns) + lanes_ - 1) / lanes_;
  std::vector<std::tuple<double, int, int>> best;  // for each width: cycles, vectors and height
  for (int vectors = 1; vectors <= std::min<int64_t>(kMostVectors, all_vectors); ++vectors) {
    auto& tile = best.emplace_back(std::numeric_limits<double>::infinity(), vectors, 1);
    for (int height = 1; height <= std::min<int64_t>(kMostRows, expected(rows)); ++height) {
      const int operands = (std::min(height, vectors) + 1) * needs.registers_per_operand;
      const int per_vector = height * needs.registers_per_sum + needs.registers_per_vector;
      if (per_vector * vectors + operands > registers) break;
      tile = std::min(
          tile, {matrix_cycles(expected(rows), all_vectors, height, vectors), vectors, height});
    }
  }
  std::ranges::sort(best);
  std::tie(std::ignore, vectors_, height_) = best[std::min<size_t>(place, best.size() - 1)];
  row_tiles_ = ceil_div(rows, height_);
  column_tiles_ = ceil_div(columns, width());
}

Sym Tiling::first_row(const Sym& row_tile) const {
  const Sym tiles = max(row_tiles_, 1);
  return row_tile * floor_div(rows_, tiles) + min(row_tile, mod(rows_, tiles));
}

Sym Tiling::rows_in(const Sym& row_tile) const {
  if (divide_exactly(rows_, height_)) return height_;
  const Sym tiles = max(row_tiles_, 1);
  return floor_div(rows_, tiles) + less(row_tile, mod(rows_, tiles));
}

std::vector<int> Tiling::heights(Range rows) const {
  Range range = rows_in(Sym::variable(0, row_tiles_)).bounds();
  // Several tiles are each at least half as high as the highest.
  range.min = std::max(range.min, std::min<int64_t>(rows.min, (height_ + 1) / 2));
  range.max = std::min(range.max, rows.max);
  std::vector<int> heights;
  for (int height = height_; height > 0; --height) {
    if (height >= range.min && height <= range.max) heights.push_back(height);
  }
  return heights;
}

int Tiling::variants() const {
  return static_cast<int>(heights({}).size()) * (mod(columns_, width()) == 0 ? 1 : 2);
}

void Tiling::for_height(const Sym& row_tile, const std::function<void(int)>& body,
                        Range rows) const {
  const std::vector<int> all = heights(rows);
  const Sym actual = rows_in(row_tile);
  const std::function<void(size_t)> from = [&](size_t i) {
    if (i + 1 == all.size()) return body(all[i]);
    b_.branch(equal(actual, all[i]), [&] { body(all[i]); }, [&] { from(i + 1); });
  };
  if (!all.empty()) from(0);
}

void Tiling::for_width(const Sym& column_tile,
                       const std::function<void(const std::vector<Lanes>&)>& body) const {
  const Sym rest = mod(columns_, width());
  b_.branch(
      rest == 0 ? Sym(1) : less(column_tile, floor_div(columns_, width())),
      [&] { body(std::vector(vectors_, Lanes::all(lanes_))); },
      [&] {
        std::vector<Lanes> vectors;
        for (int v = 0; v < vectors_ && less(v * lanes_, rest) != 0; ++v) {
          vectors.push_back({lanes_, min(rest - v * lanes_, lanes_)});
        }
        body(vectors);
      });
}

Sym Tiling::columns_of(const Sym& column_tile, int vector) const {
  return (column_tile * vectors_ + vector) * lanes_ + Lanes::all(lanes_).number();
}

RegisterTile::RegisterTile(KernelBuilder& builder, DType dtype, int rows, int vectors, int lanes,
                           MultiplyAdd multiply_add)
    : b_(builder), rows_(rows), vectors_(vectors), multiply_add_(std::move(multiply_add)) {
  const Reg zero = b_.splat(b_.constant(dtype, 0), lanes);
  for (int i = 0; i < rows * vectors; ++i) sums_.push_back(b_.local(zero, lanes));
}

void RegisterTile::for_each(const std::function<void(int, int, const Local&)>& visit) const {
  for (int row = 0; row < rows_; ++row) {
    for (int vector = 0; vector < vectors_; ++vector) visit(row, vector, sum(row, vector));
  }
}

void RegisterTile::add_product(const Sym& step, const Operand& scalar,
                               const Operand& vector) const {
  // The shorter side stays in registers, and the longer passes through one.
  const int lanes = sums_.front().slot.width;
  const bool hold_vectors = vectors_ <= rows_;
  const auto fetch = [&](bool is_vector, int i) {
    return b_.splat(is_vector ? vector(i, step) : scalar(i, step), lanes);
  };
  std::vector<Reg> held(std::min(rows_, vectors_));
  for (size_t i = 0; i < held.size(); ++i) held[i] = fetch(hold_vectors, static_cast<int>(i));
  for (int j = 0; j < std::max(rows_, vectors_); ++j) {
    const Reg passing = fetch(!hold_vectors, j);
    for (int i = 0; i < static_cast<int>(held.size()); ++i) {
      const Local& total = hold_vectors ? sum(j, i) : sum(i, j);
      const Reg sofar = total.get();
      if (!multiply_add_) {
        total.set(fma(passing, held[i], sofar));
      } else {
        total.set(hold_vectors ? multiply_add_(passing, held[i], sofar)
                               : multiply_add_(held[i], passing, sofar));
      }
    }
  }
}

void RegisterTile::accumulate(const Sym& steps, const Operand& scalar, const Operand& vector,
                              const std::function<void(Sym)>& each_round) const {
  const Sym rounds = floor_div(steps, kUnroll);
  b_.loop(rounds, [&](const Sym& round) {
    if (each_round) each_round(round);
    for (int i = 0; i < kUnroll; ++i) add_product(round * kUnroll + i, scalar, vector);
  });
  const Sym rest = mod(steps, kUnroll);
  const auto finish = [&](const Sym& i) { add_product(rounds * kUnroll + i, scalar, vector); };
  if (!rest.is_constant()) return b_.loop(rest, finish);
  for (int i = 0; i < rest.offset(); ++i) finish(i);
}

WaitingTiles::WaitingTiles(KernelBuilder& builder, const Tiling& tiling, DType dtype, int64_t slots)
    : b_(builder),
      tiling_(tiling),
      lanes_(Lanes::all(tiling.lanes())),
      sums_(builder.scratch(dtype, slots * tiling.height() * tiling.width())) {}

Sym WaitingTiles::offset(const Sym& slot, const Sym& row, int vector) const {
  return (slot * tiling_.height() + row) * tiling_.width() + tiling_.columns_of(0, vector);
}

void WaitingTiles::store(const Sym& slot, const RegisterTile& tile) const {
  tile.for_each([&](int row, int vector, const Local& sum) {
    b_.store(sums_, offset(slot, row, vector), sum.get(), lanes_);
  });
}

void WaitingTiles::add_to(const RegisterTile& tile, const Sym& slot) const {
  tile.for_each([&](int row, int vector, const Local& sum) {
    sum.set(sum.get() + b_.load(sums_, offset(slot, row, vector), lanes_));
  });
}

void WaitingTiles::for_each(const Sym& slot, const Sym& rows, int vectors,
                            const Visit& visit) const {
  b_.interleaved_loop(rows, vectors, [&](const Sym& row, int vector) {
    visit(row, vector, b_.load(sums_, offset(slot, row, vector), lanes_));
  });
}

}  // namespace wootz
