//! Debian sid's llama.cpp on the virtual GPU. It is 5.4 GB, so all of these are long tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use wavetap_devkit::llama::{ARCH, Llama};
use wavetap_devkit::{Child, Finished, python_env, run, say};

use crate::job::{Attachment, can_attach, program_source, sim_on};
use crate::loaded::tally;

const BACKEND_OPS: &str = "usr/libexec/x86_64-linux-gnu/ggml/test-backend-ops";
/// How many cases of each operation to run, in place of the usual number.
const SAMPLE: &str = "WAVETAP_GGML_CASES";

/// The operations in a Llama model's graph, with and without flash attention.
#[rustfmt::skip]
const LLAMA_OPERATIONS: [&str; 12] = [
    "ADD", "CONT", "CPY", "FLASH_ATTN_EXT", "GET_ROWS", "MUL", "MUL_MAT", "RMS_NORM", "ROPE",
    "SET_ROWS", "SOFT_MAX", "SWIGLU",
];

fn llama_command(program: &str) -> Command {
    let llama = Llama::get();
    let line = llama.command_line(program);
    let mut command = sim_on(ARCH, &line[0]);
    command.args(&line[1..]).current_dir(llama.backends());
    // Or the CPU backend's threads spin on the cores that the GPU needs.
    command.env("OMP_WAIT_POLICY", "passive");
    command
}

/// One of `test-backend-ops`'s cases.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Case {
    operation: String,
    parameters: String,
}

impl Case {
    /// The CPU backend takes many seconds to make the tables with which it quantizes these.
    fn has_slow_type(&self) -> bool {
        ["=iq1", "=iq2", "=iq3"]
            .iter()
            .any(|name| self.parameters.contains(name))
    }

    /// Whether its sizes multiply to little enough for an interpreter.
    fn is_small(&self) -> bool {
        #[rustfmt::skip]
        const NOT_SIZES: [&str; 14] = [
            "per", "permute", "permute_src", "permute_dst", "mode", "n_ctx", "n_dims", "n_offs",
            "hsv", "k_v", "m_v", "n_kv_max", "n_mats", "ne_dst",
        ];
        let (mut name, mut size) = ("", 1_u64);
        for part in self.parameters.split(',') {
            let value;
            (name, value) = part.split_once('=').unwrap_or((name, part));
            let factor = value.trim_matches(['[', ']']).parse().unwrap_or(1);
            if factor > 1 && !NOT_SIZES.contains(&name) {
                size = size.saturating_mul(factor);
            }
        }
        let is_product = self.operation.starts_with("MUL_MAT") || self.operation.contains("ATTN");
        size <= if is_product { 1 << 24 } else { 1 << 20 }
    }
}

/// The rows of `--output csv`. A case has no verdict if a backend does not support it, and else
/// what went wrong, if anything.
fn rows(finished: &Finished) -> Vec<(Case, Option<String>)> {
    let row = |line: &str| {
        // The size of an error comes before the row's first quote.
        let (error, line) = line.split_once('"')?;
        let fields: Vec<_> = line.split("\",\"").collect();
        let [
            "ROCm0" | "CPU",
            operation,
            parameters,
            mode,
            supported,
            message,
            _,
        ] = fields[..]
        else {
            return None;
        };
        let case = Case {
            operation: operation.into(),
            parameters: parameters.into(),
        };
        let message = if mode == "test" { message } else { "" };
        Some((
            case,
            (supported == "1").then(|| format!("{error}{message}")),
        ))
    };
    finished.stdout.lines().filter_map(row).collect()
}

fn backend_ops(mode: &str) -> Command {
    let mut command = llama_command(BACKEND_OPS);
    command.args([mode, "-b", "ROCm0", "--output", "csv"]);
    command.env("WAVETAP_SIM_STRICT", "warn");
    command
}

/// The first thing that the virtual GPU said, but for one finding. ggml's flash attention has a dot
/// product in inline assembly, after which the compiler puts no wait states.
fn complaint(finished: &Finished) -> Option<&str> {
    let known = ["a dot product wrote it", "v_dot2_f32_f16", "/fattn-"];
    let mut reports = finished.stderr.split("wavetap sim: ").skip(1);
    reports.find(|report| !known.iter().all(|part| report.contains(part)))
}

/// Runs the cases, which are in the program's order. Those that the CPU backend lacks, and so
/// cannot judge, are left out of the result. The others have what went wrong, if anything.
fn verdicts(mut cases: Vec<Case>) -> BTreeMap<Case, String> {
    /// As many as fit in one argument.
    const AT_ONCE: usize = 300;
    let mut verdicts = BTreeMap::<Case, String>::new();
    while !cases.is_empty() {
        let name = |case: &Case| format!("{}({})", case.operation, case.parameters);
        let names: Vec<_> = cases.iter().take(AT_ONCE).map(name).collect();
        let program = Child::spawn(backend_ops("test").args(["-o", &names.join(",")]));
        let finished = program.with_timeout(Duration::from_secs(1800)).wait();
        let (before, mut rows) = (cases.len(), rows(&finished));
        cases.retain(|case| !rows.iter().any(|(ran, _)| ran == case));
        let complaint = complaint(&finished);
        if before - cases.len() < names.len() {
            let cause = complaint.unwrap_or(&finished.stderr);
            let cause = cause
                .lines()
                .filter(|line| !line.contains("ggml_backend_load"));
            let cause = cause.take(6).collect::<Vec<_>>().join("\n");
            rows.push((
                cases.remove(0),
                Some(format!("{}: {cause}", finished.status)),
            ));
        } else {
            assert_eq!(complaint, None);
        }
        for (case, verdict) in rows {
            if let Some(verdict) = verdict {
                *verdicts.entry(case).or_default() += &verdict;
            }
        }
    }
    verdicts
}

/// Runs evenly spaced ones among the small cases of each wanted operation, and says how many passed.
fn sample(wanted: impl Fn(&str) -> bool, usual: usize) -> BTreeMap<Case, String> {
    let each = env::var(SAMPLE).map_or(usual, |text| text.parse().expect(SAMPLE));
    let listed = rows(&run(backend_ops("support")).assert_success());
    let mut seen = BTreeSet::new();
    let mut cases: Vec<_> = (listed.into_iter())
        .filter_map(|(case, verdict)| verdict.and(Some(case)))
        .collect();
    cases.retain(|case| wanted(&case.operation) && seen.insert(case.clone()));
    cases.retain(|case| case.is_small() && !case.has_slow_type());
    let (small, totals) = (
        cases.len(),
        tally(cases.iter().map(|case| case.operation.clone())),
    );
    let mut counts = BTreeMap::<String, usize>::new();
    cases.retain(|case| {
        let count = counts.entry(case.operation.clone()).or_default();
        *count += 1;
        (*count - 1) * each % totals[&case.operation] < each
    });
    let missing = LLAMA_OPERATIONS.iter().filter(|name| wanted(name));
    assert_eq!(
        missing.clone().find(|&&name| !counts.contains_key(name)),
        None
    );

    let mut failures = verdicts(cases);
    let ran = failures.len();
    failures.retain(|_, verdict| !verdict.is_empty());
    say(format_args!(
        "test-backend-ops: {} of {ran} cases passed, in {} operations. They are at most {each} of each, from the \
         {small} small ones among {}. Failures: {:?}",
        ran - failures.len(),
        counts.len(),
        seen.len(),
        tally(failures.keys().map(|case| &case.operation)),
    ));
    for (case, cause) in &failures {
        println!("{}({}): {cause}", case.operation, case.parameters);
    }
    failures
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_ggml_passes_its_own_tests_of_llamas_operations() {
    let versions = fs::read_to_string(Llama::get().manifest()).unwrap();
    let named = |line: &&str| {
        ["llama.cpp-t", "libggml0 ", "libamdhip", "librocblas"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    say(versions
        .lines()
        .filter(named)
        .collect::<Vec<_>>()
        .join(", "));
    assert!(sample(|name| LLAMA_OPERATIONS.contains(&name), 30).is_empty());
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_ggml_passes_its_own_tests_of_the_other_operations() {
    assert!(sample(|name| !LLAMA_OPERATIONS.contains(&name), 3).is_empty());
}

/// A `llama-completion` that has loaded the model, and waits for a prompt.
fn completion(model: &Path, options: &str) -> Child {
    let mut command = llama_command("usr/bin/llama-completion");
    // The 86 tokens include the prompt's 62.
    let usual =
        "-no-cnv --interactive-first --simple-io --no-warmup -fit off -t 1 -c 256 -n 86 --temp 0";
    command.arg("-m").arg(model).args(usual.split(' '));
    let mut program = Child::spawn(command.args(options.split(' ')));
    program.wait_for_line("Running in interactive mode");
    program
}

fn answer(mut program: Child) -> Vec<String> {
    program.send_line("The quick brown fox jumps over the lazy dog");
    program.close_stdin();
    let finished = program.wait().assert_success();
    assert!(!finished.stderr.contains("wavetap sim: "));
    let (words, _) = finished.stdout.split_once("EOF by user").unwrap();
    words.split_whitespace().map(String::from).collect()
}

#[test]
#[ignore = "long: run by cargo xtask soak"]
fn soak_a_llama_says_what_it_says_on_the_cpu_while_wavetap_is_attached() {
    let model = tempfile::NamedTempFile::new().unwrap();
    let mut write = Command::new(python_env(&["gguf==0.19.0", "numpy==2.4.6"]).python());
    write.arg(program_source("libraries/tiny_llama.py"));
    run(write.arg(model.path())).assert_success();
    let expected = answer(completion(model.path(), "--device none"));
    assert_eq!(expected.len(), 24);
    assert!(tally(&expected).len() > 10, "{expected:?}");

    for (flash, attention) in [("on", "flash_attn_"), ("off", "soft_max_f32")] {
        let program = completion(model.path(), &format!("-ngl 99 -fa {flash}"));
        let attachment = can_attach().then(|| Attachment::to(program.pid(), &[]));
        assert_eq!(answer(program), expected);
        let Some(trace) = attachment.map(Attachment::ended) else {
            continue;
        };
        trace.assert_complete();
        let kernels = trace.kernels();
        let count = |part: &str| -> usize {
            let named = kernels.iter().filter(|(name, _)| name.contains(part));
            named.map(|(_, count)| count).sum()
        };
        // A pass has two norms in each of three layers, and one more. The prompt and each word
        // take a pass. The start token's races with the attach.
        let norms = count("rms_norm_f32");
        assert!((25 * 7..=26 * 7).contains(&norms), "{norms} norms");
        for kernel in [attention, "Cijk_", "mul_mat_q", "mul_mat_vec_q"] {
            assert_ne!(count(kernel), 0, "{kernel} in {kernels:?}");
        }
    }
}
