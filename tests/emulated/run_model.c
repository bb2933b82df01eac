/* Runs a .wootz file through the C API: run_model MODEL THREADS < inputs > outputs
 *
 * A tensor travels as its dtype, its rank, its shape, its strides, its size in bytes and its bytes.
 * The program rounds upwards, as a host may: that must neither reach the model nor be undone. */
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <wootz/wootz.h>

static void require(int condition, const char* complaint) {
  if (condition) return;
  fprintf(stderr, "%s\n", complaint);
  exit(1);
}

static void check(wootz_status status) { require(status == WOOTZ_OK, wootz_last_error()); }

static void* receive(void* into, size_t bytes) {
  require(fread(into, 1, bytes, stdin) == bytes, "the inputs are cut short");
  return into;
}

static wootz_buffer* receive_tensor(void) {
  int64_t shape[64];
  int64_t strides[64];
  int64_t bytes = 0;
  wootz_tensor tensor = {.device = {WOOTZ_CPU, 0}, .shape = shape, .strides = strides};
  receive(&tensor.dtype, sizeof tensor.dtype);
  receive(&tensor.ndim, sizeof tensor.ndim);
  receive(shape, tensor.ndim * sizeof *shape);
  receive(strides, tensor.ndim * sizeof *strides);
  receive(&bytes, sizeof bytes);
  tensor.data = receive(malloc(bytes), bytes);
  wootz_buffer* buffer = NULL;
  check(wootz_buffer_wrap(&tensor, tensor.data, free, &buffer));
  return buffer;
}

static void send_tensor(const wootz_buffer* buffer) {
  const wootz_tensor* tensor = wootz_buffer_tensor(buffer);
  wootz_buffer* dense = NULL;
  check(wootz_buffer_create(tensor->dtype, tensor->ndim, tensor->shape, NULL, &dense));
  check(wootz_buffer_copy(dense, buffer, NULL));
  tensor = wootz_buffer_tensor(dense);
  int64_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= tensor->shape[axis];
  fwrite(&tensor->dtype, sizeof tensor->dtype, 1, stdout);
  fwrite(&tensor->ndim, sizeof tensor->ndim, 1, stdout);
  fwrite(tensor->shape, sizeof(int64_t), tensor->ndim, stdout);
  fwrite(tensor->strides, sizeof(int64_t), tensor->ndim, stdout);
  fwrite(&bytes, sizeof bytes, 1, stdout);
  fwrite(tensor->data, 1, bytes, stdout);
  wootz_buffer_free(dense);
}

int main(int count, char** arguments) {
  require(count == 3, "usage: run_model MODEL THREADS < inputs > outputs");
  fesetround(FE_UPWARD);
  const wootz_options options = {.struct_size = sizeof options, .threads = atoi(arguments[2])};
  wootz_model* model = NULL;
  check(wootz_model_load(arguments[1], &options, &model));
  const size_t input_count = wootz_model_input_count(model);
  const size_t output_count = wootz_model_output_count(model);
  const wootz_buffer** inputs = calloc(input_count, sizeof *inputs);
  wootz_buffer** outputs = calloc(output_count, sizeof *outputs);
  for (size_t i = 0; i < input_count; ++i) inputs[i] = receive_tensor();
  check(wootz_model_run_buffers(model, inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; ++i) send_tensor(outputs[i]);
  const volatile float small = 0x1p-40F;
  require(1 + small > 1, "the rounding mode has changed");
  return 0;
}
