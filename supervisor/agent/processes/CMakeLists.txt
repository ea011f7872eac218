# Starting and ending processes. A Pool is the ranks of one attempt on this node, each started by spawn.h with the
# variables of rank_environment.h. The Reaper is the one place where children are waited for, and the OrphanKiller is a
# small process that ends them all if the supervisor itself is killed.
supervise_folder(processes
  USES async memory output run_dir)

# Boost.Process was header-only until 1.86. Its pidfds need Linux 5.3, and we reap children ourselves anyway.
target_compile_definitions(supervise_processes PRIVATE BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)
if(Boost_VERSION VERSION_GREATER_EQUAL 1.86)
  target_link_libraries(supervise_processes PRIVATE Boost::process)
else()
  target_compile_definitions(supervise_processes PRIVATE BOOST_PROCESS_USE_STD_FS)
endif()
