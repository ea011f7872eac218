supervise_test(supervisor_test
  SOURCES cipher_test.cc host_list_test.cc journal_test.cc
          protocol_test.cc redactor_test.cc samples_test.cc serial_work_test.cc slot_server_test.cc worker_test.cc
  LIBRARIES supervise::supervisor checkpoint_testing)
