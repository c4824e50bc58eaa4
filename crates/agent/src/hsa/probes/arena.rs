//! One GPU's wrappers and logs. They are cut from blocks, which are zeroed and used again as a whole.

use std::sync::Arc;

use wavetap_wire::probe::LOG_LIMIT;

use super::device::{Buffer, Device};

const WRAPPER_BYTES: u64 = 256 << 10;
const LOG_BYTES: u64 = 2 << 20;
/// No two dispatches share a cache line.
const ALIGNMENT: u64 = 256;
const SPARE_BLOCKS: usize = 2;

pub struct Block {
    pub wrappers: Buffer,
    pub logs: Buffer,
}

/// One dispatch's share of a block, which stays as it is until this is dropped.
pub struct Lease {
    pub block: Arc<Block>,
    pub wrapper: u64,
    pub log: u64,
    pub log_bytes: u64,
}

#[derive(Default)]
pub struct Arena {
    /// With the offsets of its next wrapper and log.
    open: Option<(Arc<Block>, u64, u64)>,
    full: Vec<Arc<Block>>,
    spare: Vec<Block>,
    /// Of all blocks' logs.
    bytes: u64,
}

impl Arena {
    pub fn lease(&mut self, device: Device, wrapper_bytes: u64, log_bytes: u64) -> Option<Lease> {
        let [wrapper_room, log_room] = [wrapper_bytes, log_bytes]
            .map(|bytes| bytes.min(2 * LOG_LIMIT).next_multiple_of(ALIGNMENT));
        let fits = |block: &Block, wrapper, log| {
            wrapper + wrapper_room <= block.wrappers.bytes() && log + log_room <= block.logs.bytes()
        };
        if let Some((block, ..)) = self
            .open
            .take_if(|(block, wrapper, log)| !fits(block, *wrapper, *log))
        {
            self.full.push(block);
        }
        if self.open.is_none() {
            let block = match self.spare.pop_if(|block| fits(block, 0, 0)) {
                Some(block) => block,
                None => self.allocate(
                    device,
                    wrapper_room.max(WRAPPER_BYTES),
                    log_room.max(LOG_BYTES),
                )?,
            };
            self.open = Some((Arc::new(block), 0, 0));
        }
        let (block, wrapper, log) = self.open.as_mut()?;
        let lease = Lease {
            block: block.clone(),
            wrapper: *wrapper,
            log: *log,
            log_bytes,
        };
        (*wrapper, *log) = (*wrapper + wrapper_room, *log + log_room);
        Some(lease)
    }

    fn allocate(&mut self, device: Device, wrapper_bytes: u64, log_bytes: u64) -> Option<Block> {
        if self.bytes + log_bytes > LOG_LIMIT {
            return None;
        }
        let wrappers = device.host_buffer(wrapper_bytes)?;
        let Some(logs) = device.zeroed_buffer(log_bytes) else {
            wrappers.free();
            return None;
        };
        self.bytes += log_bytes;
        Some(Block { wrappers, logs })
    }

    /// Takes back the full blocks of which no lease is left.
    pub fn tidy(&mut self) {
        let unused = self
            .full
            .extract_if(.., |block| Arc::strong_count(block) == 1);
        for block in unused.filter_map(Arc::into_inner) {
            if self.spare.len() < SPARE_BLOCKS
                && block.logs.bytes() == LOG_BYTES
                && block.logs.zero()
            {
                self.spare.push(block);
            } else {
                self.bytes -= block.logs.bytes();
                block.free();
            }
        }
    }

    /// A block that a dispatch may still use stays for good.
    pub fn free(self) {
        let used = self
            .open
            .map(|(block, ..)| block)
            .into_iter()
            .chain(self.full);
        used.filter_map(Arc::into_inner)
            .chain(self.spare)
            .for_each(Block::free);
    }
}

impl Block {
    fn free(self) {
        self.wrappers.free();
        self.logs.free();
    }
}
