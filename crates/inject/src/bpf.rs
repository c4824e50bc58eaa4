//! Works out what a seccomp filter can answer to a system call whose arguments are partly unknown.
//!
//! Classic BPF only jumps forward, so one pass in order sees every way into an instruction before
//! the instruction itself. Where two ways disagree on a value, it becomes unknown; where a branch
//! tests an unknown value, both ways are taken. So the result includes every real answer.

use libc::*;
use zerocopy::FromBytes;

/// A 32-bit value, if it is known.
pub type Value = Option<u32>;

/// `struct seccomp_data`, as words.
pub type Input = [Value; 16];

/// `struct sock_filter`.
#[derive(FromBytes, Clone, Copy)]
#[repr(C)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    k: u32,
}

/// The sixteen scratch words, then the registers A and X.
type State = [Value; 18];
const A: usize = 16;
const X: usize = 17;

pub struct Filter(Vec<Instruction>);

impl Filter {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let chunks = bytes.chunks(size_of::<Instruction>());
        let decoded = chunks.filter_map(|it| Instruction::read_from_bytes(it).ok());
        Self(decoded.collect())
    }

    /// Every value that the filter might return. `None` stands for any value at all.
    pub fn answers(&self, input: &Input) -> Vec<Value> {
        let mut answers = Vec::new();
        let mut states: Vec<Option<State>> = vec![None; self.0.len() + 1];
        states[0] = Some([Some(0); 18]);
        for (pc, &instruction) in self.0.iter().enumerate() {
            let Some(mut state) = states[pc] else {
                continue;
            };
            let skips = match step(instruction, input, &mut state) {
                Some(Flow::Skip(skips)) => skips,
                Some(Flow::Return(value)) => {
                    answers.push(value);
                    continue;
                }
                None => return vec![None],
            };
            for skip in skips {
                let next = &mut states[(pc + 1 + skip as usize).min(self.0.len())];
                let old = next.unwrap_or(state);
                *next = Some(std::array::from_fn(|i| {
                    old[i].filter(|_| old[i] == state[i])
                }));
            }
        }
        if states[self.0.len()].is_some() {
            answers.push(None);
        }
        answers
    }
}

enum Flow {
    /// Go on after skipping either number of instructions.
    Skip([u32; 2]),
    Return(Value),
}

/// Runs one instruction; `None` if the kernel would not have accepted it.
fn step(instruction: Instruction, input: &Input, state: &mut State) -> Option<Flow> {
    const RETURN_A: u32 = 0x10;
    const COPY_X_TO_A: u32 = 0x80;
    let (code, k) = (u32::from(instruction.code), instruction.k);
    let operand = if code & BPF_X != 0 { state[X] } else { Some(k) };
    match code & 7 {
        class @ (BPF_LD | BPF_LDX) => {
            state[if class == BPF_LD { A } else { X }] = match code & 0xe0 {
                BPF_IMM => Some(k),
                BPF_ABS => *input.get(k as usize / 4)?,
                BPF_MEM => *state[..A].get(k as usize)?,
                BPF_LEN => Some(size_of::<seccomp_data>() as u32),
                _ => return None,
            }
        }
        BPF_ST => *state[..A].get_mut(k as usize)? = state[A],
        BPF_STX => *state[..A].get_mut(k as usize)? = state[X],
        // Division by zero ends the filter with the answer "kill".
        BPF_ALU if code & 0xf0 == BPF_DIV && operand.unwrap_or(0) == 0 => return None,
        BPF_ALU => {
            let (a, b) = (state[A].unwrap_or(0), operand.unwrap_or(1));
            let result = match code & 0xf0 {
                BPF_ADD => a.wrapping_add(b),
                BPF_SUB => a.wrapping_sub(b),
                BPF_MUL => a.wrapping_mul(b),
                BPF_DIV => a / b,
                BPF_OR => a | b,
                BPF_AND => a & b,
                BPF_XOR => a ^ b,
                BPF_LSH => a.wrapping_shl(b),
                BPF_RSH => a.wrapping_shr(b),
                BPF_NEG => a.wrapping_neg(),
                _ => return None,
            };
            // libseccomp masks the upper half of a 32-bit argument with zero.
            let cleared = code & 0xf0 == BPF_AND && operand == Some(0);
            state[A] = (cleared || state[A].and(operand).is_some()).then_some(result);
        }
        BPF_JMP if code & 0xf0 == BPF_JA => return Some(Flow::Skip([k; 2])),
        BPF_JMP => {
            let (yes, no) = (instruction.if_true.into(), instruction.if_false.into());
            let Some((a, b)) = state[A].zip(operand) else {
                return Some(Flow::Skip([yes, no]));
            };
            let taken = match code & 0xf0 {
                BPF_JEQ => a == b,
                BPF_JGT => a > b,
                BPF_JGE => a >= b,
                BPF_JSET => a & b != 0,
                _ => return None,
            };
            return Some(Flow::Skip([if taken { yes } else { no }; 2]));
        }
        BPF_RET if code & RETURN_A != 0 => return Some(Flow::Return(state[A])),
        BPF_RET => return Some(Flow::Return(Some(k))),
        _ if code & COPY_X_TO_A != 0 => state[A] = state[X],
        _ => state[X] = state[A],
    }
    Some(Flow::Skip([0; 2]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filter(rows: &[(u32, u8, u8, u32)]) -> Filter {
        let instruction = |&(code, if_true, if_false, k)| Instruction {
            code: code as u16,
            if_true,
            if_false,
            k,
        };
        Filter(rows.iter().map(instruction).collect())
    }

    #[test]
    fn an_unknown_argument_takes_both_branches() {
        let by_third_argument = filter(&[
            (BPF_LD | BPF_ABS, 0, 0, 32),
            (BPF_ALU | BPF_AND, 0, 0, 6),
            (BPF_JMP | BPF_JEQ, 0, 1, 6),
            (BPF_RET, 0, 0, 111),
            (BPF_RET, 0, 0, 222),
        ]);
        let answers = |argument| by_third_argument.answers(&[argument; 16]);
        assert_eq!(answers(Some(7)), [Some(111)]);
        assert_eq!(answers(Some(5)), [Some(222)]);
        assert_eq!(answers(None), [Some(111), Some(222)]);
    }

    #[rustfmt::skip]
    const CODES: &[u32] = &[
        BPF_LD | BPF_ABS, BPF_LD | BPF_ABS, BPF_LD | BPF_IMM, BPF_LD | BPF_MEM, BPF_LDX | BPF_MEM,
        BPF_ST, BPF_STX, BPF_MISC, BPF_MISC | 0x80, BPF_ALU | BPF_ADD | BPF_X, BPF_ALU | BPF_AND,
        BPF_ALU | BPF_RSH, BPF_JMP | BPF_JEQ, BPF_JMP | BPF_JGT | BPF_X, BPF_JMP | BPF_JSET,
        BPF_RET, BPF_RET | 0x10,
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn hiding_arguments_never_hides_the_real_answer(
            mut rows in prop::collection::vec((prop::sample::select(CODES), 0..3u8, 0..3u8, 0..8u32), 1..16),
            words in [0..8u32, 0..8u32],
        ) {
            rows.extend([(BPF_RET | 0x10, 0, 0, 0); 3]);
            let filter = filter(&rows);
            let mut input = [None; 16];
            input[0] = Some(words[0]);
            let possible = filter.answers(&input);
            input[1] = Some(words[1]);
            let real = filter.answers(&input);
            prop_assert!(matches!(real[..], [Some(_)]));
            prop_assert!(possible.contains(&real[0]) || possible.contains(&None));
        }
    }
}
