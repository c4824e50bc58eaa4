//! Runs the README's examples, so that they cannot rot.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use wavetap_devkit::{Child, Toolchain, copy_program, run, workspace_root};

use crate::job::{PROMPT, can_attach, hip_program, sim};

/// The README's word for the id of a running program.
const PID: &str = "4242";

/// The lines of its `sh` blocks, without their comments.
fn examples() -> Vec<String> {
    let readme = fs::read_to_string(workspace_root().join("README.md")).unwrap();
    let blocks = readme.split("```sh\n").skip(1);
    let lines = blocks.flat_map(|block| block.split("```").next().unwrap().lines());
    let commands = lines.map(|line| line.split(" #").next().unwrap().trim().into());
    commands.filter(|line: &String| !line.is_empty()).collect()
}

/// On the virtual GPU, with wavetap on the `PATH`.
fn shell(line: &str, folder: &Path) -> Command {
    let bin = Path::new(env!("CARGO_BIN_EXE_wavetap")).with_file_name("");
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let mut shell = sim("sh");
    shell.args(["-c", &format!("exec {line}")]);
    shell.env("PATH", path).current_dir(folder);
    shell
}

#[test]
fn every_example_works() {
    if !can_attach() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    copy_program(hip_program("examples/vector_add.hip"), folder.join("app"));
    let mut app = Child::spawn(shell("./app --loop", folder));
    app.wait_for_line("ready");
    let pid = app.pid().to_string();
    for name in ["old.wavetap", "new.wavetap"] {
        symlink(format!("app-{pid}.wavetap"), folder.join(name)).unwrap();
    }

    let mut ran = 0;
    for line in examples() {
        println!("$ {line}");
        let line = line.replace(PID, &pid);
        let words = Vec::from_iter(line.split_whitespace());
        let finished = match words[..] {
            // The first runs this test, and the others have tests of their own.
            ["cargo", "xtask", "test" | "demo" | "dist"] | ["cargo", "install", ..] => continue,
            ["wavetap", "attach", ..] => {
                let mut attach = Child::spawn(shell(&line, folder));
                attach.wait_for_line(PROMPT);
                app.skip_output();
                (0..3).for_each(|_| drop(app.wait_for_line("round ")));
                attach.send_line("");
                attach.wait()
            }
            ["wavetap", "doctor", ..] => {
                let mut doctor = shell(&format!("wavetap sim --gpu gfx90a -- {line}"), folder);
                // An unpacked ROCm needs its own C library. The doctor then finds the distribution's.
                if Toolchain::get().loader_flags().is_empty() {
                    let libraries = Toolchain::get().library_dir();
                    doctor.env("ROCM_PATH", libraries.with_file_name(""));
                }
                run(doctor)
            }
            ["wavetap", "sim", ..] if !Toolchain::get().supports("gfx942") => {
                run(shell(&line.replacen("sim", "sim --gpu gfx90a", 1), folder))
            }
            ["wavetap", "top", ..] => run(shell(&format!("{line} -n 1"), folder)),
            ["wavetap", "view", ..] => {
                let mut view =
                    Child::spawn(shell(&format!("{line} --port 0 --no-browser"), folder));
                view.wait_for_line("/#!/?url=");
                view.signal(Signal::SIGTERM as i32);
                view.wait();
                continue;
            }
            ["wavetap", ..] => run(shell(&line, folder)),
            _ => panic!("this test cannot run `{line}`"),
        };
        let finished = finished.assert_success();
        if matches!(words[1], "report" | "query") && !line.contains("--html") {
            assert!(
                finished.stdout.contains("vector_add"),
                "{}",
                finished.stdout
            );
        }
        ran += 1;
    }
    assert!(ran >= 8, "only {ran} examples");
    app.send_line("");
    app.wait().assert_success();
}
