// The container of a `.pt2` file: its program and its stored tensors.
#pragma once

#include <string>
#include <unordered_map>

#include "import/pt2/exported_program.h"
#include "tensor_files/zip_reader.h"

namespace wootz::pt2 {

/// Throws if an entry does not match its checksum. An Archive checks only the compressed ones, so
/// that a file that is imported several times is read through once.
void verify_archive(const Buffer& bytes, const std::string& name, int threads);

class Archive {
 public:
  /// A file of any other kind raises an error that says what it is, and what to do about it.
  Archive(const Buffer& bytes, const std::string& name);

  const ExportedProgram& program() const { return program_; }
  /// A parameter, buffer or constant, with its strides. It is a view of the file unless that is
  /// compressed or misaligned. Tied tensors give the same view.
  Buffer tensor(const std::string& qualified_name);
  /// The `torch.save` file of the example inputs. Undefined if there is none.
  Buffer examples() const { return zip_.contains(examples_) ? zip_.read(examples_) : Buffer(); }

 private:
  template <class Parse>
  auto parse_entry(const std::string& entry, const Parse& parse);
  /// The text of a short entry. Empty if there is none such.
  std::string label(const std::string& entry) const;
  std::string find_model() const;
  const Buffer& storage(const std::string& entry);

  std::string name_;
  ZipReader zip_;
  std::string root_;
  std::string examples_;
  ExportedProgram program_;
  Payloads payloads_;
  std::unordered_map<std::string, Buffer> storages_;
};

}  // namespace wootz::pt2
