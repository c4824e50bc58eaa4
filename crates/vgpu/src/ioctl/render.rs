//! Requests on a render node, which libdrm makes to set up a device and to map buffers.

use super::{Request, abi, unsupported};
use crate::driver::Driver;
use crate::os::Errno;
use crate::{clock, topology};

pub fn serve(driver: &Driver, request: Request<'_>) -> Result<(), Errno> {
    match request.number {
        0x00 => request.answer(version),
        0x05 => request.answer(client),
        0x09 => request.answer(|handle| driver.memory.close_buffer(*handle)),
        0x2e => request.answer(|args| open_buffer(driver, args)),
        0x41 => request.answer(|place| buffer_offset(driver, place)),
        0x45 => request.answer(|args| query(driver, args)),
        0x48 => request.answer(|args| map_buffer(driver, args)),
        number => Err(unsupported(format_args!(
            "the render node request {number:#04x}"
        ))),
    }
}

/// It is asked twice: for the lengths of the texts, then for the texts.
fn version(args: &mut abi::RenderVersion) -> Result<(), Errno> {
    args.version = [3, 57, 0];
    for (slot, text) in args
        .texts
        .iter_mut()
        .zip(["amdgpu", "0", "virtual AMD GPU"])
    {
        let len = text.len().min(slot.len as usize);
        slot.bytes
            .get(len)?
            .copy_from_slice(&text.as_bytes()[..len]);
        slot.len = text.len() as u64;
    }
    Ok(())
}

fn client(args: &mut abi::RenderClient) -> Result<(), Errno> {
    args.authenticated = 1;
    Ok(())
}

fn open_buffer(driver: &Driver, args: &mut abi::OpenBuffer) -> Result<(), Errno> {
    let foreign = || unsupported(format_args!("memory from another process or driver"));
    args.handle = driver.memory.open_buffer(args.fd).ok_or_else(foreign)?;
    Ok(())
}

/// The answer takes the place of the handle.
fn buffer_offset(driver: &Driver, place: &mut u64) -> Result<(), Errno> {
    *place = driver.memory.buffer_offset(*place as u32)?;
    Ok(())
}

fn map_buffer(driver: &Driver, args: &mut abi::MapBuffer) -> Result<(), Errno> {
    const WRITABLE: u32 = 1 << 2;
    let (memory, writable) = (&driver.memory, args.flags & WRITABLE != 0);
    match args.operation {
        1 => memory.map_buffer(args.handle, args.address, args.skipped, args.len, writable),
        2 => memory.unmap_buffer(args.address),
        operation => Err(unsupported(format_args!(
            "the operation {operation} on a buffer's addresses"
        ))),
    }
}

fn query(driver: &Driver, args: &mut abi::RenderQuery) -> Result<(), Errno> {
    // Words by their byte offset. All others are zero.
    let words: &[(usize, u32)] = match args.query {
        // Acceleration works.
        0x00 => &[(0, 1)],
        // Graphics engines and registers, of which there are none.
        0x02 | 0x03 | 0x15 => &[],
        0x16 => &[
            (0, driver.config.model.pci_device),
            (8, 0x46), // revision
            (16, 141), // family
            (20, topology::SHADER_ENGINES),
            (28, (clock::TICKS_PER_SECOND / 1000) as u32),
            (144, 0x20_0000),      // the first address
            (156, 1 << (47 - 32)), // the high half of the last
            (160, 4096),           // their alignment
        ],
        query => {
            return Err(unsupported(format_args!(
                "the render node query {query:#04x}"
            )));
        }
    };
    let result = args.result.get(args.len as usize)?;
    result.fill(0);
    for &(offset, word) in words {
        if let Some(place) = result.get_mut(offset..offset + 4) {
            place.copy_from_slice(&word.to_le_bytes());
        }
    }
    Ok(())
}
