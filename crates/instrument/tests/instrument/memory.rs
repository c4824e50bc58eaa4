//! The figures of `memory`, against a plain computation from each lane's address.

use std::collections::{BTreeMap, BTreeSet};

use wavetap_instrument::{AccessCount, Data, Direction, Space};
use wavetap_isa::Target;

use crate::assembly::{Kernel, code_object};
use crate::judge::{Case, IN, input, probe};

/// What a lane of each wave has in `v3`.
type Pattern = (&'static str, fn(u64) -> u64);

const PATTERNS: [Pattern; 6] = [
    ("v_lshlrev_b32 v3, 2, v0", |item| 4 * item),
    ("v_lshlrev_b32 v3, 4, v0", |item| 16 * item),
    ("v_lshlrev_b32 v3, 7, v0", |item| 128 * item),
    ("v_mul_u32_u24 v3, 48, v0", |item| 48 * item),
    ("v_mov_b32 v3, 112", |_| 112),
    (
        "global_load_dword v3, v1, s[6:7]; s_waitcnt 0; v_and_b32 v3, 0x3f0, v3",
        |item| (input(item as usize) & 0x3f0).into(),
    ),
];

/// The items of each wave, of which the kernels turn off every fifth of the first 64 lanes.
fn waves() -> [Vec<u64>; 2] {
    [0..64, 64..100].map(|items| items.filter(|item| item % 64 % 5 != 4).collect())
}

/// The figures of the last access in each of the [`PATTERNS`].
fn measure(target: Target, access: &str) -> Vec<AccessCount> {
    let mask = (0..64)
        .filter(|lane| lane % 5 != 4)
        .fold(0u64, |mask, lane| mask | 1 << lane);
    let start = format!(
        "s_and_b32 exec_lo, exec_lo, {}; s_and_b32 exec_hi, exec_hi, {}",
        mask as u32,
        mask >> 32
    );
    let body: String = PATTERNS
        .iter()
        .map(|(pattern, _)| format!("{pattern}; {access}; s_waitcnt 0;"))
        .collect();
    let kernel = Kernel {
        vgprs: 12,
        scratch: 32,
        ..Kernel::new("access", &format!("{start}; {body}"))
    };
    let object = code_object(target, &[kernel]);
    let Data::Memory(mut counts) = Case::new(&object, "access")
        .judge(&probe("memory"))
        .results
        .data
    else {
        panic!()
    };
    // The last pattern's own load, and the kernel's store.
    counts.remove(5);
    counts.pop();
    counts
}

/// Lanes, lines and ideal lines.
fn lines(target: Target, bytes: u64, address: impl Fn(u64) -> Option<u64>) -> [u64; 3] {
    let line = u64::from(target.cache_line_bytes());
    waves()
        .iter()
        .fold([0; 3], |[lanes, touched, ideal], items| {
            let starts: Vec<u64> = items.iter().filter_map(|item| address(*item)).collect();
            let lines = BTreeSet::from_iter(
                starts
                    .iter()
                    .flat_map(|start| (*start..start + bytes).map(|byte| byte / line)),
            )
            .len() as u64;
            let count = starts.len() as u64;
            [
                lanes + count,
                touched + lines,
                ideal + (count * bytes).div_ceil(line).min(lines),
            ]
        })
}

fn conflicts(target: Target, bytes: u64, address: impl Fn(u64) -> u64) -> u64 {
    let banks = u64::from(target.lds_banks());
    let mut groups = BTreeMap::<u64, BTreeMap<u64, BTreeSet<u64>>>::new();
    for item in waves().concat() {
        for dword in (0..bytes.div_ceil(4)).map(|dword| address(item) / 4 + dword) {
            groups
                .entry(item / (banks / bytes.div_ceil(4)))
                .or_default()
                .entry(dword % banks)
                .or_default()
                .insert(dword);
        }
    }
    groups
        .values()
        .map(|banks| banks.values().map(BTreeSet::len).max().unwrap() as u64 - 1)
        .sum()
}

const WIDE: &str =
    "v_mov_b32 v5, s7; v_add_co_u32 v4, vcc, s6, v3; s_nop 1; v_addc_co_u32 v5, vcc, 0, v5, vcc";

#[test]
fn lines_of_global_flat_and_buffer_accesses() {
    let buffer =
        "s_mov_b64 s[8:9], s[6:7]; s_mov_b32 s10, 600; s_mov_b32 s11, 0x20000; s_mov_b32 s12, 260";
    for target in Target::ALL {
        for (access, space, bytes, offset, limit) in [
            (
                "global_load_dword v8, v3, s[6:7]".into(),
                Space::Global,
                4,
                0,
                u64::MAX,
            ),
            (
                "global_load_dwordx4 v[8:11], v3, s[6:7] offset:12".into(),
                Space::Global,
                16,
                12,
                u64::MAX,
            ),
            (
                format!("{WIDE}; global_load_ushort v8, v[4:5], off offset:254"),
                Space::Global,
                2,
                254,
                u64::MAX,
            ),
            (
                format!("{WIDE}; flat_load_dwordx2 v[8:9], v[4:5] offset:4"),
                Space::Flat,
                8,
                4,
                u64::MAX,
            ),
            (
                format!("{buffer}; buffer_load_dword v8, v3, s[8:11], s12 offen offset:8"),
                Space::Global,
                4,
                268,
                592,
            ),
        ] {
            for (count, (text, pattern)) in measure(target, &access).into_iter().zip(PATTERNS) {
                let expected = lines(target, bytes, |item| {
                    (pattern(item) < limit).then(|| IN + offset + pattern(item))
                });
                assert_eq!(
                    [count.lanes, count.lines, count.ideal_lines],
                    expected,
                    "{access} after {text} on {target}"
                );
                assert_eq!(
                    (count.space, count.direction, count.executions),
                    (space, Direction::Read, 2)
                );
                assert_eq!(
                    (count.bytes, count.conflict_cycles),
                    (expected[0] * bytes, 0)
                );
            }
        }
    }
}

#[test]
fn bank_conflicts() {
    let flat = "s_mov_b64 s[8:9], src_shared_base; v_mov_b32 v4, v3; v_mov_b32 v5, s9; flat_store_dword v[4:5], v0";
    for target in Target::ALL {
        for (access, direction, bytes, offsets) in [
            ("ds_read_b32 v8, v3 offset:4", Direction::Read, 4, &[4][..]),
            ("ds_read_u8 v8, v3 offset:1", Direction::Read, 1, &[1]),
            ("ds_write_b64 v3, v[0:1]", Direction::Write, 8, &[0]),
            (
                "v_and_b32 v3, -16, v3; ds_read_b128 v[8:11], v3",
                Direction::Read,
                16,
                &[0],
            ),
            (
                "ds_read2_b32 v[8:9], v3 offset0:1 offset1:33",
                Direction::Read,
                4,
                &[4, 132],
            ),
            ("ds_add_u32 v3, v0", Direction::Atomic, 4, &[0]),
            (flat, Direction::Write, 4, &[0]),
        ] {
            let access = if bytes == 8 {
                &format!("v_and_b32 v3, -8, v3; {access}")
            } else {
                access
            };
            for (count, (text, pattern)) in measure(target, access).into_iter().zip(PATTERNS) {
                let each = offsets.iter().map(|offset| {
                    conflicts(target, bytes, |item| pattern(item) / bytes * bytes + offset)
                });
                assert_eq!(
                    (count.conflict_cycles, count.lines),
                    (each.sum(), 0),
                    "{access} after {text} on {target}"
                );
                assert_eq!(
                    (count.direction, count.bytes),
                    (direction, 81 * bytes * offsets.len() as u64)
                );
            }
        }
    }
}

#[test]
fn scratch_memory_interleaves_its_lanes() {
    let target = Target::Gfx942;
    let counts = measure(
        target,
        "v_and_b32 v3, 16, v3; scratch_store_dword v3, v0, off offset:4",
    );
    for (count, (text, pattern)) in counts.into_iter().zip(PATTERNS) {
        let expected = lines(target, 4, |item| {
            Some(((pattern(item) & 16) + 4) * 64 + item % 64 * 4)
        });
        assert_eq!(
            (count.space, [count.lanes, count.lines, count.ideal_lines]),
            (Space::Private, expected),
            "{text}"
        );
    }
    // There the compiler reaches it through a buffer.
    for target in crate::gpu::targets().filter(|target| *target == Target::Gfx90a) {
        let object = crate::judge::kernels("compiled", target);
        let Data::Memory(counts) = Case::new(&object, "private_array")
            .judge(&probe("memory"))
            .results
            .data
        else {
            panic!()
        };
        let uniform = counts
            .iter()
            .filter(|count| count.space == Space::Private && count.lines == 4 + 3);
        assert_eq!(uniform.count(), 41);
    }
}
