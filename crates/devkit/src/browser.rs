//! Headless Chromium, as the judge of the page that we write.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::{run, system_program};

/// Notes whatever goes wrong in the page, from before its first script.
const WATCH: &str = "<script>
const problems = [];
addEventListener('error', (event) => problems.push(`${event.message} at line ${event.lineno}`));
addEventListener('securitypolicyviolation', (event) => problems.push(`blocked ${event.blockedURI}`));
</script>";
const ANSWER: &str = "answer:";

/// Loads a page 1,400 pixels wide, runs `script` in it as the body of a function, and gives what
/// that returns. It fails the test if any script throws, or if the page asks for anything outside it.
#[track_caller]
pub fn evaluate(page: &str, script: &str) -> Value {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("page.html");
    let driver = format!(
        "<script>onload = () => {{
           let value = null;
           try {{ value = (() => {{ {script} }})(); }} catch (error) {{ problems.push(error.stack); }}
           const bytes = new TextEncoder().encode(JSON.stringify([problems, value]));
           document.documentElement.textContent = `{ANSWER}${{bytes.join()}};`;
         }};</script>"
    );
    let page = page.replacen("<head>", &format!("<head>{WATCH}"), 1) + &driver;
    fs::write(&path, page).expect("cannot write the page");

    let name = "chromium-headless-shell";
    let mut chromium = Command::new(system_program(name, name));
    // Its sandbox does not start as root, nor in most containers. It may reach no host and no bus.
    chromium
        .args(["--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"])
        .args(["--disable-background-networking", "--no-proxy-server"])
        .args([
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--window-size=1400,1000",
        ])
        .arg(format!("--user-data-dir={}", folder.path().display()))
        .envs(["SESSION", "SYSTEM"].map(|bus| (format!("DBUS_{bus}_BUS_ADDRESS"), "disabled:")))
        .arg("--dump-dom")
        .arg(&path);
    let finished = run(chromium).assert_success();
    let (_, answer) = finished.stdout.rsplit_once(ANSWER).expect("an answer");
    let numbers = answer.split(';').next().unwrap_or_default().split(',');
    let bytes = Vec::from_iter(numbers.map(|byte| byte.parse().expect("the script ran")));
    let (problems, value): (Vec<String>, Value) = serde_json::from_slice(&bytes).expect("JSON");
    assert!(problems.is_empty(), "the page failed: {problems:#?}");
    value
}
