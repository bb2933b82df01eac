#include "execute/cpu/loaded_code.h"

#include <elf.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>

#include "execute/cpu/relocation.h"
#include "os/host_info.h"
#include "os/pages.h"

namespace wootz {
namespace {

/// Keeps every 32-bit displacement in range.
constexpr uint64_t kLargestImage = uint64_t{1} << 30;
constexpr uint64_t kLargestAlignment = 4096;
constexpr uint64_t kCacheLine = 64;
constexpr uint64_t kLongestName = 256;

/// One relocatable object. Every read is checked against its size.
class Object {
 public:
  Object(const Kernel& kernel, Architecture architecture)
      : kernel_(kernel), machine_(elf_machine(architecture)) {
    const auto header = read<Elf64_Ehdr>(kernel.code, 0);
    require(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0, "it is not an ELF object");
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
        header.e_type != ET_REL || header.e_machine != machine_) {
      refuse(format("it is not a relocatable object for {}", architecture));
    }
    require(header.e_shentsize == sizeof(Elf64_Shdr), "its section table is malformed");
    const Bytes table = range(kernel.code, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (size_t i = 0; i < header.e_shnum; ++i) sections_.push_back(read<Elf64_Shdr>(table, i));
    // Sections that shared their bytes would let a small object ask for any amount of work.
    uint64_t total = 0;
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_NOBITS) total += contents(section).size();
    }
    require(total <= kernel.code.size(), "its sections overlap");
    section_names_ = header.e_shstrndx;
    places_.resize(sections_.size());
  }

  /// Gives its code, or its constants, places from `end` on. Returns the new end.
  uint64_t place(bool code, uint64_t end) {
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if (!is_needed(section) || ((section.sh_flags & SHF_EXECINSTR) != 0) != code) continue;
      const uint64_t alignment = std::max(section.sh_addralign, kCacheLine);
      require(std::has_single_bit(alignment) && alignment <= kLargestAlignment,
              "a section's alignment is not supported");
      places_[i] = (end + alignment - 1) & -alignment;
      end = *places_[i] + contents(section).size();
      require(end <= kLargestImage, "the code is too large");
    }
    return end;
  }

  void copy_and_relocate(std::byte* image) const {
    for (size_t i = 0; i < sections_.size(); ++i) {
      if (places_[i]) std::ranges::copy(contents(sections_[i]), image + *places_[i]);
    }
    for (const Elf64_Shdr& table : sections_) {
      require(table.sh_type != SHT_REL, "it has relocations without addends");
      if (table.sh_type != SHT_RELA) continue;
      const Elf64_Shdr& patched = section(table.sh_info);
      if (!places_[table.sh_info]) continue;
      const std::span<std::byte> target(image + *places_[table.sh_info], patched.sh_size);
      for (size_t i = 0; i < contents(table).size() / sizeof(Elf64_Rela); ++i) {
        const auto relocation = read<Elf64_Rela>(contents(table), i);
        const std::byte* symbol =
            image + offset_of(section(table.sh_link), ELF64_R_SYM(relocation.r_info));
        patch(target, relocation, reinterpret_cast<uintptr_t>(symbol));
      }
    }
  }

  uint64_t entry_offset() const {
    for (const Elf64_Shdr& table : sections_) {
      if (table.sh_type != SHT_SYMTAB) continue;
      for (size_t i = 0; i < contents(table).size() / sizeof(Elf64_Sym); ++i) {
        const auto symbol = read<Elf64_Sym>(contents(table), i);
        if (text(table.sh_link, symbol.st_name) != kKernelSymbol) continue;
        const Elf64_Shdr& home = section(symbol.st_shndx);
        require((home.sh_flags & SHF_EXECINSTR) != 0 && symbol.st_value < home.sh_size,
                "its entry is not in its code");
        return offset_of(table, i);
      }
    }
    refuse(format("it does not define {}", kKernelSymbol));
  }

 private:
  using Bytes = std::span<const std::byte>;

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorKind::Value, "cannot load kernel '{}': {}", kernel_.name, reason);
  }
  void require(bool condition, std::string_view reason) const {
    if (!condition) refuse(reason);
  }

  Bytes range(Bytes bytes, uint64_t offset, uint64_t size) const {
    require(offset <= bytes.size() && size <= bytes.size() - offset, "it is truncated or damaged");
    return bytes.subspan(offset, size);
  }

  template <class Record>
  Record read(Bytes table, uint64_t index) const {
    Record record;
    std::memcpy(&record, range(table, index * sizeof(Record), sizeof(Record)).data(),
                sizeof(Record));
    return record;
  }

  const Elf64_Shdr& section(uint64_t index) const {
    require(index < sections_.size(), "it refers to a section that it lacks");
    return sections_[index];
  }
  Bytes contents(const Elf64_Shdr& section) const {
    return range(kernel_.code, section.sh_offset, section.sh_size);
  }
  std::string_view text(uint64_t table, uint64_t offset) const {
    const Bytes all = contents(section(table));
    const auto* start = reinterpret_cast<const char*>(range(all, offset, 1).data());
    return {start, strnlen(start, std::min(all.size() - offset, kLongestName))};
  }

  /// Kernels throw nothing, so their unwind tables are left out.
  bool is_needed(const Elf64_Shdr& section) const {
    if ((section.sh_flags & SHF_ALLOC) == 0 || section.sh_size == 0) return false;
    const std::string_view name = text(section_names_, section.sh_name);
    if (name == ".eh_frame" || section.sh_type == SHT_NOTE) return false;
    const bool constant = (section.sh_flags & SHF_WRITE) == 0 || name.starts_with(".data.rel.ro");
    if (!constant || section.sh_type != SHT_PROGBITS) {
      refuse(format("section {} is neither code nor constants", name));
    }
    return true;
  }

  uint64_t offset_of(const Elf64_Shdr& symbols, uint64_t index) const {
    const auto symbol = read<Elf64_Sym>(contents(symbols), index);
    if (symbol.st_shndx == SHN_UNDEF) {
      refuse(format("it needs the outside symbol '{}'", text(symbols.sh_link, symbol.st_name)));
    }
    const uint64_t size = section(symbol.st_shndx).sh_size;
    const std::optional<uint64_t> place = places_[symbol.st_shndx];
    if (!place || symbol.st_value > size) refuse("a symbol lies outside its code and constants");
    return *place + symbol.st_value;
  }

  void patch(std::span<std::byte> section, const Elf64_Rela& relocation, uint64_t symbol) const {
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    const std::span<std::byte> place =
        section.subspan(std::min(relocation.r_offset, section.size()));
    switch (relocate(machine_, type, place, symbol + relocation.r_addend)) {
      case Relocated::Done: return;
      case Relocated::Unsupported: refuse(format("relocation {} is not supported", type));
      case Relocated::CutShort: refuse("a relocation lies outside its section");
      case Relocated::OutOfRange: refuse("a displacement is out of range");
    }
  }

  const Kernel& kernel_;
  uint16_t machine_;
  std::vector<Elf64_Shdr> sections_;
  uint64_t section_names_ = 0;
  std::vector<std::optional<uint64_t>> places_;  // of each section in the image, if it is loaded
};

}  // namespace

LoadedCode::LoadedCode(std::span<const Kernel> kernels, Architecture architecture) {
  if (kernels.empty()) return;
  std::vector<Object> objects;
  objects.reserve(kernels.size());
  for (const Kernel& kernel : kernels) objects.emplace_back(kernel, architecture);
  uint64_t end = 0;
  for (Object& object : objects) end = object.place(/*code=*/true, end);
  const uint64_t code_bytes = end = round_up_to_page(static_cast<int64_t>(end));
  for (Object& object : objects) end = object.place(/*code=*/false, end);
  std::vector<uint64_t> entry_offsets;
  entry_offsets.reserve(objects.size());
  for (const Object& object : objects) entry_offsets.push_back(object.entry_offset());

  mapping_ = map_code(end, code_bytes, [&](std::byte* image) {
    for (const Object& object : objects) object.copy_and_relocate(image);
  });
  for (const uint64_t offset : entry_offsets) {
    entries_.push_back(reinterpret_cast<KernelFunction>(mapping_.get() + offset));
  }
}

}  // namespace wootz
