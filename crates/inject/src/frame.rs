//! The signal frame through which a borrowed thread restores itself if we die.
//!
//! Whatever the thread is sent to do ends in a `ret` to libc's restorer, which calls `rt_sigreturn`
//! on this frame. That brings back its registers, vector state and signal mask.

use libc::user_regs_struct as Registers;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const RED_ZONE: u64 = 128;
/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// `rt_sigreturn` ignores an alternate stack with invalid flags, and so keeps the thread's own.
const KEEP_ALTERNATE_STACK: u64 = 0x7ff0;
const USER_CODE_SEGMENT: u64 = 0x33;

/// Where ptrace reports the enabled features, and where a frame describes its XSAVE image.
const SOFTWARE_BYTES: usize = 464;
const XSAVE_HEADER: usize = 512;
const XSAVE_MINIMUM: usize = 576;
const XSTATE_MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
const AMX_TILE_DATA: u64 = 1 << 18;

pub const ERESTARTNOHAND: i64 = -514;
pub const ERESTART_RESTARTBLOCK: i64 = -516;

/// Whether `rax` holds one of the kernel's codes for "interrupted; restart unless a handler runs".
pub fn will_restart(registers: &Registers) -> bool {
    let code = registers.rax as i64;
    registers.orig_rax as i64 >= 0 && matches!(code, ERESTARTNOHAND..=-512 | ERESTART_RESTARTBLOCK)
}

/// The kernel's `struct rt_sigframe`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalFrame {
    restorer: u64,
    flags: u64,
    link: u64,
    alternate_stack: [u64; 3],
    r8_to_r15: [u64; 8],
    rdi_rsi_rbp_rbx_rdx: [u64; 5],
    pub rax: u64,
    pub rcx: u64,
    rsp: u64,
    pub rip: u64,
    eflags: u64,
    segments: u64,
    fault_details: [u64; 4],
    xsave: u64,
    reserved: [u64; 8],
    signal_mask: u64,
    info: [u64; 16],
}

const _: () = assert!(size_of::<SignalFrame>() == 440);

impl SignalFrame {
    /// Whether these bytes, found at `address`, are a frame that the kernel wrote there.
    pub fn is_genuine(&self, address: u64) -> bool {
        self.flags <= CONTEXT_FLAGS
            && self.link == 0
            && self.alternate_stack[1] != KEEP_ALTERNATE_STACK
            && self.segments & 0xffff == USER_CODE_SEGMENT
            && self.xsave.wrapping_sub(address) < 1024
    }

    pub fn is_on_alternate_stack(&self, address: u64) -> bool {
        let [start, _, size] = self.alternate_stack;
        address.wrapping_sub(start) < size
    }
}

/// A thread's state at the moment it was stopped.
pub struct Saved {
    pub registers: Registers,
    pub xsave: Vec<u8>,
    pub signal_mask: u64,
}

/// Bytes to write below a thread's red zone: the frame, then `extra`, then the XSAVE image.
pub struct Layout {
    /// Where the bytes go, and the stack pointer for the call.
    pub address: u64,
    pub extra_address: u64,
    pub bytes: Vec<u8>,
}

impl Saved {
    /// The caller has checked that the stack has room.
    pub fn lay_out(&self, restorer: u64, extra: &[u8]) -> Layout {
        let r = &self.registers;
        let image = frame_image(&self.xsave, component_end);
        let xsave = (r.rsp - RED_ZONE - image.len() as u64) & !63;
        // As after a `call`, the stack pointer is 8 modulo 16.
        let address = ((xsave - (size_of::<SignalFrame>() + extra.len()) as u64) & !15) - 8;
        // `rt_sigreturn` restarts nothing, so an interrupted call is set up to be made again.
        let (rax, rip) = match will_restart(r) {
            true => (r.orig_rax, r.rip.wrapping_sub(2)),
            false => (r.rax, r.rip),
        };
        let frame = SignalFrame {
            restorer,
            flags: CONTEXT_FLAGS,
            alternate_stack: [0, KEEP_ALTERNATE_STACK, 0],
            r8_to_r15: [r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15],
            rdi_rsi_rbp_rbx_rdx: [r.rdi, r.rsi, r.rbp, r.rbx, r.rdx],
            rax,
            rcx: r.rcx,
            rsp: r.rsp,
            rip,
            eflags: r.eflags,
            segments: r.cs | r.ss << 48,
            xsave,
            signal_mask: self.signal_mask,
            ..SignalFrame::new_zeroed()
        };
        let mut bytes = [frame.as_bytes(), extra].concat();
        bytes.resize((xsave - address) as usize, 0);
        bytes.extend(image);
        Layout {
            address,
            extra_address: address + size_of::<SignalFrame>() as u64,
            bytes,
        }
    }
}

/// Where a state component ends in XSAVE's standard layout on this CPU.
fn component_end(component: u32) -> usize {
    let leaf = std::arch::x86_64::__cpuid_count(0xd, component);
    (leaf.ebx + leaf.eax) as usize
}

/// Turns ptrace's XSAVE image into a signal frame's. Without the two magic numbers, or with a size
/// above the thread's own, the kernel would restore only the SSE registers.
fn frame_image(xsave: &[u8], component_end: impl Fn(u32) -> usize) -> Vec<u8> {
    let word = |offset: usize| u64::read_from_prefix(&xsave[offset..]).map_or(0, |(it, _)| it);
    let (mut features, in_use) = (word(SOFTWARE_BYTES), word(XSAVE_HEADER));
    let mut size = xsave.len();
    // ptrace always reports room for tile data, which a thread gets only on first use.
    if features & !in_use & AMX_TILE_DATA != 0 {
        features &= !AMX_TILE_DATA;
        let components = (2..64).filter(|bit| features >> bit & 1 == 1);
        size = components
            .map(component_end)
            .fold(XSAVE_MINIMUM, usize::max);
    }
    let mut image = xsave[..size].to_vec();
    let (size, low, high) = (size as u32, features as u32, (features >> 32) as u32);
    let mut description = [0u32; 12];
    description[..5].copy_from_slice(&[XSTATE_MAGIC[0], size + 4, low, high, size]);
    image[SOFTWARE_BYTES..XSAVE_HEADER].copy_from_slice(description.as_bytes());
    image.extend(XSTATE_MAGIC[1].as_bytes());
    image
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the length of the frame's image, and the features and size that it declares.
    fn on_an_amx_cpu(in_use: u64) -> (usize, u32, u32) {
        let mut xsave = vec![0; 11_008];
        xsave[464..472].copy_from_slice(0x6_02e7_u64.as_bytes());
        xsave[512..520].copy_from_slice(in_use.as_bytes());
        let image = frame_image(&xsave, |component| match component {
            17 => 2816,
            18 => 11_008,
            _ => 2696,
        });
        assert!(image.ends_with(b"EXPF"));
        let (words, _) = <[u32; 5]>::read_from_prefix(&image[464..]).unwrap();
        (image.len(), words[2], words[4])
    }

    #[test]
    fn tile_data_is_in_the_frame_only_for_a_thread_that_uses_it() {
        assert_eq!(on_an_amx_cpu(0x2e7), (2820, 0x2_02e7, 2816));
        assert_eq!(on_an_amx_cpu(0x6_02e7), (11_012, 0x6_02e7, 11_008));
    }
}
