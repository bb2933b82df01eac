// A graph under test: built with random data, then compiled and compared with the reference.
#pragma once

#include <random>
#include <vector>

#include "compiler/compile.h"
#include "compiler/reference.h"
#include "graph/builder.h"

namespace wootz {

/// The data are small integers, so that sums and products are exact in any order.
class CheckedGraph : public GraphBuilder {
 public:
  explicit CheckedGraph(unsigned seed, std::vector<int64_t> symbols = {});

  /// From `low` to `high`, both included.
  int pick(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  Value random_input(const Shape& shape, DType dtype = DType::Float32);
  Value random_weight(const Sizes& shape, DType dtype = DType::Float32);
  /// Its value in this run is the one given to the constructor; its hint differs from that.
  const Sym& symbol(int id) const { return symbols_[id]; }
  Reference& reference() { return reference_; }

  /// Expects the reference's results, and the same bits from one thread as from several.
  void expect_results(const Values& results, const CompileOptions& options, double tolerance = 0);

 private:
  Buffer random_buffer(const Sizes& shape, DType dtype, std::vector<double>& values);

  std::mt19937 random_;
  Reference reference_;
  std::vector<Sym> symbols_;
  std::vector<Buffer> inputs_;
};

}  // namespace wootz
