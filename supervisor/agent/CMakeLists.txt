# What acts on one node. The Agent takes the coordinator's orders and sends back reports, and it is the same on every
# node.
#
# It runs a Pool of ranks (processes/), whose output it relays (output/) and which it measures (probes/). The ranks'
# Workers connect to its RankServer. It holds their snapshot slots in a SlotStore, and passes those to a WriterProcess
# (writer/) and, through a SlotServer, to the ranks of other nodes. hook/ gets into its Python processes, wrap/ adapts
# the trainer's command, and standby/ makes restarts quick. The one thing that it decides for itself is in memory/.
supervise_folder(agent
  USES hook standby transport wrap)

foreach(folder hook memory output probes processes standby wrap writer)
  add_subdirectory(${folder})
endforeach()
