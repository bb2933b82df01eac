// Reads an ONNX file as a graph.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "import/import.h"
#include "import/onnx/tensors.h"

namespace wootz::onnx {

/// What a caller knows of a model's inputs beyond its file.
struct Givens {
  /// These inputs or initializers become constants.
  std::map<std::string, Buffer> values;
  /// In place of the file's. Each negative number stands for one size that varies.
  std::map<std::string, Sizes> shapes;
  /// For named sizes.
  std::map<std::string, int64_t> sizes;
};

/// The model can be compiled only for given values of these inputs, as if they hold a node's axes.
class NeedsInputs : public Error {
 public:
  NeedsInputs(const std::string& reason, std::vector<std::string> inputs);
  const std::vector<std::string>& inputs() const { return inputs_; }

 private:
  std::vector<std::string> inputs_;
};

bool looks_like_onnx(const Buffer& file);

/// Views of `file`. `name` is what errors call it.
Model read_model(const Buffer& file, const std::string& name);
/// It lists all that is not supported in one NotImplemented error.
ImportedModel import_model(const Buffer& file, const std::string& name, ExternalFiles& external,
                           const Givens& givens = {});

/// Each by its name, or as "domain.Name".
std::vector<std::string> list_operators();

}  // namespace wootz::onnx
