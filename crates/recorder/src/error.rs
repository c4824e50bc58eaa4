//! Why a recording could not start or go on.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Inject(#[from] wavetap_inject::Error),
    #[error(
        "cannot attach to process {pid}: another wavetap is already recording it\n\
         help: end that recording first"
    )]
    AlreadyRecorded { pid: u32 },
    #[error(
        "cannot attach to process {pid}: wavetap's agent was loaded into it but did not start\n\
         help: check that the process is still running, on Linux 4.14 or later, and try again"
    )]
    NoAnswer { pid: u32 },
    #[error(
        "--kokkos-trace cannot be used when attaching: Kokkos loads its tool once, as it starts\n\
         help: use `wavetap record --kokkos-trace`, or start the program with the ROCTx connector of Kokkos Tools and attach with --marker-trace"
    )]
    KokkosNeedsLaunch,
    #[error(
        "cannot {action}: {error}\nhelp: check the limits on open files, threads and memory (`ulimit -a`)"
    )]
    System {
        action: &'static str,
        error: io::Error,
    },
}

impl Error {
    pub(crate) fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self::System {
            action,
            error: error.into(),
        }
    }
}
