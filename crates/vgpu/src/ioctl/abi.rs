//! The arguments of the driver's requests, each up to the last field that we use.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::request::UserArray;

/// Declares C structures, and checks the size of each.
macro_rules! structures {
    ($($name:ident[$size:literal] { $($field:ident: $type:ty),* })*) => {$(
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

structures! {
    Version[8] { major: u32, minor: u32 }
    CreateQueue[56] {
        ring: u64, write_index: u64, read_index: u64, doorbell_offset: u64, ring_bytes: u32,
        gpu_id: u32, kind: u32, percentage: u32, priority: u32, id: u32
    }
    UpdateQueue[24] { ring: u64, id: u32, ring_bytes: u32, percentage: u32, priority: u32 }
    ClockCounters[40] { gpu: u64, cpu: u64, system: u64, system_hz: u64, gpu_id: u32, pad: u32 }
    CreateEvent[32] {
        page: u64, trigger_data: u32, kind: u32, auto_reset: u32, node: u32, id: u32, slot: u32
    }
    WaitEvents[24] {
        events: UserArray<EventData>, count: u32, all: u32, timeout_ms: u32, timed_out: u32
    }
    // A signal event uses the first field as its age, and a memory event the next three too.
    EventData[48] {
        age_or_reason: u64, reason_high: u64, address: u64, gpu_id: u32, error_type: u32,
        extension: u64, id: u32, pad: u32
    }
    TileConfig[24] { tables: [u64; 2], counts: [u32; 2] }
    Apertures[16] { apertures: UserArray<Aperture>, count: u32, pad: u32 }
    Aperture[56] { lds: [u64; 2], scratch: [u64; 2], memory: [u64; 2], gpu_id: u32, pad: u32 }
    Allocate[40] { address: u64, len: u64, handle: u64, offset: u64, gpu_id: u32, flags: u32 }
    Map[24] { handle: u64, gpu_ids: UserArray<u32>, count: u32, done: u32 }
    AvailableMemory[16] { bytes: u64, gpu_id: u32, pad: u32 }
    ExportBuffer[16] { handle: u64, flags: u32, fd: i32 }
    RuntimeEnable[16] { debug: u64, mode: u32, capabilities: u32 }
    Svm[24] { address: u64, len: u64, operation: u32, count: u32 }
    SvmAttribute[8] { kind: u32, value: u32 }

    RenderVersion[64] { version: [u32; 3], pad: u32, texts: [RenderText; 3] }
    RenderText[16] { len: u64, bytes: UserArray<u8> }
    RenderClient[8] { index: u32, authenticated: u32 }
    OpenBuffer[12] { handle: u32, flags: u32, fd: i32 }
    MapBuffer[40] {
        handle: u32, pad: u32, operation: u32, flags: u32, address: u64, skipped: u64, len: u64
    }
    RenderQuery[16] { result: UserArray<u8>, len: u32, query: u32 }
}
