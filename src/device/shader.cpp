// Checks the arguments of a user's kernel and launches it.
#include "device/shader.h"

#include <algorithm>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "device/layout.h"
#include "device/storage.h"
#include "device/stream.h"

namespace wootz {
namespace {

using Kind = KernelParameter::Kind;

/// A dtype that shader languages lack is passed as the integers, or the parts, that it is made of.
bool can_point_to(DType pointee, DType dtype) {
  if (is_complex(dtype))
    return pointee == (dtype == DType::Complex64 ? DType::Float32 : DType::Float64);
  const bool is_opaque = dtype == DType::Bool || dtype == DType::BFloat16 ||
                         (is_floating(dtype) && size_in_bytes(dtype) == 1);
  return pointee == dtype ||
         (is_opaque && is_integer(pointee) && size_in_bytes(pointee) == size_in_bytes(dtype));
}

bool holds(DType dtype, __int128 value) {
  const __int128 count = __int128{1} << size_in_bits(dtype);
  const __int128 lowest = is_signed_integer(dtype) ? -count / 2 : 0;
  return value >= lowest && value < lowest + count;
}

/// A parameter of which only the size is known takes its type from the argument.
KernelParameter typed_by(const ShaderArgument& argument, KernelParameter parameter) {
  if (parameter.kind != Kind::Untyped) return parameter;
  const int bytes = size_in_bytes(parameter.dtype.value());
  const auto* numbers = std::get_if<std::vector<ShaderNumber>>(&argument);
  parameter.kind = Kind::Value;
  if (numbers == nullptr && bytes == sizeof(void*)) {
    parameter.kind = Kind::Pointer;
    parameter.dtype.reset();
  }
  if (numbers == nullptr || numbers->size() != 1) return parameter;
  const auto* integer = std::get_if<int64_t>(&numbers->front());
  if (integer != nullptr && *integer < 0) {
    parameter.dtype = parse_dtype(format("int{}", 8 * bytes));
  } else if (std::holds_alternative<double>(numbers->front()) && bytes >= 4) {
    parameter.dtype = parse_dtype(format("float{}", 8 * bytes));
  }
  return parameter;
}

class ArgumentChecker {
 public:
  ArgumentChecker(const KernelInfo& kernel, size_t position, const ShaderArgument& argument)
      : kernel_(kernel),
        parameter_(typed_by(argument, kernel.parameters[position])),
        position_(position) {}

  Kind kind() const { return parameter_.kind; }

  void check_buffer(const ShaderArgument& argument, const Device& device) const {
    const auto* buffer = std::get_if<Buffer>(&argument);
    if (buffer == nullptr) refuse(ErrorKind::Type, "takes a Buffer, not a number");
    if (buffer->device() != device) {
      refuse(ErrorKind::Value,
             format("is on {}, but the kernel is on {}", buffer->device(), device));
    }
    if (parameter_.dtype && !can_point_to(*parameter_.dtype, buffer->dtype())) {
      refuse(ErrorKind::Type, format("takes {}, not {}", *parameter_.dtype, buffer->dtype()));
    }
    if (parameter_.kind == Kind::Pointer &&
        (buffer->read_only() || repeats_elements(buffer->shape(), buffer->strides()))) {
      refuse(ErrorKind::Value, "is not const, but the Buffer cannot be written");
    }
  }

  std::vector<std::byte> encode_value(const ShaderArgument& argument) const {
    if (parameter_.kind == Kind::Unsupported || !parameter_.dtype) {
      refuse(ErrorKind::NotImplemented, "is of a type that cannot be passed; use a built-in one");
    }
    const DType dtype = *parameter_.dtype;
    // A vector of three lanes takes the room of four.
    std::vector<std::byte> bytes(size_t{1} * size_in_bytes(dtype) *
                                 (parameter_.lanes == 3 ? 4 : parameter_.lanes));
    std::byte* next = bytes.data();
    for (const ShaderNumber& number : numbers(argument, parameter_.lanes)) {
      if (is_integer(dtype)) integer(number, dtype);
      constexpr DType kAlternatives[] = {DType::Int64, DType::UInt64, DType::Float64};
      std::visit(
          [&](auto value) {
            convert_elements(next, dtype, reinterpret_cast<const std::byte*>(&value),
                             kAlternatives[number.index()], 1);
          },
          number);
      next += size_in_bytes(dtype);
    }
    return bytes;
  }

  /// Takes the bytes that the argument asks for out of `available`.
  int64_t take_group_memory(const ShaderArgument& argument, int64_t& available) const {
    const auto bytes = static_cast<int64_t>(integer(numbers(argument, 1).front(), DType::Int64));
    if (bytes < 1 || bytes > available) {
      refuse(ErrorKind::Value, format("takes from 1 to {} bytes, not {}", available, bytes));
    }
    available -= bytes;
    return bytes;
  }

 private:
  [[noreturn]] void refuse(ErrorKind kind, std::string_view problem) const {
    fail(kind, "argument {} of kernel '{}' ({} {}) {}", position_, kernel_.name,
         parameter_.type_name, parameter_.name, problem);
  }

  std::span<const ShaderNumber> numbers(const ShaderArgument& argument, int count) const {
    const auto* values = std::get_if<std::vector<ShaderNumber>>(&argument);
    if (values == nullptr || std::ssize(*values) != count) {
      refuse(ErrorKind::Type,
             format("takes {}, not {}", count == 1 ? "a number" : format("{} numbers", count),
                    values == nullptr ? "a Buffer" : format("{}", values->size())));
    }
    return *values;
  }

  __int128 integer(const ShaderNumber& number, DType dtype) const {
    if (std::holds_alternative<double>(number))
      refuse(ErrorKind::Type, "takes an integer, not a float");
    const auto value = std::visit([](auto x) { return static_cast<__int128>(x); }, number);
    if (!holds(dtype, value)) refuse(ErrorKind::Value, format("cannot hold {}", value));
    return value;
  }

  const KernelInfo& kernel_;
  KernelParameter parameter_;
  size_t position_;
};

/// Gives both as many axes as the longer has, and checks that the groups tile the threads.
void check_grid(const KernelInfo& kernel, Sizes& threads, Sizes& group_size) {
  const auto require = [&](bool condition, const std::string& rule) {
    if (condition) return;
    fail(ErrorKind::Value, "kernel '{}' cannot run threads {} in groups of {}: {}", kernel.name,
         shape_to_string(threads), group_size.empty() ? "any size" : shape_to_string(group_size),
         rule);
  };
  require(threads.size() <= 3 && group_size.size() <= 3, "there are at most three axes");
  require(
      std::ranges::all_of(threads, [](int64_t size) { return size >= 0 && size <= UINT32_MAX; }),
      "an axis has from 0 to 2^32 - 1 threads");
  if (group_size.empty()) group_size = kernel.required_group_size;
  if (group_size.empty()) return;
  const size_t axes =
      std::max({threads.size(), group_size.size(), kernel.required_group_size.size()});
  threads.resize(axes, 1);
  group_size.resize(axes, 1);
  require(kernel.required_group_size.empty() || group_size == kernel.required_group_size,
          format("its source demands groups of {}", shape_to_string(kernel.required_group_size)));
  int64_t room = kernel.max_group_size;
  for (size_t axis = 0; axis < axes; ++axis) {
    require(group_size[axis] >= 1 && group_size[axis] <= room,
            format("a group has from 1 to {} threads", kernel.max_group_size));
    require(threads[axis] % group_size[axis] == 0, "the group size must divide the threads");
    room /= group_size[axis];
  }
}

/// Contiguous copies of the views that a kernel cannot be pointed at.
class StandIns {
 public:
  Buffer visible(const Buffer& view, bool written) {
    if (view.is_contiguous() && view.bit_offset() == 0 && !view.pinned()) return view;
    auto entry =
        std::ranges::find_if(entries_, [&](const Entry& e) { return e.view.same_view(view); });
    if (entry == entries_.end()) {
      entry = entries_.insert(entry, {view, Buffer(view.dtype(), view.shape(), view.device())});
      entry->copy.inplace_copy_from(view);
    }
    entry->written = entry->written || written;
    return entry->copy;
  }

  void copy_back() const {
    for (const Entry& entry : entries_) {
      if (entry.written) entry.view.inplace_copy_from(entry.copy);
    }
  }

 private:
  struct Entry {
    Buffer view;
    Buffer copy;
    bool written = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace

Shader::Shader(const Device& device, std::shared_ptr<DeviceCode> code, int index)
    : device_(device), code_(std::move(code)), index_(index) {}

void Shader::launch(std::span<const ShaderArgument> arguments, Sizes threads,
                    Sizes group_size) const {
  const KernelInfo& kernel = info();
  if (arguments.size() != kernel.parameters.size()) {
    const auto declare = [](const KernelParameter& p) {
      return format("{} {}", p.type_name, p.name);
    };
    fail(ErrorKind::Type, "kernel '{}' takes {} arguments ({}), but got {}", kernel.name,
         kernel.parameters.size(), join(kernel.parameters, ", ", declare), arguments.size());
  }
  KernelLaunch launch{.kernel = index_};
  int64_t group_memory = kernel.max_group_memory;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ArgumentChecker checker(kernel, i, arguments[i]);
    const Kind kind = checker.kind();
    if (kind == Kind::Pointer || kind == Kind::ConstPointer) {
      checker.check_buffer(arguments[i], device_);
      launch.arguments.emplace_back(DeviceMemory());
      if (threads.empty()) threads = {std::get<Buffer>(arguments[i]).num_elements()};
    } else if (kind == Kind::GroupMemory) {
      launch.arguments.emplace_back(checker.take_group_memory(arguments[i], group_memory));
    } else {
      launch.arguments.emplace_back(checker.encode_value(arguments[i]));
    }
  }
  if (threads.empty()) {
    fail(ErrorKind::Value, "kernel '{}' takes no Buffer, so it needs `threads`", kernel.name);
  }
  check_grid(kernel, threads, group_size);
  if (std::ranges::find(threads, 0) != threads.end()) return;
  launch.threads = std::move(threads);
  launch.group_size = std::move(group_size);

  Work work{.name = kernel.name};
  StandIns stand_ins;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* view = std::get_if<Buffer>(&arguments[i]);
    if (view == nullptr) continue;
    const bool written = kernel.parameters[i].kind != Kind::ConstPointer;
    const Buffer buffer = stand_ins.visible(*view, written);
    launch.arguments[i] = buffer.storage()->memory();
    work.uses.push_back({buffer.storage(), written ? Access::Write : Access::Read});
    work.bytes += buffer.size_in_bytes();
  }
  work.run = [code = code_, launch = std::move(launch)](Queue* queue) {
    code->launch(*queue, launch);
  };
  Stream::current(device_).submit(std::move(work));
  stand_ins.copy_back();
}

}  // namespace wootz
