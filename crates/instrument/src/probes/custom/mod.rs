//! A user's own probe: functions compiled from HIP, with the declarations of where they run.

mod declaration;
mod function;
mod sites;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};
use wavetap_isa::{CodeObject, Container, Opcode, Target};

use self::declaration::{Declaration, Hook, Place, Value};
use self::function::Function;
use self::sites::Sites;
use super::header;
use crate::analysis::Program;
use crate::launch::LogSize;
use crate::refusal::{Reason, Refusal};
use crate::request::{Probe, ProbeError};

const DEFAULT_LOG_BYTES: u64 = 64 << 10;
const MAX_LOG_BYTES: u64 = 1 << 30;
const MAX_DECLARATIONS: usize = 64;
/// `v31` is not for arguments.
const MAX_ARGUMENT_DWORDS: u8 = 30;
/// Bits 9:8 of `e_flags`.
const XNACK_OFF: u32 = 2;

const COMPILE: &str =
    "compile it with `hipcc --genco -O2 --offload-arch=GPU`, and include <wavetap/probe.h>";
const RULES: &str =
    "a probe has only its arguments, and must be compiled with -O2: see <wavetap/probe.h>";

#[derive(Clone, Debug)]
pub struct Custom {
    path: String,
    builds: Vec<Build>,
}

/// The probe for one GPU.
#[derive(Clone, Debug)]
struct Build {
    target: Target,
    hooks: Vec<(Hook, Function)>,
    log: LogSize,
}

/// What is wrong, and what to do about it.
type Problem = (String, &'static str);

impl Custom {
    /// Reads a code object, or a bundle with one for each GPU. `path` is only its name.
    pub fn load(path: &str, bytes: &[u8]) -> Result<Custom, ProbeError> {
        let builds = builds(bytes).map_err(|(problem, help)| ProbeError::Unfit {
            path: path.into(),
            problem,
            help,
        })?;
        Ok(Custom {
            path: path.into(),
            builds,
        })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.builds.iter().map(|build| build.target)
    }

    pub(super) fn tool(&self, program: &Program, target: Target) -> Result<Sites<'_>, Refusal> {
        let build = self.builds.iter().find(|build| build.target == target);
        let missing =
            || Reason::ProbeTarget.because(format!("the probe was not compiled for {target}"));
        Ok(Sites::new(build.ok_or_else(missing)?, program))
    }
}

fn unreadable(error: impl ToString) -> Problem {
    (
        error.to_string().lines().next().unwrap_or_default().into(),
        COMPILE,
    )
}

fn builds(bytes: &[u8]) -> Result<Vec<Build>, Problem> {
    if bytes.len() as u64 > Probe::MAX_FILE_BYTES {
        return Err(unreadable(format!(
            "it is larger than {} MiB",
            Probe::MAX_FILE_BYTES >> 20
        )));
    }
    let mut builds: Vec<Build> = Vec::new();
    for embedded in Container::parse(bytes).map_err(unreadable)?.code_objects() {
        let embedded = embedded.map_err(unreadable)?;
        if let Some(target) = embedded.target() {
            if builds.iter().any(|build| build.target == target) {
                return Err(unreadable(format!(
                    "it has several code objects for {target}"
                )));
            }
            builds.push(Build::new(&embedded.bytes)?);
        }
    }
    match builds.is_empty() {
        true => Err(unreadable(format!(
            "it has no code for {}",
            Target::ALL.map(Target::name).join(", ")
        ))),
        false => Ok(builds),
    }
}

impl Build {
    fn new(bytes: &[u8]) -> Result<Build, Problem> {
        let object = CodeObject::parse(bytes).map_err(unreadable)?;
        let file = ElfFile64::<LittleEndian>::parse(bytes).map_err(unreadable)?;
        if file.elf_header().e_flags(LittleEndian).0 >> 8 & 3 == XNACK_OFF {
            return Err((
                "its accesses to memory could not be replayed after a page fault".into(),
                "leave :xnack- out of its --offload-arch",
            ));
        }
        let section = file
            .section_by_name(declaration::SECTION)
            .and_then(|section| section.data().ok());
        let declarations = section.unwrap_or_default().chunks(declaration::BYTES);
        if declarations.len() > MAX_DECLARATIONS {
            return Err(unreadable(format!(
                "it has more than {MAX_DECLARATIONS} declarations"
            )));
        }
        let declarations: Option<Vec<_>> = declarations.map(Declaration::parse).collect();
        let mut declarations = declarations.ok_or_else(|| unreadable("its declarations are damaged, have a constant of more than 32 bits, or are from a newer header"))?;
        declarations.sort_by_key(|(order, _)| *order);

        let (mut hooks, mut log) = (Vec::new(), None);
        let (functions, relocated) = (object.functions(), object.relocated_addresses());
        for (_, declaration) in declarations {
            match declaration {
                Declaration::LogSize { .. } if log.is_some() => {
                    return Err((
                        "it gives its log two sizes".into(),
                        "keep one WAVETAP_LOG_SIZE",
                    ));
                }
                Declaration::LogSize {
                    fixed_bytes,
                    bytes_per_wave,
                } => log = Some(log_size(fixed_bytes, bytes_per_wave)?),
                Declaration::Hook(hook) => {
                    let unfit = |problem: String| (format!("{:?} {problem}", hook.function), RULES);
                    check(&hook).map_err(unfit)?;
                    let found = functions
                        .iter()
                        .find(|function| function.name == hook.function);
                    let code = found
                        .ok_or_else(|| unfit("is not defined with WAVETAP_PROBE".into()))?
                        .code
                        .clone();
                    let function =
                        Function::new(&object, code, &relocated, hook.dwords()).map_err(unfit)?;
                    hooks.push((hook, function));
                }
            }
        }
        if hooks.is_empty() {
            return Err((
                "it does not say where to run".into(),
                "declare that with WAVETAP_BEFORE or another macro of <wavetap/probe.h>",
            ));
        }
        Ok(Build {
            target: object.target,
            hooks,
            log: log.unwrap_or(LogSize::fixed(DEFAULT_LOG_BYTES)),
        })
    }
}

fn log_size(fixed_bytes: u64, bytes_per_wave: u64) -> Result<LogSize, Problem> {
    if fixed_bytes.saturating_add(bytes_per_wave) > MAX_LOG_BYTES {
        return Err((
            format!("its log is larger than {} GiB", MAX_LOG_BYTES >> 30),
            "lower WAVETAP_LOG_SIZE",
        ));
    }
    let max_waves = (MAX_LOG_BYTES - fixed_bytes)
        .checked_div(bytes_per_wave)
        .unwrap_or(0);
    Ok(LogSize {
        fixed_bytes: fixed_bytes + u64::from(header::BYTES),
        bytes_per_wave,
        max_waves,
    })
}

fn check(hook: &Hook) -> Result<(), String> {
    if hook.dwords() > MAX_ARGUMENT_DWORDS {
        return Err(format!(
            "takes more than {} bytes of arguments",
            4 * MAX_ARGUMENT_DWORDS
        ));
    }
    if hook.values.contains(&Value::Address)
        && (hook.once_per_wave || !matches!(hook.place, Place::Before(_)))
    {
        return Err("takes WAVETAP_ADDRESS, which each lane has only before an access".into());
    }
    if let Place::Before(pattern) | Place::After(pattern) = &hook.place {
        let opcodes = || Target::ALL.into_iter().flat_map(Opcode::all);
        let is_known =
            |part: &&str| opcodes().any(|opcode| declaration::matches(part, opcode.name));
        if let Some(part) = pattern.split('|').find(|part| !is_known(part)) {
            return Err(format!(
                "is to run at {part:?}, which matches no instruction"
            ));
        }
    }
    Ok(())
}
