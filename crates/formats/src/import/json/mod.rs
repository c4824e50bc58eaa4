//! rocprofv3's JSON and rocprof's `results.json`, which the keys of the root tell apart.

pub mod agents;
mod legacy;
mod records;
mod scanner;
mod v3;
mod values;

use std::io::BufRead;

use self::scanner::Scanner;
use super::error::{Problem, WHAT_IS_READ, quoted};
use super::input::Input;
use super::sink::Sink;

pub fn read(input: &Input, sink: &mut Sink) -> Result<(), Problem> {
    let (mut v3, mut legacy) = (v3::Reader::default(), legacy::Reader::default());
    let mut others = Vec::new();
    each_member(input, |scanner, key| match key {
        v3::ROOT => v3.read(scanner, sink),
        "traceEvents" => legacy.events(scanner, sink),
        "otherData" => legacy.system(scanner, sink),
        _ => {
            let count = scanner.count()?;
            sink.leave_out(&format!("items under {}", quoted(key)), count);
            if others.len() < 3 {
                others.push(quoted(key));
            }
            Ok(())
        }
    })?;
    if v3.begin_second_pass() {
        each_member(input, |scanner, key| match key {
            v3::ROOT => v3.read(scanner, sink),
            _ => scanner.skip(),
        })?;
    }
    if legacy.found() {
        legacy.finish(sink)
    } else if v3.found() {
        Ok(())
    } else if others.is_empty() {
        Err(Problem::not_a_trace(
            "it is JSON with no records",
            WHAT_IS_READ,
        ))
    } else {
        let keys = others.join(", ");
        let what = format!(
            "it is JSON that begins with {keys}, and has no {:?}",
            v3::ROOT
        );
        Err(Problem::not_a_trace(what, WHAT_IS_READ))
    }
}

fn each_member(
    input: &Input,
    visit: impl FnMut(&mut Scanner<Box<dyn BufRead>>, &str) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let mut scanner = Scanner::new(Box::new(input.text()?) as Box<dyn BufRead>);
    if scanner.peek()? == Some(b'[') {
        let what = "it is a JSON array, and the profilers write an object";
        return Err(Problem::not_a_trace(what, WHAT_IS_READ));
    }
    let result = scanner.members(visit).and_then(|()| scanner.expect_end());
    result.map_err(|problem| problem.at(scanner.place()))
}
