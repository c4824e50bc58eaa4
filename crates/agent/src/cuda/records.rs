//! The parts of CUPTI's records that are read.
//!
//! Each release adds fields only at the end of a record, so one set of offsets serves all that are
//! known. A test compiles every row against NVIDIA's headers.

use std::ops::RangeInclusive;

/// What `cuptiGetVersion` gives for CUDA 12.0 to 12.9, and for 13.0 to 13.5.
pub const KNOWN_VERSIONS: [RangeInclusive<u32>; 2] = [18..=28, 130_000..=130_599];

macro_rules! layouts {
    ($($name:ident = $c_name:ident { $($field:ident: $type:ty = $c_field:ident @ $offset:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug)]
            pub struct $name { $(pub $field: $type,)* }

            impl $name {
                pub const SIZE: usize = {
                    let mut size = 0;
                    $(if size < $offset + size_of::<$type>() { size = $offset + size_of::<$type>() })*
                    size
                };

                /// `None` if there are too few bytes.
                #[inline]
                pub fn read(bytes: &[u8]) -> Option<Self> {
                    let bytes = bytes.get(..Self::SIZE)?;
                    Some(Self { $($field: <$type>::from_ne_bytes(*bytes[$offset..].first_chunk()?),)* })
                }
            }
        )*

        /// Structure without its version number, field, offset and size.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] =
            &[$($((stringify!($c_name), stringify!($c_field), $offset, size_of::<$type>()),)*)*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $c_name:ident @ $value:literal,)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($c_name), $value),)*];
    };
}

layouts! {
    Any = CUpti_Activity { kind: u32 = kind @ 0, }
    Kernel = CUpti_ActivityKernel {
        registers: u16 = registersPerThread @ 6,
        start: u64 = start @ 16,
        end: u64 = end @ 24,
        device: u32 = deviceId @ 40,
        stream: u32 = streamId @ 48,
        grid_x: u32 = gridX @ 52,
        grid_y: u32 = gridY @ 56,
        grid_z: u32 = gridZ @ 60,
        block_x: u32 = blockX @ 64,
        block_y: u32 = blockY @ 68,
        block_z: u32 = blockZ @ 72,
        static_shared: u32 = staticSharedMemory @ 76,
        dynamic_shared: u32 = dynamicSharedMemory @ 80,
        local: u32 = localMemoryPerThread @ 84,
        correlation: u32 = correlationId @ 92,
        name: usize = name @ 104,
        graph: u32 = graphId @ 156,
        channel: u32 = channelID @ 168,
    }
    Memcpy = CUpti_ActivityMemcpy {
        direction: u8 = copyKind @ 4,
        bytes: u64 = bytes @ 8,
        start: u64 = start @ 16,
        end: u64 = end @ 24,
        device: u32 = deviceId @ 32,
        stream: u32 = streamId @ 40,
        correlation: u32 = correlationId @ 44,
        graph: u32 = graphId @ 72,
    }
    PeerCopy = CUpti_ActivityMemcpyPtoP {
        bytes: u64 = bytes @ 8,
        start: u64 = start @ 16,
        end: u64 = end @ 24,
        stream: u32 = streamId @ 40,
        source: u32 = srcDeviceId @ 44,
        destination: u32 = dstDeviceId @ 52,
        correlation: u32 = correlationId @ 60,
        graph: u32 = graphId @ 80,
    }
    Memset = CUpti_ActivityMemset {
        bytes: u64 = bytes @ 8,
        start: u64 = start @ 16,
        end: u64 = end @ 24,
        device: u32 = deviceId @ 32,
        stream: u32 = streamId @ 40,
        correlation: u32 = correlationId @ 44,
        graph: u32 = graphId @ 72,
    }
    Memory = CUpti_ActivityMemory {
        operation: u32 = memoryOperationType @ 4,
        memory: u32 = memoryKind @ 8,
        correlation: u32 = correlationId @ 12,
        address: u64 = address @ 16,
        bytes: u64 = bytes @ 24,
        time: u64 = timestamp @ 32,
        device: u32 = deviceId @ 52,
    }
    Context = CUpti_ActivityContext { null_stream: u16 = nullStreamId @ 14, }
    Call = CUpti_CallbackData {
        site: u32 = callbackSite @ 0,
        result: usize = functionReturnValue @ 24,
        correlation: u32 = correlationId @ 64,
    }
}

constants! {
    COPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY @ 1,
    FILL: u32 = CUPTI_ACTIVITY_KIND_MEMSET @ 2,
    CONTEXT: u32 = CUPTI_ACTIVITY_KIND_CONTEXT @ 9,
    KERNEL: u32 = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL @ 10,
    PEER_COPY: u32 = CUPTI_ACTIVITY_KIND_MEMCPY2 @ 22,
    MEMORY: u32 = CUPTI_ACTIVITY_KIND_MEMORY2 @ 49,
    HOST_TO_DEVICE: u8 = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD @ 1,
    DEVICE_TO_HOST: u8 = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH @ 2,
    HOST_TO_ARRAY: u8 = CUPTI_ACTIVITY_MEMCPY_KIND_HTOA @ 3,
    ARRAY_TO_HOST: u8 = CUPTI_ACTIVITY_MEMCPY_KIND_ATOH @ 4,
    HOST_TO_HOST: u8 = CUPTI_ACTIVITY_MEMCPY_KIND_HTOH @ 9,
    ALLOCATE: u32 = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION @ 1,
    PINNED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_PINNED @ 2,
    MANAGED: u32 = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED @ 5,
    FORCED: u32 = CUPTI_ACTIVITY_FLAG_FLUSH_FORCED @ 1,
    DRIVER_CALLS: u32 = CUPTI_CB_DOMAIN_DRIVER_API @ 1,
    RUNTIME_CALLS: u32 = CUPTI_CB_DOMAIN_RUNTIME_API @ 2,
    ENTER: u32 = CUPTI_API_ENTER @ 0,
    TAKEN: u32 = CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED @ 39,
    BLOCK_LIMIT: u32 = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK @ 1,
    WARP_SIZE: u32 = CU_DEVICE_ATTRIBUTE_WARP_SIZE @ 10,
    MULTIPROCESSORS: u32 = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT @ 16,
    PCI_BUS: u32 = CU_DEVICE_ATTRIBUTE_PCI_BUS_ID @ 33,
    PCI_DEVICE: u32 = CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID @ 34,
    RESIDENT_THREADS: u32 = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR @ 39,
    PCI_DOMAIN: u32 = CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID @ 50,
    MAJOR: u32 = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR @ 75,
    MINOR: u32 = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR @ 76,
    SHARED_MEMORY: u32 = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR @ 81,
}
