# What a run shows to the outside. Observers hears each event and each live status. It stores samples and log tails for
# the report, writes the Prometheus file, and runs the --on-event command, all without delaying the run. run_record.h
# and run_status.h read a run back, for `status` and `report`.
supervise_folder(monitoring
  USES agent coordinator
  LINKS nlohmann_json::nlohmann_json)
