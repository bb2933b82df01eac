#include "cli/accuracy.h"

#include <cmath>
#include <complex>

#include "api/profile.h"

namespace wootz::cli {
namespace {

std::vector<Buffer> call(Model& model, std::span<const Buffer> inputs) {
  model.reset();
  std::vector<Buffer> outputs(model.outputs().size());
  model.run(copy_mutated_inputs(model, inputs), outputs);
  return outputs;
}

OutputError error_of(const std::string& name, const Buffer& actual, const Buffer& expected) {
  if (actual.shape() != expected.shape()) return {name, NAN, NAN};
  const Buffer ours = actual.astype(DType::Complex128).copy();
  const Buffer theirs = expected.astype(DType::Complex128).copy();
  const auto* a = reinterpret_cast<const std::complex<double>*>(ours.data());
  const auto* b = reinterpret_cast<const std::complex<double>*>(theirs.data());
  double distance = 0;
  double norm = 0;
  double largest = 0;
  for (int64_t i = 0; i < ours.num_elements(); ++i) {
    const double size = std::abs(b[i]);
    if (std::isfinite(size)) norm += size * size;
    // Masks leave infinities and NaNs in both, and those are no error.
    if (a[i] == b[i] || (std::isnan(size) && std::isnan(std::abs(a[i])))) continue;
    const double difference = std::abs(a[i] - b[i]);
    distance += difference * difference;
    if (std::isnan(difference) || difference > largest) largest = difference;
  }
  return {name, distance == 0 ? 0 : std::sqrt(distance / norm), largest};
}

}  // namespace

std::vector<OutputError> compare_outputs(Model& model, Model& reference,
                                         std::span<const Buffer> inputs) {
  const std::vector<Buffer> actual = call(model, inputs);
  const std::vector<Buffer> expected = call(reference, inputs);
  std::vector<OutputError> errors;
  errors.reserve(actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    errors.push_back(error_of(model.outputs()[i].name, actual[i], expected[i]));
  }
  return errors;
}

}  // namespace wootz::cli
