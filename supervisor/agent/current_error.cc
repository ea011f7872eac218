#include "supervisor/agent/current_error.h"

#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/descriptor_limit.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/run_dir/owner_folder.h"

namespace supervise::supervisor {

std::pair<Error, int> current_error() {
  try {
    throw;
  } catch (const CannotRun& error) {
    return {error, error.exit_code()};
  } catch (const Superseded&) {
    return {Error("another supervisor has taken over the run, so this one stops",
                  "the lock on the run directory had lapsed, as on NFS after a node is cut off"),
            exit_code::stopped};
  } catch (const Error& error) {
    return {error, exit_code::own_error};
  } catch (const std::system_error& error) {
    const bool no_descriptor = error.code() == std::errc::too_many_files_open;
    return {no_descriptor ? out_of_descriptors() : Error(error.what()), exit_code::own_error};
  } catch (const std::exception& error) {
    return {Error(error.what()), exit_code::own_error};
  }
}

}  // namespace supervise::supervisor
