// The Worker and the Sampler, for C, for any C++ compiler, and for other languages. The Python package is built on it.
//
// Link with -lsupervise_c. That library has its own C++ runtime, and needs no other header or library at build time.
// Each function does what the method of the same name in supervise/worker.h, state.h or sampler.h does.
//
// A text that a function returns stays valid until the next call on that thread. An optional text may be NULL.
// No struct here will change its layout, so a program keeps working with the library of a later release.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this header is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct supervise_worker supervise_worker;
typedef struct supervise_writer supervise_writer;
typedef struct supervise_reader supervise_reader;
typedef struct supervise_sampler supervise_sampler;
typedef struct supervise_collectives supervise_collectives;
typedef struct supervise_checkpoint supervise_checkpoint;
typedef struct supervise_save_job supervise_save_job;

const char* supervise_version(void);

// Errors.

typedef enum supervise_status {
  SUPERVISE_OK = 0,
  SUPERVISE_ERROR = 1,           ///< A problem that the user can put right. It may have a hint.
  SUPERVISE_STATE_MISMATCH = 2,  ///< The checkpoint is sound, but belongs to another model or program.
  SUPERVISE_SYSTEM_ERROR = 3,    ///< A system call failed, with supervise_error_number() as its errno.
  SUPERVISE_INVALID_ARGUMENT = 4,
  SUPERVISE_OUT_OF_ORDER = 5,
  SUPERVISE_OUT_OF_MEMORY = 6,
  SUPERVISE_CALLBACK_FAILED = 7,
  SUPERVISE_OTHER_ERROR = 8,
} supervise_status;

/// Of the last call on this thread that failed.
const char* supervise_error_message(void);
const char* supervise_error_hint(void);
int supervise_error_number(void);

// Callbacks. Each sets `*ok` once it has done all its work. One that returns without doing so has failed, so a
// language whose exceptions are dropped at this border cannot save half a state. No exception may leave a callback.

typedef void (*supervise_save)(void* context, supervise_writer* out, bool* ok);
typedef void (*supervise_load)(void* context, supervise_reader* in, bool* ok);
typedef void (*supervise_action)(void* context, bool* ok);
typedef void (*supervise_read_loss)(void* context, double* loss, bool* ok);

// State. A value's name may hold any bytes, so it comes with its size.

typedef enum supervise_scope {
  SUPERVISE_REPLICATED = 0,
  SUPERVISE_PER_RANK = 1,
  SUPERVISE_RESIZABLE = 2,
} supervise_scope;

typedef struct supervise_tensor {
  void* data;
  const char* dtype;  ///< As PyTorch names it, such as "float32", "bfloat16" or "bool".
  size_t dimensions;
  const int64_t* shape;
  const int64_t* strides;  ///< In elements. NULL means contiguous, as a tensor on a GPU must be.
  bool is_cuda;
  int cuda_device;
  void* cuda_stream;  ///< The cudaStream_t on which the trainer uses the tensor.
} supervise_tensor;

/// The memory is read after `save` has returned. With `finite`, a NaN or an infinity in it means divergence.
supervise_status supervise_write_tensor(supervise_writer* out, const char* name, size_t name_size,
                                        const supervise_tensor* tensor, supervise_scope scope, bool finite);
/// The same for several at once, which is quicker from another language.
typedef struct supervise_named_tensor {
  const char* name;
  size_t name_size;
  supervise_tensor tensor;
  supervise_scope scope;
  bool finite;
} supervise_named_tensor;
supervise_status supervise_write_tensors(supervise_writer* out, const supervise_named_tensor* tensors, size_t count);
/// `tensor` need only have its type and shape. If the bytes are needed, `fetch` is called after `save` has returned, on
/// the same thread, and fills in the whole description.
typedef void (*supervise_fetch)(void* context, supervise_tensor* tensor, bool* ok);
supervise_status supervise_write_tensor_on_demand(supervise_writer* out, const char* name, size_t name_size,
                                                  const supervise_tensor* tensor, supervise_fetch fetch, void* context,
                                                  supervise_scope scope, bool finite);
/// Where a piece lies in a sharded tensor. Both lists have as many entries as the piece has dimensions.
typedef struct supervise_shard {
  const int64_t* whole;
  const int64_t* offset;
  int replicas;
  int replica;
} supervise_shard;
supervise_status supervise_write_shard(supervise_writer* out, const char* name, size_t name_size,
                                       const supervise_tensor* tensor, const supervise_shard* shard, bool finite);
supervise_status supervise_write_integer(supervise_writer* out, const char* name, size_t name_size, int64_t value,
                                         supervise_scope scope);
supervise_status supervise_write_real(supervise_writer* out, const char* name, size_t name_size, double value,
                                      supervise_scope scope);
supervise_status supervise_write_bytes(supervise_writer* out, const char* name, size_t name_size, const char* bytes,
                                       size_t size, supervise_scope scope);
/// For temporaries: `release` is called, on any thread, once the tensors that are written after this call are no
/// longer read.
supervise_status supervise_write_hold(supervise_writer* out, void (*release)(void* context), void* context);

typedef enum supervise_kind {
  SUPERVISE_TENSOR = 0,
  SUPERVISE_INTEGER = 1,
  SUPERVISE_REAL = 2,
  SUPERVISE_BYTES = 3,
} supervise_kind;

int supervise_read_rank(const supervise_reader* in);
bool supervise_read_resized(const supervise_reader* in);
/// The number of saved values, and the name of each in the order in which it was saved.
size_t supervise_read_count(const supervise_reader* in);
const char* supervise_read_name(const supervise_reader* in, size_t index, size_t* name_size);
bool supervise_read_has(const supervise_reader* in, const char* name, size_t name_size);
/// Fills in the type and the shape, which stay valid until the next call with this reader.
supervise_status supervise_read_describe(supervise_reader* in, const char* name, size_t name_size,
                                         supervise_tensor* tensor);
supervise_status supervise_read_tensor(supervise_reader* in, const char* name, size_t name_size,
                                       const supervise_tensor* into);
supervise_status supervise_read_shard(supervise_reader* in, const char* name, size_t name_size,
                                      const supervise_tensor* into, const supervise_shard* shard);
supervise_status supervise_read_is_sharded(supervise_reader* in, const char* name, size_t name_size, bool* sharded);
supervise_status supervise_read_integer(supervise_reader* in, const char* name, size_t name_size, int64_t* value);
supervise_status supervise_read_real(supervise_reader* in, const char* name, size_t name_size, double* value);
/// The bytes stay valid until the next call with this reader.
supervise_status supervise_read_bytes(supervise_reader* in, const char* name, size_t name_size, const char** bytes,
                                      size_t* size);
supervise_status supervise_read_skip(supervise_reader* in, const char* name, size_t name_size);
/// Says why the saved state is not this program's. Return from the callback after it, without setting `*ok`.
void supervise_read_mismatch(supervise_reader* in, const char* message);

/// Reads the newest checkpoint of a run, or with `step` that one, with no Worker. `visit` is called for each tracked
/// name, with the kind of each of its values, and need not read them all.
typedef void (*supervise_visit)(void* context, const char* tracked, supervise_reader* in, const supervise_kind* kinds,
                                bool* ok);
supervise_status supervise_read_checkpoint(const char* run_dir, const int64_t* step, int rank, supervise_visit visit,
                                           void* context);

/// The same in steps. With `pin`, all its files are opened at once, so that a live run cannot take it away.
supervise_status supervise_checkpoint_open(const char* run_dir, const int64_t* step, bool pin,
                                           supervise_checkpoint** checkpoint);
void supervise_checkpoint_close(supervise_checkpoint* checkpoint);
int64_t supervise_checkpoint_step(const supervise_checkpoint* checkpoint);
/// `ranks` is how many read it, of which `local_ranks` on this node. With 0, it is as many as saved it.
supervise_status supervise_checkpoint_read(supervise_checkpoint* checkpoint, int rank, int ranks, int local_ranks,
                                           supervise_visit visit, void* context);
/// Writes some of rank 0's values of a pinned checkpoint as safetensors, in parts if they exceed `max_part_bytes`.
typedef struct supervise_renamed {
  const char* tracked;
  const char* value;
  const char* name;
} supervise_renamed;
supervise_status supervise_checkpoint_export(supervise_checkpoint* checkpoint, const char* out,
                                             const supervise_renamed* values, size_t count, uint64_t max_part_bytes);

// Saving with no Worker, for ranks that can wait for each other. All open the job. Once all have, each writes its part.
// Once all have done that, rank 0 commits. Rank 0 holds the folder's lock until it closes the job.

supervise_status supervise_save_open(const char* folder, const int64_t* step, int64_t after, int rank, int ranks,
                                     int local_ranks, supervise_save_job** job);
void supervise_save_close(supervise_save_job* job);
/// It is above `after` and above those of the folder's checkpoints, and stands in for a step that was not given. All
/// ranks must have the same.
int64_t supervise_save_number(const supervise_save_job* job);
supervise_status supervise_save_write(supervise_save_job* job, const char* tracked, supervise_save save, void* context);
supervise_status supervise_save_commit(supervise_save_job* job, int keep_last, int64_t keep_every);

// The Worker.

/// Every field may be zero.
typedef struct supervise_options {
  const int* rank;  ///< By default these two are RANK and WORLD_SIZE.
  const int* ranks;
  const char* stage;
  // These apply only with no supervisor.
  const char* run_dir;
  int64_t checkpoint_every_steps;
  int64_t checkpoint_every_milliseconds;
  const int* keep_last;
  int64_t keep_every;
  const char* keep_lowest;
  const char* keep_highest;
  // These are for the adapters of frameworks.
  bool attached;
  bool snapshots_on_request;
} supervise_options;

/// `options` may be NULL.
supervise_status supervise_open(const supervise_options* options, supervise_worker** worker);
/// Before supervise_finish(), it calls supervise_save_after_failure().
void supervise_close(supervise_worker* worker);

int supervise_rank(const supervise_worker* worker);
int supervise_ranks(const supervise_worker* worker);
bool supervise_superseded(const supervise_worker* worker);

/// `*value` is 0 until a memory failure calls for the cap.
supervise_status supervise_cap(supervise_worker* worker, const char* name, int64_t first, int64_t floor,
                               bool changes_results, int64_t* value);
supervise_status supervise_local_eval(supervise_worker* worker, bool* value);
supervise_status supervise_gradient_checkpointing(supervise_worker* worker, bool* value);
supervise_status supervise_eval_offload(supervise_worker* worker, bool* value);
supervise_status supervise_micro_batch(supervise_worker* worker, int64_t wanted, int64_t floor,
                                       const char* changes_results, const char* label, int64_t* value);
supervise_status supervise_eval_batch(supervise_worker* worker, int64_t wanted, int64_t floor,
                                      const char* changes_results, const char* label, int64_t* value);
supervise_status supervise_loader_workers(supervise_worker* worker, int64_t wanted, const char* label, int64_t* value);
supervise_status supervise_couples_samples(supervise_worker* worker, const char* reason);
supervise_status supervise_describe_knob(supervise_worker* worker, const char* name, const char* changes_results,
                                         const char* label);
supervise_status supervise_describe_cap(supervise_worker* worker, const char* name, int64_t first);
supervise_status supervise_inexact(supervise_worker* worker, const char* reason);
supervise_status supervise_changed_results(supervise_worker* worker, const char* reason);

supervise_status supervise_holds_shards(supervise_worker* worker);
supervise_status supervise_data_parallel(supervise_worker* worker, int rank, int ranks);
/// The run directory, as an absolute path.
const char* supervise_run_dir(const supervise_worker* worker);

supervise_status supervise_track(supervise_worker* worker, const char* name, supervise_save save, supervise_load load,
                                 void* context);
supervise_status supervise_restore(supervise_worker* worker, int64_t* step);

/// `loss` may be NULL.
supervise_status supervise_step(supervise_worker* worker, const double* loss);
supervise_status supervise_step_deferred(supervise_worker* worker, supervise_read_loss read_loss, void* context);
supervise_status supervise_fence(supervise_worker* worker);
supervise_status supervise_heartbeat(supervise_worker* worker);
supervise_status supervise_evaluate(supervise_worker* worker, supervise_action body, void* context, bool snapshot);
supervise_status supervise_epoch(supervise_worker* worker, int64_t number);
supervise_status supervise_total_steps(supervise_worker* worker, int64_t count);
supervise_status supervise_metric(supervise_worker* worker, const char* name, double value);
supervise_status supervise_stopping(supervise_worker* worker, bool* stopping);
supervise_status supervise_finish(supervise_worker* worker, int* exit_code);
supervise_status supervise_detach(supervise_worker* worker, const char* reason, bool restart);
supervise_status supervise_follows_ranks(supervise_worker* worker);
supervise_status supervise_reorders_sums(supervise_worker* worker);
bool supervise_restarts(const supervise_worker* worker);
supervise_status supervise_save_after_failure(supervise_worker* worker);
/// `count` calls supervise_add_collectives() for each process group.
typedef void (*supervise_count)(void* context, supervise_collectives* out, bool* ok);
supervise_status supervise_count_collectives_with(supervise_worker* worker, supervise_count count, void* context);
supervise_status supervise_add_collectives(supervise_collectives* out, const char* group, int64_t begun,
                                           const char* last);
/// For a program that handles a signal itself, and wants the run to save and stop on it.
void supervise_ask_to_stop(int signal);

// The Sampler. It must be closed after the Worker that tracks it, and not be used once that is closed.

typedef struct supervise_sampler_options {
  int64_t samples;
  int64_t global_batch;
  int64_t micro_batch;  ///< 0 means a rank's whole share.
  uint64_t seed;
  bool shuffle;
  int64_t micro_batch_floor;
  bool adapt_micro_batch;
  const char* changes_results;
} supervise_sampler_options;

typedef struct supervise_piece {
  const int64_t* samples;
  size_t count;
  double weight;
} supervise_piece;

/// The Worker tracks it under `name`.
supervise_status supervise_sampler_open(supervise_worker* worker, const char* name,
                                        const supervise_sampler_options* options, supervise_sampler** sampler);
/// A copy that stays at the present position, for a loader that reads ahead.
supervise_status supervise_sampler_copy(const supervise_sampler* sampler, supervise_sampler** copy);
void supervise_sampler_close(supervise_sampler* sampler);
/// This rank's micro-batches of an update. They stay valid until the next call with this sampler.
supervise_status supervise_sampler_next(supervise_sampler* sampler, const supervise_piece** pieces, size_t* count);
supervise_status supervise_sampler_peek(supervise_sampler* sampler, int64_t updates_ahead,
                                        const supervise_piece** pieces, size_t* count);
int64_t supervise_sampler_position(const supervise_sampler* sampler);
int64_t supervise_sampler_epoch(const supervise_sampler* sampler);
int64_t supervise_sampler_micro_batch(const supervise_sampler* sampler);

// Rescuing a step.

/// A pass whose allocation was refused sets `*refused` instead of `*ok`.
typedef void (*supervise_pass)(void* context, const supervise_piece* piece, double* result, bool* refused, bool* ok);
supervise_status supervise_accumulate(supervise_worker* worker, const supervise_piece* pieces, size_t count,
                                      supervise_pass pass, supervise_action reset, void* context, double* sum);
supervise_status supervise_describe_batch(supervise_worker* worker, const int64_t* samples, size_t size,
                                          const char* shapes, int64_t count);
supervise_status supervise_skips_batch(supervise_worker* worker, bool* skips);
supervise_status supervise_first_split(supervise_worker* worker, int64_t* pieces, bool* recomputed);
supervise_status supervise_may_retry(supervise_worker* worker, const char* message, int64_t samples,
                                     const char* changes_results, bool* may);
supervise_status supervise_rescued(supervise_worker* worker, int64_t pieces, bool recomputed, double seconds_lost,
                                   const char* changes_results);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)
