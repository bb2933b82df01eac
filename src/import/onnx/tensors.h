// The elements of the tensors in an ONNX file, and in the files beside it.
#pragma once

#include <filesystem>
#include <map>

#include "formats/borrowed_file.h"
#include "import/onnx/model.h"

namespace wootz::onnx {

/// A model's external data. Views of it are valid while this lives.
class ExternalFiles {
 public:
  /// The path of the model, or an empty one if it came as bytes.
  explicit ExternalFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// Refuses a location outside the model's folder.
  const Buffer& open(Text location);
  void require_unchanged() const;

 private:
  std::filesystem::path model_;
  std::map<std::filesystem::path, BorrowedFile> files_;
};

/// A view of `file`, which holds the tensor's message, wherever the elements lie there as they are.
Buffer elements_of(const StoredTensor& tensor, const Buffer& file, ExternalFiles& external);

}  // namespace wootz::onnx
