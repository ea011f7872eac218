target_sources(supervise_supervisor PRIVATE
  host_list.cc
  job_notes.cc
  kubernetes.cc
  placement.cc
  requeue.cc
  scheduler.cc
  scontrol.cc
  slurm_job.cc
  time_limit.cc)
