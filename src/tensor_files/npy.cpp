#include "tensor_files/npy.h"

#include <algorithm>
#include <charconv>

#include "formats/raw_bytes.h"
#include "os/host_info.h"
#include "os/open_file.h"
#include "tensor_files/zip_reader.h"
#include "tensor_files/zip_writer.h"

namespace wootz {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Sizes> shape;
};

/// Parses the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& name) : rest_(text), name_(name) {}

  Header parse() {
    Header header;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail(ErrorKind::Type, "'{}' holds records, not numbers", name_);
        header.descr = string();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = tuple();
      } else {
        refuse("'descr', 'fortran_order' or 'shape'");
      }
      accept(",");
    }
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    fail(ErrorKind::Value, "'{}' has a damaged .npy header: expected {}", name_, expected);
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }

  std::string_view string() {
    const char* quote = accept("\"") ? "\"" : "'";
    if (*quote == '\'') expect(quote);
    const std::string_view value = rest_.substr(0, rest_.find(quote));
    if (value.size() > 32 ||
        std::ranges::any_of(value, [](char c) { return c < ' ' || c > '~'; })) {
      refuse("a short name");
    }
    rest_.remove_prefix(value.size());
    expect(quote);
    return value;
  }

  Sizes tuple() {
    Sizes sizes;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), sizes.emplace_back());
      if (error != std::errc() || sizes.size() > kMaxRank) refuse("a shape");
      rest_ = {end, rest_.end()};
      accept("L");  // as Python 2 wrote long integers
      accept(",");
    }
    return sizes;
  }

  std::string_view rest_;
  const std::string& name_;
};

DType dtype_of(std::string_view descr, const std::string& name) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (int i = 0; i < kDTypeCount; ++i) {
    if (numpy_type_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  fail(ErrorKind::Type, "'{}' holds NumPy dtype '{}', which is not a number that Wootz has", name,
       descr);
}

void swap_bytes(const Buffer& tensor) {
  const size_t width = size_in_bytes(tensor.dtype()) / (is_complex(tensor.dtype()) ? 2 : 1);
  const std::span<std::byte> bytes = tensor.bytes();
  for (size_t at = 0; at < bytes.size(); at += width)
    std::ranges::reverse(bytes.subspan(at, width));
}

std::string header_for(const NamedTensor& entry) {
  const DType dtype = entry.tensor.dtype();
  const std::optional<std::string> code = numpy_type_code(dtype);
  if (!code) {
    fail(ErrorKind::Type, "cannot save '{}': NumPy files cannot hold {}; use .safetensors",
         entry.name, dtype);
  }
  const Sizes& shape = entry.tensor.shape();
  std::string literal = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                               size_in_bytes(dtype) == 1 ? '|' : '<', *code, join(shape),
                               shape.size() == 1 ? "," : "");
  // The magic, the version and the length take 10 bytes, and the data starts on a multiple of 64.
  literal.append(63 - (10 + literal.size()) % 64, ' ').push_back('\n');
  std::string header(kMagic);
  append_integers(header, uint8_t{1}, uint8_t{0}, static_cast<uint16_t>(literal.size()));
  return header + literal;
}

}  // namespace

std::optional<std::string> numpy_type_code(DType dtype) {
  const auto code = [&](char kind) { return format("{}{}", kind, size_in_bytes(dtype)); };
  if (dtype == DType::Bool) return code('b');
  if (is_integer(dtype)) return code(is_signed_integer(dtype) ? 'i' : 'u');
  if (is_complex(dtype)) return code('c');
  if (dtype == DType::BFloat16 || size_in_bytes(dtype) == 1) return std::nullopt;
  return code('f');
}

bool has_npy_magic(const Buffer& file) { return as_text(file).starts_with(kMagic); }

Buffer parse_npy(const Buffer& file, const std::string& name) {
  if (!has_npy_magic(file)) fail(ErrorKind::Value, "'{}' is not a .npy file", name);
  FieldReader reader(file, name);
  reader.text(kMagic.size());
  const int major = reader.integer<uint8_t>();
  const int minor = reader.integer<uint8_t>();
  if (major < 1 || major > 3) {
    fail(ErrorKind::Value, "'{}' has .npy version {}.{}; versions 1 to 3 are known", name, major,
         minor);
  }
  const uint32_t length = major == 1 ? reader.integer<uint16_t>() : reader.integer<uint32_t>();
  auto [descr, fortran_order, shape] = HeaderParser(reader.text(length), name).parse();
  if (!descr || !fortran_order || !shape) {
    fail(ErrorKind::Value, "'{}' has a .npy header that lacks the dtype, order or shape", name);
  }

  if (*fortran_order) std::ranges::reverse(*shape);
  Buffer tensor = reader.tensor_at(reader.position(), dtype_of(*descr, name), *shape);
  if (descr->starts_with('>')) swap_bytes(tensor);
  if (!*fortran_order) return tensor;
  return tensor.as_strided({shape->rbegin(), shape->rend()},
                           {tensor.strides().rbegin(), tensor.strides().rend()});
}

TensorFile parse_npz(const Buffer& file, const std::string& name) {
  const ZipReader archive(file, name);
  const std::vector<std::string>& entries = archive.entries();
  const auto is_array = [](const std::string& entry) { return has_suffix(entry, kSuffix); };
  if (!entries.empty() && std::ranges::none_of(entries, is_array)) {
    fail(ErrorKind::Value, "'{}' is a zip archive but not a .npz file: it holds '{}'", name,
         entries[0]);
  }
  archive.verify_stored_entries(default_thread_count());
  TensorFile contents;
  for (const std::string& entry : entries) {
    const std::string path = format("{}/{}", name, entry);
    if (!is_array(entry)) {
      contents.left_out.push_back({entry, format("'{}' is not a .npy file", path)});
      continue;
    }
    const std::string key = entry.substr(0, entry.size() - kSuffix.size());
    try {
      contents.tensors.push_back({key, parse_npy(archive.read(entry), path)});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Type) throw;
      contents.left_out.push_back({key, error.what()});
    }
  }
  if (contents.tensors.empty() && !entries.empty()) {
    throw Error(ErrorKind::Type, contents.left_out[0].reason);
  }
  return contents;
}

void write_npy(AtomicFile& file, const NamedTensor& entry) {
  file.write(header_for(entry));
  file.write(as_host_bytes(entry.tensor).bytes());
}

void write_npz(AtomicFile& file, std::span<const NamedTensor> entries) {
  ZipWriter archive(file);
  for (const NamedTensor& entry : entries) {
    const std::string header = header_for(entry);
    archive.add(entry.name + std::string(kSuffix),
                {std::as_bytes(std::span(header)), as_host_bytes(entry.tensor).bytes()});
  }
  archive.finish();
}

}  // namespace wootz
