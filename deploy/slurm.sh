#!/usr/bin/env bash
# sbatch deploy/slurm.sh CONFIG.yaml [OPTIONS...]
#
#SBATCH --job-name=braid
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
# All the cores and memory of each node. By default, a rank would get one core and its share of the memory.
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# This goes to the ranks, and not to this shell. Allow for a step and a save, and keep it well under --time.
#SBATCH --signal=USR1@600

# Slurm has preempted or cancelled the job, and decides itself whether to requeue it. Bash runs a trap only once srun
# has returned, so the ranks' last messages reach the log.
trap 'exit 75' TERM

# The ranks end together, so srun kills one that is still there this many seconds after another has exited.
export SLURM_WAIT=${SLURM_WAIT:-30}

# A lost rank is tried again on the same nodes, whose shared memory has the last snapshot.
for _ in 1 2 3; do
  srun --kill-on-bad-exit=0 braid train "$@"
  status=$?
  case $status in
    0 | 2) exit "$status" ;;
    75) exec scontrol requeue "$SLURM_JOB_ID" ;;
  esac
done
exit "$status"
