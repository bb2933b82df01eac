#include "os/build_id.h"

#include <elf.h>
#include <link.h>

#include <cstddef>
#include <cstring>
#include <span>

// The linker defines this at the ELF header of whatever it links.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace wootz {
namespace {

std::string_view find_in_notes(std::string_view notes, size_t alignment) {
  const auto aligned = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  constexpr std::string_view kOwner(ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU));
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.size();) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data() + at, sizeof(note));
    const size_t owner_at = at + sizeof(note);
    const size_t value_at = aligned(owner_at + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(owner_at, note.n_namesz) == kOwner) {
      return notes.substr(value_at, note.n_descsz);
    }
    at = aligned(value_at + note.n_descsz);
  }
  return {};
}

}  // namespace

std::string_view build_id() {
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(__ehdr_start + header->e_phoff),
                           header->e_phnum);
  ElfW(Addr) header_address = 0;
  for (const auto& segment : segments) {
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) header_address = segment.p_vaddr;
  }
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const char* notes = __ehdr_start + (segment.p_vaddr - header_address);
    const std::string_view id = find_in_notes({notes, segment.p_memsz}, segment.p_align);
    if (!id.empty()) return id;
  }
  return {};
}

}  // namespace wootz
