// Imported methods on their way to Programs, for any number of targets.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "import/import.h"
#include "model/model.h"

namespace wootz {

struct ImportedMethod {
  std::string name;
  ImportedModel model;
};

/// The target that runs on the most GPUs like `own`. Nothing for a CPU.
std::optional<Target> portable_gpu(const Target& own);

/// Methods that have been through all that does not depend on the target.
class PreparedMethods {
 public:
  PreparedMethods(std::vector<ImportedMethod> imported, const CompileOptions& options);

  /// With no `targets` it takes the default set.
  std::vector<Method> build(std::span<const Target> targets) const;

 private:
  struct Prepared {
    std::string name;
    Signature signature;
    Compilation compilation;
  };

  std::optional<Target> portable_gpu_;
  std::vector<Prepared> methods_;
};

/// A Model for `options.target`, which can be saved for other targets too.
Model model_of(std::vector<ImportedMethod> imported, const CompileOptions& options,
               const Device& device);

}  // namespace wootz
