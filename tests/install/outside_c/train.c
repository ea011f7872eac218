// The trainer of ../outside/train.cc, through the C interface.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <supervise/worker_c.h>

static void check(supervise_status status) {
  if (status == SUPERVISE_OK) return;
  fprintf(stderr, "%s\n", supervise_error_message());
  exit(1);
}

static void save(void* weights, supervise_writer* out, bool* ok) {
  *ok = supervise_write_integer(out, "weights", 7, *(int64_t*)weights, SUPERVISE_REPLICATED) == SUPERVISE_OK;
}

static void load(void* weights, supervise_reader* in, bool* ok) {
  *ok = supervise_read_integer(in, "weights", 7, weights) == SUPERVISE_OK;
}

static void evaluate(void* unused, bool* ok) { *ok = unused == NULL; }

int main(void) {
  const supervise_sampler_options data = {.samples = 1000, .global_batch = 8, .micro_batch = 4, .shuffle = true};
  supervise_worker* worker = NULL;
  supervise_sampler* sampler = NULL;
  int64_t weights = 1, done = 0;
  int code = 0;
  check(supervise_open(NULL, &worker));
  check(supervise_track(worker, "model", save, load, &weights));
  check(supervise_sampler_open(worker, "data", &data, &sampler));
  check(supervise_restore(worker, &done));
  printf("begins at %d\n", (int)done);
  for (; done < 100; ++done) {
    const supervise_piece* pieces = NULL;
    size_t count = 0;
    if (done == 50) check(supervise_evaluate(worker, evaluate, NULL, true));
    if (done == 55 && remove("kill-me") == 0) raise(SIGKILL);
    check(supervise_sampler_next(sampler, &pieces, &count));
    for (const supervise_piece* piece = pieces; piece < pieces + count; ++piece) {
      for (size_t i = 0; i < piece->count; ++i) weights = (weights * 31 + piece->samples[i]) % 1000000007;
    }
    check(supervise_step(worker, NULL));
  }
  printf("weights %d\n", (int)weights);
  check(supervise_finish(worker, &code));
  supervise_close(worker);
  supervise_sampler_close(sampler);
  return code;
}
