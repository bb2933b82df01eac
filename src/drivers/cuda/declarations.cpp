#include "drivers/cuda/declarations.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/format.h"

namespace wootz::cuda {
namespace {

using Kind = KernelParameter::Kind;
using Pieces = std::vector<std::string_view>;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kSharedType = "extern __shared__";
constexpr std::string_view kProbePrefix = "wootz_types_of_";

// Text.

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$';
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string_view last_word(std::string_view text) {
  text = trimmed(text);
  return text.substr(text.rend() - std::find_if_not(text.rbegin(), text.rend(), is_in_word));
}

size_t find_word(std::string_view text, std::string_view word, size_t from = 0) {
  for (size_t at = text.find(word, from); at != kNowhere; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !is_in_word(text[at - 1])) && (end == text.size() || !is_in_word(text[end]))) {
      return at;
    }
  }
  return kNowhere;
}

std::string without_comments(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      length = std::min(text.find("*/", 2), text.size() - 2) + 2;
    }
    kept += length == 1 ? text.front() : ' ';
    text.remove_prefix(length);
  }
  return kept;
}

/// What lies within the bracket that `text` starts with.
std::string_view bracketed(std::string_view text, char open, char close) {
  int depth = 0;
  for (size_t i = 0; i < text.size() && text.front() == open; ++i) {
    depth += int{text[i] == open} - int{text[i] == close};
    if (depth == 0) return text.substr(1, i - 1);
  }
  return {};
}

/// Splits at the separators that no bracket encloses.
Pieces split(std::string_view text, char separator) {
  Pieces pieces;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    depth += int{text[i] == '(' || text[i] == '<'} - int{text[i] == ')' || text[i] == '>'};
    if (text[i] != separator || (depth != 0 && separator == ',')) continue;
    pieces.push_back(trimmed(text.substr(start, i - start)));
    start = i + 1;
  }
  if (!trimmed(text).empty()) pieces.push_back(trimmed(text.substr(start)));
  return pieces;
}

// Types.

struct NumberType {
  std::string_view name;
  std::string_view vector_name;  // before the number of lanes
  DType dtype;
};

constexpr auto kNumberTypes = std::to_array<NumberType>({
    {"bool", "bool", DType::Bool},
    {"char", "char", DType::Int8},
    {"signed char", "char", DType::Int8},
    {"unsigned char", "uchar", DType::UInt8},
    {"short", "short", DType::Int16},
    {"unsigned short", "ushort", DType::UInt16},
    {"int", "int", DType::Int32},
    {"unsigned int", "uint", DType::UInt32},
    {"long", "long", DType::Int64},
    {"unsigned long", "ulong", DType::UInt64},
    {"long long", "longlong", DType::Int64},
    {"unsigned long long", "ulonglong", DType::UInt64},
    {"__half", "__half", DType::Float16},
    {"__nv_bfloat16", "__nv_bfloat16", DType::BFloat16},
    {"float", "float", DType::Float32},
    {"double", "double", DType::Float64},
});

std::string untyped(int64_t bytes) { return format("{}-byte", bytes); }

/// `type_name` is as the demangler spells it, or `untyped`, or `kSharedType`.
KernelParameter make_parameter(std::string_view type_name, std::string name) {
  KernelParameter parameter{std::move(name), Kind::Value, std::string(type_name)};
  if (type_name == kSharedType) parameter.kind = Kind::GroupMemory;
  for (const DType word : {DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64}) {
    if (type_name != untyped(size_in_bytes(word))) continue;
    parameter.kind = Kind::Untyped;
    parameter.dtype = word;
  }
  const auto take_suffix = [&](std::string_view suffix) {
    const bool found = type_name.ends_with(suffix);
    if (found) type_name.remove_suffix(suffix.size());
    return found;
  };
  if (take_suffix("*")) {
    take_suffix(" volatile");
    parameter.kind = take_suffix(" const") ? Kind::ConstPointer : Kind::Pointer;
  }
  for (const NumberType& type : kNumberTypes) {
    if (type_name == type.name) parameter.dtype = type.dtype;
    if (type_name.size() != type.vector_name.size() + 1) continue;
    if (type_name.starts_with(type.vector_name) && type_name.back() >= '1' &&
        type_name.back() <= '4') {
      parameter.dtype = type.dtype;
      parameter.lanes = type_name.back() - '0';
    }
  }
  return parameter;
}

/// Such as "void scale<float>(float*, int)". Empty for a name of C.
std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return "";
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text == nullptr ? "" : text.get();
}

/// What comes before the parameters of a function's signature, and those.
std::pair<std::string_view, Pieces> split_signature(std::string_view signature) {
  int depth = 0;
  for (size_t i = signature.size(); i-- > 0;) {
    depth += int{signature[i] == ')'} - int{signature[i] == '('};
    if (depth > 0) continue;
    return {signature.substr(0, i), split(bracketed(signature.substr(i), '(', ')'), ',')};
  }
  return {};
}

size_t count_declared(const Declaration& kernel) {
  return std::ranges::count_if(kernel.parameters, [](const KernelParameter& parameter) {
    return parameter.kind != Kind::GroupMemory;
  });
}

void set_types(Declaration& kernel, const Pieces& types) {
  // A pack of a template's parameters may be spelt as one.
  if (types.size() != count_declared(kernel)) return;
  for (size_t i = 0; i < types.size(); ++i) {
    kernel.parameters[i] = make_parameter(types[i], kernel.parameters[i].name);
  }
}

// PTX.

/// Takes such as ".param .u64 .ptr .align 1 name" or ".param .align 8 .b8 name[24]".
int64_t bytes_of_ptx_parameter(std::string_view parameter) {
  const auto number_at = [&](size_t at) {
    return int64_t{std::atoi(std::string(parameter.substr(at)).c_str())};
  };
  int64_t bits = 0;
  for (size_t dot = parameter.find('.'); dot != kNowhere && bits == 0 && dot + 2 < parameter.size();
       dot = parameter.find('.', dot + 1)) {
    bits = number_at(dot + 2);
  }
  const size_t bracket = parameter.find('[');
  return bits / 8 * (bracket == kNowhere ? 1 : number_at(bracket + 1));
}

Pieces extern_shared_arrays(std::string_view ptx) {
  Pieces names;
  for (size_t at = find_word(ptx, ".extern"); at != kNowhere;
       at = find_word(ptx, ".extern", at + 1)) {
    const std::string_view rest = trimmed(ptx.substr(at + std::size(".extern") - 1));
    if (!rest.starts_with(".shared")) continue;
    names.push_back(last_word(rest.substr(0, rest.find_first_of("[;"))));
  }
  return names;
}

}  // namespace

Declaration declare_kernel(const std::string& symbol, const std::vector<int64_t>& parameter_bytes) {
  Declaration kernel{symbol, symbol};
  for (const int64_t bytes : parameter_bytes) {
    kernel.parameters.push_back(
        make_parameter(untyped(bytes), format("p{}", kernel.parameters.size())));
  }
  if (const std::string signature = demangle(symbol); !signature.empty()) {
    const auto [head, types] = split_signature(signature);
    kernel.name = head.substr(head.starts_with("void ") ? 5 : 0);
    set_types(kernel, types);
  }
  return kernel;
}

std::vector<Declaration> declarations_in_ptx(std::string_view ptx_with_comments) {
  const std::string text = without_comments(ptx_with_comments);
  const std::string_view ptx = text;
  const Pieces shared_arrays = extern_shared_arrays(ptx);
  std::vector<Declaration> kernels;
  for (size_t at = find_word(ptx, ".entry"); at != kNowhere;
       at = find_word(ptx, ".entry", at + 1)) {
    std::string_view rest = trimmed(ptx.substr(at + std::size(".entry") - 1));
    const std::string symbol(rest.begin(), std::ranges::find_if_not(rest, is_in_word));
    rest = trimmed(rest.substr(symbol.size()));
    const std::string_view list = bracketed(rest, '(', ')');
    if (rest.starts_with('(')) rest = trimmed(rest.substr(std::min(list.size() + 2, rest.size())));
    if (rest.starts_with(';')) continue;  // declared here, and defined elsewhere

    const Pieces parameters = split(list, ',');
    std::vector<int64_t> sizes(parameters.size());
    std::ranges::transform(parameters, sizes.begin(), bytes_of_ptx_parameter);
    Declaration& kernel = kernels.emplace_back(declare_kernel(symbol, sizes));
    for (size_t i = 0; i < parameters.size(); ++i) {
      KernelParameter& parameter = kernel.parameters[i];
      if (parameter.kind != Kind::Untyped || parameters[i].find('[') != kNowhere) continue;
      if (parameters[i].find(".f32") != kNowhere)
        parameter = make_parameter("float", parameter.name);
      if (parameters[i].find(".f64") != kNowhere)
        parameter = make_parameter("double", parameter.name);
    }

    const std::string_view body =
        bracketed(rest.substr(std::min(rest.find('{'), rest.size())), '{', '}');
    const auto may_use = [&](std::string_view array) {
      return find_word(body, array) != kNowhere || find_word(body, "call") != kNowhere;
    };
    if (std::ranges::any_of(shared_arrays, may_use)) {
      kernel.parameters.push_back(make_parameter(kSharedType, "bytes"));
    }
  }
  return kernels;
}

std::string type_probes(const std::vector<Declaration>& declarations) {
  std::string source;
  for (const Declaration& kernel : declarations) {
    if (kernel.name != kernel.symbol || count_declared(kernel) == 0) continue;
    source += format("\n__global__ void {}{}(decltype(&{})) {{}}", kProbePrefix, kernel.symbol,
                     kernel.symbol);
  }
  return source;
}

void take_types_from_probes(std::vector<Declaration>& declarations, std::string_view probe_ptx) {
  for (const Declaration& probe : declarations_in_ptx(probe_ptx)) {
    if (!probe.name.starts_with(kProbePrefix) || probe.parameters.empty()) continue;
    const auto kernel = std::ranges::find(declarations, probe.name.substr(kProbePrefix.size()),
                                          &Declaration::symbol);
    if (kernel == declarations.end()) continue;
    set_types(*kernel, split_signature(probe.parameters[0].type_name).second);
  }
}

// A line for each kernel: its symbol and name, and each parameter's type and name, between tabs.

std::string to_text(const std::vector<Declaration>& declarations) {
  return join(declarations, "\n", [](const Declaration& kernel) {
    std::string line = format("{}\t{}", kernel.symbol, kernel.name);
    for (const KernelParameter& parameter : kernel.parameters) {
      line += format("\t{}\t{}", parameter.type_name, parameter.name);
    }
    return line;
  });
}

std::vector<Declaration> parse_declarations(std::string_view text) {
  std::vector<Declaration> kernels;
  for (const std::string_view line : split(text, '\n')) {
    const Pieces fields = split(line, '\t');
    if (fields.size() < 2) continue;
    Declaration& kernel =
        kernels.emplace_back(Declaration{std::string(fields[0]), std::string(fields[1])});
    for (size_t i = 2; i + 1 < fields.size(); i += 2) {
      kernel.parameters.push_back(make_parameter(fields[i], std::string(fields[i + 1])));
    }
  }
  return kernels;
}

}  // namespace wootz::cuda
