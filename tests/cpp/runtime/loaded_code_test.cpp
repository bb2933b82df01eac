#include "runtime/loaded_code.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "buffer_testing.h"
#include "runtime/programs.h"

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
