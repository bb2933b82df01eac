// From a `.pt2` or an ONNX file to a Model. This is the part of the API that needs the compiler.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "import/onnx/import.h"
#include "model/model.h"
#include "model/options.h"

namespace wootz {

/// Takes a `.pt2`, ONNX or `.wootz` file. The Model depends on it only with the option `mmap`.
Model load_model(const std::filesystem::path& path, const Options& options = {});
/// `name` is what errors call the bytes.
Model load_model(const Buffer& bytes, const std::string& name, const Options& options = {});

struct MethodArchive {
  std::string method;
  Buffer bytes;
  std::string name;  // what errors call it
  /// Where `bytes` are from, if they are a file's.
  std::shared_ptr<const BorrowedFile> file;
  /// The paths of modules that are known to be in eval mode. If they drop elements, they mean to.
  std::set<std::string> eval_modules;
  /// For an ONNX model.
  std::shared_ptr<onnx::ExternalFiles> external = std::make_shared<onnx::ExternalFiles>("");
  onnx::Givens givens;
};

MethodArchive open_archive(std::string_view method, const std::string& path);

/// The methods share equal weights, and the buffers of one name that any of them mutates.
Model compile_methods(std::span<const MethodArchive> archives, const Options& options);
/// The same for a file, and for CPUs and GPUs that need not be here. With no `targets` it takes a
/// set that runs on any CPU of this architecture, and on GPUs like the device of the options.
std::vector<Method> compile_methods(std::span<const MethodArchive> archives,
                                    std::span<const Target> targets, const Options& options);

}  // namespace wootz
