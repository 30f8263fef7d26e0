#!/bin/bash
# One case in an Apptainer image, which queues itself again until it is done.
#     sbatch container.sh fpsolve.sif CASE.toml [OPTION]...
#SBATCH --job-name=fpsolve
#SBATCH --ntasks=16
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

ended=0
trap 'ended=1' TERM  # cancelled or pre-empted: wait for the save, and leave the rest to Slurm
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" apptainer run "$1" run "${@:2}" --resume
status=$?
if ((status == 75 && !ended && SLURM_RESTART_COUNT < 20)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
