#!/bin/bash
# Runs `supervise ARGUMENTS` on every node, and is requeued until the run has finished or given up:
#
#   sbatch --nodes=4 --gpus-per-node=8 train.sbatch -n gpu -- python train.py
#
# Submit it from a folder that all nodes share. docs/clusters.md has the details.

#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --time=04:00:00

# One supervise on each node starts all of that node's ranks, so it needs all of its CPUs and memory.
# --exclusive gives only the CPUs.
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0

# The job may run several times, and each time should add to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append

# No --signal is needed: supervise watches the time limit itself.
# When one node is lost, srun must leave the others time to save and to requeue the job.
srun --kill-on-bad-exit=0 --wait=0 supervise "$@"
