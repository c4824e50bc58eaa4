//! Describes a rewritten kernel for the trace, so that a report needs no code object.

use std::collections::{BTreeMap, HashMap};

use wavetap_instrument::{Cost, Data, Twin};
use wavetap_isa::{CodeObject, Field, Instruction, SourceLines};
use wavetap_trace::{ProbedKernel, probes};

/// These keep a part within the limit of a line.
const PART_ROWS: usize = 4096;
const FILES_LIMIT: usize = 1024;
const TEXT_LIMIT: usize = 1024;

/// The guest's instructions that the twin holds, by address.
pub fn instructions(object: &CodeObject<'_>, twin: &Twin) -> BTreeMap<u64, Instruction> {
    let decode = |address| Instruction::decode(object.bytes_at(address), object.target).ok();
    let mut found = BTreeMap::new();
    for run in &twin.pc_map {
        let mut address = run.address;
        while let Some(instruction) =
            decode(address).filter(|_| address.wrapping_sub(run.address) < run.bytes.into())
        {
            found.insert(address, instruction);
            address = address.wrapping_add(instruction.size() as u64);
        }
    }
    // The rewriter puts its own code in place of a few, which are counted all the same.
    let empty = twin.decode(&vec![0; twin.launch.log.fixed_bytes as usize]);
    let counted = match empty.map(|results| results.data) {
        Ok(Data::Blocks(counts)) => counts,
        _ => Vec::new(),
    };
    let others = counted
        .iter()
        .map(|count| count.address)
        .chain(twin.sites.iter().map(|site| site.address));
    found.extend(others.filter_map(|address| Some((address, decode(address)?))));
    found
}

/// `head` with the instructions and the sites, in as many parts as they need.
pub fn parts(
    mut head: ProbedKernel,
    code: &BTreeMap<u64, Instruction>,
    lines: Option<&SourceLines<'_>>,
    sites: Vec<(u64, String)>,
) -> Vec<ProbedKernel> {
    let mut indexes = HashMap::new();
    let mut source = |address| {
        let line = lines?.at(address)?.own;
        if !indexes.contains_key(&line.file)
            && indexes.len() < FILES_LIMIT
            && line.file.len() <= TEXT_LIMIT
        {
            indexes.insert(line.file.clone(), head.files.len() as u32);
            head.files.push(line.file.clone());
        }
        Some((*indexes.get(&line.file)?, line.number))
    };
    let rows = Vec::from_iter(code.iter().map(|(&address, instruction)| {
        let cost = Cost::of(instruction);
        probes::Instruction {
            address,
            text: instruction.to_string(),
            class: cost.class.name().into(),
            source: source(address),
            flops: [cost.flops_per_lane, cost.flops_per_wave],
            bytes: [cost.bytes_per_lane, cost.bytes_per_wave],
            guards: guarded(code, address),
        }
    }));
    let part = || ProbedKernel {
        process: head.process,
        id: head.id,
        ..ProbedKernel::default()
    };
    let rows = rows.chunks(PART_ROWS).map(|rows| ProbedKernel {
        instructions: rows.to_vec(),
        ..part()
    });
    let sites = sites.chunks(PART_ROWS).map(|sites| ProbedKernel {
        sites: sites.to_vec(),
        ..part()
    });
    let rest = Vec::from_iter(rows.chain(sites));
    std::iter::once(head).chain(rest).collect()
}

/// Where the body of an `if` starts, if one begins at `address`. Waves with no lane left may skip it.
fn guarded(code: &BTreeMap<u64, Instruction>, address: u64) -> Option<u64> {
    const LOOK_AHEAD: usize = 4;
    let mut following = code.range(address..).map(|(&address, instruction)| {
        (address.wrapping_add(instruction.size() as u64), instruction)
    });
    let (next, _) = following
        .next()
        .filter(|(_, first)| first.name() == "s_and_saveexec_b64")?;
    let is_plain = |name: &str| !name.contains("branch") && !name.contains("saveexec");
    let branch = following
        .take(LOOK_AHEAD)
        .find(|(_, instruction)| !is_plain(instruction.name()));
    Some(match branch {
        Some((after, branch)) if branch.name() == "s_cbranch_execz" => after,
        Some((after, branch)) if branch.name() == "s_cbranch_execnz" => {
            after.wrapping_add_signed(4 * i64::from(branch.field(Field::Imm) as i16))
        }
        _ => next,
    })
}
