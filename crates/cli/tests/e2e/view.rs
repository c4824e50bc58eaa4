//! `wavetap view`, with this test in the place of the browser.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use wavetap_devkit::{Child, perfetto, run};

use crate::job::wavetap;
use crate::query::with_kernels;

const UI: &str = "https://ui.perfetto.dev";

#[test]
fn only_the_trace_is_served_and_only_to_the_ui() {
    let out = with_kernels(&["first", "second"]);
    let scratch = tempfile::tempdir().unwrap();
    let view = |port: &str| {
        let mut command = wavetap();
        command.args(["view", "kernels.csv", "--no-browser", "--port", port]);
        command
            .current_dir(out.0.path())
            .env("TMPDIR", scratch.path());
        command
    };
    let mut server = Child::spawn(view("0"));
    let forwarding = server.wait_for_line("ssh -N -L 9001:127.0.0.1:");
    let port = forwarding.split([':', ' ']).nth(7).unwrap().to_owned();
    let link = server.wait_for_line(UI);
    let path = link
        .strip_prefix(&format!("{UI}/#!/?url=http://127.0.0.1:9001"))
        .unwrap();
    assert!(
        path.ends_with("/kernels.pftrace") && path.len() == 49,
        "{path}"
    );
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);

    // The kernel's list has the address and the port in hexadecimal.
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!(
        " 0100007F:{:04X} 00000000:0000 0A",
        port.parse::<u16>().unwrap()
    )));

    let connect = || TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    let _idle = connect();
    let ask = |line: &str, host: &str, origin: &str| {
        let (mut stream, mut answer) = (connect(), Vec::new());
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let request = format!("{line} HTTP/1.1\r\nHost: {host}\r\nOrigin: {origin}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let body = answer.split_off(memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(answer).unwrap(), body)
    };
    let (get, host) = (format!("GET {path}"), "127.0.0.1:9001");
    let (head, body) = ask(&get, host, UI);
    assert!(head.starts_with("HTTP/1.1 200 OK\r\n"), "{head}");
    assert!(head.contains(&format!("\r\nAccess-Control-Allow-Origin: {UI}\r\n")));
    assert!(head.contains(&format!("\r\nContent-Length: {}\r\n", body.len())));
    std::fs::write(out.file(".pftrace"), &body).unwrap();
    assert_eq!(
        perfetto::query(
            &out.file(".pftrace"),
            &["select name, dur from slice order by dur"]
        ),
        [[["first", "1000"], ["second", "2000"]]]
    );
    assert_eq!(ask(&get, "localhost:9001", UI).1, body);
    assert!(
        ask(&format!("OPTIONS {path}"), host, UI)
            .0
            .contains("Allow-Private-Network: true")
    );

    for (line, host, origin, status) in [
        (&*get, host, "https://other.example", "403"),
        (&*get, "other.example:9001", UI, "403"),
        ("GET /", host, UI, "404"),
        ("GET /kernels.csv", host, UI, "404"),
        ("GET /kernels.pftrace", host, UI, "404"),
        (&format!("{get}/../../kernels.csv"), host, UI, "404"),
        ("POST /status", host, UI, "404"),
        (&format!("PUT {path}"), host, UI, "405"),
        (&format!("HEAD {path}"), host, UI, "200"),
        ("nonsense", host, UI, "400"),
    ] {
        let (head, body) = ask(line, host, origin);
        assert_eq!((&head[9..12], body.len()), (status, 0), "{line}");
    }

    let second = run(view(&port));
    assert_eq!(second.status.code(), Some(1));
    assert!(
        second
            .stderr
            .contains(&format!("cannot listen on 127.0.0.1:{port}"))
    );
    server.signal(libc::SIGTERM);
    server.wait();
}
