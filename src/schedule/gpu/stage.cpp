#include "schedule/gpu/stage.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace wootz::gpu {
namespace {

/// Memory moves in sectors of this many 32-bit words.
constexpr int kWordsInSector = 8;
constexpr unsigned kMostInPatch = 8;

Reg pair_up(Reg first, Reg second) {
  KernelBuilder& b = *first.builder;
  const auto bits = [&](Reg half) {
    return b.convert(b.bitcast(half, DType::UInt16), DType::UInt32);
  };
  return bits(first) | (bits(second) << 16);
}

}  // namespace

int Stage::pitch() const {
  const int vector = kGpuAlignment / size_in_bytes(cell_dtype());
  if (!depth_innermost) return breadth + vector;
  // For a tensor core, half of a warp reads eight words from each of four lines.
  if (is_half(element)) return cells_deep() % 16 == 0 ? cells_deep() + 8 : cells_deep();
  return depth + vector;
}

void Stage::allocate(KernelBuilder& b, int copies) {
  memory = b.group_memory(cell_dtype(), int64_t{copies} * cells());
}

Stage Stage::copy(const Sym& number) const {
  Stage other = *this;
  other.memory.base = memory.base + number * cells();
  return other;
}

void Stage::store(const Sym& place, const Sym& first, const std::vector<Reg>& elements) const {
  KernelBuilder& b = *elements.front().builder;
  std::vector<Reg> cells;
  for (size_t k = 0; k < elements.size(); k += in_cell()) {
    cells.push_back(is_half(element) ? pair_up(elements[k], elements[k + 1]) : elements[k]);
  }
  const int wide = cells.front().width;
  const int deep = static_cast<int>(cells.size());
  const int vector = kGpuAlignment / size_in_bytes(cell_dtype());
  const Lanes run = Lanes::all(std::min(depth_innermost ? deep : wide, vector));
  for (int k = 0; k < deep; k += depth_innermost ? run.width : 1) {
    for (int i = 0; i < wide; i += depth_innermost ? 1 : run.width) {
      std::vector<Reg> parts(run.width);
      for (int lane = 0; lane < run.width; ++lane) {
        parts[lane] =
            depth_innermost ? b.extract(cells[k + lane], i) : b.extract(cells[k], i + lane);
      }
      b.store(memory, offset_of(place + i, floor_div(first, in_cell()) + k) + run.number(),
              b.assemble(parts, run.width), run);
    }
  }
}

StageCopier::StageCopier(KernelBuilder& builder, const Factor& factor, const Stage& shape,
                         const Sym& thread, int threads)
    : b_(builder), factor_(factor), shape_(shape) {
  // Patches are small enough to leave work for every thread.
  const auto most = [&](int together) {
    const auto share = static_cast<unsigned>(shape.breadth * shape.depth / (threads * together));
    return static_cast<int>(std::bit_floor(std::clamp(share, 1U, kMostInPatch)));
  };
  patch_ = factor.patch({most(std::max(factor.in_code(), shape.in_cell())), most(1)});
  patch_.deep = std::max(patch_.deep, shape.in_cell());

  // Threads go along the factor's memory. If the stage lies the other way, they go only to the end
  // of a sector, and then along the stage's banks.
  const bool along_depth = factor.runs_along_depth();
  const int across = shape.breadth / patch_.wide;
  const int down = shape.depth / patch_.deep;
  const int along = along_depth ? down : across;
  const int cells_along = along_depth ? patch_.deep / shape.in_cell() : patch_.wide;
  const int run = along_depth == shape.depth_innermost
                      ? along
                      : std::gcd(along, std::max(kWordsInSector / cells_along, 1));
  for (int done = 0; done < across * down; done += threads) {
    const Index at = delinearize(thread + done, {along / run, along_depth ? across : down, run});
    Piece piece{at[0] * run + at[2], at[1], less(thread + done, across * down)};
    if (along_depth) std::swap(piece.across, piece.down);
    pieces_.push_back(piece);
  }
}

void StageCopier::aim(const Index& batch, const Sym& part) {
  for (Piece& piece : pieces_) {
    const Sym number = part * (shape_.breadth / patch_.wide) + piece.across;
    piece.line = factor_.clamped_line(b_, batch, number, patch_.wide);
  }
}

StageCopier::Fetched StageCopier::fetch(const Sym& part) const {
  Fetched fetched;
  for (const Piece& piece : pieces_) {
    fetched.push_back(
        factor_.load(b_, piece.line, part * shape_.depth + piece.down * patch_.deep, patch_.deep));
  }
  return fetched;
}

void StageCopier::put(const Fetched& fetched, const Stage& stage) const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    b_.branch(piece.exists, [&] {
      stage.store(piece.across * patch_.wide, piece.down * patch_.deep,
                  factor_.decode(fetched[i], patch_.deep, stage.element));
    });
  }
}

}  // namespace wootz::gpu
