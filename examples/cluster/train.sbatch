#!/bin/bash
# Runs `supervise ARGUMENTS` on every node, and is requeued until the run has finished or given up:
#
#   sbatch --nodes=4 --gpus-per-node=8 train.sbatch -n gpu -- python train.py
#   sbatch --nodes=4 --gpus-per-node=8 --ntasks-per-node=8 train.sbatch -- python train.py
#
# To run it in a container, put what comes between `srun` and `supervise` into a variable:
#
#   SUPERVISE_CONTAINER="apptainer exec --nv image.sif" sbatch train.sbatch -n gpu -- python train.py
#
# Submit it from a folder that all nodes share, and that the container sees. docs/clusters.md has the details.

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

# To scontrol, the id of an array's last task means the whole array. A job that such a task has submitted inherits its
# variables, so the name is checked.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
restarts=${SLURM_RESTART_COUNT:-0}
shown() { SLURM_TIME_FORMAT=%s scontrol show job "$job" 2>/dev/null | grep -oE "(^|\s)$1=\S*" | head -n 1 | cut -d= -f2; }
[[ $job && $(shown JobId) == "$SLURM_JOB_ID" ]] || job=$SLURM_JOB_ID

# No --signal is needed: supervise watches the time limit itself. Without scontrol it goes by this variable, which
# older releases of Slurm do not set.
if [[ $job && $(shown EndTime) =~ ^[0-9]+$ ]]; then export SLURM_JOB_END_TIME=${BASH_REMATCH[0]}; fi

# supervise requeues the job itself if it can. It writes "yes" into this file if it cannot, and "no" if there is nothing
# left to do: the job has been requeued, gets nowhere, or has --no-requeue.
export SUPERVISE_REQUEUE_NOTE=$PWD/.supervise-requeue-$job-$restarts

# The script must outlive the SIGTERM of a time limit. When one node is lost, srun must leave the others time to save.
trap : TERM
read -ra container <<<"${SUPERVISE_CONTAINER:-}"
srun --kill-on-bad-exit=0 --wait=0 "${container[@]}" supervise "$@"
code=$?

if [[ -e $SUPERVISE_REQUEUE_NOTE ]]; then
  answer=$(<"$SUPERVISE_REQUEUE_NOTE")
  rm -f "$SUPERVISE_REQUEUE_NOTE"
  [[ $answer == *yes* ]] || exit "$code"
elif [[ $code -ne 75 || ! $job ]]; then
  exit "$code"
elif [[ $restarts -ge 20 ]]; then
  # The container does not see the file, so nothing says whether the run gets anywhere.
  echo "train.sbatch: job $job is not requeued: it has been $restarts times, and supervise could not write to $PWD" >&2
  exit "$code"
fi

# Slurm may have requeued the job itself. A cancelled job shows as COMPLETING, and so does one at its time limit.
[[ $(shown Restarts) -le $restarts ]] || exit "$code"
case $(shown JobState)/$(shown Reason) in
  TIMEOUT/* | COMPLETING/TimeLimit) how=() ;;
  # With Incomplete, the controller passes over a job that has been cancelled since we looked.
  RUNNING/* | SUSPENDED/* | /) how=(Incomplete) ;;
  *) echo "train.sbatch: job $job was cancelled, so it is not requeued" >&2 && exit "$code" ;;
esac
echo "train.sbatch: requeueing job $job" >&2
scontrol requeue "${how[@]}" "$job"
exit "$code"
