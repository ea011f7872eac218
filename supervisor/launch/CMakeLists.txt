# Puts a supervisor together. entry.cc checks the options, asks scheduler/ where this node stands, and runs a HeadNode
# or a FollowerNode. Each has an Agent. The head node also has the Coordinator and the run directory, and network/
# connects the others to it. monitoring/ is for those who follow a run from outside.
supervise_folder(supervisor
  USES monitoring network scheduler writer worker)

foreach(folder monitoring network scheduler)
  add_subdirectory(${folder})
endforeach()
