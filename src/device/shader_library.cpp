// Drivers trust the binaries that they are given, so a saved library carries a checksum of the
// binary and of the device that it is for: [magic, device hash, binary hash, binary].
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "device/shader.h"

namespace wootz {
namespace {

struct Header {
  uint64_t magic = 0x31'42'4c'5a'54'4f'4f'57;  // "WOOTZLB1"
  uint64_t device = 0;
  uint64_t checksum = 0;
};

uint64_t hash_bytes(std::span<const std::byte> bytes) {
  uint64_t hash = bytes.size();
  for (const std::byte byte : bytes) hash = hash_mix(hash, std::to_integer<uint64_t>(byte));
  return hash;
}

Header header_for(const Device& device, std::span<const std::byte> binary) {
  const std::string model = device.kind() + device.name();
  return {.device = hash_bytes(std::as_bytes(std::span(model))), .checksum = hash_bytes(binary)};
}

[[noreturn]] void fail_no_shaders(const Device& device) {
  fail(ErrorKind::NotImplemented,
       "{} takes no shader source or libraries; OpenCL and CUDA devices do", device);
}

}  // namespace

ShaderLibrary::ShaderLibrary(const Device& device, std::shared_ptr<DeviceCode> code)
    : device_(device), code_(std::move(code)) {
  if (code_ == nullptr) fail_no_shaders(device);
}

ShaderLibrary ShaderLibrary::compile(const Device& device, const std::string& source,
                                     const std::vector<std::string>& include_folders) {
  return {device, device.backend().compile(source, include_folders)};
}

ShaderLibrary ShaderLibrary::load(const Device& device, std::span<const std::byte> bytes) {
  if (device.is_host()) fail_no_shaders(device);
  Header header{.magic = 0};
  if (bytes.size() >= sizeof(header)) std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != Header().magic) {
    // PTX and cubins are standard formats, which the device checks itself.
    if (device.kind() == "cuda") return {device, device.backend().load(bytes)};
    fail(ErrorKind::Value, "these {} bytes are not a shader library that Wootz saved",
         bytes.size());
  }
  const std::span<const std::byte> binary = bytes.subspan(sizeof(header));
  const Header expected = header_for(device, binary);
  if (header.checksum != expected.checksum) {
    fail(ErrorKind::Value, "the shader library is truncated or damaged; compile it again");
  }
  if (header.device != expected.device) {
    fail(ErrorKind::Value, "the shader library was compiled for another device than {} ({})",
         device, device.name());
  }
  return {device, device.backend().load(binary)};
}

std::vector<Shader> ShaderLibrary::kernels() const {
  std::vector<Shader> shaders;
  shaders.reserve(code_->kernels().size());
  for (int i = 0; i < std::ssize(code_->kernels()); ++i) shaders.emplace_back(device_, code_, i);
  return shaders;
}

std::vector<std::byte> ShaderLibrary::to_bytes() const {
  device_.require_usable();
  std::vector<std::byte> bytes = code_->binary();
  const Header header = header_for(device_, bytes);
  const auto prefix = std::as_bytes(std::span(&header, 1));
  bytes.insert(bytes.begin(), prefix.begin(), prefix.end());
  return bytes;
}

}  // namespace wootz
