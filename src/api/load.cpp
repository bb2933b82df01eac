#include "api/load.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "api/environment.h"
#include "api/prepared_methods.h"
#include "device/stream.h"
#include "formats/borrowed_file.h"
#include "import/import.h"
#include "import/pt2/archive.h"
#include "model/load_compiled.h"
#include "parallel/float_mode.h"

namespace wootz {
namespace {

bool is_onnx(const MethodArchive& archive) { return onnx::looks_like_onnx(archive.bytes); }

/// A buffer that one method writes is state in those that only read it, which shows only once all
/// have been imported.
std::vector<ImportedMethod> import_methods(std::span<const MethodArchive> archives) {
  // The importer reads the copies that it makes at once, so they must not be queued.
  const StreamScope synchronous(Device::cpu().default_stream());
  const DefaultFloatMode float_mode;
  std::vector<ImportedMethod> methods;
  std::set<std::string> state;
  for (const MethodArchive& archive : archives) {
    if (std::ranges::count(methods, archive.method, &ImportedMethod::name) > 0) {
      fail(ErrorKind::Value, "two methods are called '{}'", archive.method);
    }
    methods.push_back({archive.method, is_onnx(archive)
                                           ? onnx::import_model(archive.bytes, archive.name,
                                                                *archive.external, archive.givens)
                                           : import_pt2(archive.bytes, archive.name)});
    for (const StateSpec& spec : methods.back().model.signature.state) state.insert(spec.name);
  }
  for (size_t i = 0; i < methods.size(); ++i) {
    if (methods[i].model.signature.state.size() == state.size() || is_onnx(archives[i])) continue;
    methods[i].model = import_pt2(archives[i].bytes, archives[i].name, state);
  }
  return methods;
}

void warn_if_training(const MethodArchive& archive, const ImportedModel& model,
                      const Options& options) {
  for (const auto& [name, path] : model.training) {
    if (archive.eval_modules.contains(path)) continue;
    return options.warn(format(
        "{} is in training mode, so {}{} will act as in training on every call. For inference, "
        "call .eval() on the module before it is exported or compiled.",
        archive.name, name, path.empty() ? "" : format(" in '{}'", path)));
  }
}

/// The first import of the archives, which also checks them.
std::vector<ImportedMethod> check_and_import(std::span<const MethodArchive> archives,
                                             const Options& options) {
  if (archives.empty()) fail(ErrorKind::Value, "a model needs at least one method");
  for (const MethodArchive& archive : archives) {
    if (is_wootz_file(archive.bytes.bytes())) {
      fail(ErrorKind::Value, "'{}' is compiled already; compile the .pt2 file that it came from",
           archive.name);
    }
    if (options.verify && !is_onnx(archive))
      pt2::verify_archive(archive.bytes, archive.name, thread_count(options));
  }
  std::vector<ImportedMethod> methods = import_methods(archives);
  for (size_t i = 0; i < methods.size(); ++i) {
    warn_if_training(archives[i], methods[i].model, options);
  }
  return methods;
}

void require_unchanged(std::span<const MethodArchive> archives) {
  for (const MethodArchive& archive : archives) {
    if (archive.file) archive.file->require_unchanged();
    archive.external->require_unchanged();
  }
}

Model compile_imported(std::vector<ImportedMethod> imported, const Options& options) {
  const CompileOptions resolved = resolve_options(options);
  return model_of(std::move(imported), resolved, resolve_device(options, resolved.target));
}

std::vector<Method> compile_for_targets(std::span<const MethodArchive> archives,
                                        std::span<const Target> targets, const Options& options) {
  std::vector<Target> cpus;
  std::vector<Target> gpus;
  for (const Target& target : targets) (target.is_gpu() ? gpus : cpus).push_back(target);
  CompileOptions resolved = resolve_options(options);
  if (const auto gpu = portable_gpu(resolved.target); gpu && targets.empty()) gpus = {*gpu};

  // The passes differ between CPUs and GPUs, so each family gets a compilation of its own.
  std::vector<ImportedMethod> imported = check_and_import(archives, options);
  std::vector<Method> methods;
  if (targets.empty() || !cpus.empty()) {
    if (!gpus.empty()) resolved.weight_store = std::make_shared<WeightStore>();
    if (resolved.target.is_gpu()) resolved.target = resolve_options({}).target;
    methods = PreparedMethods(std::exchange(imported, {}), resolved).build(cpus);
  }
  if (gpus.empty()) return methods;
  resolved.target = gpus.front();
  if (imported.empty()) imported = import_methods(archives);
  std::vector<Method> on_gpus = PreparedMethods(std::move(imported), resolved).build(gpus);
  if (methods.empty()) return on_gpus;
  for (size_t i = 0; i < methods.size(); ++i) {
    std::ranges::move(on_gpus[i].programs, std::back_inserter(methods[i].programs));
  }
  return methods;
}

}  // namespace

MethodArchive open_archive(std::string_view method, const std::string& path) {
  const auto file = std::make_shared<const BorrowedFile>(path);
  return {.method = std::string(method),
          .bytes = file->bytes(),
          .name = path,
          .file = file,
          .external = std::make_shared<onnx::ExternalFiles>(path)};
}

Model load_model(const std::filesystem::path& path, const Options& options) {
  if (const OpenFile file(path); is_wootz_file(file.start())) return load_compiled(file, options);
  const MethodArchive archive = open_archive(kDefaultMethod, path);
  return compile_methods({&archive, 1}, options);
}

Model load_model(const Buffer& bytes, const std::string& name, const Options& options) {
  if (is_wootz_file(bytes.bytes())) return load_compiled(bytes, name, options);
  const MethodArchive archive{std::string(kDefaultMethod), bytes, name};
  return compile_methods({&archive, 1}, options);
}

Model compile_methods(std::span<const MethodArchive> archives, const Options& options) {
  return unless_changed(
      [&] { return compile_imported(check_and_import(archives, options), options); },
      [&] { require_unchanged(archives); });
}

std::vector<Method> compile_methods(std::span<const MethodArchive> archives,
                                    std::span<const Target> targets, const Options& options) {
  return unless_changed([&] { return compile_for_targets(archives, targets, options); },
                        [&] { require_unchanged(archives); });
}

}  // namespace wootz
