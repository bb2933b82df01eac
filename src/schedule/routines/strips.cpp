// Triangular solves and products with reflectors. Their columns are independent, so a task is a
// strip of them, which stays in cache while register tiles go down it as in a matmul.
#include <algorithm>

#include "schedule/register_tile.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

/// Some columns of operand 2, in scratch.
class Strip {
 public:
  explicit Strip(RoutineBuilder& r)
      : r_(r),
        length_(r.size(2, 0)),
        columns_(r.size(2, 1)),
        lanes_(Lanes::all(columns_ == 1 ? 1 : r.lanes_for(r.dtype()))),
        vectors_(r.vectors_for(columns_, has_many_registers() ? 4 : 2)),
        height_(static_cast<int>(
            std::clamp<int64_t>(length_.bounds().max, 1, has_many_registers() ? 6 : 4))),
        rows_(r.scratch(r.dtype(), (length_ + height_) * width())) {}

  int height() const { return height_; }
  int vectors() const { return vectors_; }
  RegisterTile new_tile() const { return {r_, r_.dtype(), height_, vectors_, lanes_.width}; }

  /// There are spare rows after the last, for the rest of a tile.
  Reg get(const Sym& row, int vector) const { return r_.load(rows_, place(row, vector), lanes_); }
  void set(const Sym& row, int vector, Reg value) const {
    r_.store(rows_, place(row, vector), value, lanes_);
  }

  /// `source` gives the operand's row for each of the strip's. `depth` is the work for an element.
  void run(const Sym& depth, const std::function<Sym(const Sym&)>& source,
           const KernelBuilder::Body& body) const {
    r_.for_each_part(
        ceil_div(columns_, width()), 20 + length_ * (depth + 4) * vectors_, [&](const Sym& strip) {
          const Sym first = strip * width();
          const auto for_each_vector =
              [&](const std::function<void(const Sym&, const Sym&, const Lanes&)>& visit) {
                r_.loop(length_, [&](const Sym& row) {
                  r_.vector_loop(min(columns_ - first, width()), lanes_.width,
                                 [&](const Sym& i, const Lanes& lanes) { visit(row, i, lanes); });
                });
              };
          r_.branch(less(columns_ - first, width()), [&] { clear(0); }, [&] { clear(length_); });
          for_each_vector([&](const Sym& row, const Sym& i, const Lanes& lanes) {
            r_.store(rows_, row * width() + i, r_.read(2, {source(row), first + i}, lanes), lanes_);
          });
          body();
          for_each_vector([&](const Sym& row, const Sym& i, const Lanes& lanes) {
            r_.write({source(row), first + i}, r_.load(rows_, row * width() + i, lanes_), lanes);
          });
        });
  }

 private:
  bool has_many_registers() const {
    return !r_.target().is_gpu() && r_.target().cpu().vector_registers() >= 32;
  }
  int width() const { return vectors_ * lanes_.width; }
  Sym place(const Sym& row, int vector) const {
    return row * width() + vector * lanes_.width + lanes_.number();
  }

  /// Unused lanes might otherwise hold subnormal numbers, which are slow.
  void clear(const Sym& first_row) const {
    r_.for_range(first_row, length_ + height_, [&](const Sym& row) {
      for (int v = 0; v < vectors_; ++v) set(row, v, r_.number(0));
    });
  }

  RoutineBuilder& r_;
  Sym length_;
  Sym columns_;
  Lanes lanes_;
  int vectors_;
  int height_;
  Memory rows_;
};

}  // namespace

void solve_triangular(RoutineBuilder& r, bool is_upper) {
  const Sym n = r.size(0, 0);
  const Strip x(r);
  // Backwards, an upper triangle is a lower one.
  const auto source = [&](const Sym& i) { return is_upper ? n - 1 - i : i; };
  x.run(floor_div(n, 4), source, [&] {
    r.loop(ceil_div(n, x.height()), [&](const Sym& block) {
      const Sym first = block * x.height();
      Index rows;
      for (int i = 0; i < x.height(); ++i) rows.push_back(source(r.let(min(first + i, n - 1), n)));
      const RegisterTile known = x.new_tile();
      r.loop(first, [&](const Sym& step) {
        known.add_product(
            step, [&](int i, const Sym& j) { return r.read(0, {rows[i], source(j)}); },
            [&](int v, const Sym& j) { return x.get(j, v); });
      });
      known.for_each([&](int i, int v, const Local& sum) {
        x.set(first + i, v, x.get(first + i, v) - sum.get());
      });
      r.for_range(first, min(first + x.height(), n), [&](const Sym& i) {
        std::vector<Local> rest;
        rest.reserve(x.vectors());
        for (int v = 0; v < x.vectors(); ++v)
          rest.push_back(r.local(x.get(i, v), x.get(i, v).width));
        r.for_range(first, i, [&](const Sym& j) {
          const Reg factor = -r.read(0, {source(i), source(j)});
          for (int v = 0; v < x.vectors(); ++v)
            rest[v].set(fma(factor, x.get(j, v), rest[v].get()));
        });
        for (int v = 0; v < x.vectors(); ++v) x.set(i, v, rest[v].get() / r.read(1, {source(i)}));
      });
    });
  });
}

// A tile's height of reflectors act together: one pass finds their products with the strip, and
// another subtracts their multiples. Their products with each other settle those in between.
void apply_q(RoutineBuilder& r, bool is_transposed) {
  const Sym count = r.size(0, 0);
  const Sym m = r.size(0, 1);
  const Strip c(r);
  const int height = c.height();
  const Array v = r.new_matrix(r.dtype(), height, m);
  const Array taus = r.new_vector(r.dtype(), height);
  const Array overlaps = r.new_matrix(r.dtype(), height, height);
  const Sym blocks = ceil_div(count, height);
  c.run(count, std::identity(), [&] {
    r.loop(blocks, [&](const Sym& step) {
      const Sym first = r.let(is_transposed ? step : blocks - 1 - step, blocks) * height;
      r.loop(height, [&](const Sym& i) {
        const Sym j = first + (is_transposed ? i : height - 1 - i);
        taus.set(i, r.read(1, {j}, {}, less(j, count)));
        r.for_tail(v, first, [&](const Span& span) { v[i].set(span, r.number(0)); });
        r.branch(!is_zero(taus.get(i)), [&] {
          v[i].set(j, r.number(1));
          r.vector_loop(m - j - 1, r.width_for(m), [&](const Sym& k, const Lanes& lanes) {
            v[i].set(j + 1 + k, r.read(0, {j, j + 1 + k}, lanes), lanes);
          });
        });
        r.loop(i, [&](const Sym& k) { overlaps[i].set(k, r.dot_tails(v[i], v[k], first)); });
      });
      const RegisterTile w = c.new_tile();
      r.for_range(first, m, [&](const Sym& row) {
        w.add_product(
            row, [&](int i, const Sym& k) { return v[i].get(k); },
            [&](int vector, const Sym& k) { return c.get(k, vector); });
      });
      w.for_each([&](int i, int vector, const Local& sum) {
        Reg product = sum.get();
        for (int k = 0; k < i; ++k)
          product = fma(overlaps[i].get(k), w.sum(k, vector).get(), product);
        sum.set(-taus.get(i) * product);
      });
      r.for_range(first, m, [&](const Sym& row) {
        std::vector<Reg> sums(c.vectors());
        for (int vector = 0; vector < c.vectors(); ++vector) sums[vector] = c.get(row, vector);
        w.for_each([&](int i, int vector, const Local& sum) {
          sums[vector] = fma(v[i].get(row), sum.get(), sums[vector]);
        });
        for (int vector = 0; vector < c.vectors(); ++vector) c.set(row, vector, sums[vector]);
      });
    });
  });
}

}  // namespace wootz::routines
