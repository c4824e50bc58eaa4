//! The GPU code that a process has loaded.

use std::collections::{BTreeMap, BTreeSet};

use wavetap_trace::{self as trace, AgentId, ProcessKey, Record};
use wavetap_wire::message;

use crate::output::{Output, Sink};

/// Those that are loaded while this many are in place are left out.
const LOADED_LIMIT: usize = 1 << 20;
const URI_LIMIT: usize = 16 << 10;

#[derive(Default)]
pub struct CodeObjects {
    /// By base address, each with its id.
    loaded: BTreeMap<u64, (u32, message::CodeObject)>,
    /// Each one's executable and base address.
    owners: BTreeSet<(u64, u64)>,
    count: u32,
}

impl CodeObjects {
    /// One that is loaded just as the recording starts may be announced twice.
    pub fn load<S: Sink>(
        &mut self,
        process: ProcessKey,
        object: message::CodeObject,
        uri: &[u8],
        agent: AgentId,
        time: u64,
        out: &mut Output<S>,
    ) {
        if self.owners.len() >= LOADED_LIMIT
            || !self.owners.insert((object.executable, object.base))
        {
            return;
        }
        self.count = self.count.saturating_add(1);
        self.loaded.insert(object.base, (self.count, object));
        out.write(&Record::CodeObject(trace::CodeObject {
            process,
            id: self.count,
            agent,
            uri: String::from_utf8_lossy(&uri[..uri.len().min(URI_LIMIT)]).into_owned(),
            load_base: object.base,
            load_size: object.size,
            load_delta: object.delta,
            time,
        }));
    }

    pub fn unload<S: Sink>(
        &mut self,
        process: ProcessKey,
        executable: u64,
        time: u64,
        out: &mut Output<S>,
    ) {
        let last = if executable == message::Unload::EVERYTHING {
            u64::MAX
        } else {
            executable
        };
        for (_, base) in self
            .owners
            .extract_if((executable, 0)..=(last, u64::MAX), |_| true)
        {
            if let Some((code_object, _)) = self.loaded.remove(&base) {
                out.write(&Record::Unload(trace::Unload {
                    process,
                    code_object,
                    time,
                }));
            }
        }
    }

    /// The id of the one that now holds `address`, or 0.
    pub fn at(&self, address: u64) -> u32 {
        self.holding(address).map_or(0, |&(id, _)| id)
    }

    /// What the loader has added to the addresses in that one's file.
    pub fn delta_at(&self, address: u64) -> i64 {
        self.holding(address).map_or(0, |(_, object)| object.delta)
    }

    fn holding(&self, address: u64) -> Option<&(u32, message::CodeObject)> {
        let (base, found) = self.loaded.range(..=address).next_back()?;
        (address - base < found.1.size).then_some(found)
    }
}
