//! One reading of one trace of a job.

use std::collections::BTreeMap;
use std::io::Read;

use foldhash::HashMap;
use wavetap_trace::*;

use super::RankRow;
use super::axis::{Clock, Collective, Sequence};
use crate::kernels::is_collective;

/// The collectives in which each rank needs something of all the others.
#[rustfmt::skip]
const SYNCHRONIZING: [&str; 8] = [
    "MPI_Barrier", "MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall",
    "ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclAllToAll",
];
/// They take 32 bytes each.
const MAX_COLLECTIVES: usize = 1 << 20;

#[derive(Default)]
pub struct Survey {
    pub ranks: BTreeMap<u32, RankRow>,
    pub processes: BTreeMap<ProcessKey, u32>,
    /// The pid of its first process, and when that joined the recording.
    pub identity: Option<(u32, u64)>,
    pub clock: Clock,
    pub warnings: Vec<Warning>,
    size: u32,
    /// Those of MPI and RCCL.
    functions: HashMap<FunctionId, Function>,
    is_rccl_kernel: HashMap<(ProcessKey, KernelId), bool>,
    /// The process whose collectives are kept. All of a trace's share a clock, so one will do.
    witness: Option<ProcessKey>,
    /// With their dispatch ids: the GPU may finish them in another order.
    rccl: Vec<(u64, Collective)>,
    /// A handle does not tell how many ranks an RCCL communicator has, so all must have every rank.
    /// It is `None` until the making of one is seen.
    rccl_has_all: Option<bool>,
    /// How many MPI calls the witness has in the trace, and how many it had made by the last of them.
    mpi_calls: (u64, u64),
    /// Some collectives are missing, so it is not known which of the job's each is.
    is_partial: bool,
}

/// The lowest rank in a trace, if any process has one. `None` if it has no process.
pub fn first_rank<R: Read>(reader: Reader<R>) -> Result<Option<Option<Rank>>, ReadError> {
    let mut ranks = Vec::new();
    for record in reader.only(|holds, _| holds == Holds::Definitions) {
        if let Record::Process(process) = record? {
            ranks.push(process.rank());
        }
    }
    let lowest = ranks.iter().flatten().min_by_key(|it| it.rank).copied();
    Ok((!ranks.is_empty()).then_some(lowest))
}

impl Survey {
    /// `otherwise` is the rank of a process that has none.
    pub fn of<R: Read>(mut reader: Reader<R>, otherwise: u32) -> Result<Self, ReadError> {
        let mut survey = Self::default();
        for record in &mut reader {
            survey.add(record?, otherwise);
        }
        survey.warnings = reader.warnings();
        survey.rccl.sort_by_key(|&(id, _)| id);
        survey.clock.rccl.first = survey.rccl.drain(..).map(|(_, it)| it).collect();
        let is_damaged = |warning: &Warning| matches!(warning, Warning::Damaged { .. });
        survey.is_partial |= survey.warnings.iter().any(is_damaged);
        if survey.is_partial || survey.rccl_has_all != Some(true) {
            survey.clock.rccl = Sequence::default();
        }
        if survey.is_partial || survey.mpi_calls.0 != survey.mpi_calls.1 {
            survey.clock.mpi = Sequence::default();
        }
        Ok(survey)
    }

    fn add(&mut self, record: Record, otherwise: u32) {
        match record {
            Record::Recording(recording) => {
                self.is_partial |= recording.attached;
                self.clock.host = recording.host;
                (self.clock.start, self.clock.start_unix) = (recording.start, recording.start_unix);
            }
            Record::Process(process) => {
                let (own, pid) = (process.rank(), process.pid);
                self.identity.get_or_insert((pid, process.start));
                let rank = own.map_or(otherwise, |own| own.rank);
                self.size = self.size.max(own.map_or(0, |own| own.size));
                self.processes.insert(process.key, rank);
                self.ranks.entry(rank).or_insert(RankRow {
                    rank,
                    pid,
                    ..RankRow::default()
                });
            }
            Record::Function(function)
                if [domain::MPI, domain::RCCL].contains(&&*function.domain) =>
            {
                self.functions.insert(function.id, function);
            }
            Record::Kernel(kernel) => {
                // A mangled name has the plain one in it, and demangling is slow.
                let is_rccl = (kernel.rename.as_deref()).map_or_else(
                    || kernel.symbol.contains("ccl") && is_collective(&kernel.name()),
                    is_collective,
                );
                self.is_rccl_kernel
                    .insert((kernel.process, kernel.id), is_rccl);
            }
            Record::Call(call) => self.add_call(&call, &[]),
            Record::CallWithValues(call, values) => self.add_call(&call, &values),
            Record::Dispatch(dispatch) => self.add_dispatch(&dispatch),
            Record::Loss(loss) => {
                self.is_partial |= loss.count > 0;
                if let Some(row) = self.row(loss.process) {
                    row.lost = row.lost.saturating_add(loss.count);
                }
            }
            _ => {}
        }
    }

    fn row(&mut self, process: ProcessKey) -> Option<&mut RankRow> {
        self.ranks.get_mut(self.processes.get(&process)?)
    }

    fn add_call(&mut self, call: &Call, values: &[u64]) {
        let Some(function) = self.functions.get(&call.function) else {
            return;
        };
        let value = |name: &str| {
            let mut arguments = function.arguments(values);
            arguments
                .find(|it| it.parameter.name == name)?
                .values
                .first()
                .copied()
        };
        let size = Some(self.size.into()).filter(|&size| size > 0);
        if function.domain == domain::RCCL {
            let makes_part = ["ncclCommSplit", "ncclCommShrink", "ncclCommInitAll"];
            if makes_part.contains(&&*function.name) {
                self.rccl_has_all = Some(false);
            } else if function.name.starts_with("ncclCommInitRank") {
                *self.rccl_has_all.get_or_insert(true) &= value("nranks") == size;
            }
            return;
        }
        let is_witness = *self.witness.get_or_insert(call.process) == call.process;
        if let Some(sequence) = value("sequence").filter(|_| is_witness) {
            let (seen, made) = self.mpi_calls;
            self.mpi_calls = (seen + 1, made.max(sequence.saturating_add(1)));
        }
        let binds_all = size.is_some() && value("ranks") == size && value("count") != Some(0);
        if let Some(kind) = kind_of(function).filter(|_| binds_all && is_witness) {
            let (sequence, start, end) = (&mut self.clock.mpi, call.start, call.end);
            sequence.count += 1;
            if sequence.first.len() < MAX_COLLECTIVES {
                sequence.first.push(Collective { kind, start, end });
            }
        }
        // After a hang, a call that never returned is the one that waited longest.
        if let Some(row) = self.row(call.process) {
            row.wait = row.wait.saturating_add(call.end.saturating_sub(call.start));
        }
    }

    fn add_dispatch(&mut self, dispatch: &Dispatch) {
        let process = dispatch.origin.process;
        let is_rccl = self.is_rccl_kernel.get(&(process, dispatch.kernel)) == Some(&true);
        let times = match dispatch.timing {
            Timing::Timed { start, end } => Some((start, end)),
            _ => None,
        };
        let function = dispatch.origin.function.filter(|_| is_rccl);
        if let Some(kind) = function.and_then(|id| kind_of(self.functions.get(&id)?))
            && *self.witness.get_or_insert(process) == process
        {
            self.clock.rccl.count += 1;
            self.is_partial |= times.is_none();
            if let Some((start, end)) = times.filter(|_| self.rccl.len() < MAX_COLLECTIVES) {
                self.rccl
                    .push((dispatch.id, Collective { kind, start, end }));
            }
        }
        let time = times
            .filter(|_| !dispatch.probed)
            .map_or(0, |(start, end)| end.saturating_sub(start));
        match self.row(process) {
            Some(row) if is_rccl => row.wait = row.wait.saturating_add(time),
            Some(row) => {
                row.kernels += 1;
                row.kernel_time = row.kernel_time.saturating_add(time);
            }
            None => {}
        }
    }
}

fn kind_of(function: &Function) -> Option<u8> {
    let kind = SYNCHRONIZING.iter().position(|name| *name == function.name);
    kind.map(|kind| kind as u8)
}
