//! The probe that a user asks for.

use std::ops::RangeInclusive;
use std::path::Path;
use std::{fmt, io};

use crate::probes::Custom;

#[derive(Clone, Debug)]
pub enum Probe {
    Blocks,
    Memory,
    Waves(Option<Trace>),
    Custom(Custom),
}

/// The waves whose sequences of blocks are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Numbered from 0, in the order in which they start.
    pub waves: RangeInclusive<u32>,
    /// The most blocks for each.
    pub steps: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(
        "there is no probe {name:?}\nhelp: choose blocks, memory or waves, or name the code object of your own probe"
    )]
    Unknown { name: String },
    #[error(
        "the probe {probe} cannot take {option:?}\nhelp: only waves has options: trace=FIRST-LAST with the lower number first, and with that steps=N, as in waves:trace=0-3,steps=1000"
    )]
    Option { probe: &'static str, option: String },
    #[error(
        "the trace would hold {steps} steps, and the limit is {}\nhelp: choose fewer waves, or fewer steps with steps=N",
        Trace::MAX_STEPS
    )]
    TraceTooLong { steps: u64 },
    #[error("cannot read the probe {path:?}: {error}")]
    Read { path: String, error: io::Error },
    #[error("cannot use the probe {path:?}: {problem}\nhelp: {help}")]
    Unfit {
        path: String,
        problem: String,
        help: &'static str,
    },
}

impl Probe {
    /// The most that `read` need give. A longer file is refused.
    pub const MAX_FILE_BYTES: u64 = 16 << 20;

    /// Reads the value of `--probe`: `blocks`, `memory`, `waves`, `waves:trace=0-3,steps=1000` or a path.
    pub fn parse(
        text: &str,
        read: impl FnOnce(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Probe, ProbeError> {
        let lowered = text.to_ascii_lowercase();
        let (name, options) = lowered.split_once(':').unwrap_or((&lowered, ""));
        let plain = |probe: Probe| match options.trim() {
            "" => Ok(probe),
            option => Err(ProbeError::Option {
                probe: probe.kind(),
                option: option.into(),
            }),
        };
        match name.trim() {
            "blocks" => plain(Probe::Blocks),
            "memory" => plain(Probe::Memory),
            "waves" if options.trim().is_empty() => Ok(Probe::Waves(None)),
            "waves" => Ok(Probe::Waves(Some(Trace::parse(options)?))),
            _ => match read(Path::new(text)) {
                Ok(bytes) => Custom::load(text, &bytes).map(Probe::Custom),
                Err(error)
                    if error.kind() == io::ErrorKind::NotFound && !text.contains(['/', '.']) =>
                {
                    Err(ProbeError::Unknown { name: text.into() })
                }
                Err(error) => Err(ProbeError::Read {
                    path: text.into(),
                    error,
                }),
            },
        }
    }

    /// `blocks`, `memory`, `waves` or `custom`.
    pub fn kind(&self) -> &'static str {
        match self {
            Probe::Blocks => "blocks",
            Probe::Memory => "memory",
            Probe::Waves(_) => "waves",
            Probe::Custom(_) => "custom",
        }
    }
}

/// What [`Probe::parse`] would take.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Probe::Waves(Some(Trace { waves, steps })) => {
                write!(
                    f,
                    "waves:trace={}-{},steps={steps}",
                    waves.start(),
                    waves.end()
                )
            }
            Probe::Custom(custom) => f.write_str(custom.path()),
            _ => f.write_str(self.kind()),
        }
    }
}

impl Trace {
    /// Of all chosen waves together.
    pub const MAX_STEPS: u64 = 1 << 22;
    const DEFAULT_STEPS: u32 = 4096;

    fn parse(options: &str) -> Result<Trace, ProbeError> {
        let wrong = |option: &str| ProbeError::Option {
            probe: "waves",
            option: option.trim().into(),
        };
        let number = |text: &str| text.trim().parse::<u32>().ok();
        let (mut waves, mut steps) = (None, None);
        for option in options.split(',') {
            let (key, value) = option.split_once('=').unwrap_or((option, "0"));
            let (first, last) = value.split_once('-').unwrap_or((value, value));
            match (key.trim(), number(first), number(last)) {
                ("trace", Some(first), Some(last)) if first <= last && waves.is_none() => {
                    waves = Some(first..=last)
                }
                ("steps", ..) if steps.is_none() && number(value) > Some(0) => {
                    steps = number(value)
                }
                _ => return Err(wrong(option)),
            }
        }
        let trace = Trace {
            waves: waves.ok_or_else(|| wrong(options))?,
            steps: steps.unwrap_or(Self::DEFAULT_STEPS),
        };
        match trace.total_steps() {
            steps if steps > Self::MAX_STEPS => Err(ProbeError::TraceTooLong { steps }),
            _ => Ok(trace),
        }
    }

    pub(crate) fn total_steps(&self) -> u64 {
        let waves = (u64::from(*self.waves.end()) + 1).saturating_sub((*self.waves.start()).into());
        waves * u64::from(self.steps)
    }
}
