// Folds of a table's rows. A task is one bag, whose running result stays in registers.
#include <algorithm>
#include <bit>

#include "kernel/cache_line.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

/// How many rows ahead the table is fetched.
constexpr int kRowsAhead = 8;

using RowVisit = std::function<void(const Sym& entry, Reg row_number, Reg elements)>;
using RowLoop = std::function<void(const RowVisit&)>;

/// Calls `fold` for each piece of each bag's result, with a loop over that piece of its rows.
void for_each_piece(RoutineBuilder& r, int most_vectors,
                    const std::function<Reg(int width, const RowLoop&)>& fold) {
  const Sym rows = r.size(0, 0);
  const Sym columns = r.size(0, 1);
  const Sym entries = r.size(1, 0);
  const Sym bags = r.result_size(0);
  const auto width = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(
      columns.bounds().max, 1, int64_t{most_vectors} * r.lanes_for(r.dtype()))));
  const Sym cycles = 10 + ceil_div(entries, max(bags, 1)) * (8 + floor_div(columns, 4));
  r.for_each_part(bags, cycles, [&](const Sym& bag) {
    const Sym first = r.bind_clamped(r.read(2, {bag}), entries + 1);
    const Sym end = r.bind_clamped(r.read(2, {bag + 1}), entries + 1);
    r.vector_loop(columns, width, [&](const Sym& column, const Lanes& lanes) {
      const auto for_each_row = [&](const RowVisit& visit) {
        r.for_range(first, end, [&](const Sym& entry) {
          const Sym later = r.bind_clamped(r.read(1, {min(entry + kRowsAhead, entries - 1)}), rows);
          for (int64_t i = 0; i < width; i += in_cache_line(r.dtype()))
            r.fetch(0, {later, column - lanes.number() + i});
          const Reg row = r.read(1, {entry});
          r.branch((r.index(0) <= row) & (row < r.index(rows)),
                   [&] { visit(entry, row, r.read(0, {r.bind(row, rows), column}, lanes)); });
        });
      };
      r.write({bag, column}, fold(width, for_each_row), lanes);
    });
  });
}

}  // namespace

void sum_rows(RoutineBuilder& r) {
  for_each_piece(r, 8, [&](int width, const RowLoop& for_each_row) {
    const Local sum = r.local(r.number(0), width);
    for_each_row([&](const Sym& entry, Reg /*row_number*/, Reg elements) {
      sum.set(fma(elements, r.read(3, {entry}), sum.get()));
    });
    return sum.get();
  });
}

void argmax_rows(RoutineBuilder& r) {
  for_each_piece(r, 2, [&](int width, const RowLoop& for_each_row) {
    const Local peak = r.local(r.number(0), width);
    const Local place = r.local(r.index(-1), width);
    const Local is_first = r.local(r.constant(DType::Bool, true), 1);
    for_each_row([&](const Sym& /*entry*/, Reg row_number, Reg elements) {
      const Reg wins = is_first.get() | (elements > peak.get());
      peak.set(select(wins, elements, peak.get()));
      place.set(select(wins, row_number, place.get()));
      is_first.set(r.constant(DType::Bool, false));
    });
    return place.get();
  });
}

}  // namespace wootz::routines
