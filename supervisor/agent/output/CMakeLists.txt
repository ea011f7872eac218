# The ranks' output and our own. A Relay reads each rank's pipes or terminals on a thread of its own, writes a RankLog,
# keeps the tail for diagnosis, and passes whole lines to the Console. The Console buffers, so a stalled terminal never
# blocks the event loop. Routing says what torchrun's log flags make of each stream. The Log is for the supervisor's
# messages.
supervise_folder(output
  USES policies protocol
  LINKS spdlog::spdlog)
