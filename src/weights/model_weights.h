// What lets all the methods, targets and graphs of a model hold each weight once.
//
// A *source* is a tensor as the model gave it. A *recipe* is the digest of the nodes that make a
// prepared weight, down to the contents of their sources. A *form* is one of the ways in which a
// pass may store a source, such as the size of its Winograd tiles.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "weights/weight_store.h"

namespace wootz {

struct WeightForm {
  int id = 0;  // among those of its pass
  double cost = 0;
  /// What another form must cost less than to be chosen, if that is less than `cost`.
  std::optional<double> cost_to_beat;
};

/// The first of those that cost least.
const WeightForm& cheapest(std::span<const WeightForm> forms);

/// It lasts while the model's graphs are compiled, one after another, and holds their sources.
class ModelWeights {
 public:
  /// Runs `prepare`, a graph of constants that takes the sources, into the given outputs.
  using Run = std::function<void(const Graph& prepare, std::span<Buffer> outputs)>;

  /// A graph that shares nothing needs no `store`. Its sources are then told apart by their
  /// addresses, which saves reading them.
  explicit ModelWeights(std::shared_ptr<WeightStore> store = nullptr, int threads = 1);

  /// Notes the tables that `graph` looks up or multiplies by. If this is done for all the graphs
  /// before any is compiled, they agree on `is_tied`.
  void note_uses(const Graph& graph);
  /// Whether `x` only shows or converts a source that is both looked up and multiplied by.
  bool is_tied(Value x);

  /// The cheapest form for a constant, unless the store holds it in another that is not far worse.
  WeightForm choose(Value constant, std::span<const WeightForm> forms);
  bool holds(Value constant, int form);

  /// The outputs of `prepare`, given its inputs. `run` makes only those that the store lacks.
  std::vector<Buffer> obtain(const Graph& prepare, std::span<const Buffer> sources, const Run& run);

 private:
  Digest identify(const Buffer& source);
  std::optional<Digest> largest_source_of(Value constant);

  std::shared_ptr<WeightStore> store_;
  int threads_;
  /// By address and size. Each Buffer keeps its address from being used again.
  std::map<std::pair<const std::byte*, int64_t>, std::pair<Buffer, Digest>> sources_;
  std::set<Digest> tables_;
  std::set<Digest> factors_;
  /// The forms that sources were given since the last `obtain`.
  std::multimap<Digest, int> chosen_;
};

}  // namespace wootz
