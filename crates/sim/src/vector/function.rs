//! Turns a function of one lane into a loop over all of them.
//!
//! An instruction's meaning is an ordinary closure, such as `|a: f32, b: f32| a + b`. Its Rust types
//! tell the rest of the vector unit how wide the operands are and what their modifiers do.

use std::marker::PhantomData;

use crate::lanes::{LANES, Lanes, join, split};
use crate::simd::Simd;
use crate::wave::Type;

pub const MAX_PARAMETERS: usize = 4;

/// The low and high dwords of each parameter.
pub type Arguments<'a> = [[&'a Lanes; 2]; MAX_PARAMETERS];

pub struct Results {
    pub value: [Lanes; 2],
    /// A comparison's outcome or a carry: zero or not.
    pub flag: Lanes,
}

/// What a vector instruction computes, apart from where its operands are.
pub struct Function {
    /// The plain instruction that computes it, without `v_`.
    pub name: &'static str,
    pub body: Box<dyn Body>,
    pub parameters: Vec<Type>,
    pub value: Option<Type>,
    pub has_flag: bool,
}

pub trait Body: Send + Sync {
    fn run(&self, simd: Simd, arguments: &Arguments, results: &mut Results);
}

impl Function {
    /// Makes half-precision operands of the single-precision ones. The closure still sees `f32`.
    pub fn taking_halves(mut self) -> Function {
        self.parameters.iter_mut().for_each(halve);
        self
    }

    /// Rounds a single-precision result to half precision.
    pub fn giving_half(mut self) -> Function {
        self.value.iter_mut().for_each(halve);
        self
    }
}

fn halve(holds: &mut Type) {
    if *holds == Type::Single {
        *holds = Type::Half;
    }
}

/// A function that is compiled once for each [`Simd`] level.
pub fn fast<P: 'static, F: PerLane<P>>(closure: F) -> Function {
    describe::<P, F>(Box::new(Loop::<F, P, true>(closure, PhantomData)))
}

/// A function that is rare, or that vector instructions would not help. It is compiled once.
pub fn plain<P: 'static, F: PerLane<P>>(closure: F) -> Function {
    describe::<P, F>(Box::new(Loop::<F, P, false>(closure, PhantomData)))
}

fn describe<P, F: PerLane<P>>(body: Box<dyn Body>) -> Function {
    Function {
        name: "",
        body,
        parameters: F::PARAMETERS.to_vec(),
        value: F::Outcome::VALUE,
        has_flag: F::Outcome::HAS_FLAG,
    }
}

struct Loop<F, P, const FAST: bool>(F, PhantomData<fn(P)>);

impl<P, F: PerLane<P>, const FAST: bool> Body for Loop<F, P, FAST> {
    fn run(&self, simd: Simd, arguments: &Arguments, results: &mut Results) {
        let closure = self.0;
        if FAST {
            simd.run(
                arguments,
                results,
                #[inline(always)]
                move |arguments, results| each_lane(closure, arguments, results),
            );
        } else {
            each_lane(closure, arguments, results);
        }
    }
}

#[inline(always)]
fn each_lane<P, F: PerLane<P>>(closure: F, arguments: &Arguments, results: &mut Results) {
    let mut lane = 0;
    while lane < LANES {
        closure.call(arguments, lane).store(results, lane);
        lane += 1;
    }
}

/// A closure whose parameters are the tuple `P`.
pub trait PerLane<P>: Copy + Send + Sync + 'static {
    const PARAMETERS: &'static [Type];
    type Outcome: Outcome;

    fn call(&self, arguments: &Arguments, lane: usize) -> Self::Outcome;
}

macro_rules! per_lane {
    ($($parameter:ident $index:literal),*) => {
        impl<F, R: Outcome, $($parameter: Value),*> PerLane<($($parameter,)*)> for F
        where
            F: Fn($($parameter),*) -> R + Copy + Send + Sync + 'static,
        {
            const PARAMETERS: &'static [Type] = &[$($parameter::TYPE),*];
            type Outcome = R;

            #[inline(always)]
            fn call(&self, arguments: &Arguments, lane: usize) -> R {
                self($($parameter::load(arguments[$index][0].0[lane], arguments[$index][1].0[lane])),*)
            }
        }
    };
}

per_lane!(A 0);
per_lane!(A 0, B 1);
per_lane!(A 0, B 1, C 2);
per_lane!(A 0, B 1, C 2, D 3);

/// What a lane can be given.
pub trait Value: Copy + Send + Sync + 'static {
    const TYPE: Type;

    fn load(low: u32, high: u32) -> Self;
}

/// What a lane can give back: a number, a flag, or both.
pub trait Outcome {
    const VALUE: Option<Type>;
    const HAS_FLAG: bool;

    fn store(self, results: &mut Results, lane: usize);
}

/// As a parameter, asks for the lane's own number.
#[derive(Clone, Copy)]
pub struct Lane(pub u32);

macro_rules! values {
    ($($rust:ty: $holds:ident, |$bits:ident| $load:expr $(, |$value:ident| $store:expr)?;)*) => {$(
        impl Value for $rust {
            const TYPE: Type = Type::$holds;

            #[inline(always)]
            fn load(low: u32, high: u32) -> Self {
                let $bits = if size_of::<Self>() == 8 { join(low, high) } else { low.into() };
                $load
            }
        }

        $(impl Outcome for $rust {
            const VALUE: Option<Type> = Some(Type::$holds);
            const HAS_FLAG: bool = false;

            #[inline(always)]
            fn store(self, results: &mut Results, lane: usize) {
                let $value = self;
                let [low, high] = split($store);
                results.value[0].0[lane] = low;
                if size_of::<Self>() == 8 {
                    results.value[1].0[lane] = high;
                }
            }
        })?
    )*};
}

values! {
    u16: Bits16, |bits| bits as u16, |value| value.into();
    i16: Bits16, |bits| bits as i16, |value| (value as u16).into();
    u32: Bits32, |bits| bits as u32, |value| value.into();
    i32: Bits32, |bits| bits as i32, |value| value as u64;
    u64: Bits64, |bits| bits, |value| value;
    i64: Signed64, |bits| bits as i64, |value| value as u64;
    f32: Single, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    f64: Double, |bits| f64::from_bits(bits), |value| value.to_bits();
    bool: Mask, |bits| bits != 0;
    Lane: Lane, |bits| Lane(bits as u32);
}

impl Outcome for bool {
    const VALUE: Option<Type> = None;
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn store(self, results: &mut Results, lane: usize) {
        results.flag.0[lane] = self.into();
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const VALUE: Option<Type> = T::VALUE;
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn store(self, results: &mut Results, lane: usize) {
        self.0.store(results, lane);
        self.1.store(results, lane);
    }
}
