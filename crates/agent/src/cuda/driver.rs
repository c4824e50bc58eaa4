//! What the CUDA driver says about itself and its devices. None of these calls starts it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fmt::Write;
use std::sync::OnceLock;

use wavetap_wire::message::{self, Body};

use super::calls::as_ours;
use super::cupti::functions;
use super::records;
use crate::link::Library;
use crate::session::Session;

const LIBRARY: &str = "libcuda.so";
pub const HOST: u64 = 1;
const NVIDIA: u32 = 0x10de;

/// The agent handle of the device that the program knows by this number.
pub fn handle(device: u32) -> u64 {
    HOST + 1 + u64::from(device)
}

functions!(Driver {
    cuDriverGetVersion(&mut u32);
    cuDeviceGetCount(&mut u32);
    cuDeviceGetName(&mut [u8; 256], u32, u32);
    cuDeviceGetAttribute(&mut u32, u32, u32);
});

static FOUND: OnceLock<Driver> = OnceLock::new();

impl Driver {
    pub fn find() -> Option<&'static Self> {
        if FOUND.get().is_none() {
            let library = Library::find(LIBRARY)?;
            // SAFETY: the library is the driver, and is pinned next.
            let driver = unsafe { Self::bind(|name| library.function(name)) }.ok()?;
            library.pin();
            let _ = FOUND.set(driver);
        }
        FOUND.get()
    }

    pub fn known() -> Option<&'static Self> {
        FOUND.get()
    }

    /// Such as 13.
    pub fn version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: it only stores the number.
        as_ours(|| unsafe { (self.cuDriverGetVersion)(&mut version) });
        version / 1000
    }

    /// `None` until the program has started CUDA, and in a child that was forked after that.
    pub fn devices(&self) -> Option<u32> {
        let mut count = 0;
        // SAFETY: it only stores the number.
        (as_ours(|| unsafe { (self.cuDeviceGetCount)(&mut count) }) == 0).then_some(count)
    }

    /// Tells the recorder about the host and the devices, and says whether it could yet.
    pub fn describe(&self, session: &Session) -> bool {
        let Some(count) = self.devices() else {
            return false;
        };
        let host = message::Agent {
            handle: HOST,
            is_gpu: 0,
            node: 0,
        };
        session.send(&host.encode_with(b"CPU\0CPU\0CPU"));
        as_ours(|| (0..count).for_each(|device| self.describe_device(session, device)));
        true
    }

    fn describe_device(&self, session: &Session, device: u32) {
        use records::*;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: it only stores the number.
            unsafe { (self.cuDeviceGetAttribute)(&mut value, attribute, device) };
            value
        };
        let mut product = [0; 256];
        // SAFETY: it is told the buffer's size.
        unsafe { (self.cuDeviceGetName)(&mut product, 255, device) };
        let product = CStr::from_bytes_until_nul(&product)
            .unwrap_or_default()
            .to_string_lossy();

        let [domain, bus, slot] = [PCI_DOMAIN, PCI_BUS, PCI_DEVICE].map(get);
        let location = bus << 8 | slot << 3;
        let mut text = format!("sm_{}{}\0NVIDIA\0{product}\0\0", get(MAJOR), get(MINOR));
        for (key, value) in [
            ("vendor_id", NVIDIA),
            ("cu_count", get(MULTIPROCESSORS)),
            ("wave_front_size", get(WARP_SIZE)),
            (
                "max_waves_per_cu",
                get(RESIDENT_THREADS) / get(WARP_SIZE).max(1),
            ),
            ("workgroup_max_size", get(BLOCK_LIMIT)),
            ("lds_size_in_kb", get(SHARED_MEMORY) >> 10),
            ("domain", domain),
            ("location_id", location),
        ] {
            let _ = writeln!(text, "{key} {value}");
        }
        // As on AMD's driver, node 0 is the host. Hiding other devices changes neither number.
        let facts =
            format!("/proc/driver/nvidia/gpus/{domain:04x}:{bus:02x}:{slot:02x}.0/information");
        let facts = std::fs::read_to_string(facts).unwrap_or_default();
        let minor = (facts.lines())
            .find_map(|line| line.strip_prefix("Device Minor:")?.trim().parse().ok());
        let node = minor.unwrap_or(domain << 8 | bus) + 1;
        let agent = message::Agent {
            handle: handle(device),
            is_gpu: 1,
            node,
        };
        session.send(&agent.encode_with(text.as_bytes()));
        session.send(
            &message::Device {
                number: device.into(),
                domain,
                location,
            }
            .encode::<3>(0, 0),
        );
    }
}
