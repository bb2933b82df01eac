#include "passes/decoding/observe_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/rewrite.h"
#include "tensor/addressing.h"

namespace wootz {
namespace {

/// An input is divided by its variance to this power. A quarter would be best if errors were all
/// that mattered, but it also spreads the weights of a group, which share a scale.
constexpr double kSmoothing = 0.2;
/// A feature that was quiet here may not be in other text, so it counts as varying by at least this
/// share of what is usual.
constexpr double kLeastVariance = 0.1;

Buffer floats_of(const std::vector<double>& numbers,
                 const std::function<double(double)>& function) {
  Buffer vector(DType::Float32, {std::ssize(numbers)});
  std::ranges::transform(numbers, reinterpret_cast<float*>(vector.data()),
                         [&](double x) { return static_cast<float>(function(x)); });
  return vector;
}

double median_of(std::vector<double> numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

std::optional<InputProfile> profile_of(std::span<const double> sums,
                                       std::span<const double> squares, int64_t calls) {
  std::vector<double> means;
  std::vector<double> variances;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double mean = means.emplace_back(sums[i] / static_cast<double>(calls));
    variances.push_back(std::max(squares[i] / static_cast<double>(calls) - mean * mean, 0.0));
  }
  const double average =
      std::reduce(variances.begin(), variances.end()) / static_cast<double>(variances.size());
  if (!std::isnormal(average)) return std::nullopt;
  const double usual = std::max(median_of(variances), 1e-3 * average);
  const auto to_power = [&](double power) {
    return floats_of(variances,
                     [&](double x) { return std::pow(x / usual + kLeastVariance, power); });
  };
  return InputProfile{floats_of(means, std::identity()), to_power(-kSmoothing),
                      to_power(1 - 2 * kSmoothing)};
}

}  // namespace

InputObserver::InputObserver(const Graph& graph) {
  std::map<Value, size_t> by_left;
  for (const auto& node : graph.nodes) {
    const std::optional<ProductName> name = name_of_product(node.get());
    if (!name) continue;
    const auto [entry, is_new] = by_left.emplace(node->operands[0], observed_.size());
    if (is_new) {
      observed_.push_back({.first_sum = sum_count_, .depth = name->second});
      sum_count_ += 2 * name->second;
    }
    observed_[entry->second].products.push_back(*name);
  }

  GraphBuilder b;
  Values inputs;
  for (const auto& [name, input] : graph.inputs)
    inputs.push_back(b.input(name, input->dtype, input->shape));
  const ops::Tensor sums(b, b.input("sums", DType::Float64, {sum_count_}));
  ops::Tensors moments;
  copy_into(b, graph, inputs, [&](GraphBuilder&, Value old, const Values& operands) -> Value {
    if (!name_of_product(old) || by_left.erase(old->operands[0]) == 0) return nullptr;
    const ops::Tensor x = ops::Tensor(b, operands[0]).to(DType::Float64);
    moments.insert(moments.end(), {x.mean({0}).flatten(), (x * x).mean({0}).flatten()});
    return nullptr;
  });
  if (!moments.empty()) {
    b.graph().mutations.push_back(
        {static_cast<int>(inputs.size()), (sums + ops::concat(moments, 0)).value()});
  }
  graph_ = b.finish();
}

InputProfiles InputObserver::profiles(std::span<const double> sums, int64_t calls) const {
  InputProfiles profiles;
  for (const auto& [products, first, depth] : observed_) {
    const std::optional<InputProfile> profile =
        profile_of(sums.subspan(first, depth), sums.subspan(first + depth, depth), calls);
    if (!profile) continue;
    for (const ProductName& name : products) profiles.emplace(name, *profile);
  }
  return profiles;
}

}  // namespace wootz
