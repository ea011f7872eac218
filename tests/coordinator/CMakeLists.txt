supervise_test(coordinator_test
  SOURCES coordinator_test.cc failure_snapshot_test.cc hang_watch_test.cc lifting_test.cc nodes_test.cc
    recipe_check_test.cc scripted_cluster.cc snapshots_test.cc
  LIBRARIES supervise::coordinator)

supervise_test(simulation_test
  SOURCES simulation/fake_agent.cc simulation/fake_rank.cc simulation/job.cc simulation/simulation_test.cc
  LIBRARIES supervise::coordinator)
target_compile_options(simulation_test PRIVATE -O1)
set_target_properties(coordinator_test simulation_test PROPERTIES UNITY_BUILD ${SUPERVISE_UNITY})
