#pragma once

#include "supervisor/launch/mirror/index.h"
#include "supervisor/launch/mirror/object_store.h"
#include "supervisor/launch/mirror/setup.h"

namespace supervise::supervisor::mirror {

/// Brings the index's run to this machine, and sets aside any run that is here. Returns the index without what turned
/// out to be damaged. Throws Error if nothing to resume from is left, and what the store and the disk throw.
///
/// Everything is first downloaded into hidden folders beside its place, and verified. The journal moves in last, so a
/// restore that is cut short leaves no run, and the next start takes it up again.
Index restore(const Setup& setup, ObjectStore& store, const Listing& listing, Index index, const Say& say);

}  // namespace supervise::supervisor::mirror
