//! Writes tracks and slices as Perfetto's packets, with each name spelled out once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use foldhash::fast::RandomState;
use prost::Message;

use super::proto::{
    self, DebugAnnotation, InternedData, InternedName, TracePacket, TrackDescriptor, TrackEvent,
};

const BUFFER_BYTES: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Track(pub u64);

/// The beginning of a slice.
pub struct Begin<'a> {
    pub track: Track,
    pub time: u64,
    pub category: &'a str,
    pub name: &'a str,
    /// The arrows that start at it.
    pub arrows_out: Range<u64>,
    /// The arrow that ends at it, or 0.
    pub arrow_in: u64,
}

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

    /// Declares a track, and chooses its `uuid`.
    pub fn track(&mut self, descriptor: TrackDescriptor) -> io::Result<Track> {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor {
            uuid: self.tracks,
            ..descriptor
        });
        self.put(TracePacket {
            track_descriptor,
            ..TracePacket::default()
        })?;
        Ok(Track(self.tracks))
    }

    /// Annotates the next slice that begins.
    pub fn number(&mut self, name: &str, value: impl Into<u64>) -> &mut Self {
        self.annotate(name, Some(value.into()), None)
    }

    /// Annotates the next slice that begins.
    pub fn text(&mut self, name: &str, value: impl Into<String>) -> &mut Self {
        self.annotate(name, None, Some(value.into()))
    }

    pub fn begin(&mut self, slice: Begin) -> io::Result<()> {
        let event = TrackEvent {
            r#type: proto::SLICE_BEGIN,
            track_uuid: slice.track.0,
            category_iid: self.categories.id(slice.category),
            name_iid: self.slice_names.id(slice.name),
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

    /// Ends whichever slice is innermost on the track at that time.
    pub fn end(&mut self, track: Track, time: u64) -> io::Result<()> {
        let event = TrackEvent {
            r#type: proto::SLICE_END,
            track_uuid: track.0,
            ..TrackEvent::default()
        };
        self.put(TracePacket {
            timestamp: Some(time),
            track_event: Some(event),
            ..TracePacket::default()
        })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn annotate(
        &mut self,
        name: &str,
        uint_value: Option<u64>,
        string_value: Option<String>,
    ) -> &mut Self {
        let name_iid = self.annotation_names.id(name);
        self.annotations.push(DebugAnnotation {
            name_iid,
            uint_value,
            string_value,
        });
        self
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

/// One of Perfetto's tables of interned strings.
#[derive(Default)]
struct Names {
    ids: HashMap<String, u64, RandomState>,
    unsent: Vec<InternedName>,
}

impl Names {
    fn id(&mut self, name: &str) -> u64 {
        if let Some(&iid) = self.ids.get(name) {
            return iid;
        }
        let iid = self.ids.len() as u64 + 1;
        self.ids.insert(name.into(), iid);
        self.unsent.push(InternedName {
            iid,
            name: name.into(),
        });
        iid
    }
}
