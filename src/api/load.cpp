#include "api/load.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "api/environment.h"
#include "compiler/compile.h"
#include "formats/blob_pool.h"
#include "formats/mapped_file.h"
#include "import/import.h"
#include "model/load_compiled.h"
#include "runtime/allocator.h"
#include "runtime/float_mode.h"
#include "runtime/stream.h"

namespace wootz {
namespace {

struct ImportedMethod {
  std::string name;
  ImportedModel model;
};

/// x86-64-v2 is left out: it gains too little over the baseline to earn its place in every file.
/// An extension is there only for a model that uses it.
std::vector<Target> portable_targets(bool vnni, bool bf16) {
  if (Target::host().instruction_set == InstructionSet::AArch64) return {Target::parse("aarch64")};
  std::vector<Target> targets;
  for (const char* name : {"x86-64-v4+vnni+bf16", "x86-64-v4+vnni", "x86-64-v4", "x86-64-v3+vnni",
                           "x86-64-v3", "x86-64"}) {
    Target& target = targets.emplace_back(Target::parse(name));
    target.vnni &= vnni;
    target.bf16 &= bf16;
  }
  return targets;
}

/// The one that runs on the most GPUs like `own`, and on that too. Nothing for a CPU.
std::optional<Target> portable_gpu_target(const Target& own) {
  if (!own.gpu) return std::nullopt;
  const Target portable =
      Target::parse(own.gpu->language == GpuLanguage::OpenCL ? "opencl" : "sm_80");
  return why_unfit(*portable.gpu, *own.gpu) || !own.gpu->float64 ? own : portable;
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
  if (archives.empty()) fail(ErrorKind::Value, "a model needs at least one method");
  std::vector<ImportedMethod> methods;
  std::set<std::string> state;
  for (const auto& [method, bytes, name] : archives) {
    if (is_wootz_file(bytes.bytes())) {
      fail(ErrorKind::Value, "'{}' is compiled already; compile the .pt2 file that it came from",
           name);
    }
    if (std::ranges::count(methods, method, &ImportedMethod::name) > 0) {
      fail(ErrorKind::Value, "two methods are called '{}'", method);
    }
    methods.push_back({method, import_pt2(bytes, name)});
    for (const StateSpec& spec : methods.back().model.signature.state) state.insert(spec.name);
  }
  for (size_t i = 0; i < methods.size(); ++i) {
    if (methods[i].model.signature.state.size() == state.size()) continue;
    methods[i].model = import_pt2(archives[i].bytes, archives[i].name, state);
  }
  return methods;
}

/// Methods that have been through all that does not depend on the target.
class PreparedMethods {
 public:
  PreparedMethods(std::vector<ImportedMethod> imported, const CompileOptions& options)
      : portable_gpu_(portable_gpu_target(options.target)) {
    const StreamScope synchronous(Device::cpu().default_stream());
    std::vector<StateSpec> state;
    for (auto& [name, model] : imported) {
      require_supported(model);
      for (StateSpec& spec : model.signature.state) {
        spec.initial = state[merge_state(state, spec, name)].initial;
      }
    }
    BlobPool pool;
    for (auto& [name, model] : imported) {
      methods_.push_back({name, std::move(model.signature), {std::move(model.graph), options}});
      if (imported.size() > 1) methods_.back().compilation.share_weights(pool);
    }
    // The copies that sharing replaced are too large to be worth keeping for reuse.
    if (imported.size() > 1) Device::cpu().allocator().empty_cache();
  }

  std::vector<Method> build(std::span<const Target> targets) const {
    const StreamScope synchronous(Device::cpu().default_stream());
    const auto uses = [&](prim::Packing packing) {
      return std::ranges::any_of(
          methods_, [&](const Prepared& each) { return each.compilation.uses(packing); });
    };
    std::vector<Target> portable =
        portable_targets(uses(prim::Packing::Bytes) || uses(prim::Packing::SmallBytes),
                         uses(prim::Packing::BFloat16s));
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

}  // namespace

Model load_model(const std::filesystem::path& path, const Options& options) {
  return load_model(map_file(path), path.string(), options);
}

Model load_model(const Buffer& bytes, const std::string& name, const Options& options) {
  if (is_wootz_file(bytes.bytes())) return load_compiled(bytes, name, options);
  const MethodArchive archive{std::string(kDefaultMethod), bytes, name};
  return compile_methods({&archive, 1}, options);
}

Model compile_model(ImportedModel imported, const Options& options) {
  std::vector<ImportedMethod> methods;
  methods.push_back({std::string(kDefaultMethod), std::move(imported)});
  return compile_imported(std::move(methods), options);
}

Model compile_methods(std::span<const MethodArchive> archives, const Options& options) {
  return compile_imported(import_methods(archives), options);
}

std::vector<Method> compile_methods(std::span<const MethodArchive> archives,
                                    std::span<const Target> targets, const Options& options) {
  std::vector<Target> cpus;
  std::vector<Target> gpus;
  for (const Target& target : targets) (target.gpu ? gpus : cpus).push_back(target);
  CompileOptions resolved = resolve_options(options);
  if (const auto gpu = portable_gpu_target(resolved.target); gpu && targets.empty()) gpus = {*gpu};

  // The passes differ between CPUs and GPUs, so each family gets a compilation of its own.
  std::vector<Method> methods;
  if (targets.empty() || !cpus.empty()) {
    if (resolved.target.gpu) resolved.target = resolve_options({}).target;
    methods = PreparedMethods(import_methods(archives), resolved).build(cpus);
  }
  if (gpus.empty()) return methods;
  resolved.target = gpus.front();
  std::vector<Method> on_gpus = PreparedMethods(import_methods(archives), resolved).build(gpus);
  if (methods.empty()) return on_gpus;
  for (size_t i = 0; i < methods.size(); ++i) {
    std::ranges::move(on_gpus[i].programs, std::back_inserter(methods[i].programs));
  }
  return methods;
}

}  // namespace wootz
