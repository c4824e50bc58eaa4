//! The request that sets and gets attributes of shared virtual memory.

use zerocopy::FromBytes;

use super::abi::{Svm, SvmAttribute};
use crate::config::Config;
use crate::driver::Driver;
use crate::memory::Attributes;
use crate::os::Errno;

const PREFERRED_LOCATION: u32 = 0;
const PREFETCH_LOCATION: u32 = 1;
const ACCESS: u32 = 2;
const ACCESS_IN_PLACE: u32 = 3;
const NO_ACCESS: u32 = 4;
const SET_FLAGS: u32 = 5;
const CLEAR_FLAGS: u32 = 6;
const GRANULARITY: u32 = 7;

/// The attributes follow the fixed part of the argument.
pub fn serve(driver: &Driver, argument: &mut [u8]) -> Result<(), Errno> {
    let (args, rest) = Svm::mut_from_prefix(argument).map_err(|_| Errno::INVALID)?;
    let (list, _) = <[SvmAttribute]>::mut_from_prefix_with_elems(rest, args.count as usize)
        .map_err(|_| Errno::INVALID)?;
    let config = driver.config;
    let valid = |item: &SvmAttribute| match item.kind {
        ACCESS..=NO_ACCESS => config.gpu_by_id(item.value).is_some(),
        kind => kind <= GRANULARITY,
    };
    match args.operation {
        _ if !list.iter().all(valid) => Err(Errno::INVALID),
        0 => driver
            .memory
            .share_host_pages(args.address, args.len, |attributes| {
                list.iter().for_each(|item| set(config, attributes, item));
            }),
        1 => {
            let attributes = driver.memory.host_page_attributes(args.address, args.len)?;
            list.iter_mut()
                .for_each(|item| get(config, &attributes, item));
            Ok(())
        }
        _ => Err(Errno::INVALID),
    }
}

fn set(config: &Config, attributes: &mut Attributes, &SvmAttribute { kind, value }: &SvmAttribute) {
    match kind {
        PREFERRED_LOCATION => attributes.preferred_location = value,
        PREFETCH_LOCATION => attributes.prefetch_location = value,
        SET_FLAGS => attributes.flags |= value,
        CLEAR_FLAGS => attributes.flags &= !value,
        GRANULARITY => attributes.granularity = value,
        _ => {
            if let Some(gpu) = config.gpu_by_id(value) {
                attributes.access.set(gpu, kind != NO_ACCESS);
            }
        }
    }
}

/// A question about access names a GPU in its value, and is answered in its kind.
fn get(config: &Config, attributes: &Attributes, item: &mut SvmAttribute) {
    match item.kind {
        PREFERRED_LOCATION => item.value = attributes.preferred_location,
        PREFETCH_LOCATION => item.value = attributes.prefetch_location,
        SET_FLAGS => item.value = attributes.flags,
        CLEAR_FLAGS => item.value = !attributes.flags,
        GRANULARITY => item.value = attributes.granularity,
        _ => {
            let open = config
                .gpu_by_id(item.value)
                .is_some_and(|gpu| attributes.access.contains(gpu));
            item.kind = if open { ACCESS_IN_PLACE } else { NO_ACCESS };
        }
    }
}
