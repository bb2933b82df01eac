#include "device/strided_copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/error.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace wootz {
namespace {

using Loop = CopyLoops::Loop;
using Loops = std::span<const Loop>;

/// About what a task moves, and the least that pays for waking a thread.
constexpr int64_t kTaskBytes = int64_t{32} << 10;
constexpr int64_t kBytesPerThread = int64_t{512} << 10;
constexpr int64_t kHugeCopyBytes = int64_t{32} << 20;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t trip_count(Loops loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

/// Calls `visit(destination_offset, source_offset, position)` for iterations [begin, end).
template <class Visit>
void for_each_iteration(Loops loops, int64_t begin, int64_t end, const Visit& visit) {
  std::array<int64_t, kMaxRank> position;
  int64_t to = 0;
  int64_t from = 0;
  int64_t rest = begin;
  for (size_t d = loops.size(); d-- > 0;) {
    position[d] = rest % loops[d].size;
    rest /= loops[d].size;
    to += position[d] * loops[d].destination_stride;
    from += position[d] * loops[d].source_stride;
  }
  for (int64_t i = begin; i < end; ++i) {
    visit(to, from, position.data());
    for (size_t d = loops.size(); d-- > 0;) {
      to += loops[d].destination_stride;
      from += loops[d].source_stride;
      if (++position[d] < loops[d].size) break;
      position[d] = 0;
      to -= loops[d].size * loops[d].destination_stride;
      from -= loops[d].size * loops[d].source_stride;
    }
  }
}

/// Collects narrow elements into words, since a core loads more often than it can store. Returns
/// how many it copied.
template <int64_t Bytes>
int64_t gather_words(std::byte* to, const std::byte* from, Loop row) {
  constexpr int64_t kPerWord = sizeof(uint32_t) / Bytes;
  int64_t done = 0;
  for (; done + kPerWord <= row.size; done += kPerWord) {
    uint32_t word = 0;
    for (int64_t i = 0; i < kPerWord; ++i) {
      uint32_t element = 0;
      std::memcpy(&element, from + (done + i) * row.source_stride * Bytes, Bytes);
      word |= element << (8 * Bytes * i);
    }
    std::memcpy(to + done * Bytes, &word, sizeof(word));
  }
  return done;
}

template <int64_t Bytes>
void copy_row(std::byte* to, const std::byte* from, Loop row) {
  if (row.destination_stride == 1 && row.source_stride == 1) {
    std::memcpy(to, from, row.size * Bytes);
  } else if (row.destination_stride == 1 && row.source_stride == 0) {
    std::array<std::byte, Bytes> value;
    std::memcpy(value.data(), from, Bytes);
    for (int64_t i = 0; i < row.size; ++i) std::memcpy(to + i * Bytes, value.data(), Bytes);
  } else {
    int64_t i = 0;
    if constexpr (Bytes <= 2) {
      if (row.destination_stride == 1) i = gather_words<Bytes>(to, from, row);
    }
    for (; i < row.size; ++i) {
      std::memcpy(to + i * row.destination_stride * Bytes, from + i * row.source_stride * Bytes,
                  Bytes);
    }
  }
}

/// Rows of a few elements, such as a pixel's channels, are not worth a loop each.
template <int64_t Bytes>
void copy_rectangle(std::byte* to, const std::byte* from, Loop rows, Loop columns) {
  if (columns.size < 8 && columns.size < rows.size) std::swap(rows, columns);
  for (int64_t r = 0; r < rows.size; ++r) {
    copy_row<Bytes>(to + r * rows.destination_stride * Bytes, from + r * rows.source_stride * Bytes,
                    columns);
  }
}

using Vector = uint8_t __attribute__((vector_size(16)));

/// The elements of one half of `a` and `b`, taken in turn.
template <int Bytes, int Half, int... Byte>
Vector interleave(Vector a, Vector b, std::integer_sequence<int, Byte...> /*bytes*/) {
  return __builtin_shufflevector(
      a, b, (Byte / Bytes % 2 * 16 + Half * 8 + Byte / Bytes / 2 * Bytes + Byte % Bytes)...);
}

/// Transposes a square whose rows are one vector each: log2(side) perfect shuffles do that.
template <int Bytes>
void transpose_square(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch) {
  constexpr int kSide = 16 / Bytes;
  constexpr std::make_integer_sequence<int, 16> kBytes;
  std::array<Vector, kSide> rows;
  for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * from_pitch, 16);
  for (int width = 1; width < kSide; width *= 2) {
    const std::array<Vector, kSide> old = rows;
    for (size_t i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = interleave<Bytes, 0>(old[i], old[i + kSide / 2], kBytes);
      rows[2 * i + 1] = interleave<Bytes, 1>(old[i], old[i + kSide / 2], kBytes);
    }
  }
  for (int i = 0; i < kSide; ++i) std::memcpy(to + i * to_pitch, &rows[i], 16);
}

template <int64_t Bytes>
void copy_tile(std::byte* to, const std::byte* from, Loop rows, Loop columns) {
  constexpr int64_t kSide = 16 / Bytes;
  const int64_t to_row = rows.destination_stride * Bytes;
  const int64_t from_row = rows.source_stride * Bytes;
  const int64_t to_column = columns.destination_stride * Bytes;
  const int64_t from_column = columns.source_stride * Bytes;
  const bool transposes = from_row == Bytes && to_column == Bytes && from_column != Bytes;
  const int64_t square_rows = transposes ? rows.size / kSide * kSide : 0;
  const int64_t square_columns = columns.size / kSide * kSide;
  for (int64_t r = 0; r < square_rows; r += kSide) {
    for (int64_t c = 0; c < square_columns; c += kSide) {
      transpose_square<Bytes>(to + r * to_row + c * Bytes, to_row,
                              from + r * Bytes + c * from_column, from_column);
    }
  }
  // What the squares leave: a strip at the side, and one at the bottom.
  Loop side_rows = rows;
  Loop side_columns = columns;
  side_rows.size = square_rows;
  side_columns.size -= square_columns;
  copy_rectangle<Bytes>(to + square_columns * to_column, from + square_columns * from_column,
                        side_rows, side_columns);
  rows.size -= square_rows;
  copy_rectangle<Bytes>(to + square_rows * to_row, from + square_rows * from_row, rows, columns);
}

/// Cuts two loops into tiles: the innermost, and the one along which the source is densest.
template <int64_t Bytes>
void copy_in_tiles(std::byte* destination, const std::byte* source, Loops loops, int threads) {
  const Loop columns = loops.back();
  std::array<Loop, kMaxRank> outer;
  size_t count =
      std::ranges::copy(loops.first(loops.size() - 1), outer.begin()).out - outer.begin();
  Loop rows{1, 0, 0};
  bool crosses = false;
  if (count > 0) {
    const auto distance = [](const Loop& loop) {
      return loop.source_stride == 0 ? INT64_MAX : std::abs(loop.source_stride);
    };
    auto* densest = std::ranges::min_element(outer.data(), outer.data() + count, {}, distance);
    crosses = distance(*densest) < std::abs(columns.source_stride);
    if (crosses) std::rotate(densest, densest + 1, outer.data() + count);
    rows = outer[--count];
  }
  constexpr int64_t kTaskElements = kTaskBytes / Bytes;
  // A crossing tile is small enough that the cache lines of both sides stay in L1 until used up.
  const int64_t widest = crosses ? std::max<int64_t>(32, 1024 / rows.size) : kTaskElements;
  const int64_t tile_columns = std::min(columns.size, widest);
  const int64_t tile_rows = std::min(rows.size, divide_up(kTaskElements, tile_columns));
  outer[count++] = {divide_up(rows.size, tile_rows), rows.destination_stride * tile_rows,
                    rows.source_stride * tile_rows};
  outer[count++] = {divide_up(columns.size, tile_columns),
                    columns.destination_stride * tile_columns,
                    columns.source_stride * tile_columns};

  const Loops tiles(outer.data(), count);
  const int64_t grain = divide_up(kBytesPerThread, tile_rows * tile_columns * Bytes);
  ThreadTeam(threads).run(
      trip_count(tiles), grain, [&](int64_t begin, int64_t end, int /*thread*/) {
        for_each_iteration(
            tiles, begin, end, [&](int64_t to, int64_t from, const int64_t* position) {
              Loop some_rows = rows;
              Loop some_columns = columns;
              some_rows.size = std::min(tile_rows, rows.size - position[count - 2] * tile_rows);
              some_columns.size =
                  std::min(tile_columns, columns.size - position[count - 1] * tile_columns);
              copy_tile<Bytes>(destination + to * Bytes, source + from * Bytes, some_rows,
                               some_columns);
            });
      });
}

/// Stores that skip the cache need not read what they overwrite. memcpy uses them only for huge
/// sizes, which one thread's part of a huge copy is not.
void copy_past_cache(std::byte* to, const std::byte* from, int64_t bytes) {
#if defined(__x86_64__)
  constexpr int64_t kLine = 64;
  int64_t done = std::min(static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine), bytes);
  std::memcpy(to, from, done);
  for (; done + kLine <= bytes; done += kLine) {
    for (int i = 0; i < 4; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done) + i));
    }
  }
  _mm_sfence();
  std::memcpy(to + done, from + done, bytes - done);
#else
  std::memcpy(to, from, bytes);  // ARM cores notice a stream of stores by themselves.
#endif
}

void copy_nibbles(std::byte* destination, int64_t destination_offset, const std::byte* source,
                  int64_t source_offset, const CopyLoops& loops) {
  const int64_t count = loops.num_elements();
  int64_t done = 0;
  if (count == 0) return;
  if (loops.is_dense() && destination_offset % 2 == 0 && source_offset % 2 == 0) {
    std::memcpy(destination + destination_offset / 2, source + source_offset / 2, count / 2);
    done = count / 2 * 2;
  }
  for_each_iteration(loops.loops(), done, count, [&](int64_t to, int64_t from, const int64_t*) {
    to += destination_offset;
    from += source_offset;
    const std::byte value = (source[from >> 1] >> (from & 1) * 4) & std::byte{15};
    std::byte& pair = destination[to >> 1];
    pair = (pair & (std::byte{0xf0} >> (to & 1) * 4)) | (value << (to & 1) * 4);
  });
}

}  // namespace

CopyLoops::CopyLoops(SizeSpan shape, SizeSpan destination_strides, SizeSpan source_strides) {
  WOOTZ_ASSERT(shape.size() <= kMaxRank);
  if (std::ranges::find(shape, 0) != shape.end()) {
    loops_[count_++] = {0, 1, 1};
    return;
  }
  size_t moving = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1) loops_[moving++] = {shape[d], destination_strides[d], source_strides[d]};
  }
  std::sort(loops_.data(), loops_.data() + moving, [](const Loop& a, const Loop& b) {
    return std::abs(a.destination_stride) > std::abs(b.destination_stride);
  });
  for (size_t d = 0; d < moving; ++d) {
    Loop loop = loops_[d];
    if (count_ > 0 &&
        loops_[count_ - 1].destination_stride == loop.size * loop.destination_stride &&
        loops_[count_ - 1].source_stride == loop.size * loop.source_stride) {
      loop.size *= loops_[--count_].size;
    }
    loops_[count_++] = loop;
  }
  if (count_ == 0) loops_[count_++] = {1, 1, 1};
}

int64_t CopyLoops::num_elements() const { return trip_count(loops()); }

bool CopyLoops::is_dense() const {
  return count_ == 1 && loops_[0].destination_stride == 1 && loops_[0].source_stride == 1;
}

void copy_bytes(std::byte* destination, const std::byte* source, int64_t bytes, ThreadTeam& team) {
  const auto copy_some = [=](int64_t begin, int64_t end, int /*thread*/) {
    const int64_t start = begin * kTaskBytes;
    const int64_t size = std::min(end * kTaskBytes, bytes) - start;
    if (bytes >= kHugeCopyBytes) return copy_past_cache(destination + start, source + start, size);
    std::memcpy(destination + start, source + start, size);
  };
  team.run(divide_up(bytes, kTaskBytes), kBytesPerThread / kTaskBytes, copy_some);
}

void copy_strided(HostPosition destination, HostPosition source, const CopyLoops& loops,
                  DType dtype, int threads) {
  const int bits = size_in_bits(dtype);
  if (bits == 4) {
    copy_nibbles(destination.base, destination.bit_offset / 4, source.base, source.bit_offset / 4,
                 loops);
    return;
  }
  std::byte* to = destination.base + destination.bit_offset / 8;
  const std::byte* from = source.base + source.bit_offset / 8;
  if (loops.is_dense()) {
    ThreadTeam team(threads);
    copy_bytes(to, from, loops.num_elements() * (bits / 8), team);
    return;
  }
  switch (bits / 8) {
    case 1: copy_in_tiles<1>(to, from, loops.loops(), threads); break;
    case 2: copy_in_tiles<2>(to, from, loops.loops(), threads); break;
    case 4: copy_in_tiles<4>(to, from, loops.loops(), threads); break;
    case 8: copy_in_tiles<8>(to, from, loops.loops(), threads); break;
    default: copy_in_tiles<16>(to, from, loops.loops(), threads);
  }
}

}  // namespace wootz
