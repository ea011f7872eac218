#include "supervisor/worker/c/border.h"
#include "supervisor/worker/stop_signals.h"

struct supervise_collectives {  // NOLINT(readability-identifier-naming)
  std::vector<supervise::CollectiveCount> counts;
};

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

namespace {

supervise::WorkerOptions options_of(const supervise_options& given) {
  supervise::WorkerOptions options{.run_dir = text_or_empty(given.run_dir),
                                   .keep = {.every = given.keep_every,
                                            .lowest = text_or_empty(given.keep_lowest),
                                            .highest = text_or_empty(given.keep_highest)},
                                   .stage = text_or_empty(given.stage),
                                   .attached = given.attached,
                                   .snapshots_on_request = given.snapshots_on_request};
  if (given.rank != nullptr) options.rank = *given.rank;
  if (given.ranks != nullptr) options.ranks = *given.ranks;
  if (given.keep_last != nullptr) options.keep.last = *given.keep_last;
  if (given.checkpoint_every_steps != 0) options.checkpoint_every = supervise::Steps{given.checkpoint_every_steps};
  if (given.checkpoint_every_milliseconds != 0)
    options.checkpoint_every = std::chrono::milliseconds(given.checkpoint_every_milliseconds);
  return options;
}

}  // namespace

const char* supervise_version() { return SUPERVISE_VERSION; }

supervise_status supervise_open(const supervise_options* options, supervise_worker** worker) {
  return guarded(
      [&] { *worker = new supervise_worker(options_of(options != nullptr ? *options : supervise_options{})); });
}

void supervise_close(supervise_worker* worker) { delete worker; }

int supervise_rank(const supervise_worker* worker) { return worker->rank(); }
int supervise_ranks(const supervise_worker* worker) { return worker->ranks(); }
bool supervise_superseded(const supervise_worker* worker) { return worker->superseded(); }

supervise_status supervise_cap(supervise_worker* worker, const char* name, int64_t first, int64_t floor,
                               bool changes_results, int64_t* value) {
  return guarded([&] { *value = worker->cap(text_or_empty(name), {first, floor, changes_results}).value_or(0); });
}

supervise_status supervise_local_eval(supervise_worker* worker, bool* value) {
  return guarded([&] { *value = worker->local_eval(); });
}

supervise_status supervise_gradient_checkpointing(supervise_worker* worker, bool* value) {
  return guarded([&] { *value = worker->gradient_checkpointing(); });
}

supervise_status supervise_eval_offload(supervise_worker* worker, bool* value) {
  return guarded([&] { *value = worker->eval_offload(); });
}

supervise_status supervise_micro_batch(supervise_worker* worker, int64_t wanted, int64_t floor,
                                       const char* changes_results, const char* label, int64_t* value) {
  return guarded(
      [&] { *value = worker->micro_batch(wanted, {floor, text_or_empty(changes_results), text_or_empty(label)}); });
}

supervise_status supervise_eval_batch(supervise_worker* worker, int64_t wanted, int64_t floor,
                                      const char* changes_results, const char* label, int64_t* value) {
  return guarded(
      [&] { *value = worker->eval_batch(wanted, {floor, text_or_empty(changes_results), text_or_empty(label)}); });
}

supervise_status supervise_loader_workers(supervise_worker* worker, int64_t wanted, const char* label, int64_t* value) {
  return guarded([&] { *value = worker->loader_workers(wanted, text_or_empty(label)); });
}

supervise_status supervise_couples_samples(supervise_worker* worker, const char* reason) {
  return guarded([&] { worker->couples_samples(text_or_empty(reason)); });
}

supervise_status supervise_describe_knob(supervise_worker* worker, const char* name, const char* changes_results,
                                         const char* label) {
  return guarded(
      [&] { worker->describe_knob(text_or_empty(name), text_or_empty(changes_results), text_or_empty(label)); });
}

supervise_status supervise_describe_cap(supervise_worker* worker, const char* name, int64_t first) {
  return guarded([&] { worker->describe_cap(text_or_empty(name), first); });
}

supervise_status supervise_holds_shards(supervise_worker* worker) {
  return guarded([&] { worker->holds_shards(); });
}

supervise_status supervise_data_parallel(supervise_worker* worker, int rank, int ranks) {
  return guarded([&] { worker->data_parallel(rank, ranks); });
}

const char* supervise_run_dir(const supervise_worker* worker) { return worker->run_dir().c_str(); }

supervise_status supervise_inexact(supervise_worker* worker, const char* reason) {
  return guarded([&] { worker->inexact(text_or_empty(reason)); });
}

supervise_status supervise_changed_results(supervise_worker* worker, const char* reason) {
  return guarded([&] { worker->changed_results(text_or_empty(reason)); });
}

supervise_status supervise_track(supervise_worker* worker, const char* name, supervise_save save, supervise_load load,
                                 void* context) {
  return guarded([&] { worker->track(text_or_empty(name), state_of(save, load, context)); });
}

supervise_status supervise_restore(supervise_worker* worker, int64_t* step) {
  return guarded([&] { *step = worker->restore(); });
}

supervise_status supervise_step(supervise_worker* worker, const double* loss) {
  return guarded([&] { loss != nullptr ? worker->step(*loss) : worker->step(); });
}

supervise_status supervise_step_deferred(supervise_worker* worker, supervise_read_loss read_loss, void* context) {
  return guarded([&] {
    worker->step_deferred([=] {
      double loss = 0;
      call_back(read_loss, context, &loss);
      return loss;
    });
  });
}

supervise_status supervise_fence(supervise_worker* worker) {
  return guarded([&] { worker->fence(); });
}

supervise_status supervise_heartbeat(supervise_worker* worker) {
  return guarded([&] { worker->heartbeat(); });
}

supervise_status supervise_evaluate(supervise_worker* worker, supervise_action body, void* context, bool snapshot) {
  return guarded([&] {
    const auto run = [&] { call_back(body, context); };
    snapshot ? worker->evaluate(run) : worker->evaluate_without_snapshot(run);
  });
}

supervise_status supervise_epoch(supervise_worker* worker, int64_t number) {
  return guarded([&] { worker->epoch(number); });
}

supervise_status supervise_total_steps(supervise_worker* worker, int64_t count) {
  return guarded([&] { worker->total_steps(count); });
}

supervise_status supervise_metric(supervise_worker* worker, const char* name, double value) {
  return guarded([&] { worker->metric(text_or_empty(name), value); });
}

supervise_status supervise_stopping(supervise_worker* worker, bool* stopping) {
  return guarded([&] { *stopping = worker->stopping(); });
}

supervise_status supervise_finish(supervise_worker* worker, int* exit_code) {
  return guarded([&] { *exit_code = worker->finish(); });
}

supervise_status supervise_reorders_sums(supervise_worker* worker) {
  return guarded([&] { worker->reorders_sums(); });
}

supervise_status supervise_follows_ranks(supervise_worker* worker) {
  return guarded([&] { worker->follows_ranks(); });
}

supervise_status supervise_detach(supervise_worker* worker, const char* reason, bool restart) {
  return guarded([&] { worker->detach(text_or_empty(reason), restart); });
}

bool supervise_restarts(const supervise_worker* worker) { return worker->restarts(); }

supervise_status supervise_save_after_failure(supervise_worker* worker) {
  return guarded([&] { worker->save_after_failure(); });
}

supervise_status supervise_count_collectives_with(supervise_worker* worker, supervise_count count, void* context) {
  return guarded([&] {
    worker->count_collectives_with([=] {
      supervise_collectives out;
      call_back(count, context, &out);
      return out.counts;
    });
  });
}

supervise_status supervise_add_collectives(supervise_collectives* out, const char* group, int64_t begun,
                                           const char* last) {
  return guarded([&] { out->counts.push_back({text_or_empty(group), begun, text_or_empty(last)}); });
}

void supervise_ask_to_stop(int signal) { supervise::supervisor::StopSignals::deliver(signal); }
