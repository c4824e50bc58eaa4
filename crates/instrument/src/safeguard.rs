//! Every wait, run of no-ops, restore and descriptor increase that the rewriter emits.
//!
//! None of them changes what a naive simulator computes. So each has a name, and a test leaves out
//! one at a time to show that the strict simulator would notice.

macro_rules! safeguards {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Safeguard { $($name),* }

        impl Safeguard {
            pub const ALL: &[Safeguard] = &[$(Safeguard::$name),*];
        }
    };
}

safeguards! {
    WaitForWrapper, WaitForGuestLoads, WaitForScratch, WaitForWaveNumber, WaitForEndClock,
    WaitForStepClock, WaitForPermute, WaitForBackwardPermute, WaitForUsersProbe,

    PadSlowScalarRead, PadScalarOperand, PadCrossLaneRead, PadLaneRead, PadLateResult, PadWideStore,
    PadProduct, PadUnknownNeighbour, BreakClause,

    RestoreKernargPointer, RestoreExec, RestoreScc, RestoreVcc, RestoreScalars, RestoreVectors,
    RestoreExecAfterParking, RestoreSccAfterParking, RestoreExecAfterZeroing, RestoreProgramCounter, StoreKeptScalars, StoreKeptVectors,

    RaiseSgprs, RaiseVgprs, RaiseAccumOffset, RaisePrivateSize,
}
