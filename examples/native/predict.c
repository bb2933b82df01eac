/* Runs a model from float32 [batch, features] to float32 [batch, scores], and prints each row.
 *
 *   cc predict.c $(pkg-config --cflags --libs wootz) -o predict
 *   ./predict model.wootz 0.5 1.5 ...
 */
#include <stdio.h>
#include <stdlib.h>
#include <wootz/wootz.h>

static void fail(const char* message) {
  fprintf(stderr, "predict: %s\n", message);
  exit(1);
}

static void check(wootz_status status) {
  if (status != WOOTZ_OK) fail(wootz_last_error());
}

static float* allocate(int64_t count) {
  float* values = malloc((size_t)count * sizeof(float));
  if (values == NULL) fail("out of memory");
  return values;
}

int main(int argc, char** argv) {
  if (argc < 3) fail("usage: predict MODEL VALUE...");
  wootz_model* model = NULL;
  check(wootz_model_load(argv[1], NULL, &model));

  wootz_tensor_info info = {.struct_size = sizeof(info)};
  check(wootz_model_input_info(model, 0, &info));
  const int count = argc - 2;
  if (info.ndim != 2 || info.shape[1] <= 0 || count % info.shape[1] != 0) {
    fail("the values do not make whole rows of the model's input");
  }
  float* features = allocate(count);
  for (int i = 0; i < count; ++i) features[i] = strtof(argv[i + 2], NULL);

  const wootz_dtype float32 = {WOOTZ_FLOAT, 32, 1};
  int64_t input_shape[2] = {count / info.shape[1], info.shape[1]};
  const wootz_tensor input = {.data = features,
                              .device = {WOOTZ_CPU, 0},
                              .ndim = 2,
                              .dtype = float32,
                              .shape = input_shape};

  int64_t shape[2] = {1, 1};
  wootz_tensor output = {.ndim = 2, .shape = shape};
  check(wootz_model_output_shapes(model, &input, 1, &output, 1));
  float* scores = allocate(shape[0] * shape[1]);
  output.data = scores;
  output.dtype = float32; /* so that the run refuses a model that gives anything else */
  check(wootz_model_run(model, &input, 1, &output, 1));

  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    printf("%.9g%c", scores[i], (i + 1) % shape[1] == 0 ? '\n' : ' ');
  }
  free(scores);
  free(features);
  wootz_model_free(model);
  return 0;
}
