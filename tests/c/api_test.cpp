// The C and C++ API, as a program outside Wootz meets them. tests/python/model/test_libwootz.py
// builds it against an installed tree, and runs it in a folder with the models.
#include <gtest/gtest.h>

#include <cstddef>
#include <fstream>
#include <iterator>
#include <wootz/wootz.hpp>

namespace {

using wootz::Buffer;
using wootz::Model;
using wootz::Shape;
using Floats = std::vector<float>;

Floats floats_of(const Buffer& buffer) {
  return {buffer.data<float>(), buffer.data<float>() + buffer.num_elements()};
}

void expect_failure(wootz_status actual, wootz_status expected, const std::string& words) {
  EXPECT_EQ(actual, expected) << wootz_last_error();
  EXPECT_NE(std::string(wootz_last_error()).find(words), std::string::npos) << wootz_last_error();
}

template <class Work>
wootz_status status_of(const Work& work) {
  try {
    work();
    return WOOTZ_OK;
  } catch (const wootz::Error& error) {
    EXPECT_STREQ(error.what(), wootz_last_error());
    return error.status();
  }
}

/// x [n <= 9, 2] and ids [1] give x[ids] + 1 and x * 2.
class Run : public testing::Test {
 protected:
  wootz_status run() { return wootz_model_run(model.get(), inputs, 2, outputs, 2); }

  const Model model{"pick.wootz"};
  Floats x = {1, 2, 3, 4, 5, 6}, picked = Floats(2), doubled = Floats(6);
  int64_t id = 2;
  int64_t x_shape[2] = {3, 2}, ids_shape[1] = {1}, picked_shape[2] = {1, 2};
  const wootz_dtype f32 = wootz::dtype_of<float>();
  wootz_tensor inputs[2] = {
      {x.data(), {WOOTZ_CPU, 0}, 2, f32, x_shape, nullptr, 0},
      {&id, {WOOTZ_CPU, 0}, 1, wootz::dtype_of<int64_t>(), ids_shape, nullptr, 0}};
  wootz_tensor outputs[2] = {{picked.data(), {WOOTZ_CPU, 0}, 2, f32, picked_shape, nullptr, 0},
                             {doubled.data(), {WOOTZ_CPU, 0}, 2, f32, x_shape, nullptr, 0}};
};

TEST_F(Run, WritesTheCallersMemoryWithAnyStrides) {
  ASSERT_EQ(run(), WOOTZ_OK);
  EXPECT_EQ(picked, (Floats{6, 7}));
  int64_t backwards[] = {-2, 1}, by_column[] = {1, 3};
  inputs[0].strides = backwards;
  inputs[0].byte_offset = 4 * sizeof(float);
  outputs[1].strides = by_column;
  ASSERT_EQ(run(), WOOTZ_OK);
  EXPECT_EQ(doubled, (Floats{10, 6, 2, 12, 8, 4}));
}

TEST_F(Run, TakesConstElementsAndNamesTheTypeOfAResult) {
  const Buffer result =
      model(Buffer::wrap(std::as_const(x).data(), {3, 2}), Buffer::wrap(&std::as_const(id), {1}))
          .at(0);
  EXPECT_EQ(floats_of(result), (Floats{6, 7}));
  try {
    result.data<int64_t>();
    ADD_FAILURE();
  } catch (const wootz::Error& error) {
    EXPECT_STREQ(error.what(), "the Buffer holds float32, but data() was asked for int64");
  }
}

TEST_F(Run, DescribesItsTensors) {
  const wootz::TensorInfo info = model.inputs().at(0);
  EXPECT_EQ(info.name, "x");
  EXPECT_EQ(info.shape, (Shape{-1, 2}));
  EXPECT_EQ(info.max_shape, (Shape{9, 2}));
  EXPECT_EQ(model.output_shapes({Buffer(f32, {7, 2}), Buffer(inputs[1])}),
            (std::vector<Shape>{{1, 2}, {7, 2}}));
  inputs[0].data = nullptr;
  EXPECT_EQ(wootz_model_output_shapes(model.get(), inputs, 2, outputs, 2), WOOTZ_OK);
  outputs[1].ndim = 1;
  expect_failure(wootz_model_output_shapes(model.get(), inputs, 2, outputs, 2), WOOTZ_ERROR_VALUE,
                 "has room for 1");
  wootz_tensor_info plain{};
  expect_failure(wootz_model_input_info(model.get(), 0, &plain), WOOTZ_ERROR_VALUE, "struct_size");
  plain.struct_size = sizeof(plain);
  expect_failure(wootz_model_output_info(model.get(), 2, &plain), WOOTZ_ERROR_INDEX, "no output 2");
}

TEST_F(Run, RefusesBadTensorsAndGoesOn) {
  const auto with = [&](auto& field, auto value) {
    const auto sound = std::exchange(field, value);
    const wootz_status status = run();
    field = sound;
    return status;
  };
  expect_failure(with(id, 3), WOOTZ_ERROR_INDEX, "index 3");
  expect_failure(with(x_shape[0], 10), WOOTZ_ERROR_VALUE, "at most 9");
  expect_failure(with(x_shape[0], -1), WOOTZ_ERROR_VALUE, "-1");
  expect_failure(with(picked_shape[1], 3), WOOTZ_ERROR_VALUE, "result has shape [1, 2]");
  expect_failure(with(inputs[0].data, nullptr), WOOTZ_ERROR_VALUE, "null");
  expect_failure(with(outputs[0].data, nullptr), WOOTZ_ERROR_VALUE, "null");
  expect_failure(with(inputs[0].shape, nullptr), WOOTZ_ERROR_VALUE, "'x' has no valid shape");
  expect_failure(with(inputs[0].ndim, -1), WOOTZ_ERROR_VALUE, "ndim -1");
  expect_failure(with(inputs[0].dtype.bits, 64), WOOTZ_ERROR_TYPE, "float64");
  expect_failure(with(inputs[0].dtype.code, 99), WOOTZ_ERROR_TYPE, "'x': DLPack type 99");
  expect_failure(with(inputs[0].dtype.lanes, 0), WOOTZ_ERROR_TYPE, "float32, which is {2, 32, 1}");
  expect_failure(with(inputs[1].device.device_type, 2), WOOTZ_ERROR_VALUE, "device_type 2");
  expect_failure(wootz_model_run(model.get(), inputs, 1, outputs, 2), WOOTZ_ERROR_TYPE, "(x, ids)");
  expect_failure(wootz_model_run(model.get(), inputs, 2, outputs, 1), WOOTZ_ERROR_TYPE,
                 "2 outputs (");
  expect_failure(wootz_model_run(model.get(), nullptr, 2, outputs, 2), WOOTZ_ERROR_VALUE, "inputs");
  expect_failure(wootz_model_run(nullptr, inputs, 2, outputs, 2), WOOTZ_ERROR_VALUE, "model is");
  ASSERT_EQ(run(), WOOTZ_OK);
  EXPECT_EQ(picked, (Floats{6, 7}));
}

TEST_F(Run, OnAGpuFromHostMemoryOrWithoutLeavingIt) {
  const Model on_gpu("pick.wootz", {"opencl"});
  ASSERT_EQ(wootz_model_run(on_gpu.get(), inputs, 2, outputs, 2), WOOTZ_OK) << wootz_last_error();
  EXPECT_EQ(picked, (Floats{6, 7}));
  EXPECT_EQ(doubled, (Floats{2, 4, 6, 8, 10, 12}));
  inputs[0].data = nullptr;
  expect_failure(wootz_model_run(on_gpu.get(), inputs, 2, outputs, 2), WOOTZ_ERROR_VALUE,
                 "input 'x'");

  const wootz::Device device("opencl");
  const wootz::Stream stream(device);
  const std::vector<Buffer> arguments = {Buffer::wrap(x.data(), {3, 2}).to(device),
                                         Buffer(inputs[1])};
  EXPECT_EQ(on_gpu.output_shapes(arguments).at(1), (Shape{3, 2}));
  const Buffer result = on_gpu.run(arguments, &stream).at(0);
  EXPECT_EQ(result.tensor().device.device_type, WOOTZ_OPENCL);
  EXPECT_EQ(floats_of(result.to(wootz::Device())), (Floats{6, 7}));
  id = 3;
  on_gpu.run(arguments, &stream);
  expect_failure(wootz_stream_synchronize(stream.get()), WOOTZ_ERROR_INDEX, "index 3");
  expect_failure(status_of([&] { model.run(arguments, &stream); }), WOOTZ_ERROR_VALUE,
                 "the model runs on cpu:0");

  Floats ones(4, 1), twice(4);
  const Buffer input = Buffer::wrap(ones.data(), {4}), output = Buffer::wrap(twice.data(), {4});
  const Model sum("sum.wootz", {"opencl"});
  for (int call = 0; call < 2; ++call) sum.run(&input.tensor(), 1, &output.tensor(), 1);
  EXPECT_EQ(twice, Floats(4, 24));
}

TEST(Load, SaysWhatIsWrong) {
  wootz_model* model = nullptr;
  expect_failure(wootz_model_load("absent", nullptr, &model), WOOTZ_ERROR_OS, "'absent'");
  expect_failure(wootz_model_load("scores.pt2", nullptr, &model), WOOTZ_ERROR_NOT_IMPLEMENTED,
                 "wootz compile");
  expect_failure(wootz_model_load_bytes(nullptr, 0, nullptr, &model), WOOTZ_ERROR_VALUE,
                 "not a .wootz file");
  expect_failure(wootz_model_load("pick.wootz", nullptr, nullptr), WOOTZ_ERROR_VALUE, "result");
  wootz::Options options;
  options.target = "x86-64";
  expect_failure(status_of([&] { Model("pick.wootz", options); }), WOOTZ_ERROR_VALUE, "compiler");
  EXPECT_EQ(model, nullptr);
}

TEST(Load, TakesTheOptionsOfALaterVersionUnlessTheyAreSet) {
  struct {
    wootz_options known;
    int64_t later;
  } options{};
  options.known.struct_size = sizeof(options);
  wootz_model* model = nullptr;
  EXPECT_EQ(wootz_model_load("pick.wootz", &options.known, &model), WOOTZ_OK);
  wootz_model_free(model);
  options.later = 1;
  expect_failure(wootz_model_load("pick.wootz", &options.known, &model),
                 WOOTZ_ERROR_NOT_IMPLEMENTED, "an option is set");
}

bool is_mapped(const std::string& name) {
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator<char>(maps), {}).find(name) != std::string::npos;
}

TEST(Load, MapsAFileOnlyIfAskedByAStructThatHasTheOption) {
  wootz_options options{};
  options.mmap = 1;
  for (const size_t size : {offsetof(wootz_options, mmap), sizeof(options)}) {
    options.struct_size = size;
    wootz_model* model = nullptr;
    EXPECT_EQ(wootz_model_load("pick.wootz", &options, &model), WOOTZ_OK);
    EXPECT_EQ(is_mapped("pick.wootz"), size == sizeof(options));
    wootz_model_free(model);
  }
}

TEST(Load, ChecksTheWeightsUnlessToldNotTo) {
  std::ifstream file("scores.wootz", std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  bytes.back() ^= 1;
  std::ofstream("damaged.wootz", std::ios::binary) << bytes;
  wootz_options zeroed{};
  zeroed.struct_size = sizeof(zeroed);
  wootz_model* model = nullptr;
  expect_failure(wootz_model_load("damaged.wootz", &zeroed, &model), WOOTZ_ERROR_VALUE, "checksum");
  wootz::Options options;
  expect_failure(status_of([&] { Model("damaged.wootz", options); }), WOOTZ_ERROR_VALUE,
                 "checksum");
  options.verify = false;
  EXPECT_NO_THROW(Model("damaged.wootz", options));
}

TEST(Methods, ShareStateAndMakeOutputsWhoseShapesDependOnData) {
  Model("format_1.wootz").save("one_target.wootz", {"x86-64"});
  std::ifstream file("one_target.wootz", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const Model model = Model::from_bytes(bytes.data(), bytes.size());
  expect_failure(status_of([&] { model.run({}); }), WOOTZ_ERROR_TYPE, "one of add, read");
  expect_failure(status_of([&] { model.method("sub"); }), WOOTZ_ERROR_VALUE, "no method 'sub'");

  Floats rows = {0, 0, 18, 0, 0, 18};
  EXPECT_EQ(*model.methods().at("add")(Buffer::wrap(rows.data(), {2, 3})).at(0).data<int64_t>(), 1);
  int64_t ids[] = {0, 1};
  const Model read = model.method("read");
  EXPECT_EQ(floats_of(read(Buffer::wrap(ids, {2})).at(1)), (Floats{253, 289}));
  expect_failure(status_of([&] { read.output_shapes({Buffer::wrap(ids, {2})}); }),
                 WOOTZ_ERROR_VALUE, "'large' depends on the values");

  const Buffer total = model.state().at("total");
  EXPECT_EQ(floats_of(model.clone().state().at("total")), (Floats{1, 1, 1}));
  EXPECT_EQ(floats_of(total), (Floats{217, 253, 289}));
  read.reset();
  EXPECT_EQ(floats_of(total), (Floats{1, 1, 1}));
}

TEST(RegisterOp, CallsTheFunctionWhichMayRunAModelAndReleasesIt) {
  const std::string schema = "native::twice(Tensor x, int id) -> Tensor";
  const Model model("custom.wootz"), inner("pick.wootz");
  Floats x = {1, 2, 3, 4}, y(4);
  const Buffer input = Buffer::wrap(x.data(), {2, 2}), output = Buffer::wrap(y.data(), {2, 2});
  const auto run = [&] {
    return wootz_model_run(model.get(), &input.tensor(), 1, &output.tensor(), 1);
  };
  expect_failure(run(), WOOTZ_ERROR_NOT_IMPLEMENTED, "native.twice");

  const auto held = std::make_shared<int>();
  wootz::register_op(schema, [&, held](const auto& arguments, const auto& results) {
    const Buffer id = Buffer::wrap(arguments[1].template data<int64_t>(), {1});
    const Buffer picked(wootz::dtype_of<float>(), {1, 2});
    const wootz_tensor given[] = {arguments[0].tensor(), id.tensor()};
    const wootz_tensor wanted[] = {picked.tensor(), results[0].tensor()};
    inner.run(given, 2, wanted, 2);
  });
  ASSERT_EQ(run(), WOOTZ_OK) << wootz_last_error();
  EXPECT_EQ(y, (Floats{3, 5, 7, 9}));

  wootz::register_op(schema, [](const auto&, const auto&) { throw std::runtime_error("no"); });
  EXPECT_EQ(held.use_count(), 1);
  expect_failure(run(), WOOTZ_ERROR_RUNTIME, "native.twice.default failed: no");
  expect_failure(status_of([] { wootz::register_op("twice", {}); }), WOOTZ_ERROR_VALUE, "schema");
}

TEST(Devices, CopyThroughStreams) {
  EXPECT_EQ(wootz::device_count("cpu"), 1U);
  expect_failure(status_of([] { wootz::Device("tpu"); }), WOOTZ_ERROR_VALUE, "tpu");
  for (const char* name : {"cpu", "opencl"}) {
    const wootz::Device device(name);
    EXPECT_EQ(device.kind(), name);
    Floats values = {1, 2, 3};
    const Buffer there(wootz::dtype_of<float>(), {3}, device);
    const wootz::Stream first(device), second(device);
    const wootz::Event start(device, true), end(device, true);
    start.record(first);
    there.inplace_copy_from(Buffer::wrap(values.data(), {3}), first);
    second.wait_for(start);
    end.record(second);
    EXPECT_GE(start.elapsed_time(end), 0);
    EXPECT_TRUE(end.query());
    EXPECT_EQ(floats_of(there.to(wootz::Device())), values);
    EXPECT_THROW(there.data<int>(), wootz::Error);
  }
}

TEST(Buffers, ReleaseWhatTheyWrapOnceEvenIfThatFails) {
  int releases = 0;
  const wootz_release count = [](void* counter) { ++*static_cast<int*>(counter); };
  wootz_tensor tensor{&releases, {WOOTZ_CPU, 0}, 0, wootz::dtype_of<int>(), nullptr, nullptr, 0};
  wootz_buffer* buffer = nullptr;
  ASSERT_EQ(wootz_buffer_wrap(&tensor, &releases, count, &buffer), WOOTZ_OK);
  EXPECT_EQ(releases, 0);
  wootz_buffer_free(buffer);
  EXPECT_EQ(releases, 1);
  tensor.ndim = 1;
  EXPECT_EQ(wootz_buffer_wrap(&tensor, &releases, count, &buffer), WOOTZ_ERROR_VALUE);
  EXPECT_EQ(releases, 2);
}

}  // namespace
