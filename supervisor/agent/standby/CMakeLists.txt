# Warm restarts for Python trainers (--standby). Most of a restart is spent on imports, so they are done in advance.
#
# In every rank, the start-up hook (agent/hook/) reports its imports over a socket (hook_link.h).
# For each rank, Standby then starts the same command again. In that process, the standby, the hook imports the reported
# libraries and waits before the script (standby_process.h). A restart sends it the new arguments and variables, and the
# hook returns, so that the interpreter runs the script as usual. A ready standby forks a successor, which becomes the
# next standby without importing anything. Whenever an early import could change what the script sees, the library is
# left out, or the rank starts cold. docs/wrapping.md has the rules.
supervise_folder(standby
  USES processes)
