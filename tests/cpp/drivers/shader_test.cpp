#include "device/shader.h"

#include "buffer_testing.h"
#include "drivers/registry.h"

namespace wootz {
namespace {

TEST(Shader, ASavedLibraryRunsOnAStridedView) {
  const ProbeResult opencl = probe_devices("opencl");
  if (opencl.devices.empty()) GTEST_SKIP() << opencl.why_none;
  const Device device = opencl.devices[0];
  const std::vector<std::byte> saved =
      ShaderLibrary::compile(device,
                             "kernel void add(global long* x, int n) { x[get_global_id(0)] += n; }")
          .to_bytes();
  const Shader add = ShaderLibrary::load(device, saved).kernels().at(0);
  const Buffer values = counting({5}).to(device);
  const std::vector<ShaderArgument> arguments{values.slice(0, 1, 2, 2),
                                              std::vector<ShaderNumber>{int64_t{10}}};
  add.launch(arguments);
  EXPECT_EQ(integers_of(values), (Integers{0, 11, 2, 13, 4}));
  EXPECT_TRUE(raises(ErrorKind::Value, "damaged", [&] {
    ShaderLibrary::load(device, std::span(saved).first(saved.size() - 1));
  }));
}

}  // namespace
}  // namespace wootz
