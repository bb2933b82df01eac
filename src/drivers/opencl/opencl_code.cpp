#include "drivers/opencl/opencl_code.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "drivers/opencl/opencl_queue.h"
#include "os/open_file.h"

namespace wootz::opencl {
namespace {

using Kind = KernelParameter::Kind;

/// Drivers describe the parameters of a program built from source, but need not for a binary. So
/// what they said is kept as text in front of the binary: for each kernel a line with its name and
/// the number of its parameters, and then a line for each of those with its kind, name and type.
struct Declaration {
  std::string name;
  std::vector<KernelParameter> parameters;
};

KernelParameter make_parameter(std::string name, Kind kind, std::string type_name) {
  static constexpr auto kScalars =
      std::to_array<std::pair<std::string_view, DType>>({{"char", DType::Int8},
                                                         {"uchar", DType::UInt8},
                                                         {"short", DType::Int16},
                                                         {"ushort", DType::UInt16},
                                                         {"int", DType::Int32},
                                                         {"uint", DType::UInt32},
                                                         {"long", DType::Int64},
                                                         {"ulong", DType::UInt64},
                                                         {"half", DType::Float16},
                                                         {"float", DType::Float32},
                                                         {"double", DType::Float64}});
  KernelParameter parameter{std::move(name), kind, std::move(type_name)};
  std::string_view type = parameter.type_name;
  type = type.substr(0, type.find_last_not_of("* ") + 1);
  for (const auto& [scalar, dtype] : kScalars) {
    for (const int lanes : {1, 2, 3, 4, 8, 16}) {
      if (type != (lanes == 1 ? std::string(scalar) : format("{}{}", scalar, lanes))) continue;
      parameter.dtype = dtype;
      parameter.lanes = lanes;
    }
  }
  return parameter;
}

KernelParameter describe_parameter(cl_kernel kernel, cl_uint index) {
  const auto ask = [&]<class Value>(Value /*type*/, cl_kernel_arg_info what) {
    return query<Value>(cl().GetKernelArgInfo, kernel, index, what);
  };
  const auto space = ask(cl_kernel_arg_address_qualifier(), CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  const auto qualifiers = ask(cl_kernel_arg_type_qualifier(), CL_KERNEL_ARG_TYPE_QUALIFIER);
  std::string type_name = ask(std::string(), CL_KERNEL_ARG_TYPE_NAME);
  Kind kind = Kind::Pointer;
  if (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) {
    kind = Kind::Value;
  } else if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) {
    kind = Kind::GroupMemory;
  } else if (!type_name.ends_with('*')) {
    kind = Kind::Unsupported;  // an image or a pipe
  } else if (space == CL_KERNEL_ARG_ADDRESS_CONSTANT ||
             (qualifiers & CL_KERNEL_ARG_TYPE_CONST) != 0) {
    kind = Kind::ConstPointer;
  }
  return make_parameter(ask(std::string(), CL_KERNEL_ARG_NAME), kind, std::move(type_name));
}

OwnedKernel create_kernel(cl_program program, const std::string& name) {
  cl_int status = CL_SUCCESS;
  OwnedKernel kernel(cl().CreateKernel(program, name.c_str(), &status));
  check(status, "create a kernel");
  return kernel;
}

/// Without their parameters.
std::vector<Declaration> list_kernels(cl_program program) {
  std::vector<Declaration> declarations;
  if (query<size_t>(cl().GetProgramInfo, program, CL_PROGRAM_NUM_KERNELS) == 0) return declarations;
  std::istringstream names(
      query<std::string>(cl().GetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES));
  for (std::string name; std::getline(names, name, ';');) declarations.push_back({name});
  return declarations;
}

std::vector<Declaration> describe_kernels(cl_program program) {
  std::vector<Declaration> declarations = list_kernels(program);
  for (auto& [name, parameters] : declarations) {
    const OwnedKernel kernel = create_kernel(program, name);
    const auto count = query<cl_uint>(cl().GetKernelInfo, kernel.get(), CL_KERNEL_NUM_ARGS);
    for (cl_uint i = 0; i < count; ++i) parameters.push_back(describe_parameter(kernel.get(), i));
  }
  return declarations;
}

std::vector<Declaration> parse_declarations(const std::string& text) {
  std::vector<Declaration> declarations;
  std::istringstream lines(text);
  size_t count = 0;
  for (std::string name; lines >> name >> count;) {
    Declaration& declaration = declarations.emplace_back(Declaration{name});
    int kind = 0;
    for (std::string type; count-- > 0 && std::getline(lines >> kind >> name >> std::ws, type);) {
      declaration.parameters.push_back(make_parameter(name, static_cast<Kind>(kind), type));
    }
  }
  return declarations;
}

void build(const Context& context, cl_program program, const std::string& options) {
  cl_device_id device = context.device();
  const cl_int status = cl().BuildProgram(program, 1, &device, options.c_str(), nullptr, nullptr);
  // NVIDIA's driver gives the second if its assembler fails, as on too much local memory.
  if (status == CL_BUILD_PROGRAM_FAILURE || status == CL_INVALID_BINARY) {
    fail(ErrorKind::Value, "the shader does not compile:\n{}",
         query<std::string>(cl().GetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG));
  }
  check(status, "build the shader");
}

OwnedProgram build_source(const Context& context, const std::string& source,
                          const std::string& options) {
  // The line break keeps a source from being empty, which drivers refuse.
  const std::string text = source + "\n";
  const char* start = text.data();
  const size_t length = text.size();
  cl_int status = CL_SUCCESS;
  OwnedProgram program(cl().CreateProgramWithSource(context.handle(), 1, &start, &length, &status));
  check(status, "take the shader's source");
  build(context, program.get(), options);
  return program;
}

class OpenClCode final : public DeviceCode {
 public:
  OpenClCode(cl_device_id device, OwnedProgram program, std::vector<Declaration> declarations)
      : program_(std::move(program)) {
    const auto device_bytes = device_info<int64_t>(device, CL_DEVICE_LOCAL_MEM_SIZE);
    for (auto& [name, parameters] : declarations) {
      cl_kernel kernel = handles_.emplace_back(create_kernel(program_.get(), name)).get();
      const auto ask = [&]<class Value>(Value /*type*/, cl_kernel_work_group_info what) {
        return query<Value>(cl().GetKernelWorkGroupInfo, kernel, device, what);
      };
      const auto required = ask(std::array<size_t, 3>(), CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
      KernelInfo& info = kernels_.emplace_back(KernelInfo{std::move(name), std::move(parameters)});
      info.max_group_size = static_cast<int64_t>(ask(size_t(), CL_KERNEL_WORK_GROUP_SIZE));
      info.max_group_memory = device_bytes - ask(int64_t(), CL_KERNEL_LOCAL_MEM_SIZE);
      if (required[0] != 0) info.required_group_size.assign(required.begin(), required.end());
    }
  }

  const std::vector<KernelInfo>& kernels() const override { return kernels_; }

  std::vector<std::byte> binary() const override {
    std::string text;
    for (const KernelInfo& kernel : kernels_) {
      text += format("{} {}\n", kernel.name, kernel.parameters.size());
      for (const KernelParameter& parameter : kernel.parameters) {
        text += format("{} {} {}\n", static_cast<int>(parameter.kind),
                       parameter.name.empty() ? "_" : parameter.name, parameter.type_name);
      }
    }
    const auto size = query<size_t>(cl().GetProgramInfo, program_.get(), CL_PROGRAM_BINARY_SIZES);
    std::vector<std::byte> bytes(text.size() + 1 + size);
    std::ranges::copy(std::as_bytes(std::span(text)), bytes.begin());
    std::byte* place = bytes.data() + text.size() + 1;
    check(cl().GetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof(place),
                              static_cast<void*>(&place), nullptr),
          "export the shader");
    return bytes;
  }

  void launch(Queue& queue, const KernelLaunch& launch) override {
    // A kernel object holds its arguments until it is enqueued.
    const std::lock_guard lock(mutex_);
    cl_kernel kernel = handles_[launch.kernel].get();
    for (cl_uint i = 0; i < launch.arguments.size(); ++i) {
      const auto set = [&](size_t size, const void* value) {
        check(cl().SetKernelArg(kernel, i, size, value), "set an argument of a kernel");
      };
      std::visit(
          Overloaded{[&](const DeviceMemory& memory) {
                       set(sizeof(void*), static_cast<const void*>(&memory.handle));
                     },
                     [&](const std::vector<std::byte>& value) { set(value.size(), value.data()); },
                     [&](int64_t group_bytes) { set(group_bytes, nullptr); }},
          launch.arguments[i]);
    }
    std::array<size_t, 3> threads{};
    std::array<size_t, 3> group{};
    std::ranges::copy(launch.threads, threads.begin());
    std::ranges::copy(launch.group_size, group.begin());
    const cl_int status = cl().EnqueueNDRangeKernel(
        static_cast<OpenClQueue&>(queue).handle(), kernel, launch.threads.size(), nullptr,
        threads.data(), launch.group_size.empty() ? nullptr : group.data(), 0, nullptr, nullptr);
    if (status == CL_SUCCESS) return;
    check(status, format("launch kernel '{}'", kernels_[launch.kernel].name).c_str());
  }

 private:
  OwnedProgram program_;
  std::vector<OwnedKernel> handles_;
  std::vector<KernelInfo> kernels_;
  std::mutex mutex_;
};

}  // namespace

std::unique_ptr<DeviceCode> compile_code(const Context& context, const std::string& source,
                                         const std::vector<std::string>& include_folders) {
  std::string options = "-cl-kernel-arg-info";
  // Drivers split their options at spaces, quoted or not, so such a folder goes by its descriptor.
  std::vector<std::shared_ptr<const std::string>> opened;
  for (const std::string& folder : include_folders) {
    if (!folder.empty() && folder.find_first_of(" \t\"") == std::string::npos) {
      options += format(" -I {}", folder);
    } else if (const auto path = plain_path_of_folder(folder)) {
      opened.push_back(path);
      options += format(" -I {}", *path);
    }
  }
  OwnedProgram program = build_source(context, source, options);
  std::vector<Declaration> declarations = describe_kernels(program.get());
  return std::make_unique<OpenClCode>(context.device(), std::move(program),
                                      std::move(declarations));
}

std::unique_ptr<DeviceCode> compile_generated_code(const Context& context,
                                                   const std::string& source) {
  std::string options = "-w";  // some drivers count their warnings on stderr
  const auto rounding =
      device_info<cl_device_fp_config>(context.device(), CL_DEVICE_SINGLE_FP_CONFIG);
  if ((rounding & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  // No option turns contraction off.
  OwnedProgram program =
      build_source(context, "#pragma OPENCL FP_CONTRACT OFF\n" + source, options);
  std::vector<Declaration> declarations = list_kernels(program.get());
  return std::make_unique<OpenClCode>(context.device(), std::move(program),
                                      std::move(declarations));
}

std::unique_ptr<DeviceCode> load_code(const Context& context, std::span<const std::byte> binary) {
  const std::string_view all(reinterpret_cast<const char*>(binary.data()), binary.size());
  const std::string text(all.substr(0, all.find('\0')));
  const std::span<const std::byte> code = binary.subspan(std::min(text.size() + 1, binary.size()));
  const auto* start = reinterpret_cast<const unsigned char*>(code.data());
  const size_t length = code.size();
  cl_device_id device = context.device();
  cl_int status = CL_SUCCESS;
  OwnedProgram program(cl().CreateProgramWithBinary(context.handle(), 1, &device, &length, &start,
                                                    nullptr, &status));
  if (status == CL_INVALID_BINARY) {
    fail(ErrorKind::Value, "this OpenCL driver refuses the shader library; compile it again");
  }
  check(status, "load the shader library");
  build(context, program.get(), "");
  return std::make_unique<OpenClCode>(device, std::move(program), parse_declarations(text));
}

}  // namespace wootz::opencl
