#include "import/pt2/archive.h"

#include <algorithm>

#include "base/error.h"
#include "formats/raw_bytes.h"
#include "os/open_file.h"
#include "tensor/tensor.h"

namespace wootz::pt2 {
namespace {

constexpr std::string_view kHowToExport =
    "Export the model with torch.export.save(torch.export.export(model, inputs), \"model.pt2\").";

[[noreturn]] void refuse(const std::string& name, std::string_view what,
                         std::string_view remedy = kHowToExport) {
  fail(ErrorKind::Value, "{} is {}. {}", name, what, remedy);
}

[[noreturn]] void refuse_older(const std::string& name, std::string_view release) {
  refuse(name, format("an export of PyTorch {}, which pickles the weights", release),
         format("{}. Export the model again with one of those.", kVersionsRead));
}

/// Gives `bytes` back if they are a zip archive, and otherwise says what they are.
const Buffer& require_zip(const Buffer& bytes, const std::string& name) {
  if (ZipReader::has_magic(bytes)) return bytes;
  const std::string_view start = as_text(bytes).substr(0, 64);
  if (start.empty()) refuse(name, "empty");
  if (start.starts_with("version https://git-lfs")) {
    refuse(name, "a Git LFS pointer, not the file that it stands for",
           "Fetch that with `git lfs pull`.");
  }
  if (start.find("{\"") == sizeof(uint64_t))
    refuse(name, "a safetensors file, which holds weights but no program");
  if (start.starts_with('\x80'))
    refuse(name, "a pickle, such as an old torch.save checkpoint, not an exported program");
  if (start.starts_with("\x93NUMPY")) refuse(name, "a NumPy array, not a model");
  if (start.starts_with("GGUF")) refuse(name, "a GGUF file, not a PyTorch export");
  if (has_suffix(name, ".onnx")) refuse(name, "no ONNX model", "Its start is damaged.");
  refuse(name, "not a .pt2 file: it is not a zip archive");
}

/// PyTorch puts all in one folder. An archive that was zipped again may have that anywhere.
std::string root_of(const ZipReader& zip, const std::string& name) {
  std::vector<std::string> roots;
  for (const std::string& entry : zip.entries()) {
    const std::string folder = entry.substr(0, entry.rfind('/') + 1);
    if (entry == folder + "archive_format" && zip.contains(folder + "archive_version"))
      roots.push_back(folder);
  }
  if (roots.size() > 1) {
    refuse(name, format("a zip archive of several exports ({})", join(roots)),
           "Zip each on its own.");
  }
  if (!roots.empty()) return roots[0];
  if (zip.entries().empty()) return {};
  const std::string& first = zip.entries()[0];
  if (has_suffix(first, ".pt2"))
    refuse(name, format("a zip archive that holds '{}'", first), "Unzip it, and load that.");
  return first.substr(0, first.find('/') + 1);
}

}  // namespace

void verify_archive(const Buffer& bytes, const std::string& name, int threads) {
  ZipReader(require_zip(bytes, name), name).verify_stored_entries(threads);
}

template <class Parse>
auto Archive::parse_entry(const std::string& entry, const Parse& parse) {
  if (const uint64_t size = zip_.size(root_ + entry); size > kMaxJsonBytes) {
    fail(ErrorKind::NotImplemented, "{} cannot be loaded: {} has {} bytes, and the limit is {}",
         name_, entry, size, kMaxJsonBytes);
  }
  const Buffer json = zip_.read(root_ + entry);
  try {
    return parse(as_text(json));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Value)
      fail(error.kind(), "{} cannot be loaded: {}", name_, error.what());
    fail(ErrorKind::Value, "{} is damaged: {} cannot be read ({}). Copy or save it again.", name_,
         entry, error.what());
  }
}

Archive::Archive(const Buffer& bytes, const std::string& name)
    : name_(name), zip_(require_zip(bytes, name), name), root_(root_of(zip_, name)) {
  const std::string model = find_model();
  if (label("byteorder") == "big")
    refuse(name, "from a big-endian machine", "Export the model again on a little-endian one.");
  examples_ = format("{}data/sample_inputs/{}.pt", root_, model);
  program_ = parse_entry(format("models/{}.json", model), parse_program);
  for (const std::string_view folder : {"weights", "constants"}) {
    for (auto& [qualified_name, payload] :
         parse_entry(format("data/{0}/{1}_{0}_config.json", folder, model), parse_payloads)) {
      payload.entry = format("{}data/{}/{}", root_, folder, payload.entry);
      payloads_.emplace(qualified_name, std::move(payload));
    }
  }
}

std::string Archive::label(const std::string& entry) const {
  constexpr uint64_t kMostBytes = 16;
  if (!zip_.contains(root_ + entry) || zip_.size(root_ + entry) > kMostBytes) return {};
  return std::string(as_text(zip_.read(root_ + entry)));
}

std::string Archive::find_model() const {
  if (zip_.contains("serialized_exported_program.json")) refuse_older(name_, "2.7 or older");
  if (zip_.contains(root_ + "constants.pkl"))
    refuse(name_, "a TorchScript archive, not an exported program");
  if (zip_.contains(root_ + "data.pkl"))
    refuse(name_, "a torch.save checkpoint, which holds weights but no program");
  if (!zip_.contains(root_ + "archive_format")) refuse(name_, "a zip archive, but not a .pt2 file");
  if (label("archive_version") != "0") {
    fail(ErrorKind::NotImplemented, "{} is not a .pt2 archive of version 0. {}.", name_,
         kVersionsRead);
  }

  const std::string folder = root_ + "models/";
  constexpr std::string_view kSuffix = ".json";
  std::vector<std::string> models;
  for (const std::string& entry : zip_.entries()) {
    if (!entry.starts_with(folder) || !entry.ends_with(kSuffix)) continue;
    models.push_back(entry.substr(folder.size(), entry.size() - folder.size() - kSuffix.size()));
  }
  if (models.empty())
    refuse(name_, "a .pt2 package without an exported program, such as AOTInductor makes");
  if (std::ranges::count(models, "model") != 0) models = {"model"};
  if (models.size() > 1) {
    refuse(name_, format("a package of several programs ({})", join(models)),
           "Save the one to run with torch.export.save.");
  }
  if (zip_.contains(format("{}data/weights/{}.pt", root_, models[0]))) refuse_older(name_, "2.8");
  return models[0];
}

const Buffer& Archive::storage(const std::string& entry) {
  Buffer& bytes = storages_[entry];
  if (!bytes.defined()) {
    bytes = zip_.read(entry);
    if (reinterpret_cast<uintptr_t>(bytes.data()) % alignof(double) != 0)
      bytes = copy_by_pieces(bytes);
  }
  return bytes;
}

Buffer Archive::tensor(const std::string& qualified_name) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      fail(ErrorKind::Value, "{} is damaged: '{}' {}. Copy or save it again.", name_,
           qualified_name, problem);
  };
  const auto support = [&](bool holds, std::string_view problem) {
    if (!holds) fail(ErrorKind::NotImplemented, "'{}' {}", qualified_name, problem);
  };
  const auto found = payloads_.find(qualified_name);
  require(found != payloads_.end(), "is missing");
  const TensorMeta& meta = found->second.meta;
  support(!found->second.is_pickled,
          "is a tensor subclass or an object, which PyTorch stores as a pickle");
  support(meta.is_dense, "is sparse");
  support(meta.dtype.has_value(), "has a dtype that Wootz does not know");
  const DType dtype = meta.dtype.value_or(DType::Bool);
  support(ops::is_computed(dtype) || is_float8(dtype),
          format("has the dtype {}, in which Wootz does not compute", dtype));

  const auto fixed = [&](const Size& size) {
    require(size.expression.empty() && size.hint >= 0 && size.hint <= kMaxElements,
            "has an impossible layout");
    return size.hint.value_or(0);
  };
  Sizes shape;
  Sizes strides;
  const int64_t offset = fixed(meta.storage_offset);
  __int128 last = offset;
  for (size_t d = 0; d < meta.sizes.size(); ++d) {
    shape.push_back(fixed(meta.sizes[d]));
    strides.push_back(fixed(meta.strides[d]));
    last += static_cast<__int128>(shape[d] - 1) * strides[d];
  }
  if (std::ranges::count(shape, 0) != 0) return {dtype, shape};
  const Buffer& bytes = storage(found->second.entry);
  support(bytes.num_elements() > 0,
          "has no data; the model was exported on the meta device or with fake tensors");
  const int64_t element = size_in_bytes(dtype);
  require(last < bytes.num_elements() / element, "is larger than its data");
  return bytes.reinterpret(offset * element, dtype, {static_cast<int64_t>(last) - offset + 1})
      .as_strided(shape, strides);
}

}  // namespace wootz::pt2
