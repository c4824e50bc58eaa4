//! Writes tracks and slices as Perfetto's packets, with each name spelled out once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use prost::Message;

use super::proto::{
    self, CounterDescriptor, InternedData, InternedName, ProcessDescriptor, ThreadDescriptor,
    TrackDescriptor, annotation, event, packet,
};
use super::wire::{Fields, Short};
use crate::timeline::canvas::{Begin, CALL_NUMBERS, Canvas, Track, TrackKind, Value};

const BUFFER_BYTES: usize = 1 << 18;
/// Once the names of slices take this much memory, further ones are spelled out every time.
const NAME_BYTES: usize = 16 << 20;

pub struct Packets {
    file: File,
    buffer: Fields,
    tracks: u64,
    categories: Names,
    slice_names: Names,
    annotation_names: Names,
    /// For the next slice that begins.
    annotations: Fields,
}

impl Packets {
    pub fn new(file: File) -> io::Result<Self> {
        let mut packets = Self {
            file,
            buffer: Fields::default(),
            tracks: 0,
            categories: Names::default(),
            slice_names: Names::default(),
            annotation_names: Names::default(),
            annotations: Fields::default(),
        };
        // They come first, so that each one's id is its place.
        (CALL_NUMBERS.iter()).for_each(|name| _ = packets.annotation_names.id(name));
        put(
            &mut packets.buffer,
            proto::INCREMENTAL_STATE_CLEARED,
            |_| {},
        );
        Ok(packets)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(self.buffer.as_bytes())?;
        self.buffer.clear();
        Ok(())
    }

    #[inline(always)]
    fn put_event(
        &mut self,
        time: u64,
        kind: u64,
        track: Track,
        more: impl FnOnce(&mut Short),
    ) -> io::Result<()> {
        self.buffer.short(
            #[inline(always)]
            |file| {
                file.message(
                    proto::PACKET,
                    #[inline(always)]
                    |fields| {
                        put_head(fields, proto::NEEDS_INCREMENTAL_STATE);
                        fields.number(packet::TIMESTAMP, time);
                        fields.message(
                            packet::EVENT,
                            #[inline(always)]
                            |fields| {
                                fields.number(event::TYPE, kind);
                                fields.number(event::TRACK, track.0);
                                more(fields);
                            },
                        );
                    },
                )
            },
        );
        self.flush_if_full()
    }

    #[inline(always)]
    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.as_bytes().len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }
}

#[inline(always)]
fn put(file: &mut Fields, flags: u64, fill: impl FnOnce(&mut Fields)) {
    file.message(proto::PACKET, |fields| {
        fields.short(|fields| put_head(fields, flags));
        fill(fields);
    });
}

#[inline(always)]
fn put_head(fields: &mut Short, flags: u64) {
    fields.number(packet::SEQUENCE, 1);
    fields.number(packet::FLAGS, flags);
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
        put(&mut self.buffer, proto::NEEDS_INCREMENTAL_STATE, |fields| {
            fields.bytes(packet::TRACK, &track.encode_to_vec())
        });
        self.flush_if_full()?;
        Ok(Track(self.tracks))
    }

    fn annotate(&mut self, name: &str, value: Value) {
        let name = self.annotation_names.id(name);
        self.annotations.message(event::ANNOTATION, |fields| {
            fields.number(annotation::NAME_IID, name);
            match value {
                Value::Number(number) => fields.number(annotation::NUMBER, number),
                Value::Text(text) => fields.bytes(annotation::TEXT, text.as_bytes()),
            }
        });
    }

    fn annotate_call(&mut self, numbers: &[u64]) {
        self.annotations.short(|fields| {
            for (name, &number) in (1..CALL_NUMBERS.len() as u64 + 1).zip(numbers) {
                fields.message(event::ANNOTATION, |fields| {
                    fields.number(annotation::NAME_IID, name);
                    fields.number(annotation::NUMBER, number);
                });
            }
        });
    }

    fn begin(&mut self, slice: Begin) -> io::Result<()> {
        let names = &mut self.slice_names;
        let interned = names.bytes < NAME_BYTES || names.ids.contains_key(slice.name);
        let name = if interned { names.id(slice.name) } else { 0 };
        let category = self.categories.id(slice.category);
        let tables = [
            &mut self.categories,
            &mut self.slice_names,
            &mut self.annotation_names,
        ];
        let has_new = tables.iter().any(|names| !names.unsent.is_empty());
        let new = has_new.then(|| {
            let [event_categories, event_names, debug_annotation_names] =
                tables.map(|names| std::mem::take(&mut names.unsent));
            InternedData {
                event_categories,
                event_names,
                debug_annotation_names,
            }
            .encode_to_vec()
        });
        put(&mut self.buffer, proto::NEEDS_INCREMENTAL_STATE, |fields| {
            fields.number(packet::TIMESTAMP, slice.time);
            fields.message(packet::EVENT, |fields| {
                fields.short(|fields| {
                    fields.number(event::TYPE, proto::SLICE_BEGIN);
                    fields.number(event::TRACK, slice.track.0);
                    fields.number(event::CATEGORY_IID, category);
                    if interned {
                        fields.number(event::NAME_IID, name);
                    }
                });
                if !interned {
                    fields.bytes(event::NAME, slice.name.as_bytes());
                }
                fields.append(self.annotations.as_bytes());
                (slice.arrows_out).for_each(|arrow| fields.fixed(event::FLOW, arrow));
                if slice.arrow_in != 0 {
                    fields.fixed(event::TERMINATING_FLOW, slice.arrow_in);
                }
            });
            new.inspect(|new| fields.bytes(packet::INTERNED_DATA, new));
        });
        self.annotations.clear();
        self.flush_if_full()
    }

    fn end(&mut self, track: Track, time: u64) -> io::Result<()> {
        self.put_event(time, proto::SLICE_END, track, |_| {})
    }

    fn count(&mut self, track: Track, time: u64, value: u64) -> io::Result<()> {
        let value = value.min(i64::MAX as u64);
        self.put_event(time, proto::COUNTER, track, |fields| {
            fields.number(event::COUNTER_VALUE, value)
        })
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
    /// The short names that were used last, by their keys.
    recent: [([u64; 2], u64); 32],
}

impl Names {
    #[inline(always)]
    fn id(&mut self, name: &str) -> u64 {
        let Some(key) = key_of(name.as_bytes()) else {
            return self.look_up(name);
        };
        let place =
            ((key[0] ^ key[1].rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize;
        if self.recent[place].0 != key {
            self.recent[place] = (key, self.look_up(name));
        }
        self.recent[place].1
    }

    #[inline(never)]
    fn look_up(&mut self, name: &str) -> u64 {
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

/// All the bytes of a name of 2 to 15, and its length.
#[inline(always)]
fn key_of(name: &[u8]) -> Option<[u64; 2]> {
    #[inline(always)]
    fn ends<const N: usize>(name: &[u8]) -> Option<[u64; 2]> {
        #[inline(always)]
        fn word<const N: usize>(bytes: &[u8; N]) -> u64 {
            u64::from_le_bytes(std::array::from_fn(|index| {
                if index < N { bytes[index] } else { 0 }
            }))
        }
        let (first, last) = (
            word::<N>(name.first_chunk()?),
            word::<N>(name.last_chunk()?),
        );
        // The ends overlap, so the lowest byte of the last is in the first too.
        Some([first, last & !0xff | name.len() as u64])
    }
    match name.len() {
        2..4 => ends::<2>(name),
        4..8 => ends::<4>(name),
        8..16 => ends::<8>(name),
        _ => None,
    }
}
