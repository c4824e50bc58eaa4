//! How far one trace's clock is from another's.
//!
//! No rank can leave a barrier before every rank has entered it. So if two ranks were in one from
//! `a.start` to `a.end` and from `b.start` to `b.end`, each by its own clock, then what must be
//! added to the second clock lies between `a.start - b.end` and `a.end - b.start`. That holds for
//! every collective in which each rank needs something of all the others, and each narrows the range.

use super::median;

/// The start of a recording is read from its two clocks one after the other.
const WALL_ERROR: u64 = 1_000_000;
/// Times are converted from the counters of processors and GPUs, which is good to about this.
const STAMP_ERROR: i128 = 10_000;

#[derive(Clone, Copy)]
pub struct Collective {
    /// Its position in a list of the functions that count.
    pub kind: u8,
    pub start: u64,
    pub end: u64,
}

/// What a trace says about its clock.
#[derive(Default)]
pub struct Clock {
    pub host: String,
    pub start: u64,
    pub start_unix: u64,
    pub mpi: Sequence,
    pub rccl: Sequence,
}

/// The first collectives of the whole job, in order, and how many there were in all.
#[derive(Default)]
pub struct Sequence {
    pub first: Vec<Collective>,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment {
    /// What to add to the trace's times.
    pub shift: i64,
    /// How much of that the wall clocks did not give.
    pub correction: i64,
    /// The most by which its times are then off, if that is known.
    pub error: Option<u64>,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// Its clock is the job's.
    Reference,
    WallClock,
    Mpi,
    Rccl,
    /// No single shift fits every collective. The error is the most by which their ends disagree.
    Drifting,
}

impl Clock {
    pub fn align(&self, reference: Option<&Clock>) -> Alignment {
        let Some(reference) = reference else {
            return Alignment {
                shift: 0,
                correction: 0,
                error: Some(0),
                basis: Basis::Reference,
            };
        };
        let wall =
            between(self.start_unix, self.start) - between(reference.start_unix, reference.start);
        let shared = (self.host == reference.host).then_some(wall);
        let fitted = fit(&reference.mpi, &self.mpi, shared, Basis::Mpi)
            .or_else(|| fit(&reference.rccl, &self.rccl, shared, Basis::Rccl));
        let (shift, error, basis) = match fitted {
            Some((shift, error, basis)) => (shift, u64::try_from(error).ok(), basis),
            None => (wall, shared.map(|_| WALL_ERROR), Basis::WallClock),
        };
        Alignment {
            shift: shift as i64,
            correction: (shift - wall) as i64,
            error,
            basis,
        }
    }
}

fn between(later: u64, earlier: u64) -> i128 {
    i128::from(later) - i128::from(earlier)
}

/// The shift and its error, if both ranks have the same collectives. `shared` is the shift by a
/// wall clock that both read, which stands unless the collectives rule it out.
fn fit(
    reference: &Sequence,
    other: &Sequence,
    shared: Option<i128>,
    basis: Basis,
) -> Option<(i128, i128, Basis)> {
    let pairs = reference.first.iter().zip(&other.first);
    if reference.count != other.count || pairs.clone().any(|(a, b)| a.kind != b.kind) {
        return None;
    }
    let least = pairs.clone().map(|(a, b)| between(a.start, b.end)).max()? - STAMP_ERROR;
    let most = pairs.clone().map(|(a, b)| between(a.end, b.start)).min()? + STAMP_ERROR;
    // Ranks enter at any time, but they leave together.
    let exits = pairs.map(|(a, b)| between(a.end, b.end));
    let typical = median(exits.clone());
    if least > most {
        let error = exits.map(|exit| (exit - typical).abs()).max()?;
        return Some((typical, error + STAMP_ERROR, Basis::Drifting));
    }
    let possible = shared.filter(|wall| (least..=most).contains(wall));
    let shift = possible.unwrap_or(typical.clamp(least, most));
    Some((shift, (shift - least).max(most - shift), basis))
}
