//! Chooses, at run time, the host instructions that loops over lanes are compiled to.
#![allow(unsafe_code)]

/// A set of vector instructions that this host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Defines a level's test and its entry from one list of features, so that they cannot disagree.
macro_rules! level {
    ($detect:ident, $enter:ident, $($feature:tt),*) => {
        #[cfg(target_arch = "x86_64")]
        fn $detect() -> bool {
            $(is_x86_feature_detected!($feature))&&*
        }

        #[cfg(target_arch = "x86_64")]
        $(#[target_feature(enable = $feature)])*
        fn $enter<A, B, R>(a: &A, b: &mut B, body: impl FnOnce(&A, &mut B) -> R) -> R {
            body(a, b)
        }
    };
}

level!(
    has_avx2, avx2, "avx2", "fma", "bmi1", "bmi2", "lzcnt", "popcnt"
);
level!(
    has_avx512, avx512, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "fma", "bmi1",
    "bmi2", "lzcnt", "popcnt"
);

#[inline(never)]
fn portable<A, B, R>(a: &A, b: &mut B, body: impl FnOnce(&A, &mut B) -> R) -> R {
    body(a, b)
}

impl Simd {
    /// Every level that this host can run, slowest first. All give the same results.
    pub fn available() -> impl Iterator<Item = Simd> {
        let levels = [
            Some(Level::Portable),
            #[cfg(target_arch = "x86_64")]
            has_avx2().then_some(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            has_avx512().then_some(Level::Avx512),
        ];
        levels.into_iter().flatten().map(Simd)
    }

    pub fn best() -> Simd {
        Simd::available().last().unwrap_or(Simd(Level::Portable))
    }

    /// Runs `body`, compiled for this level along with everything that is inlined into it.
    ///
    /// `a` and `b` are arguments rather than captures, so the compiler knows that they are disjoint.
    #[inline(always)]
    pub(crate) fn run<A, B, R>(self, a: &A, b: &mut B, body: impl FnOnce(&A, &mut B) -> R) -> R {
        match self.0 {
            Level::Portable => portable(a, b, body),
            // SAFETY: only `available` makes this level, after it has detected the features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(a, b, body) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(a, b, body) },
        }
    }
}
