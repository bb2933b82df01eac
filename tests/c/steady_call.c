/* Prints how many heap allocations loading a model makes, and then how many its steady calls do.
 * The model takes float32 [batch, 8] and gives float32 [batch, 4]. */
#include <stdatomic.h>
#include <stdio.h>
#include <wootz/wootz.h>

static atomic_long allocations;

/* Definitions in the program take the place of glibc's everywhere, operator new included. */
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t to, size_t size) { return ++allocations, __libc_memalign(to, size); }
int posix_memalign(void** result, size_t to, size_t size) {
  return (*result = aligned_alloc(to, size)) == NULL;
}

enum { kLargestBatch = 8192 };
static float x[kLargestBatch * 8];
static float y[kLargestBatch * 4];

static wootz_status call(const wootz_model* model, int64_t batch, int transposed) {
  int64_t x_shape[] = {batch, 8}, y_shape[] = {batch, 4}, strides[] = {1, batch};
  const wootz_tensor input = {
      x, {WOOTZ_CPU, 0}, 2, {WOOTZ_FLOAT, 32, 1}, x_shape, transposed ? strides : NULL, 0};
  wootz_tensor output = input;
  output.data = y;
  output.shape = y_shape;
  return wootz_model_run(model, &input, 1, &output, 1);
}

int main(int argc, char** argv) {
  const wootz_options options = {.struct_size = sizeof(options), .threads = 2};
  wootz_model* model = NULL;
  long start = allocations;
  wootz_status status = wootz_model_load(argv[argc - 1], &options, &model);
  const long loading = allocations - start;
  for (int i = 0; i < 4 && !status; ++i) status = call(model, kLargestBatch, i % 2);

  start = allocations;
  for (int i = 0; i < 200 && !status; ++i) status = call(model, 1 + i * 997 % kLargestBatch, i % 2);
  const long calling = allocations - start;
  printf("%ld %ld\n%s", loading, calling, wootz_last_error());
  return status;
}
