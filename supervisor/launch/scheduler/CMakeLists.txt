# What Slurm and Kubernetes say and need. placement.h fills in the cluster options from their variables. While the run
# lasts, a TimeLimit stops it in time to save. At its end the Scheduler writes Kubernetes's termination message, or asks
# Slurm to requeue the job. submitit.h is for a Slurm job that submitit has submitted.
supervise_folder(scheduler
  USES agent coordinator transport)
