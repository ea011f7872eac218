#pragma once

namespace supervise::supervisor {

/// Unmaps the unmodified pages of this process's program and libraries. Those used again come back from their files.
void unmap_library_pages();

}  // namespace supervise::supervisor
