//! As much HTTP as it takes to give one file to one site's pages. No request names a file on disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::say;

/// Browsers open connections that they do not use, so one thread would keep the real request waiting.
const WORKERS: usize = 16;
const HEAD_BYTES: u64 = 16 << 10;
const READ_PATIENCE: Duration = Duration::from_secs(5);
/// A browser stops reading while it asks its user.
const WRITE_PATIENCE: Duration = Duration::from_secs(300);

pub struct Offer {
    pub file: File,
    pub path: String,
    pub origin: String,
}

#[derive(Default)]
struct Request {
    method: String,
    path: String,
    host: String,
    origin: Option<String>,
}

pub fn serve(listener: &TcpListener, offer: &Offer) -> ! {
    let work = || -> ! {
        loop {
            match listener.accept() {
                // A client that goes away is its own concern.
                Ok((stream, _)) => drop(offer.answer(stream)),
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..WORKERS {
            scope.spawn(|| work());
        }
        work()
    })
}

impl Offer {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(READ_PATIENCE))?;
        stream.set_write_timeout(Some(WRITE_PATIENCE))?;
        let Some(request) = read_request(&stream) else {
            return self.head(&mut stream, "400 Bad Request", "", 0);
        };
        // Another name means that a site has pointed its own at this address.
        let host = request.host.split(':').next().unwrap_or_default();
        let is_local = host == "127.0.0.1" || host.eq_ignore_ascii_case("localhost");
        if !is_local || request.origin.is_some_and(|origin| origin != self.origin) {
            return self.head(&mut stream, "403 Forbidden", "", 0);
        }
        // The UI also asks this port for `/status`, and must learn that no trace_processor is here.
        if request.path != self.path {
            return self.head(&mut stream, "404 Not Found", "", 0);
        }
        let length = self.file.metadata()?.len();
        match &*request.method {
            "OPTIONS" => {
                let allowed = "Access-Control-Allow-Methods: GET, HEAD\r\n\
                    Access-Control-Allow-Private-Network: true\r\n";
                self.head(&mut stream, "200 OK", allowed, 0)
            }
            method @ ("GET" | "HEAD") => {
                let kind = "Content-Type: application/octet-stream\r\n";
                self.head(&mut stream, "200 OK", kind, length)?;
                if method == "GET" {
                    self.send(&mut stream, length)?;
                    say("Sent the trace.\n");
                }
                Ok(())
            }
            _ => self.head(
                &mut stream,
                "405 Method Not Allowed",
                "Allow: GET, HEAD, OPTIONS\r\n",
                0,
            ),
        }
    }

    fn head(
        &self,
        stream: &mut TcpStream,
        status: &str,
        more: &str,
        length: u64,
    ) -> io::Result<()> {
        let head = format!(
            "HTTP/1.1 {status}\r\nAccess-Control-Allow-Origin: {}\r\n{more}Content-Length: {length}\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            self.origin
        );
        stream.write_all(head.as_bytes())
    }

    fn send(&self, stream: &mut TcpStream, length: u64) -> io::Result<()> {
        const PIECE: usize = 256 << 10;
        let mut buffer = vec![0; PIECE];
        for offset in (0..length).step_by(PIECE) {
            let piece = &mut buffer[..(length - offset).min(PIECE as u64) as usize];
            self.file.read_exact_at(piece, offset)?;
            stream.write_all(piece)?;
        }
        Ok(())
    }
}

/// `None` if it is malformed, too long or too slow.
fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut lines = BufReader::new(stream.take(HEAD_BYTES)).lines();
    let first = lines.next()?.ok()?;
    let [method, path, _version] = Vec::from_iter(first.split(' ')).try_into().ok()?;
    let mut request = Request {
        method: method.into(),
        path: path.into(),
        ..Request::default()
    };
    loop {
        let line = lines.next()?.ok()?;
        if line.is_empty() {
            return Some(request);
        }
        let (name, value) = line.split_once(':')?;
        match &*name.to_ascii_lowercase() {
            "host" => request.host = value.trim().into(),
            "origin" => request.origin = Some(value.trim().into()),
            _ => {}
        }
    }
}
