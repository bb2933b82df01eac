// Reads the output of `torch.export.save`. The file is data: nothing is unpickled or evaluated.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "graph/graph.h"
#include "program/signature.h"

namespace wootz {

struct UnsupportedOperator {
  std::string name;    // such as "aten.linalg_svd.default"
  std::string reason;  // empty if the operator is unknown altogether
  std::vector<std::string> module_paths;
};

/// One that acts as in training, such as dropout that drops.
struct TrainingOperator {
  std::string name;
  std::string module_path;
};

struct ImportedModel {
  /// Pure: in-place writes have become mutations. Its weights are views of the archive.
  Graph graph;
  Signature signature;
  /// If any, the graph has the right inputs and outputs but must not be compiled.
  std::vector<UnsupportedOperator> unsupported;
  std::vector<TrainingOperator> training;
};

/// `archive` holds the file's bytes; `name` is what errors call it. The stored tensors named in
/// `shared_state` become state even if this program only reads them. A program whose results do not
/// show its default dtype has this thread's (see tensor/default_dtype.h).
ImportedModel import_pt2(const Buffer& archive, const std::string& name,
                         const std::set<std::string>& shared_state = {});

/// Gives a parameter, buffer or constant by its qualified name.
using LoadTensor = std::function<Buffer(const std::string&)>;
/// `program` is what an archive would hold in "models/model.json".
ImportedModel import_json(std::string_view program, const LoadTensor& load);

/// Throws one NotImplemented error that lists every unsupported operator, if there is any.
void require_supported(const ImportedModel& model);

}  // namespace wootz
