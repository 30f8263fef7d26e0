#!/bin/bash
# A sweep, shared out among a job array. fpsolve must be on PATH.
#     sbatch --array=0-9 array.sh CASE.toml --vary KEY=a,b,c [OPTION]...
#SBATCH --job-name=fpsolve
#SBATCH --array=0-9
#SBATCH --ntasks=1
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 != SLURM_ARRAY_TASK_COUNT)); then
    echo "array.sh: --array must be one range with no gaps, such as 0-9." >&2
    exit 2
fi
shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$SLURM_ARRAY_TASK_COUNT

ended=0
trap 'ended=1' TERM  # cancelled or pre-empted: wait for the save, and leave the rest to Slurm
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" fpsolve sweep "$@" --resume --shard "$shard"
status=$?
if ((status == 75 && !ended && SLURM_RESTART_COUNT < 20)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit $status
