// Decides whose copy of a run counts, this disk's or the mirror's, and makes this supervisor the mirror's owner.
//
//   The mirror holds         The run directory holds                  What happens
//   nothing                  anything                                 it is uploaded
//   anything                 anything, under --fresh                  a new run begins in both; the old ones are kept
//   a run of this job        nothing                                  it is restored
//   a run                    the same run, with more in its journal   it goes on
//   a run                    the same run, after another machine      the one that has got further goes on
//   another job's run        nothing, or another run                  Conflict
#pragma once

#include <memory>
#include <string>

#include "supervisor/launch/mirror/repository.h"
#include "supervisor/launch/mirror/setup.h"

namespace supervise::supervisor::mirror {

struct Takeover {
  std::unique_ptr<Repository> repository;
  Index mirrored;         ///< What the mirror holds that the run in the run directory can build on.
  std::string fresh_job;  ///< As in Index.
  bool fresh = false;     ///< Whether the run directory should still start over.
  bool restored = false;
};

enum class When {
  before_opening,  ///< The run directory may still be changed.
  while_running,   ///< The mirror could not be reached at the start, and the run has gone on without it.
};

/// `survey` is from just before. Throws Conflict, Error, and what the store and the disk throw.
Takeover take_over(const Setup& setup, const std::shared_ptr<ObjectStore>& store, const Survey& survey, bool fresh,
                   When when, const Say& say);

}  // namespace supervise::supervisor::mirror
