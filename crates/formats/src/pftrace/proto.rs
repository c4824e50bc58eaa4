//! The few Perfetto messages that we write, with only the fields that we set.

use prost::Message;

/// A file is a sequence of fields with this tag.
pub const PACKET: u64 = 1;

/// The tags of `TracePacket`.
pub mod packet {
    /// On `CLOCK_BOOTTIME`, which is Perfetto's default too.
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE: u64 = 10;
    pub const EVENT: u64 = 11;
    pub const INTERNED_DATA: u64 = 12;
    pub const FLAGS: u64 = 13;
    pub const TRACK: u64 = 60;
}

pub const INCREMENTAL_STATE_CLEARED: u64 = 1;
pub const NEEDS_INCREMENTAL_STATE: u64 = 2;

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub parent_uuid: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
}

pub const UNIT_BYTES: u32 = 3;

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(uint32, tag = "3")]
    pub unit: u32,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(string, repeated, tag = "2")]
    pub cmdline: Vec<String>,
    #[prost(string, tag = "6")]
    pub process_name: String,
    #[prost(string, repeated, tag = "8")]
    pub process_labels: Vec<String>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub thread_name: String,
}

pub const SLICE_BEGIN: u64 = 1;
pub const SLICE_END: u64 = 2;
pub const COUNTER: u64 = 4;

/// The tags of `TrackEvent`.
pub mod event {
    pub const CATEGORY_IID: u64 = 3;
    pub const ANNOTATION: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const NAME_IID: u64 = 10;
    pub const TRACK: u64 = 11;
    pub const NAME: u64 = 23;
    pub const COUNTER_VALUE: u64 = 30;
    pub const FLOW: u64 = 47;
    pub const TERMINATING_FLOW: u64 = 48;
}

/// The tags of `DebugAnnotation`.
pub mod annotation {
    pub const NAME_IID: u64 = 1;
    pub const NUMBER: u64 = 3;
    pub const TEXT: u64 = 6;
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub event_categories: Vec<InternedName>,
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<InternedName>,
    #[prost(message, repeated, tag = "3")]
    pub debug_annotation_names: Vec<InternedName>,
}

#[derive(Message)]
pub struct InternedName {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}
