/* Forks, cuts and refusals through the C API: `sequences DECODER OTHER_MODEL`. */
#undef NDEBUG
#include <assert.h>
#include <string.h>
#include <wootz/wootz.h>

#define OK(call) assert((call) == WOOTZ_OK)
#define REFUSED(call, words) assert((call) != WOOTZ_OK && strstr(wootz_last_error(), words))

enum { kMostLogits = 1000 };

int main(int argc, char** argv) {
  wootz_model *model = NULL, *other = NULL;
  wootz_sequence *first = NULL, *second = NULL;
  size_t count = 0, length = 0;
  assert(argc == 3);
  OK(wootz_model_load(argv[2], NULL, &other));
  REFUSED(wootz_sequence_new(other, &first), "no decoder of text");
  wootz_model_free(other);

  OK(wootz_model_load(argv[1], NULL, &model));
  OK(wootz_model_text_sizes(model, &count, &length));
  assert(count < kMostLogits && length > 0);
  OK(wootz_sequence_new(model, &first));
  wootz_model_free(model); /* a sequence keeps what it needs */

  const int32_t tokens[] = {5, 6, 7, kMostLogits};
  float expected[kMostLogits], logits[kMostLogits];
  OK(wootz_sequence_extend(first, tokens, 3, expected, count));
  REFUSED(wootz_sequence_extend(first, tokens, 4, logits, count), "out of range");
  REFUSED(wootz_sequence_extend(first, tokens, 1, logits, count - 1), "room for");
  REFUSED(wootz_sequence_extend(first, NULL, 1, logits, count), "tokens");
  REFUSED(wootz_sequence_truncate(first, 4), "cannot truncate");
  OK(wootz_sequence_fork(first, &second));
  OK(wootz_sequence_truncate(second, 1));
  OK(wootz_sequence_length(first, &length));
  assert(length == 3);
  wootz_sequence_free(first);
  OK(wootz_sequence_extend(second, tokens + 1, 2, logits, count));
  assert(memcmp(logits, expected, count * sizeof(float)) == 0);

  wootz_sampler* sampler = NULL;
  wootz_sampling sampling = {.struct_size = sizeof(sampling), .top_p = 2};
  REFUSED(wootz_sampler_new(&sampling, &sampler), "top_p");
  sampling.top_p = 0;
  sampling.repetition_penalty = 2;
  OK(wootz_sampler_new(&sampling, &sampler));
  const float scores[] = {0, 0, 0, 0, 30, 50};
  int32_t token = 0;
  float logprob = 0;
  OK(wootz_sampler_sample(sampler, second, scores, 6, &token, &logprob));
  assert(token == 4 && logprob == -20);
  OK(wootz_sampler_sample(sampler, NULL, scores, 6, &token, NULL));
  assert(token == 5);
  wootz_sampler_free(sampler);
  wootz_sequence_free(second);
  return 0;
}
