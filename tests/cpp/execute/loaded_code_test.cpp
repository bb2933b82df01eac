#include "execute/cpu/loaded_code.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "buffer_testing.h"
#include "execute/cpu/relocation.h"
#include "execute/programs.h"

namespace wootz {
namespace {

TEST(LoadedCode, RelocatesEachKernel) {
  const std::vector<Kernel> kernels(3, test_kernel());
  const LoadedCode code(kernels);
  for (int kernel = 0; kernel < 3; ++kernel) {
    Integers primes(3);
    Integers positions{0, 3, 6};
    const std::array<void*, 2> buffers{primes.data(), positions.data()};
    const int64_t operation = kPrime;
    KernelContext context;
    code.entry(kernel)(buffers.data(), &operation, 0, 3, &context);
    EXPECT_EQ(primes, (Integers{2, 7, 17}));
  }
}

TEST(LoadedCode, CodeIsNotWritable) {
  const Kernel kernel = test_kernel();
  const LoadedCode code({&kernel, 1});
  const auto address = reinterpret_cast<uintptr_t>(code.entry(0));
  std::ifstream maps("/proc/self/maps");
  std::string found;
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions;
    if (begin <= address && address < end) found = permissions;
  }
  EXPECT_EQ(found, "r-xp");
}

TEST(LoadedCode, NamesWhatIsMissing) {
  Kernel kernel = test_kernel();
  const auto name = std::as_bytes(std::span(std::string_view(kKernelSymbol)));
  std::ranges::search(kernel.code, name).front() = std::byte{'x'};
  EXPECT_TRUE(raises(ErrorKind::Value, "kernel 'test': it does not define wootz_kernel",
                     [&] { LoadedCode({&kernel, 1}); }));
}

TEST(LoadedCode, RefusesCodeOfAnotherArchitecture) {
  const Kernel kernel = test_kernel();
  const Target other =
      Target::parse(Target::parse("aarch64").runs_on_host() ? "x86-64" : "aarch64");
  EXPECT_TRUE(raises(ErrorKind::Value, "not a relocatable object for " + to_string(other),
                     [&] { LoadedCode({&kernel, 1}, other.cpu().architecture); }));
}

TEST(LoadedCode, RefusesSectionsThatShareTheirBytes) {
  Kernel kernel = test_kernel();
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(kernel.code.data());
  auto& section = reinterpret_cast<Elf64_Shdr*>(kernel.code.data() + header.e_shoff)[1];
  section.sh_offset = 0;
  section.sh_size = kernel.code.size();
  EXPECT_TRUE(raises(ErrorKind::Value, "sections overlap", [&] { LoadedCode({&kernel, 1}); }));
}

TEST(Relocation, FillsTheFieldsOfArmInstructions) {
  alignas(4096) static uint32_t instruction = 0;
  const auto here = reinterpret_cast<uintptr_t>(&instruction);
  const auto patched = [&](uint32_t blank, uint32_t type, int64_t distance) {
    instruction = blank;
    const auto place = std::as_writable_bytes(std::span(&instruction, 1));
    return relocate(EM_AARCH64, type, place, here + distance) == Relocated::Done ? instruction : 0;
  };
  EXPECT_EQ(patched(0x90000008, R_AARCH64_ADR_PREL_PG_HI21, 0x5123), 0xb0000028);  // adrp x8
  EXPECT_EQ(patched(0x90000008, R_AARCH64_ADR_PREL_PG_HI21, -1), 0xf0ffffe8);
  EXPECT_EQ(patched(0x90000008, R_AARCH64_ADR_PREL_PG_HI21, int64_t{1} << 32), 0);
  EXPECT_EQ(patched(0x91000108, R_AARCH64_ADD_ABS_LO12_NC, 0x5123), 0x91048d08);      // add x8, x8
  EXPECT_EQ(patched(0x3dc00100, R_AARCH64_LDST128_ABS_LO12_NC, 0x5120), 0x3dc04900);  // ldr q0
  EXPECT_EQ(patched(0x3dc00100, R_AARCH64_LDST128_ABS_LO12_NC, 0x5128), 0);
  EXPECT_EQ(patched(0x94000000, R_AARCH64_CALL26, -8), 0x97fffffe);  // bl
  EXPECT_EQ(patched(0x94000000, R_AARCH64_CALL26, 1 << 27), 0);
}

TEST(LoadedCode, DamageIsRefusedWithoutACrash) {
  const Kernel intact = test_kernel();
  size_t refused = 0;
  for (size_t i = 0; i < intact.code.size(); ++i) {
    Kernel kernel = intact;
    kernel.code[i] = ~kernel.code[i];
    if (raises(ErrorKind::Value, "kernel 'test'", [&] { LoadedCode({&kernel, 1}); })) ++refused;
    kernel = intact;
    kernel.code.resize(i);
    ASSERT_TRUE(raises(ErrorKind::Value, "truncated", [&] { LoadedCode({&kernel, 1}); })) << i;
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace wootz
