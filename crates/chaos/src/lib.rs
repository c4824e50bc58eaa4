//! The seeded ways in which the virtual GPU can be as hostile as hardware.
//!
//! `wavetap sim` picks a [`Chaos`] and hands it to the virtual GPU as text. This crate holds the
//! names and the dice, and leaves the behaviours themselves to the GPU.

use std::fmt;
use std::str::FromStr;

macro_rules! behaviours {
    ($($variant:ident $name:literal $odds:literal $help:literal)*) => {
        /// One thing that a real GPU may do, and that a polite simulator would not.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Behaviour { $(#[doc = $help] $variant,)* }

        impl Behaviour {
            pub const ALL: &[Behaviour] = &[$(Behaviour::$variant,)*];

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn help(self) -> &'static str {
                [$($help,)*][self as usize]
            }

            /// One seed in this many has it.
            fn odds(self) -> u64 {
                [$($odds,)*][self as usize]
            }
        }
    };
}

// A new row goes last, so that old seeds keep the rest of their mix.
behaviours! {
    Eager      "eager"       3  "Copy packets ahead of the running one, without a doorbell"
    Stale      "stale"       3  "As eager, and also from behind an invalid packet"
    Lazy       "lazy"        3  "Fetch only after a doorbell"
    LateIndex  "late-index"  2  "Advance the read index late, in bursts"
    EarlyIndex "early-index" 2  "Advance the read index when a kernel starts"
    Garbage    "garbage"     2  "Overwrite consumed packets"
    Reorder    "reorder"     2  "Finish packets without the barrier bit out of order"
    Delay      "delay"       2  "Finish some kernels late"
    Stall      "stall"       16 "Finish one kernel seconds late"
    Latch      "latch"       2  "Read a queue's profiling bit only when it is mapped"
    Strict     "strict"      2  "Fault on completing a signal that is destroyed or already complete"
    Drift      "drift"       2  "Give each GPU's clock an offset and a drift"
    Overlap    "overlap"     2  "Let consecutive kernels overlap by tens of nanoseconds"
    TinyRings  "tiny-rings"  3  "Have the runtimes make small queues"
    Scratch    "scratch"     2  "Ask for scratch memory anew for each kernel that needs it"
    NoSdma     "no-sdma"     4  "Have no copy engine"
    FewEvents  "few-events"  3  "Run out of events early"
    Vendor     "vendor"      2  "Accept packets in vendor formats that nobody knows"
}

/// A queue fetches in one of these ways at most.
const FETCHING: [Behaviour; 3] = [Behaviour::Eager, Behaviour::Stale, Behaviour::Lazy];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("there is no behaviour {0:?}\nhelp: `wavetap sim --help` lists them")]
    Unknown(String),
    #[error("{0} and {1} are different ways to fetch packets\nhelp: ask for one of them")]
    Exclusive(Behaviour, Behaviour),
    #[error("{0} is both asked for and excluded\nhelp: name it once")]
    Contradictory(Behaviour),
}

/// A mix of behaviours, and the seed of their choices. The default is the polite GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chaos {
    seed: u64,
    mix: u32,
}

impl Chaos {
    /// The mix that `seed` picks.
    pub fn new(seed: u64) -> Chaos {
        let mut chaos = Chaos::calm(seed);
        let mut dice = chaos.dice(0);
        let fetching = FETCHING[dice.below(FETCHING.len() as u64) as usize];
        for &behaviour in Behaviour::ALL {
            let picked = match FETCHING.contains(&behaviour) {
                true => behaviour == fetching,
                false => dice.one_in(behaviour.odds()),
            };
            chaos.set(behaviour, picked);
        }
        chaos
    }

    /// No behaviour yet.
    pub fn calm(seed: u64) -> Chaos {
        Chaos { seed, mix: 0 }
    }

    /// Adds and removes behaviours. A way to fetch replaces the one that was there.
    pub fn adjust(mut self, with: &[Behaviour], without: &[Behaviour]) -> Result<Chaos, Error> {
        if let Some(&both) = with.iter().find(|behaviour| without.contains(behaviour)) {
            return Err(Error::Contradictory(both));
        }
        let mut fetching = FETCHING.into_iter().filter(|way| with.contains(way));
        match (fetching.next(), fetching.next()) {
            (Some(first), Some(second)) => return Err(Error::Exclusive(first, second)),
            (Some(_), None) => FETCHING.into_iter().for_each(|way| self.set(way, false)),
            _ => {}
        }
        with.iter().for_each(|&added| self.set(added, true));
        without.iter().for_each(|&gone| self.set(gone, false));
        Ok(self)
    }

    pub fn has(self, behaviour: Behaviour) -> bool {
        self.mix >> behaviour as u32 & 1 != 0
    }

    pub fn behaviours(self) -> impl Iterator<Item = Behaviour> {
        let all = Behaviour::ALL.iter().copied();
        all.filter(move |&behaviour| self.has(behaviour))
    }

    /// Dice of their own for each `purpose`.
    pub fn dice(self, purpose: u64) -> Dice {
        Dice(Dice(self.seed).roll() ^ Dice(!purpose).roll())
    }

    fn set(&mut self, behaviour: Behaviour, on: bool) {
        self.mix = self.mix & !(1 << behaviour as u32) | u32::from(on) << behaviour as u32;
    }
}

/// The seed, and each behaviour after a `+`.
impl fmt::Display for Chaos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.seed)?;
        self.behaviours().try_for_each(|name| write!(f, "+{name}"))
    }
}

impl FromStr for Chaos {
    type Err = Error;

    fn from_str(text: &str) -> Result<Chaos, Error> {
        let mut words = text.split('+');
        let seed = words.next().and_then(|seed| seed.parse().ok());
        let seed = seed.ok_or_else(|| Error::Unknown(text.into()))?;
        let with: Vec<_> = words.map(str::parse).collect::<Result<_, _>>()?;
        Chaos::calm(seed).adjust(&with, &[])
    }
}

impl fmt::Display for Behaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Behaviour {
    type Err = Error;

    fn from_str(name: &str) -> Result<Behaviour, Error> {
        let found = Behaviour::ALL.iter().find(|known| known.name() == name);
        found.copied().ok_or_else(|| Error::Unknown(name.into()))
    }
}

/// SplitMix64. It is written out here because a seed must keep its meaning from release to release.
pub struct Dice(u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.roll() % limit.max(1)
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::Behaviour::*;
    use super::*;

    #[test]
    fn every_behaviour_is_in_some_mixes_and_each_mix_fetches_in_one_way() {
        let mixes: Vec<_> = (0..200).map(Chaos::new).collect();
        for &behaviour in Behaviour::ALL {
            let count = mixes.iter().filter(|mix| mix.has(behaviour)).count();
            assert!((5..150).contains(&count), "{behaviour} is in {count}");
        }
        for mix in mixes {
            assert_eq!(FETCHING.iter().filter(|&&way| mix.has(way)).count(), 1);
            assert_eq!(mix.to_string().parse(), Ok(mix));
        }
    }

    #[test]
    fn a_mix_can_be_adjusted_but_not_contradicted() {
        let mix: Chaos = "7+lazy+drift+latch".parse().unwrap();
        let adjusted = mix.adjust(&[Stale, Garbage], &[Drift]).unwrap();
        assert_eq!(adjusted.to_string(), "7+stale+garbage+latch");
        assert_eq!(
            mix.adjust(&[Lazy, Eager], &[]),
            Err(Error::Exclusive(Eager, Lazy))
        );
        assert_eq!(
            mix.adjust(&[Drift], &[Drift]),
            Err(Error::Contradictory(Drift))
        );
    }
}
