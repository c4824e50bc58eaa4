//! Code objects from assembly, for what compilers do not produce.

use std::process::Command;

use wavetap_devkit::{run, system_program};
use wavetap_isa::Target;

/// It starts with `s[4:5]` at the results, `s[6:7]` at the input, and `v1` at four times its id.
pub const START: &str =
    "s_load_dwordx4 s[4:7], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; v_mov_b32 v2, v0; s_waitcnt 0";
/// It stores `v2`.
pub const END: &str = "global_store_dword v1, v2, s[4:5]; s_endpgm";

/// In its text, semicolons end lines.
#[derive(Clone)]
pub struct Kernel {
    pub name: &'static str,
    pub text: String,
    pub sgprs: u32,
    pub vgprs: u32,
    pub agprs: u32,
    pub scratch: u32,
    pub directives: &'static str,
    pub has_metadata: bool,
}

impl Kernel {
    pub fn raw(name: &'static str, text: String) -> Kernel {
        let directives = ".amdhsa_user_sgpr_kernarg_segment_ptr 1";
        Kernel {
            name,
            text,
            sgprs: 24,
            vgprs: 8,
            agprs: 0,
            scratch: 0,
            directives,
            has_metadata: true,
        }
    }

    pub fn new(name: &'static str, body: &str) -> Kernel {
        Kernel::raw(name, format!("{START}; {body}; {END}"))
    }

    /// Every register from `s8`, `v3` and `a0` up to these counts is live throughout `body`.
    pub fn full(name: &'static str, [sgprs, vgprs, agprs]: [u32; 3], body: &str) -> Kernel {
        let each = |range: std::ops::Range<u32>, line: &str| {
            range
                .map(|number| line.replace('#', &number.to_string()) + ";")
                .collect::<String>()
        };
        let text = [
            each(8..sgprs, "s_mov_b32 s#, 3 * #"),
            each(3..vgprs, "v_add_u32 v#, #, v0"),
            each(0..agprs, "v_accvgpr_write_b32 a#, v1"),
            format!("{body}; s_nop 7;"),
            "v_add_u32 v2, s2, v2;".into(),
            each(8..sgprs, "v_xad_u32 v2, s#, v2, v0"),
            each(3..vgprs, "v_xad_u32 v2, v#, v2, v0"),
            each(0..agprs, "v_accvgpr_read_b32 v3, a#; v_add_u32 v2, v3, v2"),
        ];
        Kernel {
            sgprs,
            vgprs,
            agprs,
            ..Kernel::new(name, &text.concat())
        }
    }

    fn source(&self, target: Target) -> String {
        let Kernel {
            name,
            sgprs,
            vgprs,
            agprs,
            scratch,
            directives,
            ..
        } = self;
        let (offset, text) = (
            vgprs.next_multiple_of(4),
            self.text.replace('@', &format!(".L{name}_")),
        );
        let enable = if target.has_architected_scratch() {
            "enable_private_segment"
        } else {
            "system_sgpr_private_segment_wavefront_offset"
        };
        format!(
            ".text; .p2align 8; .protected {name}; .globl {name}; .type {name},@function; {name}: {text}
             .rodata; .p2align 6; .amdhsa_kernel {name}; .amdhsa_next_free_sgpr {sgprs}; .amdhsa_next_free_vgpr {}
             .amdhsa_accum_offset {offset}; .amdhsa_private_segment_fixed_size {scratch}; .amdhsa_{enable} {}
             .amdhsa_group_segment_fixed_size 16384; {directives}; .end_amdhsa_kernel;",
            offset + agprs,
            u32::from(*scratch != 0)
        )
    }

    fn note(&self) -> String {
        let Kernel {
            name, sgprs, vgprs, ..
        } = self;
        format!(
            "  - {{.name: {name}, .symbol: {name}.kd, .kernarg_segment_size: 16, .kernarg_segment_align: 8, .wavefront_size: 64, \
             .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .sgpr_count: {sgprs}, .vgpr_count: {vgprs}, \
             .max_flat_workgroup_size: 256}}\n"
        )
    }
}

/// An `@` in a kernel's text starts a label of its own.
pub fn code_object(target: Target, kernels: &[Kernel]) -> Vec<u8> {
    let code: String = kernels.iter().map(|kernel| kernel.source(target)).collect();
    let notes: String = kernels
        .iter()
        .filter(|kernel| kernel.has_metadata)
        .map(Kernel::note)
        .collect();
    link(
        target,
        &format!(
            "{code}\n.amdgpu_metadata\n---\namdhsa.version: [1, 2]\namdhsa.kernels:\n{notes}...\n.end_amdgpu_metadata\n"
        ),
    )
}

/// A probe that runs before each instruction that matches, with the log in `v[0:1]`.
pub fn probe(target: Target, pattern: &str, body: &str) -> Vec<u8> {
    link(
        target,
        &format!(
            ".text; .type own,@function; own: {body}; s_setpc_b64 s[30:31]; .size own, . - own
             .section .wavetap.probes,\"a\"; table: .long 1, 0, 1, 1; .quad 1 << 32; .org table + 144
             .asciz \"own\"; .org table + 208; .asciz \"{pattern}\"; .org table + 336;"
        ),
    )
}

fn link(target: Target, text: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [source, object, linked] = ["in.s", "in.o", "out"].map(|name| folder.path().join(name));
    std::fs::write(&source, text.replace(';', "\n")).unwrap();
    let mut assembler = Command::new(system_program("llvm-mc-22", "llvm-22"));
    assembler.args([
        "-triple=amdgcn-amd-amdhsa",
        "-filetype=obj",
        "--amdhsa-code-object-version=5",
        &format!("-mcpu={target}"),
    ]);
    run(assembler.arg(source).arg("-o").arg(&object)).assert_success();
    let mut linker = Command::new(system_program("ld.lld-22", "lld-22"));
    run(linker.arg("-shared").arg(object).arg("-o").arg(&linked)).assert_success();
    std::fs::read(linked).unwrap()
}
