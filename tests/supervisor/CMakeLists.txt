supervise_test(supervisor_test
  SOURCES cluster_test.cc fake_host.cc growth_test.cc hang_watch_test.cc host_list_test.cc journal_test.cc
          protocol_test.cc redactor_test.cc run_loop_test.cc samples_test.cc snapshots_test.cc worker_test.cc
  LIBRARIES supervise::supervisor supervise_wrap checkpoint_testing)
