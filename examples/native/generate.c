/* Continues some token ids with a language model, and prints the new ones.
 *
 *   wootz compile HuggingFaceTB/SmolLM2-360M-Instruct -o smol.wootz --weight-dtype int4
 *   cc generate.c $(pkg-config --cflags --libs wootz) -o generate
 *   ./generate smol.wootz 20 0.7 504 21774 6391 436
 */
#include <stdio.h>
#include <stdlib.h>
#include <wootz/wootz.h>

static void fail(const char* message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(1);
}

static void check(wootz_status status) {
  if (status != WOOTZ_OK) fail(wootz_last_error());
}

int main(int argc, char** argv) {
  if (argc < 5) fail("usage: generate MODEL COUNT TEMPERATURE TOKEN...");
  wootz_model* model = NULL;
  size_t logit_count = 0;
  check(wootz_model_load(argv[1], NULL, &model));
  check(wootz_model_text_sizes(model, &logit_count, NULL));

  const size_t prompt_length = (size_t)argc - 4;
  int32_t* prompt = malloc(prompt_length * sizeof(int32_t));
  float* logits = malloc(logit_count * sizeof(float));
  if (prompt == NULL || logits == NULL) fail("out of memory");
  for (size_t i = 0; i < prompt_length; ++i) prompt[i] = atoi(argv[i + 4]);

  const wootz_sampling sampling = {.struct_size = sizeof(sampling), .temperature = atof(argv[3])};
  wootz_sampler* sampler = NULL;
  wootz_sequence* sequence = NULL;
  check(wootz_sampler_new(&sampling, &sampler));
  check(wootz_sequence_new(model, &sequence));
  check(wootz_sequence_extend(sequence, prompt, prompt_length, logits, logit_count));
  for (int left = atoi(argv[2]); left > 0; --left) {
    int32_t token = 0;
    check(wootz_sampler_sample(sampler, sequence, logits, logit_count, &token, NULL));
    printf("%d%c", (int)token, left > 1 ? ' ' : '\n');
    if (left > 1) check(wootz_sequence_extend(sequence, &token, 1, logits, logit_count));
  }

  wootz_sequence_free(sequence);
  wootz_sampler_free(sampler);
  wootz_model_free(model);
  free(logits);
  free(prompt);
  return 0;
}
