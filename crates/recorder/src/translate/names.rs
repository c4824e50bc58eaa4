//! The names that a program gives: to threads, streams and devices, and through ranges to kernels.

use std::collections::HashMap;
use std::sync::Arc;

use wavetap_trace::{AgentKind, KernelId, Label, ProcessKey, Record, Thread};
use wavetap_wire::Corrupt;
use wavetap_wire::message::{Message, Name, Named, RangeName, Work};

use super::catalogue::Catalogue;
use crate::output::{Output, Sink};

/// A longer name is cut to this many bytes.
const NAME_LIMIT: usize = 4096;
/// The memory that renamed kernels may take. Beyond it, a kernel under a new name keeps its own.
const RENAMED_BYTES_LIMIT: usize = 64 << 20;
/// The ranges that are remembered, over all threads.
const RANGES_LIMIT: usize = 1 << 15;
const DEVICES_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Names {
    /// By thread, outermost first. `None` stands for an empty name, or one that was lost.
    stacks: HashMap<u32, Vec<Option<Arc<str>>>>,
    ranges: usize,
    /// By the id of a dispatch that has yet to be reported.
    in_flight: HashMap<u64, Arc<str>>,
    renamed: HashMap<(KernelId, Arc<str>), KernelId>,
    renamed_bytes: usize,
    /// A program may name a device before it starts the GPU, so these wait for the end.
    devices: Vec<(Name, String)>,
}

impl Names {
    pub fn range(&mut self, message: Message<'_>) -> Result<(), Corrupt> {
        let (RangeName { index, left }, name) = message.body_and_text()?;
        let (index, tid) = (index as usize, message.header.tid());
        if index >= RangeName::DEPTH_LIMIT {
            return Err(Corrupt);
        }
        let mut stack = self.stacks.remove(&tid).unwrap_or_default();
        self.ranges -= stack.len();
        if left == RangeName::PUSH {
            stack.resize(index, None);
            stack.push((!name.is_empty()).then(|| text(name).into()));
        } else {
            if index < stack.len() {
                stack.remove(index);
            }
            stack.truncate(left as usize);
        }
        if !stack.is_empty() && self.ranges < RANGES_LIMIT {
            self.ranges += stack.len();
            self.stacks.insert(tid, stack);
        }
        Ok(())
    }

    /// Notes the range that a dispatch was launched in, which may be gone when the dispatch ends.
    #[inline]
    pub fn submitted(&mut self, tid: u32, dispatch: u64) {
        if let Some(Some(name)) = self.stacks.get(&tid).and_then(|stack| stack.last()) {
            self.in_flight.insert(dispatch, name.clone());
        }
    }

    /// Call once for each submitted dispatch, and pass the result to [`Names::kernel`].
    #[inline]
    pub fn take(&mut self, dispatch: u64) -> Option<Arc<str>> {
        self.in_flight.remove(&dispatch)
    }

    pub fn peek(&self, dispatch: u64) -> Option<Arc<str>> {
        self.in_flight.get(&dispatch).cloned()
    }

    /// The id under which `kernel` has this name.
    pub fn kernel<S: Sink>(
        &mut self,
        kernel: KernelId,
        name: Arc<str>,
        catalogue: &mut Catalogue,
        out: &mut Output<S>,
    ) -> KernelId {
        let key = (kernel, name);
        if let Some(&known) = self.renamed.get(&key) {
            return known;
        }
        if self.renamed_bytes > RENAMED_BYTES_LIMIT {
            return kernel;
        }
        self.renamed_bytes += 128 + key.1.len();
        if self.renamed_bytes > RENAMED_BYTES_LIMIT {
            out.note(
                None,
                "there are too many different range names, so later kernels keep their own",
            );
        }
        let id = catalogue.rename(kernel, &key.1, out);
        self.renamed.insert(key, id);
        id
    }

    pub fn name<S: Sink>(
        &mut self,
        message: Message<'_>,
        process: ProcessKey,
        catalogue: &mut Catalogue,
        out: &mut Output<S>,
    ) -> Result<(), Corrupt> {
        let (named, name) = message.body_and_text::<Name>()?;
        let (name, tid) = (text(name), message.header.tid());
        if named.what == Named::Thread as u64 {
            out.write(&Record::Thread(Thread { process, tid, name }));
        } else if named.what == Named::Stream as u64 {
            let work = Work {
                stream: named.handle,
                stamp: named.stamp,
                ..Work::default()
            };
            let stream = Some(catalogue.stream(work, tid));
            out.write(&Record::Label(Label {
                process,
                stream,
                name: Some(name),
                ..Label::default()
            }));
        } else {
            self.devices
                .retain(|(old, _)| (old.what, old.handle) != (named.what, named.handle));
            if self.devices.len() < DEVICES_LIMIT {
                self.devices.push((named, name));
            }
        }
        Ok(())
    }

    pub fn finish<S: Sink>(
        &mut self,
        process: ProcessKey,
        catalogue: &Catalogue,
        out: &mut Output<S>,
    ) {
        for (named, name) in self.devices.drain(..) {
            let agent = if named.what == Named::Device as u64 {
                catalogue.device(named.handle)
            } else {
                let (agent, kind) = catalogue.agent(named.handle, AgentKind::Other);
                (kind != AgentKind::Other).then_some(agent)
            };
            match agent {
                Some(_) => out.write(&Record::Label(Label {
                    process,
                    agent,
                    name: Some(name),
                    ..Label::default()
                })),
                None => out.note(
                    Some(process),
                    format!("the device that the program named {name:?} is not in the trace"),
                ),
            }
        }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(NAME_LIMIT)]).into_owned()
}
