//! Writes tracks and slices as Perfetto's packets, with each name spelled out once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use prost::Message;

use super::proto::{
    self, CounterDescriptor, DebugAnnotation, InternedData, InternedName, ProcessDescriptor,
    ThreadDescriptor, TracePacket, TrackDescriptor, TrackEvent,
};
use crate::timeline::canvas::{Begin, Canvas, Track, TrackKind, Value};

const BUFFER_BYTES: usize = 1 << 18;
/// Once the names of slices take this much memory, further ones are spelled out every time.
const NAME_BYTES: usize = 16 << 20;

pub struct Packets {
    file: File,
    buffer: Vec<u8>,
    started: bool,
    tracks: u64,
    categories: Names,
    slice_names: Names,
    annotation_names: Names,
    /// For the next slice that begins.
    annotations: Vec<DebugAnnotation>,
}

impl Packets {
    pub fn new(file: File) -> io::Result<Self> {
        let mut packets = Self {
            file,
            buffer: Vec::new(),
            started: false,
            tracks: 0,
            categories: Names::default(),
            slice_names: Names::default(),
            annotation_names: Names::default(),
            annotations: Vec::new(),
        };
        packets.put(TracePacket::default())?;
        Ok(packets)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn put_event(&mut self, time: u64, event: TrackEvent) -> io::Result<()> {
        self.put(TracePacket {
            timestamp: Some(time),
            track_event: Some(event),
            ..TracePacket::default()
        })
    }

    fn put(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        packet.sequence_flags = match std::mem::replace(&mut self.started, true) {
            false => proto::INCREMENTAL_STATE_CLEARED,
            true => proto::NEEDS_INCREMENTAL_STATE,
        };
        proto::Trace { packet }.encode(&mut self.buffer)?;
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }
}

impl Canvas for Packets {
    fn track(&mut self, kind: TrackKind) -> io::Result<Track> {
        self.tracks += 1;
        let mut track = TrackDescriptor {
            uuid: self.tracks,
            ..TrackDescriptor::default()
        };
        match kind {
            TrackKind::Process {
                pid,
                command,
                label,
            } => {
                track.process = Some(ProcessDescriptor {
                    pid,
                    cmdline: command.to_vec(),
                    process_name: command.first().cloned().unwrap_or_default(),
                    process_labels: label.into_iter().map(String::from).collect(),
                });
            }
            TrackKind::Thread {
                process,
                pid,
                tid,
                name,
            } => {
                track.parent_uuid = process.0;
                track.thread = Some(ThreadDescriptor {
                    pid,
                    tid,
                    thread_name: name.into(),
                });
            }
            TrackKind::Slices { process, name } => {
                (track.parent_uuid, track.name) = (process.0, name.into())
            }
            TrackKind::Counter { process, name } => {
                (track.parent_uuid, track.name) = (process.0, name.into());
                track.counter = Some(CounterDescriptor {
                    unit: proto::UNIT_BYTES,
                });
            }
        }
        self.put(TracePacket {
            track_descriptor: Some(track),
            ..TracePacket::default()
        })?;
        Ok(Track(self.tracks))
    }

    fn annotate(&mut self, name: &str, value: Value) {
        let (uint_value, string_value) = match value {
            Value::Number(number) => (Some(number), None),
            Value::Text(text) => (None, Some(text.into())),
        };
        let name_iid = self.annotation_names.id(name);
        self.annotations.push(DebugAnnotation {
            name_iid,
            uint_value,
            string_value,
        });
    }

    fn begin(&mut self, slice: Begin) -> io::Result<()> {
        let names = &mut self.slice_names;
        let interned = names.bytes < NAME_BYTES || names.ids.contains_key(slice.name);
        let event = TrackEvent {
            r#type: proto::SLICE_BEGIN,
            track_uuid: slice.track.0,
            category_iid: self.categories.id(slice.category),
            name_iid: if interned { names.id(slice.name) } else { 0 },
            name: (!interned).then(|| slice.name.into()),
            counter_value: None,
            debug_annotations: self.annotations.split_off(0),
            flow_ids: slice.arrows_out.collect(),
            terminating_flow_id: slice.arrow_in,
        };
        let new = InternedData {
            event_categories: std::mem::take(&mut self.categories.unsent),
            event_names: std::mem::take(&mut self.slice_names.unsent),
            debug_annotation_names: std::mem::take(&mut self.annotation_names.unsent),
        };
        self.put(TracePacket {
            timestamp: Some(slice.time),
            track_event: Some(event),
            interned_data: (new.encoded_len() > 0).then_some(new),
            ..TracePacket::default()
        })
    }

    fn end(&mut self, track: Track, time: u64) -> io::Result<()> {
        self.put_event(
            time,
            TrackEvent {
                r#type: proto::SLICE_END,
                track_uuid: track.0,
                ..TrackEvent::default()
            },
        )
    }

    fn count(&mut self, track: Track, time: u64, value: u64) -> io::Result<()> {
        self.put_event(
            time,
            TrackEvent {
                r#type: proto::COUNTER,
                track_uuid: track.0,
                counter_value: Some(value.try_into().unwrap_or(i64::MAX)),
                ..TrackEvent::default()
            },
        )
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

/// One of Perfetto's tables of interned strings.
#[derive(Default)]
struct Names {
    ids: HashMap<String, u64, RandomState>,
    unsent: Vec<InternedName>,
    bytes: usize,
}

impl Names {
    fn id(&mut self, name: &str) -> u64 {
        if let Some(&iid) = self.ids.get(name) {
            return iid;
        }
        let iid = self.ids.len() as u64 + 1;
        self.bytes += name.len() + 64;
        self.ids.insert(name.into(), iid);
        self.unsent.push(InternedName {
            iid,
            name: name.into(),
        });
        iid
    }
}
