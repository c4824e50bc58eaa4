//! Keeps the guest and the tool of a rewritten kernel to their own global memory.

use std::ops::Range;

use crate::device::Region;
use crate::fault::{Access, FaultKind};
use crate::strict::{Finding, Rule};

pub struct Fence {
    pub log: Range<u64>,
    pub wrapper_tail: Range<u64>,
    pub in_tool: bool,
}

impl Fence {
    /// The part of `region` around `wanted` that the running code may access.
    #[inline(never)]
    pub fn clip(
        &self,
        region: Region,
        wanted: Range<u64>,
        access: Access,
    ) -> Result<Region, FaultKind> {
        let mut allowed = 0..u64::MAX;
        if !self.in_tool {
            for taken in [&self.log, &self.wrapper_tail]
                .into_iter()
                .filter(|taken| !taken.is_empty())
            {
                match wanted.start < taken.start {
                    true => allowed.end = allowed.end.min(taken.start),
                    false => allowed.start = allowed.start.max(taken.end),
                }
            }
        } else if access == Access::Write {
            allowed = self.log.clone();
        }
        if allowed.start <= wanted.start && wanted.end <= allowed.end {
            return Ok(region.within(allowed));
        }
        let text = match self.in_tool {
            true => format!("the tool writes at {:#x}, outside its log", wanted.start),
            false => format!(
                "the guest's {access} at {:#x} reaches the tool's log or wrapper",
                wanted.start
            ),
        };
        Err(FaultKind::Strict(Box::new(Finding {
            rule: Rule::Memory,
            text,
            earlier: None,
        })))
    }
}
