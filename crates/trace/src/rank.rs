//! A process's place in a parallel job.

use crate::model::Process;

/// The innermost launcher comes first: `torchrun` runs under `mpirun`, and that under Slurm.
const VARIABLES: [[&str; 2]; 7] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MPI_RANKID", "MPI_NRANKS"],
    ["MPI_RANK", "MPI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub rank: u32,
    /// How many ranks the job has.
    pub size: u32,
}

impl Process {
    /// What its launcher said, if it had one.
    pub fn rank(&self) -> Option<Rank> {
        let number = |name| self.environment.get(name)?.trim().parse().ok();
        VARIABLES.into_iter().find_map(|[rank, size]| {
            let (rank, size) = (number(rank)?, number(size)?);
            (rank < size).then_some(Rank { rank, size })
        })
    }

    /// Makes [`Process::rank`] give this.
    pub fn set_rank(&mut self, Rank { rank, size }: Rank) {
        for (name, value) in VARIABLES[0].into_iter().zip([rank, size]) {
            self.environment.insert(name.into(), value.to_string());
        }
    }
}
