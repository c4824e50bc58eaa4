//! Scalar instructions that reach beyond the ALU: memory, clocks, messages and hardware registers.

use std::sync::atomic::{Ordering, fence};

use wavetap_isa::{Field, Instruction, Operand, register};

use crate::fault::{Access, FaultKind};
use crate::memory::AddressSpace;
use crate::wave::{Allocation, Source, Type, Wave, mode, pseudo, scalar_register};

/// `s_memtime` counts the cycles of a 2.1 GHz shader clock.
const CYCLES_PER_TICK: u64 = 21;

const MSG_INTERRUPT: u32 = 1;

const STATUS_VALID: u32 = 1 << 16;

/// The value of `HW_ID` for a wave of the workgroup that starts as number `group`.
///
/// Workgroups go to four shader engines in turn, each with one compute unit, and their waves go to
/// its four SIMDs in turn.
pub fn hardware_id(group: u32, waves: u32, wave: u32) -> u32 {
    let (engine, simd) = (group % 4, wave % 4);
    let slot = (group / 4 % 8 * waves.div_ceil(4) + wave / 4) % 8;
    engine << 13 | simd << 4 | slot
}

pub enum SystemOp {
    Load {
        dst: u8,
        dwords: u8,
        base: u8,
        offset: i32,
        register_offset: Source,
        polls: bool,
    },
    /// A cache's write-back or invalidation. The host's caches are coherent, so only order matters.
    Fence,
    Clock {
        dst: u8,
        per_tick: u64,
    },
    Interrupt,
    GetPc {
        dst: u8,
        next: u64,
    },
    GetRegister {
        dst: u8,
        register: HardwareRegister,
        bits: Bits,
    },
    /// `MODE`, or else `TRAPSTS`.
    SetRegister {
        is_mode: bool,
        from: Source,
        bits: Bits,
    },
    /// Sets any of GPR indexing's distance and operands, which live in M0, and its switch.
    Indexing {
        distance: Option<Source>,
        operands: Option<u32>,
        on: Option<bool>,
    },
    /// `s_movrels` and `s_movreld`: M0 is added to the number of the source, or the destination.
    MoveRelative {
        dst: u8,
        from: Source,
        wide: bool,
        moves_source: bool,
    },
}

#[derive(Clone, Copy)]
pub enum HardwareRegister {
    Mode,
    Apertures,
    Status,
    /// Where the wave runs.
    Place,
    /// Which die it runs on. There is one.
    Die,
    /// `TRAPSTS`. It keeps what is written, and no instruction raises an exception in it.
    Exceptions,
}

/// The part of a hardware register that an instruction names.
#[derive(Clone, Copy)]
pub struct Bits {
    shift: u32,
    mask: u32,
}

impl SystemOp {
    /// `None` if the instruction is not one of these.
    pub fn lower(
        instruction: &Instruction,
        address: u64,
        allocation: Allocation,
    ) -> Result<Option<SystemOp>, FaultKind> {
        let name = instruction.name();
        let register = |field| scalar_register(instruction.operand(field));
        let source = |operand: Option<Operand>, holds| {
            allocation.source(operand.unwrap_or(Operand::Off), holds)
        };
        let first_source = || source(instruction.operand(Field::Src0), Type::Bits32);
        let immediate = instruction.field(Field::Imm);
        let shift = immediate >> 6 & 31;
        let bits = Bits {
            shift,
            mask: !0 >> (31 - (immediate >> 11 & 31)) << shift,
        };
        Ok(Some(match name {
            _ if name.starts_with("s_load_dword") => SystemOp::Load {
                dst: register(Field::Data)?,
                dwords: instruction.opcode().form.slots[0].dwords,
                base: register(Field::Base)?,
                offset: instruction.offset(),
                register_offset: register(Field::Imm).map_or(Source::Constant(0), Source::Scalar),
                polls: instruction.has(Field::Glc),
            },
            "s_icache_inv" | "s_dcache_inv" | "s_dcache_inv_vol" | "s_dcache_wb"
            | "s_dcache_wb_vol" | "buffer_wbl2" | "buffer_inv" | "buffer_invl2"
            | "buffer_wbinvl1" | "buffer_wbinvl1_vol" => SystemOp::Fence,
            "s_memtime" => SystemOp::Clock {
                dst: register(Field::Data)?,
                per_tick: CYCLES_PER_TICK,
            },
            "s_memrealtime" => SystemOp::Clock {
                dst: register(Field::Data)?,
                per_tick: 1,
            },
            "s_sendmsg" if immediate == MSG_INTERRUPT => SystemOp::Interrupt,
            "s_getpc_b64" => SystemOp::GetPc {
                dst: register(Field::Dst)?,
                next: address.wrapping_add(4),
            },
            "s_getreg_b32" => SystemOp::GetRegister {
                dst: register(Field::Dst)?,
                register: match immediate & 63 {
                    1 => HardwareRegister::Mode,
                    2 => HardwareRegister::Status,
                    3 => HardwareRegister::Exceptions,
                    4 => HardwareRegister::Place,
                    15 => HardwareRegister::Apertures,
                    20 => HardwareRegister::Die,
                    _ => return Err(FaultKind::Unsupported),
                },
                bits,
            },
            "s_setreg_b32" | "s_setreg_imm32_b32" if matches!(immediate & 63, 1 | 3) => {
                let value = instruction.operands().last().map(|(_, operand)| operand);
                SystemOp::SetRegister {
                    is_mode: immediate & 63 == 1,
                    from: source(value, Type::Bits32)?,
                    bits,
                }
            }
            "s_set_gpr_idx_on" => SystemOp::Indexing {
                distance: Some(first_source()?),
                operands: Some(instruction.field(Field::Src1)),
                on: Some(true),
            },
            "s_set_gpr_idx_off" => SystemOp::Indexing {
                distance: None,
                operands: None,
                on: Some(false),
            },
            "s_set_gpr_idx_idx" => SystemOp::Indexing {
                distance: Some(first_source()?),
                operands: None,
                on: None,
            },
            "s_set_gpr_idx_mode" => SystemOp::Indexing {
                distance: None,
                operands: Some(immediate),
                on: None,
            },
            _ if name.starts_with("s_movrel") => {
                let wide = name.ends_with("64");
                SystemOp::MoveRelative {
                    dst: register(Field::Dst)?,
                    from: source(
                        instruction.operand(Field::Src0),
                        if wide { Type::Bits64 } else { Type::Bits32 },
                    )?,
                    wide,
                    moves_source: name.starts_with("s_movrels"),
                }
            }
            _ => return Ok(None),
        }))
    }

    #[inline(never)]
    pub fn run(&self, wave: &mut Wave, memory: &mut AddressSpace) -> Result<(), FaultKind> {
        let m0 = wave.scalar(register::M0);
        match *self {
            SystemOp::Load {
                dst,
                dwords,
                base,
                offset,
                register_offset,
                ..
            } => {
                let offset = i64::from(offset) + i64::from(wave.uniform(register_offset) as u32);
                let address = wave.pair(base).wrapping_add_signed(offset) & !3;
                memory.read(
                    address,
                    &mut wave.scalars[dst.into()..][..dwords.into()],
                    Access::Read,
                )?;
            }
            SystemOp::Fence => fence(Ordering::SeqCst),
            SystemOp::Clock { dst, per_tick } => {
                wave.set_pair(dst, memory.device.clock().wrapping_mul(per_tick))
            }
            SystemOp::Interrupt => memory.device.interrupt(m0),
            SystemOp::GetPc { dst, next } => wave.set_pair(dst, next),
            SystemOp::GetRegister {
                dst,
                register,
                bits,
            } => {
                let top = |aperture| (wave.pair(aperture) >> 48) as u32;
                let value = match register {
                    HardwareRegister::Mode => wave.mode,
                    HardwareRegister::Apertures => {
                        top(pseudo::SHARED_BASE) << 16 | top(pseudo::PRIVATE_BASE)
                    }
                    HardwareRegister::Status => {
                        let zero = |pair| u32::from(wave.pair(pair) == 0);
                        STATUS_VALID
                            | zero(register::VCC) << 10
                            | zero(register::EXEC) << 9
                            | u32::from(wave.scc())
                    }
                    HardwareRegister::Exceptions => wave.scalar(pseudo::EXCEPTIONS),
                    HardwareRegister::Place => wave.hardware_id,
                    HardwareRegister::Die => 0,
                };
                wave.set_scalar(dst, (value & bits.mask) >> bits.shift);
            }
            SystemOp::SetRegister {
                is_mode,
                from,
                bits,
            } => {
                let new = (wave.uniform(from) as u32) << bits.shift & bits.mask;
                let register = match is_mode {
                    true => &mut wave.mode,
                    false => &mut wave.scalars[usize::from(pseudo::EXCEPTIONS)],
                };
                *register = *register & !bits.mask | new;
                if wave.mode & mode::SKIP_VECTOR != 0 {
                    return Err(FaultKind::Unsupported);
                }
            }
            SystemOp::Indexing {
                distance,
                operands,
                on,
            } => {
                let distance = distance.map_or(m0, |distance| wave.uniform(distance) as u32) & 0xff;
                let operands = operands.map_or(m0, |operands| operands << 12) & 0xf000;
                wave.set_scalar(register::M0, m0 & !0xf0ff | operands | distance);
                if let Some(on) = on {
                    wave.mode = wave.mode & !mode::INDEXING | if on { mode::INDEXING } else { 0 };
                }
            }
            SystemOp::MoveRelative {
                dst,
                from,
                wide,
                moves_source,
            } => {
                let moved = |first: u8| {
                    let last = m0.saturating_add(u32::from(first) + u32::from(wide));
                    let inside = last < register::FLAT_SCRATCH.into();
                    inside
                        .then(|| first + m0 as u8)
                        .ok_or(FaultKind::IllegalInstruction)
                };
                let (dst, value) = match from {
                    Source::Scalar(first) if moves_source => (dst, wave.pair(moved(first)?)),
                    _ => (moved(dst)?, wave.uniform(from)),
                };
                if wide {
                    wave.set_pair(dst, value)
                } else {
                    wave.set_scalar(dst, value as u32)
                }
            }
        }
        Ok(())
    }
}
