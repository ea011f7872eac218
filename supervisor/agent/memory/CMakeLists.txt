# The one reaction to short memory. MemoryPressure is pure: it turns the probes' readings into a Relief, from dropping
# the standbys up to killing the pool. The MemoryGuard feeds it and kills the pool; the Agent and the coordinator carry
# out the milder reliefs.
supervise_folder(memory
  USES probes)
