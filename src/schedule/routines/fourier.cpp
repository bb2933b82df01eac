// Stockham's method, with a line in each lane of the vectors: so no stage shuffles, and any length
// fills them. The stages go back and forth between two halves of the scratch. Their radices are
// chosen as the kernel runs, so one kernel serves every length.
#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <set>

#include "graph/routines.h"
#include "schedule/routines/butterflies.h"
#include "schedule/routines/routine_builder.h"
#include "schedule/routines/routines.h"

namespace wootz::routines {
namespace {

using namespace fourier;

/// Those with a butterfly of their own. A stage takes the first that suits.
constexpr std::array kRadices{8, 4, 2, 5, 3, 7};
constexpr int kLeastOtherPrime = 11;
/// Stands for all those primes.
constexpr int kOtherPrime = 0;
/// Results are turned into rows this many vectors at a time.
constexpr int kRowVectors = 8;

Sym suits(int radix, const Sym& rest) {
  const Sym divides = equal(mod(rest, radix), 0);
  // Two fours are cheaper than an eight and a two.
  return radix == 8 ? logical_and(divides, 1 - equal(mod(rest, 32), 16)) : divides;
}

class Transform {
 public:
  explicit Transform(RoutineBuilder& r)
      : r_(r),
        sign_(r.has_form(kBackward) ? 1 : -1),
        period_(r.size(1, 0)),
        root_step_(r.has_form(kRealInput | kRealOutput) ? 2 : 1),
        points_(floor_div(period_, root_step_)),
        lines_(r.has_form(kReadsColumns) ? floor_div(r.size(0, 1), 2) : r.size(0, 0)),
        width_(r.target().is_gpu() ? 1
                                   : static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(
                                         lines_.bounds().max, 1, r.lanes_for(r.dtype()))))),
        lanes_(Lanes::all(width_)),
        half_(points_ + width_ + 1),
        halves_(r.scratch(r.dtype(), 4 * half_ * width_)),
        rows_(r.scratch(r.dtype(), Sym(kRowVectors) * width_ * width_)) {}

  void run() {
    r_.for_each_part(ceil_div(lines_, width_), 50 + 30 * points_, [&](const Sym& part) {
      first_line_ = part * width_;
      active_ = divide_exactly(lines_, width_)
                    ? Sym(width_)
                    : r_.let(min(lines_ - first_line_, width_), width_ + 1);
      const Sym start = r_.has_form(kRealOutput) ? half_ : 0;
      r_.has_form(kReadsColumns) ? read_columns() : read_rows(start);
      if (r_.has_form(kRealOutput)) fold_spectrum(start, 0);
      Sym from = run_stages();
      if (r_.has_form(kRealInput)) {
        unfold_spectrum(from, half_ - from);
        from = half_ - from;
      }
      r_.has_form(kWritesColumns) ? write_columns(from) : write_rows(from);
    });
  }

 private:
  /// The scratch is counted in points, which are two vectors each.
  Reg vector_at(const Sym& i) const {
    return r_.load(halves_, i * width_ + lanes_.number(), lanes_);
  }
  void set_vector(const Sym& i, Reg x) const {
    r_.store(halves_, i * width_ + lanes_.number(), x, lanes_);
  }
  ComplexReg point(const Sym& i) const { return {vector_at(2 * i), vector_at(2 * i + 1)}; }
  void set_point(const Sym& i, ComplexReg z) const {
    set_vector(2 * i, z.real);
    set_vector(2 * i + 1, z.imaginary);
  }
  ComplexReg root(const Sym& steps) const {
    return {r_.read(1, {steps, 0}), r_.read(1, {steps, 1})};
  }

  Lanes pair_lanes() const { return {2 * width_, 2 * active_}; }
  Index in_columns(const Sym& i) const { return {i, 2 * first_line_ + pair_lanes().number()}; }
  ComplexReg read_pairs(int operand, const Sym& i) const {
    const Reg pairs = r_.splat(r_.read(operand, in_columns(i), pair_lanes()), 2 * width_);
    return {r_.unzip(pairs, 0), r_.unzip(pairs, 1)};
  }

  void read_columns() {
    r_.loop(points_, [&](const Sym& i) { set_point(i, read_pairs(0, i)); });
  }

  void write_columns(const Sym& from) {
    r_.loop(r_.result_size(0), [&](const Sym& i) {
      ComplexReg z = point(from + i);
      if (r_.has_form(kTurns)) z = z * read_pairs(2, i);
      r_.write(in_columns(i), r_.zip(z.real, z.imaginary), pair_lanes());
    });
  }

  /// Calls `body(first, length)` for runs of a row that fit `rows_`.
  void for_each_run_of(const Sym& length, const std::function<void(Sym, Sym)>& body) const {
    const int run = kRowVectors * width_;
    r_.loop(ceil_div(length, run),
            [&](const Sym& i) { body(i * run, r_.let(min(length - i * run, run), run + 1)); });
  }
  Sym in_rows(const Sym& line, const Sym& i) const { return line * kRowVectors * width_ + i; }

  /// Lanes without a line repeat the last.
  void read_rows(const Sym& to) {
    for_each_run_of(r_.size(0, 1), [&](const Sym& first, const Sym& length) {
      r_.loop(width_, [&](const Sym& line) {
        const Sym source = r_.let(first_line_ + min(line, active_ - 1), lines_);
        r_.vector_loop(length, width_, [&](const Sym& i, const Lanes& lanes) {
          r_.store(rows_, in_rows(line, i), r_.read(0, {source, first + i}, lanes), lanes_);
        });
      });
      r_.loop(ceil_div(length, width_), [&](const Sym& tile) {
        std::vector<Reg> square(width_);
        for (int line = 0; line < width_; ++line)
          square[line] = r_.load(rows_, in_rows(line, tile * width_ + lanes_.number()), lanes_);
        square = r_.transpose(square);
        for (int i = 0; i < width_; ++i) set_vector(2 * to + first + tile * width_ + i, square[i]);
      });
    });
  }

  void write_rows(const Sym& from) {
    for_each_run_of(r_.result_size(1), [&](const Sym& first, const Sym& length) {
      r_.loop(ceil_div(length, width_), [&](const Sym& tile) {
        std::vector<Reg> square(width_);
        for (int i = 0; i < width_; ++i)
          square[i] = vector_at(2 * from + first + tile * width_ + i);
        square = r_.transpose(square);
        for (int line = 0; line < width_; ++line)
          r_.store(rows_, in_rows(line, tile * width_ + lanes_.number()), square[line], lanes_);
      });
      r_.loop(active_, [&](const Sym& line) {
        r_.vector_loop(length, width_, [&](const Sym& i, const Lanes& lanes) {
          r_.write({first_line_ + line, first + i}, r_.load(rows_, in_rows(line, i), lanes_),
                   lanes);
        });
      });
    });
  }

  // A real line is transformed as one of half its length, with its odd elements as the imaginary
  // parts. Two lines in one would cost no less, and each would spoil the other's digits.
  void unfold_spectrum(const Sym& from, const Sym& to) {
    const ComplexReg mean = point(from);
    const Reg zero = r_.number(0);
    set_point(to, {mean.real + mean.imaginary, zero});
    set_point(to + points_, {mean.real - mean.imaginary, zero});
    r_.loop(floor_div(points_, 2), [&](const Sym& i) {
      const auto halved = [&](ComplexReg z) {
        return ComplexReg{z.real * r_.number(0.5), z.imaginary * r_.number(0.5)};
      };
      const ComplexReg own = halved(point(from + i + 1));
      const ComplexReg mirror = conjugate(halved(point(from + points_ - 1 - i)));
      const ComplexReg odd = quarter_turn(own - mirror, -1) * root(i + 1);
      set_point(to + points_ - 1 - i, conjugate(own + mirror - odd));
      set_point(to + i + 1, own + mirror + odd);
    });
  }

  void fold_spectrum(const Sym& from, const Sym& to) {
    const Reg mean = point(from).real;
    const Reg highest = point(from + points_).real;
    set_point(to, {mean + highest, mean - highest});
    r_.loop(floor_div(points_, 2), [&](const Sym& i) {
      const ComplexReg own = point(from + i + 1);
      const ComplexReg mirror = conjugate(point(from + points_ - 1 - i));
      const ComplexReg odd = quarter_turn(own - mirror, 1) * root(i + 1);
      set_point(to + points_ - 1 - i, conjugate(own + mirror - odd));
      set_point(to + i + 1, own + mirror + odd);
    });
  }

  /// Those that the kernel needs code for.
  std::set<int> possible_radices() const {
    if (!points_.is_constant()) {
      if (r_.has_form(kPowerOfTwo)) return {8, 4, 2};
      std::set<int> all(kRadices.begin(), kRadices.end());
      all.insert(kOtherPrime);
      return all;
    }
    std::set<int> needed;
    for (int64_t rest = points_.offset(); rest > 1;) {
      const auto* radix =
          std::ranges::find_if(kRadices, [&](int x) { return suits(x, rest) == 1; });
      needed.insert(radix == kRadices.end() ? kOtherPrime : *radix);
      rest = radix == kRadices.end() ? 1 : rest / *radix;
    }
    return needed;
  }

  /// A stage splits each of `done` interleaved transforms of `rest` points into `radix` shorter
  /// ones.
  struct Stage {
    Sym from;
    Sym done;
    Sym rest;
  };

  /// Gives the half that holds the result.
  Sym run_stages() {
    const std::set<int> possible = possible_radices();
    const Local from = r_.counter(0);
    const Local done = r_.counter(1);
    const Local rest = r_.counter(points_);
    r_.loop_while(
        64, [&] { return r_.index(1) < rest.get(); },
        [&] {
          const Stage stage{r_.value_of(from, half_ + 1), r_.value_of(done, points_ + 1),
                            r_.value_of(rest, points_ + 1)};
          const Local radix = r_.counter(kOtherPrime);
          for (const int each : std::views::reverse(kRadices)) {
            if (possible.contains(each))
              radix.set(select(r_.condition(suits(each, stage.rest)), r_.index(each), radix.get()));
          }
          const Reg chosen = radix.get();
          for (const int each : possible) {
            r_.branch(equal(chosen, r_.index(each)), [&] {
              each == kOtherPrime ? radix.set(run_prime_stage(stage)) : run_stage(stage, each);
            });
          }
          from.set(r_.index(half_ - stage.from));
          done.set(done.get() * radix.get());
          rest.set(rest.get() / radix.get());
        });
    return r_.value_of(from, half_ + 1);
  }

  /// Calls `body(source, step, finish)` for each butterfly. Its points start at `source` and are
  /// `step` apart, and `finish` takes the number and the value of each result.
  using Finish = std::function<void(const Sym&, ComplexReg)>;
  void for_each_butterfly(const Stage& stage, const Sym& radix, const Sym& count,
                          const std::function<void(Sym, Sym, const Finish&)>& body) {
    const Sym step = r_.let(stage.done * count, points_ + 1);
    r_.loop(count, [&](const Sym& p) {
      const Sym first = r_.let(p * stage.done, points_);
      r_.loop(stage.done, [&](const Sym& q) {
        body(stage.from + first + q, step, [&](const Sym& k, ComplexReg z) {
          set_point(half_ - stage.from + first * radix + k * stage.done + q,
                    k == 0 ? z : z * root(first * k * root_step_));
        });
      });
    });
  }

  void run_stage(const Stage& stage, int radix) {
    for_each_butterfly(stage, radix, floor_div(stage.rest, radix),
                       [&](const Sym& source, const Sym& step, const Finish& finish) {
                         std::vector<ComplexReg> points(radix);
                         for (int j = 0; j < radix; ++j) points[j] = point(source + j * step);
                         points = butterfly(points, sign_);
                         for (int k = 0; k < radix; ++k) finish(k, points[k]);
                       });
  }

  /// For the least prime factor that is left, which it gives.
  Reg run_prime_stage(const Stage& stage) {
    const Reg rest = r_.index(stage.rest);
    const Local prime = r_.counter(kLeastOtherPrime);
    r_.loop_while(
        stage.rest, [&] { return !is_zero(r_.apply(ScalarOp::Rem, {rest, prime.get()})); },
        [&] { r_.advance(prime, 2); });
    const Sym radix = r_.value_of(prime, points_ + 1);
    const Sym unit = r_.bind(r_.index(period_) / prime.get(), period_ + 1);
    for_each_butterfly(stage, radix, r_.bind(rest / prime.get(), points_ + 1),
                       [&](const Sym& source, const Sym& step, const Finish& finish) {
                         long_butterfly(source, step, radix, unit, finish);
                       });
    return prime.get();
  }

  struct ComplexLocal {
    Local real;
    Local imaginary;

    ComplexReg get() const { return {real.get(), imaginary.get()}; }
    void set(ComplexReg z) const {
      real.set(z.real);
      imaginary.set(z.imaginary);
    }
  };
  ComplexLocal local(ComplexReg z) const {
    return {r_.local(z.real, width_), r_.local(z.imaginary, width_)};
  }

  /// As `butterfly` does for an odd number of points, but in loops. Its root is `unit` steps.
  void long_butterfly(const Sym& source, const Sym& step, const Sym& radix, const Sym& unit,
                      const Finish& finish) {
    const Sym pairs = floor_div(radix, 2);
    const auto low = [&](const Sym& j) { return source + (j + 1) * step; };
    const auto high = [&](const Sym& j) { return source + (radix - 1 - j) * step; };
    const ComplexLocal total = local(point(source));
    r_.loop(pairs, [&](const Sym& j) {
      const ComplexReg a = point(low(j));
      const ComplexReg b = point(high(j));
      set_point(low(j), a + b);
      set_point(high(j), a - b);
      total.set(total.get() + (a + b));
    });
    finish(0, total.get());

    struct Frequency {
      Sym k;
      Local steps;
      ComplexLocal even;
      ComplexLocal odd;
    };
    const int together = r_.target().lanes() >= 16 ? 4 : 2;
    r_.loop(ceil_div(pairs, together), [&](const Sym& block) {
      std::vector<Frequency> frequencies;
      frequencies.reserve(together);
      for (int i = 0; i < together; ++i) {
        frequencies.push_back({r_.let(min(block * together + i + 1, pairs), points_), r_.counter(0),
                               local(point(source)), local({r_.number(0), r_.number(0)})});
      }
      r_.loop(pairs, [&](const Sym& j) {
        const ComplexReg sum = point(low(j));
        const ComplexReg difference = point(high(j));
        for (const auto& [k, steps, even, odd] : frequencies) {
          const Reg next = steps.get() + r_.index(k * unit);
          steps.set(select(next < r_.index(period_), next, next - r_.index(period_)));
          const ComplexReg turn = root(r_.value_of(steps, period_));
          even.set(add_scaled(even.get(), sum, turn.real));
          odd.set(add_scaled(odd.get(), difference, turn.imaginary));
        }
      });
      for (const auto& [k, steps, even, odd] : frequencies) {
        finish(k, even.get() + quarter_turn(odd.get(), 1));
        finish(radix - k, even.get() - quarter_turn(odd.get(), 1));
      }
    });
  }

  RoutineBuilder& r_;
  int sign_;
  /// The number of roots. That of the complex points is half of it for real lines.
  Sym period_;
  int root_step_;
  Sym points_;
  Sym lines_;
  int width_;
  Lanes lanes_;
  /// Where the second half starts. A square of vectors may overhang the points.
  Sym half_;
  Memory halves_;
  /// A run of each line, on its way to or from the lanes.
  Memory rows_;
  Sym first_line_;
  Sym active_;
};

}  // namespace

void fourier_transform(RoutineBuilder& r) { Transform(r).run(); }

}  // namespace wootz::routines
