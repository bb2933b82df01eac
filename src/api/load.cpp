#include "api/load.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "api/environment.h"
#include "compiler/compile.h"
#include "device/stream.h"
#include "formats/borrowed_file.h"
#include "import/import.h"
#include "import/pt2/archive.h"
#include "model/load_compiled.h"
#include "parallel/float_mode.h"

namespace wootz {
namespace {

struct ImportedMethod {
  std::string name;
  ImportedModel model;
};

/// Nothing for a CPU.
std::optional<Target> portable_gpu(const Target& own) {
  if (!own.is_gpu()) return std::nullopt;
  return portable_gpu_target(own.gpu());
}

std::vector<Target> distinct_targets(std::span<const Target> targets) {
  const auto name_of = [](const Target& target) { return to_string(target); };
  std::vector<Target> distinct;
  for (const Target& target : targets) {
    if (std::ranges::count(distinct, name_of(target), name_of) == 0) distinct.push_back(target);
  }
  return distinct;
}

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
    methods.push_back({archive.method, import_pt2(archive.bytes, archive.name)});
    for (const StateSpec& spec : methods.back().model.signature.state) state.insert(spec.name);
  }
  for (size_t i = 0; i < methods.size(); ++i) {
    if (methods[i].model.signature.state.size() == state.size()) continue;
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
    if (options.verify) pt2::verify_archive(archive.bytes, archive.name, thread_count(options));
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
  }
}

/// Methods that have been through all that does not depend on the target.
class PreparedMethods {
 public:
  PreparedMethods(std::vector<ImportedMethod> imported, const CompileOptions& options)
      : portable_gpu_(portable_gpu(options.target)) {
    const StreamScope synchronous(Device::cpu().default_stream());
    std::vector<StateSpec> state;
    for (auto& [name, model] : imported) {
      require_supported(model);
      for (StateSpec& spec : model.signature.state) {
        spec.initial = state[merge_state(state, spec, name)].initial;
      }
    }
    std::shared_ptr<WeightStore> store = options.weight_store;
    if (store == nullptr && imported.size() > 1) store = std::make_shared<WeightStore>();
    ModelWeights weights(store, options.threads);
    for (const auto& [name, model] : imported) weights.note_uses(model.graph);
    for (auto& [name, model] : imported) {
      methods_.push_back({name, std::move(model.signature), {model.graph, options, weights}});
    }
  }

  std::vector<Method> build(std::span<const Target> targets) const {
    const StreamScope synchronous(Device::cpu().default_stream());
    const auto uses = [&](prim::Packing packing) {
      return std::ranges::any_of(
          methods_, [&](const Prepared& each) { return each.compilation.uses(packing); });
    };
    std::vector<DType> factors;
    if (uses(prim::Packing::Bytes) || uses(prim::Packing::SmallBytes))
      factors.push_back(DType::Int8);
    if (uses(prim::Packing::BFloat16s)) factors.push_back(DType::BFloat16);
    const std::vector<CpuTarget> cpus = portable_cpu_targets(factors);
    std::vector<Target> portable(cpus.begin(), cpus.end());
    if (portable_gpu_) portable.push_back(*portable_gpu_);
    if (targets.empty()) targets = portable;
    std::vector<Method> methods;
    for (const auto& [name, signature, compilation] : methods_) {
      Method& method = methods.emplace_back(Method{name, signature});
      for (const Target& target : distinct_targets(targets)) {
        method.programs.push_back(compilation.build(target));
      }
    }
    return methods;
  }

 private:
  struct Prepared {
    std::string name;
    Signature signature;
    Compilation compilation;
  };

  std::optional<Target> portable_gpu_;
  std::vector<Prepared> methods_;
};

Model compile_imported(std::vector<ImportedMethod> imported, const Options& options) {
  const CompileOptions resolved = resolve_options(options);
  const Device device = resolve_device(options, resolved.target);
  const auto prepared = std::make_shared<const PreparedMethods>(std::move(imported), resolved);
  const auto methods_for = [prepared](std::span<const Target> targets) {
    return prepared->build(targets);
  };
  return {prepared->build({&resolved.target, 1}), resolved.threads,
          ProgramSource{.methods_for = methods_for, .compiles = true}, device};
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
  return {.method = std::string(method), .bytes = file->bytes(), .name = path, .file = file};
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
