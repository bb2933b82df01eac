// What only a later writer, or a broken one, puts in a file. tests/python has what users meet.
#include "formats/wootz_file.h"

#include <gtest/gtest.h>
#include <wootz_generated.h>

#include <algorithm>
#include <cstring>

#include "buffer_testing.h"
#include "program/printer.h"

namespace wootz {
namespace {

using Bytes = std::vector<std::byte>;

constexpr size_t kHeaderBytes = 40;

/// It has every kind of step and of size. Its kernel is never loaded.
Program sample_program(std::string_view target) {
  const Sym n = Sym::symbol(0, {1, 99}, 7);
  const Sym read = Sym::symbol(1, {}, 0);
  const Address input{{Region::Kind::Input, 0}, 0};
  const Address arena{{Region::Kind::Arena, 0}, 64 * floor_div(n, 3) + mod(n, 5) * n};
  const TensorSpec spec{"x", DType::BFloat16, {n, 3}, {3, 1}, true};
  const step::Launch launch{.buffers = {input, {{Region::Kind::Weight, 0}, 4}},
                            .scalars = {min(n, read), max(n, read)},
                            .tasks = n,
                            .grain = 2,
                            .scratch_bytes = 3,
                            .faults = {{ErrorKind::ZeroDivision, "{value}"}},
                            .joins_previous = true,
                            .origins = {{"aten.add", "block"}},
                            .flops = 4,
                            .bytes_moved = 5};
  return {.target = Target::parse(target),
          .symbol_count = 3,
          .segment_count = 1,
          .inputs = {spec},
          .outputs = {spec},
          .weights = {Buffer::zeros(DType::Int8, {5}), Buffer::zeros(DType::Float32, {0})},
          .kernels = {{"kernel", Bytes(9, std::byte{1})}},
          .steps = {{step::ReadScalar{1, input, DType::Bool}},
                    {step::EvaluateSize{2, n * read}},
                    {step::Allocate{arena.region, n}},
                    {step::Check{less(read, n), "too many"}},
                    {step::If{equal(read, 2), {{launch}}, {{step::Copy{arena, input, n}}}}},
                    {step::While{{{step::Release{0}}}, read, {{launch}}}},
                    {step::StartHostCall{"f", {{input, spec}}, {{arena, spec}}, 6}},
                    {step::WaitHostCall{6}}}};
}

Method sample_method() {
  const Tree tensor{.kind = Tree::Kind::Tensor, .slot = 0};
  return {"forward",
          {.parameters = {{"x", tensor}}, .positional_count = 1, .result = tensor},
          {sample_program("x86-64"), sample_program("x86-64-v2")}};
}

Bytes written(const Method& method) {
  Bytes file;
  write_wootz_file({&method, 1},
                   [&](auto part) { file.insert(file.end(), part.begin(), part.end()); });
  return file;
}

WootzFile opened(Bytes file) {
  reseal_wootz_file(file);
  return {Buffer::wrap(file.data(), DType::UInt8, {std::ssize(file)}, {1}, nullptr).copy(),
          "sample"};
}

const stored::Program& best_program(const Bytes& file) {
  return *stored::GetModel(&file[kHeaderBytes])->methods()->Get(0)->programs()->Get(0);
}

template <class Table>
uint8_t* field_of(const Table& table, flatbuffers::voffset_t field) {
  return const_cast<uint8_t*>(
      reinterpret_cast<const flatbuffers::Table&>(table).GetAddressOf(field));
}

std::string refusal_of(const Bytes& file) {
  try {
    opened(file).read_best();
  } catch (const Error& error) {
    return error.what();
  }
  return "it was accepted";
}

TEST(WootzFile, KeepsEveryKindOfStep) {
  const Bytes file = written(sample_method());
  const Method method = opened(file).read().at(0);
  EXPECT_EQ(to_string(method.programs.at(1)), to_string(sample_program("x86-64")));
  const auto& launch = std::get<step::Launch>(
      std::get<step::If>(method.programs[0].steps[4].action).then_steps[0].action);
  EXPECT_TRUE(launch.joins_previous);
  EXPECT_EQ(launch.faults.at(0).kind, ErrorKind::ZeroDivision);
  EXPECT_EQ(launch.tasks.hint(), 7);
  EXPECT_EQ(written(method), file);
}

TEST(WootzFile, PassesOverProgramsOfALaterVersion) {
  const auto expect_second = [](const Bytes& file, const std::string& missing) {
    EXPECT_EQ(opened(file).targets().at(0).missing.back(), missing);
    EXPECT_EQ(to_string(opened(file).read_best().at(0).programs.at(0).target), "x86-64");
  };
  const Bytes sound = written(sample_method());
  EXPECT_EQ(to_string(opened(sound).read_best().at(0).programs.at(0).target), "x86-64-v2");

  Bytes file = sound;
  std::memcpy(const_cast<char*>(best_program(file).features()->Get(1)->c_str()), "VNNI", 4);
  expect_second(file, "VNNI");

  file = sound;
  *field_of(best_program(file), stored::Program::VT_KERNEL_ABI) = 200;
  expect_second(file, "a newer Wootz (for kernel ABI 200)");

  // Its list of features becomes that of its extensions too, and a step gets an unknown kind.
  file = sound;
  const stored::Program& program = best_program(file);
  uint8_t* extensions = field_of(program, stored::Program::VT_EXTENSIONS);
  const auto distance =
      static_cast<uint32_t>(reinterpret_cast<const uint8_t*>(program.features()) - extensions);
  *field_of(*program.steps()->Get(0), stored::Step::VT_ACTION_TYPE) = 200;
  EXPECT_EQ(refusal_of(file), "'sample' is damaged: it has an unknown kind of step");
  std::memcpy(extensions, &distance, sizeof(distance));
  expect_second(file, "a newer Wootz (for LAHF)");
  EXPECT_EQ(opened(file).read().at(0).programs.size(), 1U);
}

TEST(WootzFile, RefusesWhatPointsNowhere) {
  const auto refusal_after = [](void (*change)(Method&)) {
    Method method = sample_method();
    change(method);
    return refusal_of(written(method));
  };
  EXPECT_TRUE(
      refusal_after([](Method& m) { m.signature.result.slot = 1; }).ends_with("tensor 1 of 1"));
  EXPECT_TRUE(
      refusal_after([](Method& m) { m.signature.positional_count = 2; }).ends_with("count"));
  EXPECT_TRUE(refusal_after([](Method& m) { m.programs[1].kernels.clear(); }).ends_with("0 of 0"));
  EXPECT_TRUE(refusal_after([](Method& m) {
                m.programs[1].symbol_count = 1 << 30;
              }).ends_with("too many symbols"));
}

Method gpu_method() {
  Method method = sample_method();
  for (const char* target : {"sm_70", "opencl", "sm_80"}) {
    method.programs.emplace_back(sample_program(target)).kernels[0].group_size = 64;
  }
  return method;
}

TEST(WootzFile, GivesEachGpuTheBestProgramThatFitsIt) {
  Method method = gpu_method();
  const GpuTarget own{.max_group_size = 64, .float64 = false, .compute_units = 3};
  method.programs[3].target = own;
  const WootzFile file = opened(written(method));
  const auto best = [&](const std::optional<GpuTarget>& device) {
    return file.read_best(device).at(0).programs.at(0);
  };
  EXPECT_EQ(to_string(best({}).target), "x86-64-v2");
  EXPECT_EQ(to_string(best(GpuTarget::parse("sm_90")).target), "sm_80");
  EXPECT_EQ(to_string(best(GpuTarget::parse("sm_75")).target), "sm_70");
  EXPECT_EQ(best(GpuTarget()).target.gpu(), own);
  EXPECT_EQ(best(GpuTarget()).kernels.at(0).group_size, 64);
  EXPECT_TRUE(raises(ErrorKind::Runtime, "counts on 64 threads in a group, and the device has 32",
                     [&] { best(GpuTarget{.max_group_size = 32}); }));
}

TEST(WootzFile, RefusesDamagedGpuPrograms) {
  const auto refuses = [](void (*change)(Program&), std::string_view text) {
    Method method = gpu_method();
    change(method.programs[3]);
    return raises(ErrorKind::Value, text, [&] { opened(written(method)).read_best(GpuTarget()); });
  };
  EXPECT_TRUE(refuses([](Program& p) { p.kernels[0].group_size = 0; }, "groups of 0 threads"));
  EXPECT_TRUE(refuses([](Program& p) { p.kernels[0].group_size = 257; }, "groups of 257 threads"));
  EXPECT_TRUE(refuses([](Program& p) { p.kernels[0].code[4] = {}; }, "is not source text"));
  EXPECT_TRUE(refuses([](Program& p) { p.target.gpu().max_parameter_bytes = 64; }, "parameters"));
}

TEST(WootzFile, WritesNothingTooDeepToRead) {
  Method method = sample_method();
  for (int level = 0; level < 1024; ++level) {
    Tree list{.kind = Tree::Kind::List};
    list.children.push_back(std::move(method.signature.result));
    method.signature.result = std::move(list);
  }
  EXPECT_THROW(written(method), Error);
}

}  // namespace
}  // namespace wootz
