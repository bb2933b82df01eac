#include "drivers/cuda/cuda_code.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "drivers/cuda/cuda_queue.h"
#include "drivers/cuda/declarations.h"

namespace wootz::cuda {
namespace {

/// `binary` gives this, the declarations as text, a null byte and the image.
constexpr std::string_view kOwnFormat = "wootz cuda 1\n";
constexpr std::string_view kElfMagic = ELFMAG;

/// The driver is not told an image's size, and would read past the end of a truncated one.
void check_cubin(std::string_view image) {
  const auto require_within = [&](uint64_t offset, uint64_t bytes) {
    if (offset <= image.size() && bytes <= image.size() - offset) return;
    fail(ErrorKind::Value, "the cubin is truncated or damaged: it ends at byte {}", image.size());
  };
  const auto read = [&]<class Record>(Record& record, uint64_t offset) {
    require_within(offset, sizeof(record));
    std::memcpy(&record, image.data() + offset, sizeof(record));
  };
  Elf64_Ehdr header;
  read(header, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) {
    fail(ErrorKind::Value, "this ELF file is not a cubin; make one with `nvcc --cubin`");
  }
  require_within(header.e_phoff, uint64_t{header.e_phnum} * sizeof(Elf64_Phdr));
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section;
    read(section, header.e_shoff + i * sizeof(section));
    // Some of NVIDIA's own types of section have a size and no bytes.
    const bool has_bytes = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    if (has_bytes) require_within(section.sh_offset, section.sh_size);
  }
}

OwnedModule load_module(const Context& context, const std::string& image) {
  std::array<char, 4096> log{};
  JitOption options[] = {JitOption::ErrorLogBuffer, JitOption::ErrorLogBufferSizeBytes};
  void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmod_st* module = nullptr;
  const Context::Scope scope(context);
  const Status status = cu().ModuleLoadDataEx(&module, image.c_str(), 2, options, values);
  switch (status) {
    case Status::NoBinaryForGpu:
      fail(ErrorKind::Value, "the shader library has no code for this GPU; compile it for sm_{}",
           context.compute_capability());
    case Status::UnsupportedPtxVersion:
      fail(ErrorKind::Value, "the shader library's PTX is newer than the driver; use a cubin");
    case Status::InvalidImage:
    case Status::InvalidPtx:
    case Status::InvalidSource:
      fail(ErrorKind::Value, "the driver refuses the shader library{}{}",
           log[0] == 0 ? "; compile it again" : ":\n", log.data());
    default: check(status, "load the shader library");
  }
  return OwnedModule(module, {&context});
}

std::vector<Declaration> declarations_in_cubin(const Context& context, CUmod_st* module) {
  if (cu().FuncGetParamInfo == nullptr || cu().ModuleEnumerateFunctions == nullptr) {
    fail(ErrorKind::NotImplemented,
         "a driver for CUDA 12.4 or later is needed to list a cubin's kernels; load PTX instead");
  }
  constexpr std::string_view kAction = "list the cubin's kernels";
  const Context::Scope scope(context);
  unsigned count = 0;
  check(cu().ModuleGetFunctionCount(&count, module), kAction);
  std::vector<CUfunc_st*> functions(count);
  if (count > 0) check(cu().ModuleEnumerateFunctions(functions.data(), count, module), kAction);
  std::vector<Declaration> declarations;
  for (CUfunc_st* function : functions) {
    const char* symbol = nullptr;
    check(cu().FuncGetName(&symbol, function), kAction);
    // A listed function may be only partly loaded, and one that is asked for by name never is.
    check(cu().ModuleGetFunction(&function, module, symbol), kAction);
    std::vector<int64_t> sizes;
    while (true) {
      size_t offset = 0;
      size_t size = 0;
      const Status status = cu().FuncGetParamInfo(function, sizes.size(), &offset, &size);
      if (status == Status::InvalidValue) break;
      check(status, kAction);
      sizes.push_back(static_cast<int64_t>(size));
    }
    declarations.push_back(declare_kernel(symbol, sizes));
  }
  return declarations;
}

class CudaCode final : public DeviceCode {
 public:
  CudaCode(const Context& context, OwnedModule module, std::string image,
           std::vector<Declaration> declarations)
      : context_(context),
        module_(std::move(module)),
        image_(std::move(image)),
        declarations_(to_text(declarations)) {
    for (Declaration& declaration : declarations) {
      const auto has_name = [&](const KernelInfo& other) { return other.name == declaration.name; };
      if (std::ranges::any_of(kernels_, has_name)) declaration.name = declaration.symbol;
      add_kernel(std::move(declaration));
    }
  }

  const std::vector<KernelInfo>& kernels() const override { return kernels_; }

  std::vector<std::byte> binary() const override {
    const std::string all = std::string(kOwnFormat) + declarations_ + '\0' + image_;
    const auto bytes = std::as_bytes(std::span(all));
    return {bytes.begin(), bytes.end()};
  }

  void launch(Queue& queue, const KernelLaunch& launch) override {
    const KernelInfo& kernel = kernels_[launch.kernel];
    KernelNode node{.function = functions_[launch.kernel]};
    set_grid(node, kernel, launch);
    std::vector<void*> parameters;
    parameters.reserve(launch.arguments.size());
    const auto pass = [&](const void* value) { parameters.push_back(const_cast<void*>(value)); };
    for (const KernelArgument& argument : launch.arguments) {
      std::visit(Overloaded{[&](const DeviceMemory& memory) {
                              pass(static_cast<const void*>(&memory.handle));
                            },
                            [&](const std::vector<std::byte>& value) { pass(value.data()); },
                            [&](int64_t group_bytes) { node.shared_bytes = group_bytes; }},
                 argument);
    }
    node.parameters = parameters.data();
    static_cast<CudaQueue&>(queue).launch(node, kernel.name);
  }

 private:
  void add_kernel(Declaration declaration) {
    const Context::Scope scope(context_);
    CUfunc_st* function = nullptr;
    check(cu().ModuleGetFunction(&function, module_.get(), declaration.symbol.c_str()),
          format("load kernel '{}'", declaration.name));
    const auto ask = [&](FunctionAttribute attribute) {
      int value = 0;
      check(cu().FuncGetAttribute(&value, attribute, function), "describe a kernel");
      return value;
    };
    KernelInfo kernel{std::move(declaration.name), std::move(declaration.parameters),
                      ask(FunctionAttribute::MaxThreadsPerBlock)};
    if (!kernel.parameters.empty() &&
        kernel.parameters.back().kind == KernelParameter::Kind::GroupMemory) {
      const int bytes = context_.attribute(DeviceAttribute::MaxSharedMemoryPerBlockOptin) -
                        ask(FunctionAttribute::SharedSizeBytes);
      check(cu().FuncSetAttribute(function, FunctionAttribute::MaxDynamicSharedSizeBytes, bytes),
            "allow a kernel its shared memory");
      kernel.max_group_memory = bytes;
    }
    functions_.push_back(function);
    kernels_.push_back(std::move(kernel));
  }

  /// With no group size it takes the largest divisors that fit, so that no thread is surplus.
  void set_grid(KernelNode& node, const KernelInfo& kernel, const KernelLaunch& launch) const {
    constexpr int64_t kUsualGroup = 256;
    int64_t room = std::min(kUsualGroup, kernel.max_group_size);
    for (size_t axis = 0; axis < launch.threads.size(); ++axis) {
      const int64_t threads = launch.threads[axis];
      const int64_t most_threads = context_.max_group()[axis];
      const int64_t most_groups = context_.max_grid()[axis];
      int64_t size = 0;
      if (launch.group_size.empty()) {
        size = std::min({room, threads, most_threads});
        while (threads % size != 0) --size;
        room /= size;
      } else {
        size = launch.group_size[axis];
      }
      if (size > most_threads || threads / size > most_groups) {
        fail(ErrorKind::Value,
             "kernel '{}' cannot run {} groups of {} threads along axis {}: the GPU takes up to {} "
             "of {}",
             kernel.name, threads / size, size, axis, most_groups, most_threads);
      }
      node.block[axis] = size;
      node.grid[axis] = threads / size;
    }
  }

  const Context& context_;
  OwnedModule module_;
  std::string image_;
  std::string declarations_;
  std::vector<CUfunc_st*> functions_;
  std::vector<KernelInfo> kernels_;
};

std::unique_ptr<DeviceCode> make_code(const Context& context, std::string image,
                                      std::vector<Declaration> declarations) {
  OwnedModule module = load_module(context, image);
  return std::make_unique<CudaCode>(context, std::move(module), std::move(image),
                                    std::move(declarations));
}

}  // namespace

std::unique_ptr<DeviceCode> compile_code(const Context& context, const std::string& source,
                                         const std::vector<std::string>& include_folders) {
  std::vector<std::string> options;
  for (const std::string& folder : include_folders) {
    if (!folder.empty()) options.push_back("--include-path=" + folder);
  }
  Compiled compiled = context.compiler().compile(source, options);
  std::vector<Declaration> declarations = declarations_in_ptx(compiled.ptx);
  if (const std::string probes = type_probes(declarations); !probes.empty()) {
    try {
      take_types_from_probes(declarations,
                             context.compiler().compile(source + probes, options).ptx);
    } catch (const Error& error) {
      // A probe cannot name an `extern "C"` kernel within a namespace. All then stay untyped.
      if (error.kind() != ErrorKind::Value) throw;
    }
  }
  return make_code(context, std::move(compiled.image), std::move(declarations));
}

std::unique_ptr<DeviceCode> compile_generated_code(const Context& context,
                                                   const std::string& source) {
  Compiled compiled = context.compiler().compile(source, options_for_generated_code());
  return make_code(context, std::move(compiled.image), declarations_in_ptx(compiled.ptx));
}

std::unique_ptr<DeviceCode> load_code(const Context& context, std::span<const std::byte> binary) {
  std::string_view all(reinterpret_cast<const char*>(binary.data()), binary.size());
  std::optional<std::vector<Declaration>> declarations;
  if (const size_t end = all.find('\0'); all.starts_with(kOwnFormat) && end != all.npos) {
    declarations = parse_declarations(all.substr(0, end).substr(kOwnFormat.size()));
    all.remove_prefix(end + 1);
  }
  const bool is_cubin = all.starts_with(kElfMagic);
  if (is_cubin) {
    check_cubin(all);
  } else {
    all = all.substr(0, all.find('\0'));
    if (all.find(".version") == all.npos) {
      fail(ErrorKind::Value,
           "these {} bytes are not PTX, a cubin, or a shader library that Wootz saved",
           binary.size());
    }
  }
  std::string image(all);
  OwnedModule module = load_module(context, image);
  if (!declarations) {
    declarations =
        is_cubin ? declarations_in_cubin(context, module.get()) : declarations_in_ptx(image);
  }
  return std::make_unique<CudaCode>(context, std::move(module), std::move(image),
                                    *std::move(declarations));
}

}  // namespace wootz::cuda
