use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use wavetap_devkit::{Child, Toolchain, c_program, run};

const BARRIER: &str = "crates/devkit/tests/programs/barrier.hip";

fn shell(script: &str) -> Child {
    Child::spawn(Command::new("sh").args(["-c", script]))
}

#[test]
fn programs_run_on_the_chosen_runtime_with_no_environment() {
    let toolchain = Toolchain::get();
    let hip = toolchain.hip_program(BARRIER, &[toolchain.arch()], &[]);
    let hsa = toolchain.hsa_program("crates/devkit/tests/programs/status.c", &[]);
    for (program, expected) in [(hip, "hipErrorOutOfMemory\n"), (hsa, "1\n")] {
        let finished = run(Command::new(&program).env_clear()).assert_success();
        assert_eq!(finished.stdout, expected);

        let loaded = run(Command::new(&program)
            .env_clear()
            .env("LD_TRACE_LOADED_OBJECTS", "1"));
        let mut lines = loaded.stdout.lines();
        let line = lines
            .find(|line| line.contains("libhsa-runtime64"))
            .unwrap();
        let runtime = Path::new(line.split(' ').nth(2).unwrap()).canonicalize();
        assert_eq!(runtime.unwrap().parent(), Some(toolchain.library_dir()));
    }
}

#[test]
fn a_code_object_is_a_bare_elf_that_llvm_reads() {
    let toolchain = Toolchain::get();
    let object = toolchain.code_object(BARRIER, toolchain.arch(), &[]);
    assert!(fs::read(&object).unwrap().starts_with(b"\x7fELF"));
    let listing = run(Command::new(toolchain.llvm_tool("llvm-objdump"))
        .arg("-d")
        .arg(object));
    assert!(listing.stdout.contains("s_barrier"));
}

#[test]
fn a_build_is_reused_until_an_input_changes() {
    let temp = tempfile::tempdir().unwrap();
    let write = |name, text: &str| fs::write(temp.path().join(name), text).unwrap();
    write(
        "sum.c",
        "#include \"outer.h\"\nint main(void) { return A + B; }\n",
    );
    write("outer.h", "#include \"inner.h\"\n");
    write("inner.h", "#define A 1\n");
    let build = |flag| c_program(temp.path().join("sum.c"), &[flag]);
    let result = |flag| run(Command::new(build(flag))).status.code();
    let built_at = |flag| build(flag).metadata().unwrap().modified().unwrap();

    assert_eq!(built_at("-DB=10"), built_at("-DB=10"));
    assert_eq!(result("-DB=10"), Some(11));
    assert_eq!(result("-DB=20"), Some(21));
    write("inner.h", "#define A 2\n");
    assert_eq!(result("-DB=20"), Some(22));
}

#[test]
fn converses_with_a_child() {
    let mut child = shell("echo ask 1; read a; echo ask 2 $a; echo note >&2; read b");
    assert_eq!(child.wait_for_line("ask"), "ask 1");
    child.send_line("yes");
    assert_eq!(child.wait_for_line("note"), "note");
    assert_eq!(child.wait_for_line("ask"), "ask 2 yes");
    child.signal(libc::SIGTERM);
    let finished = child.wait();
    assert_eq!(finished.status.signal(), Some(libc::SIGTERM));
    assert_eq!(finished.stdout, "ask 1\nask 2 yes\n");
}

#[test]
#[should_panic(expected = "did not end within")]
fn a_wait_is_bounded() {
    shell("read never")
        .with_timeout(Duration::from_millis(50))
        .wait();
}

#[test]
#[should_panic(expected = "ended without a line")]
fn a_line_that_cannot_come_fails_at_once() {
    shell("echo other").wait_for_line("ready");
}
