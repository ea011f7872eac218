# Puts a supervisor together. entry.cc checks the options, asks scheduler/ where this node stands, and runs a HeadNode
# or a FollowerNode. Each has an Agent. The head node also has the Coordinator and the run directory, and network/
# connects the others to it. monitoring/ is for those who follow a run from outside, and mirror/ keeps a copy of the run
# on another disk.
supervise_folder(supervisor
  USES mirror monitoring network scheduler writer worker)

foreach(folder mirror monitoring network scheduler)
  add_subdirectory(${folder})
endforeach()
