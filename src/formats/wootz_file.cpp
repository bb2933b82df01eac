#include "formats/wootz_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "formats/raw_bytes.h"
#include "formats/wootz_metadata.h"
#include "os/interrupt.h"
#include "parallel/parallel.h"
#include "target/kernel_abi.h"

namespace wootz {
namespace {

using Bytes = std::span<const std::byte>;

/// The metadata follows it, and is padded with zeros up to the pool.
struct Header {
  std::array<char, 8> magic = {'\x89', 'W', 'O', 'O', 'T', 'Z', '\r', '\n'};
  uint64_t version = kFormatVersion;
  uint64_t checksum = 0;  // of all from the next field up to the pool
  uint64_t file_bytes = 0;
  uint64_t pool_offset = 0;
};
static_assert(sizeof(Header) == 40 && kBlobAlignment % kKernelAlignment == 0);

constexpr uint64_t kMostMetadataBytes = uint64_t{1} << 30;
constexpr uint32_t kDeepestTable = 1024;
constexpr uint32_t kMostMethods = 4096;
constexpr uint32_t kMostTargets = 256;
constexpr uint32_t kMostFeatures = 256;
constexpr uint32_t kLongestName = 1024;

Header header_of(Bytes file) {
  Header header;
  std::memcpy(static_cast<void*>(&header), file.data(), sizeof(header));
  return header;
}

uint64_t metadata_checksum(Bytes file, const Header& header) {
  return checksum_of(file.first(header.pool_offset).subspan(offsetof(Header, file_bytes)));
}

bool is_short_name(const flatbuffers::String* name) { return name->size() <= kLongestName; }

bool has_short_names(const stored::Program* program) {
  const auto are_few = [](const auto& names) {
    return names.size() <= kMostFeatures && std::all_of(names.begin(), names.end(), is_short_name);
  };
  return is_short_name(program->target()) && are_few(*program->features()) &&
         are_few(*program->extensions());
}

/// Null unless every table lies within the bytes, and those that choose a Program are of sane size.
const stored::Model* verified_metadata(Bytes bytes) {
  if (bytes.size() > kMostMetadataBytes) return nullptr;
  // A table takes four bytes at the least, unless it is shared, which the writer never does.
  const auto most_tables = static_cast<uint32_t>(bytes.size() / 4);
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
                                 kDeepestTable, most_tables);
  if (!stored::VerifyModelBuffer(verifier)) return nullptr;
  const stored::Model* model = stored::GetModel(bytes.data());
  if (model->methods()->size() == 0 || model->methods()->size() > kMostMethods) return nullptr;
  for (const stored::Method* method : *model->methods()) {
    const auto& programs = *method->programs();
    if (!is_short_name(method->name()) || programs.size() == 0 || programs.size() > kMostTargets ||
        !std::all_of(programs.begin(), programs.end(), has_short_names)) {
      return nullptr;
    }
  }
  // The verifier holds a list only to the alignment of its length.
  return reinterpret_cast<uintptr_t>(model->blobs()->Data()) % 8 == 0 || model->blobs()->size() == 0
             ? model
             : nullptr;
}

[[noreturn]] void refuse_damaged(const std::string& name, std::string_view fault) {
  fail(ErrorKind::Value, "'{}' is damaged: {}", name, fault);
}

Header checked_header(Bytes file, const std::string& name) {
  if (!is_wootz_file(file)) fail(ErrorKind::Value, "'{}' is not a .wootz file", name);
  if (file.size() < sizeof(Header)) {
    fail(ErrorKind::Value, "'{}' is truncated: it has only {} bytes", name, file.size());
  }
  const Header header = header_of(file);
  if (header.version > kFormatVersion) {
    fail(ErrorKind::NotImplemented,
         "'{}' has format version {}, and this Wootz reads versions up to {}; it needs a newer one",
         name, header.version, kFormatVersion);
  }
  if (file.size() != header.file_bytes) {
    fail(ErrorKind::Value, "'{}' is {}: it has {} bytes, and its header says {}", name,
         file.size() < header.file_bytes ? "truncated" : "damaged", file.size(), header.file_bytes);
  }
  if (header.version == 0 || header.pool_offset < sizeof(Header) ||
      header.pool_offset > std::min(header.file_bytes, kMostMetadataBytes) ||
      header.pool_offset % kBlobAlignment != 0) {
    refuse_damaged(name, "its header makes no sense");
  }
  if (header.checksum != metadata_checksum(file, header)) {
    refuse_damaged(name, "its code and metadata do not match their checksum");
  }
  return header;
}

/// What a later version of Wootz would have to bring.
std::vector<std::string> unknown_extensions(const stored::Program& program) {
  std::vector<std::string> unknown;
  for (const auto* name : *program.extensions()) {
    if (name->str() != kLayoutRules)
      unknown.push_back(format("a newer Wootz (for {})", name->str()));
  }
  if (program.kernel_abi() != kKernelAbiVersion) {
    unknown.push_back(format("a newer Wootz (for kernel ABI {})", program.kernel_abi()));
  }
  return unknown;
}

/// Nothing for a CPU's Program, and for one that this version cannot make out.
std::optional<GpuTarget> gpu_of(const stored::Program& program) {
  try {
    if (program.gpu() == nullptr) return std::nullopt;
    return decode_target(program).gpu();
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// To run on `device`, or on this CPU if there is none.
std::vector<std::string> missing_for(const stored::Program& program,
                                     const std::optional<GpuTarget>& device) {
  std::vector<std::string> missing = unknown_extensions(program);
  if (!missing.empty()) return missing;
  if (const std::optional<GpuTarget> gpu = gpu_of(program)) {
    if (!device || device->language != gpu->language) {
      return {format("the device '{}'", gpu->device_kind())};
    }
    if (const auto reason = why_unfit(*gpu, *device)) return {format("another GPU ({})", *reason)};
    return {};
  }
  if (device) return {"the device 'cpu'"};
  std::vector<std::string> features;
  for (const auto* name : *program.features()) features.push_back(name->str());
  return missing_features(features);
}

bool is_understood(const stored::Program* program) {
  try {
    Target::parse(program->target()->str());
  } catch (const Error&) {
    return false;
  }
  return unknown_extensions(*program).empty();
}

[[noreturn]] void refuse_targets(const std::string& name, const stored::Method& method,
                                 const std::optional<GpuTarget>& device) {
  const auto describe = [&](const stored::Program* program) {
    return format("{} needs {}", program->target()->str(), join(missing_for(*program, device)));
  };
  fail(ErrorKind::Runtime, "'{}' has no code that runs on this {}: {}. Compile it for {}", name,
       device ? "device" : "machine", join(*method.programs(), "; ", describe),
       device ? to_string(*device) : std::string(CpuTarget::host().level().name));
}

template <class Choose>
std::vector<Method> read_methods(const std::string& name, DecodeContext context, Choose choose,
                                 const std::optional<GpuTarget>& device = {}) {
  std::vector<Method> methods;
  for (const stored::Method* method : *context.model.methods()) {
    const std::vector<const stored::Program*> programs = choose(*method->programs());
    if (programs.empty()) refuse_targets(name, *method, device);
    try {
      methods.push_back(decode_method(*method, programs, context));
    } catch (const Error& error) {
      refuse_damaged(name, error.what());
    }
  }
  return methods;
}

int64_t budget_for(int64_t metadata_bytes) { return (int64_t{1} << 24) + 32 * metadata_bytes; }

}  // namespace

void write_wootz_file(std::span<const Method> methods, const std::function<void(Bytes)>& write) {
  BlobPool pool;
  const std::vector<std::byte> metadata = encode_metadata(methods, pool);
  Header header;
  header.pool_offset = padded_size(static_cast<int64_t>(sizeof(header) + metadata.size()));
  if (header.pool_offset > kMostMetadataBytes || verified_metadata(metadata) == nullptr) {
    fail(ErrorKind::Value,
         "the model is beyond the limits of a .wootz file: {} methods, {} targets, names of {} "
         "bytes, {} levels of nesting and 1 GiB of code and metadata",
         kMostMethods, kMostTargets, kLongestName, kDeepestTable);
  }
  header.file_bytes = header.pool_offset;
  for (const BlobPool::Blob& blob : pool.blobs()) {
    header.file_bytes += padded_size(blob.tensor.size_in_bytes());
  }
  std::vector<std::byte> front(header.pool_offset);
  std::memcpy(front.data(), &header, sizeof(header));
  std::ranges::copy(metadata, front.begin() + sizeof(header));
  reseal_wootz_file(front);
  write(front);

  static constexpr std::array<std::byte, kBlobAlignment> kZeros{};
  for (const BlobPool::Blob& blob : pool.blobs()) {
    check_interrupt();
    const int64_t bytes = blob.tensor.size_in_bytes();
    write(blob.tensor.bytes());
    write(std::span(kZeros).first(padded_size(bytes) - bytes));
  }
}

bool is_wootz_file(Bytes bytes) {
  const Header header;
  return !bytes.empty() && std::memcmp(bytes.data(), header.magic.data(),
                                       std::min(bytes.size(), header.magic.size())) == 0;
}

void reseal_wootz_file(std::span<std::byte> bytes) {
  if (bytes.size() < sizeof(Header)) return;
  Header header = header_of(bytes);
  if (header.pool_offset < sizeof(Header) || header.pool_offset > bytes.size()) return;
  header.checksum = metadata_checksum(bytes, header);
  std::memcpy(bytes.data(), &header, sizeof(header));
}

WootzFile::WootzFile(const Buffer& file, std::string name) : name_(std::move(name)) {
  const auto pool_offset = static_cast<int64_t>(checked_header(file.bytes(), name_).pool_offset);
  pool_ = file.reinterpret(pool_offset, DType::UInt8, {file.size_in_bytes() - pool_offset});
  metadata_bytes_ = pool_offset;
  metadata_ = verified_metadata(file.bytes().first(pool_offset).subspan(sizeof(Header)));
  if (metadata_ == nullptr) refuse_damaged(name_, "its metadata is malformed");
  uint64_t end = 0;
  for (const stored::Blob* blob : *metadata_->blobs()) {
    const uint64_t size = weight_bytes();
    if (blob->offset() < end || blob->offset() > size || blob->bytes() > size - blob->offset() ||
        blob->offset() % kBlobAlignment != 0 || size % kBlobAlignment != 0) {
      refuse_damaged(name_, "a weight is out of place");
    }
    end = blob->offset() + blob->bytes();
  }
}

std::vector<StoredTarget> WootzFile::targets(const std::optional<GpuTarget>& device) const {
  std::vector<StoredTarget> targets;
  for (const stored::Program* program : *metadata_->methods()->Get(0)->programs()) {
    targets.push_back({program->target()->str(), missing_for(*program, device)});
  }
  return targets;
}

std::vector<Method> WootzFile::read_best(const std::optional<GpuTarget>& device) const {
  const auto first_that_runs = [&](const auto& programs) -> std::vector<const stored::Program*> {
    for (const stored::Program* program : programs) {
      if (missing_for(*program, device).empty()) return {program};
    }
    return {};
  };
  return read_methods(name_, {*metadata_, pool_, budget_for(metadata_bytes_)}, first_that_runs,
                      device);
}

std::vector<Method> WootzFile::read() const {
  const auto all_understood = [](const auto& programs) {
    std::vector<const stored::Program*> understood;
    std::copy_if(programs.begin(), programs.end(), std::back_inserter(understood), is_understood);
    return understood;
  };
  return read_methods(name_, {*metadata_, pool_, budget_for(metadata_bytes_)}, all_understood);
}

void WootzFile::verify_weights(int threads) const {
  const auto& blobs = *metadata_->blobs();
  parallel_for(blobs.size(), threads_to_read(weight_bytes(), threads), [&](int64_t i) {
    check_interrupt();
    const stored::Blob* blob = blobs.Get(i);
    const Bytes padded =
        pool_.bytes().subspan(blob->offset(), padded_size(static_cast<int64_t>(blob->bytes())));
    const auto is_zero = [](std::byte padding) { return padding == std::byte(); };
    if (checksum_of(padded.first(blob->bytes())) != blob->checksum() ||
        !std::ranges::all_of(padded.subspan(blob->bytes()), is_zero)) {
      refuse_damaged(name_,
                     format("the {} bytes of weights at offset {} do not match their checksum",
                            blob->bytes(), metadata_bytes_ + blob->offset()));
    }
  });
}

}  // namespace wootz
