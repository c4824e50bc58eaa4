//! Faults, waits, and the other things that a dispatch does besides computing.

use wavetap_isa::{KernelDescriptor, Opcode};
use wavetap_sim::{
    Access, CodeCache, Dispatch, Fault, FaultKind, Launch, Progress, Simd, Strictness,
};

use crate::gpu::{Gpu, targets};

/// A kernel of `events.hip` with its two buffers, of 128 words each.
struct Setup {
    gpu: Gpu,
    launch: Launch,
    input: u64,
    output: u64,
}

/// On each target, one workgroup of one work-item, whose input starts with `first`.
fn setups(kernel: &str, first: u32) -> impl Iterator<Item = Setup> {
    setups_with(kernel, first, &["-O2"])
}

fn setups_with(kernel: &str, first: u32, flags: &[&str]) -> impl Iterator<Item = Setup> {
    targets().map(move |target| {
        let mut gpu = Gpu::load("events", target, flags, Simd::best());
        // These kernels break rules on purpose, and must get as far as the fault.
        gpu.cache = CodeCache::new(target).strict(Strictness::Warn);
        let [input, output] = [(); 2].map(|()| gpu.allocate(&[0; 512]));
        gpu.write(input, &first.to_le_bytes());
        let launch = gpu.launch(kernel, [1; 3], [1; 3], [input, output]);
        Setup {
            gpu,
            launch,
            input,
            output,
        }
    })
}

impl Setup {
    fn fault(&self) -> Fault {
        self.gpu
            .finish(&self.launch)
            .expect_err("the kernel should fault")
    }

    fn result(&self, index: u64) -> u32 {
        u32::from_le_bytes(
            *self
                .gpu
                .read(self.output + 4 * index)
                .first_chunk()
                .unwrap(),
        )
    }

    fn entry(&self) -> u64 {
        let descriptor = KernelDescriptor::parse(
            self.gpu
                .read(self.launch.kernel_object)
                .first_chunk()
                .unwrap(),
        );
        self.launch
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset)
    }
}

#[test]
fn a_fault_names_its_cause_and_instruction() {
    let stray = FaultKind::Memory {
        address: 0x1000,
        access: Access::Execute,
    };
    for (kernel, first, kind, disassembly) in [
        ("traps", 0, FaultKind::Trap { id: 2 }, "s_trap 2"),
        (
            "illegal",
            0,
            FaultKind::IllegalInstruction,
            ".long 0xffffffff",
        ),
        ("unsupported", 0, FaultKind::Unsupported, "s_sethalt 1"),
        (
            "beyond_registers",
            0,
            FaultKind::Register {
                register: 200,
                allocated: 8,
            },
            "v_mov_b32_e32 v200, 0",
        ),
        (
            "beyond_lds",
            128,
            FaultKind::Lds {
                offset: 512,
                size: 512,
            },
            "ds_read_b32",
        ),
        ("jumps_away", 0x1000, stray, "(not mapped)"),
    ] {
        for setup in setups(kernel, first) {
            let fault = setup.fault();
            assert_eq!(fault.kind, kind, "{kernel}");
            assert!(
                fault
                    .site
                    .as_ref()
                    .unwrap()
                    .disassembly
                    .starts_with(disassembly),
                "{fault}"
            );
        }
    }
}

#[test]
fn a_fault_says_where_and_stays() {
    for setup in setups("illegal", 0) {
        let mut dispatch = setup.gpu.start(&setup.launch).unwrap();
        let fault = setup.gpu.advance(&mut dispatch).unwrap_err();
        let pc = setup.entry() + 4;
        let expected = format!(
            "illegal instruction\n  at pc {pc:#x} (entry+0x4): .long 0xffffffff\n  in wave 0 of workgroup (0, 0, 0)\n  rule: execution"
        );
        assert_eq!(fault.to_string(), expected);
        assert_eq!(setup.gpu.advance(&mut dispatch), Err(fault));
    }
}

#[test]
fn an_illegal_instruction_that_no_wave_reaches_is_harmless() {
    for setup in setups("unreached", 0) {
        setup.gpu.finish(&setup.launch).unwrap();
        assert_eq!(setup.result(0), 1);
    }
}

#[test]
fn global_memory_ends_at_the_byte_and_may_be_read_only() {
    for mut setup in setups("copy", 0) {
        setup.launch.workgroup[0] = 64;
        setup.launch.grid[0] = 128;
        setup.gpu.finish(&setup.launch).unwrap();

        setup.launch.grid[0] = 129;
        let fault = setup.fault();
        assert_eq!(
            fault.kind,
            FaultKind::Memory {
                address: setup.input + 512,
                access: Access::Read
            }
        );
        assert_eq!(fault.site.unwrap().workgroup, [2, 0, 0]);

        setup.gpu.protect(setup.output);
        assert_eq!(
            setup.fault().kind,
            FaultKind::Memory {
                address: setup.output,
                access: Access::Write
            }
        );
    }
    for setup in setups("misaligned", 0) {
        assert_eq!(
            setup.fault().kind,
            FaultKind::Misaligned {
                address: setup.output + 2
            }
        );
    }
}

#[test]
fn private_memory_has_bounds() {
    for (inside, outside) in setups("beyond_private", 63).zip(setups("beyond_private", 1000)) {
        inside.gpu.finish(&inside.launch).unwrap();
        let size = outside.launch.private_segment_size.next_multiple_of(16);
        assert_eq!(
            outside.fault().kind,
            FaultKind::Private { offset: 4000, size }
        );
    }
}

#[test]
fn an_impossible_launch_is_refused() {
    for setup in setups("copy", 0) {
        let good = setup.launch;
        for (launch, reason) in [
            (
                Launch {
                    workgroup: [33, 32, 1],
                    ..good
                },
                "1 to 1024 work-items",
            ),
            (
                Launch {
                    workgroup: [1, 0, 1],
                    ..good
                },
                "1 to 1024 work-items",
            ),
            (
                Launch {
                    group_segment_size: 65537,
                    ..good
                },
                "65537 bytes of LDS",
            ),
            (
                Launch {
                    private_segment_size: u32::MAX,
                    ..good
                },
                "bytes of private memory",
            ),
            (
                Launch {
                    kernel_object: setup.output,
                    ..good
                },
                "no kernel descriptor",
            ),
            (
                Launch {
                    kernel_object: 64,
                    ..good
                },
                "read at 0x40",
            ),
        ] {
            let fault = setup.gpu.finish(&launch).unwrap_err();
            assert!(fault.to_string().contains(reason), "{fault}");
        }
        let mut empty = setup
            .gpu
            .start(&Launch {
                grid: [1, 0, 1],
                ..good
            })
            .unwrap();
        assert_eq!(
            (setup.gpu.advance(&mut empty), empty.executed()),
            (Ok(Progress::Done), 0)
        );
    }
}

#[test]
fn denormals_are_flushed_only_on_request() {
    let smallest_normal = f32::MIN_POSITIVE.to_bits();
    for (flag, expected) in [
        ("-O2", smallest_normal / 2),
        ("-fgpu-flush-denormals-to-zero", 0),
    ] {
        for setup in setups_with("halves", smallest_normal, &[flag]) {
            setup.gpu.finish(&setup.launch).unwrap();
            assert_eq!(setup.result(0), expected);
        }
    }
}

#[test]
fn waiting_workgroups_fill_the_device_and_no_more() {
    for mut setup in setups("asks", 0) {
        let slots = wavetap_sim::Device::wave_slots(&setup.gpu);
        setup.launch.grid[0] = slots + 50;
        let mut dispatch = setup.gpu.start(&setup.launch).unwrap();
        assert_eq!(setup.gpu.advance(&mut dispatch), Ok(Progress::Waiting));
        assert_eq!((setup.result(0), setup.result(1)), (0, slots));

        setup.gpu.write(setup.input, &[3]);
        assert_eq!(setup.gpu.advance(&mut dispatch), Ok(Progress::Done));
        assert_eq!(setup.result(0), 3 * (slots + 50));
        assert_eq!(
            *setup.gpu.interrupts.borrow(),
            vec![42; slots as usize + 50]
        );
    }
}

#[test]
fn a_wave_that_spins_on_memory_or_the_clock_is_waiting() {
    for setup in setups("spins", 0).chain(setups("waits_for_clock", 0)) {
        let mut dispatch = setup.gpu.start(&setup.launch).unwrap();
        assert_eq!(setup.gpu.advance(&mut dispatch), Ok(Progress::Waiting));
        setup.gpu.write(setup.input, &[1]);
        setup.gpu.ticks.set(1000);
        assert_eq!(
            (setup.gpu.advance(&mut dispatch), setup.result(0)),
            (Ok(Progress::Done), 1)
        );
    }
}

#[test]
fn a_loop_that_gets_somewhere_is_running_and_can_move_between_threads() {
    fn is_send(dispatch: Dispatch) -> Dispatch {
        std::thread::spawn(|| dispatch).join().unwrap()
    }
    for setup in setups("counts", 3) {
        let mut dispatch = setup.gpu.start(&setup.launch).unwrap();
        assert_eq!(dispatch.run(&setup.gpu, 100), Ok(Progress::Running));
        setup.gpu.cache.invalidate();
        assert_eq!(
            setup.gpu.advance(&mut is_send(dispatch)),
            Ok(Progress::Done)
        );
        assert_eq!(setup.result(0), 60000);
    }
}

#[test]
fn code_is_decoded_once_until_the_cache_is_invalidated() {
    const S_ENDPGM: u32 = 0xbf81_0000;
    for setup in setups("illegal", 0) {
        setup.fault();
        setup.gpu.write(setup.entry(), &S_ENDPGM.to_le_bytes());
        setup.fault();
        setup.gpu.cache.invalidate();
        setup.gpu.finish(&setup.launch).unwrap();
    }
}

/// Arithmetic on any operands must not overflow or index out of bounds on the host.
#[test]
fn any_instruction_runs_or_faults() {
    const S_ENDPGM: u64 = 0xbf81_0000_bf81_0000;
    for (mut setup, target) in setups("copy", 0).zip(targets()) {
        setup.launch.workgroup[0] = 50;
        setup.launch.grid[0] = 50;
        setup.launch.private_segment_size = 64;
        setup.launch.group_segment_size = 512;
        // Ask for all 512 registers, so that every operand is within them.
        setup.gpu.write(setup.launch.kernel_object + 48, &[63]);
        let (entry, mut random, mut finished) = (setup.entry(), 1u64, 0);
        for opcode in Opcode::all(target).flat_map(|opcode| [opcode; 4]) {
            random = random
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            let (form, layout) = (opcode.form, opcode.form.encoding.layout());
            let bits = (random ^ random >> 29) & !u64::from(layout.mask) | u64::from(layout.prefix);
            let bits = layout.opcode.set(bits.into(), opcode.code.into()) & !form.fixed_mask
                | form.fixed_bits;
            setup.gpu.write(
                entry,
                [bits as u64, S_ENDPGM].map(u64::to_le_bytes).as_flattened(),
            );
            setup.gpu.cache.invalidate();
            match setup.gpu.start(&setup.launch).unwrap().run(&setup.gpu, 1) {
                Ok(_) => finished += 1,
                Err(fault) => assert!(fault.site.is_some(), "{fault}"),
            }
        }
        assert!(finished > 1000, "only {finished} ran");
    }
}

#[test]
fn a_semaphore_lets_waves_pass_as_it_is_released() {
    for mut setup in setups("semaphore", 0) {
        let pointers = [setup.input, setup.output];
        let launch = setup
            .gpu
            .launch("semaphore", [384, 1, 1], [384, 1, 1], pointers);
        let mut dispatch = setup.gpu.start(&launch).unwrap();
        let passed = [0u32, 1, 2, 3].map(|step| {
            setup.gpu.write(setup.input, &step.to_le_bytes());
            // A wave that waits looks again only in the next round.
            for _ in 0..4 {
                setup.gpu.advance(&mut dispatch).unwrap();
            }
            setup.result(0) / 64
        });
        assert_eq!(passed, [0, 1, 3, 5]);
    }
}

#[test]
fn waves_that_fill_the_device_each_have_a_place_of_their_own() {
    for mut setup in setups("places", 0) {
        let pointers = [setup.input, setup.output];
        let launch = setup
            .gpu
            .launch("places", [16 * 512, 1, 1], [512, 1, 1], pointers);
        setup.gpu.finish(&launch).unwrap();
        let mut places: Vec<_> = (0..128).map(|wave| setup.result(wave)).collect();
        places.sort_unstable();
        // Four shader engines of four SIMDs of eight slots.
        let all = (0..128).map(|slot| (slot / 32) << 13 | (slot / 8 % 4) << 4 | (slot % 8));
        assert_eq!(places, all.collect::<Vec<_>>());
    }
}
