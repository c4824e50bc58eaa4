//! The private memory of a wave's work-items: their stacks and spilled registers.

use std::ops::Range;

use super::{Action, Request};
use crate::fault::FaultKind;
use crate::lanes::{self, Lanes};
use crate::strict::Garbage;

/// Laid out as registers are, so that a spill is the copy of one row. It grows as it is touched.
#[derive(Default, Hash)]
pub struct Private {
    rows: Vec<Lanes>,
    /// Bytes for each work-item.
    size: u32,
    /// The bytes that the running code may use. In a rewritten kernel, guest and tool have their own.
    allowed: Range<u32>,
    /// What fills the rows as they are first touched.
    garbage: Option<Garbage>,
}

impl Private {
    pub fn reset(&mut self, size: u32) {
        (self.size, self.allowed) = (size, 0..size);
        self.rows.truncate(size as usize / 4 + 1);
    }

    pub fn soil(&mut self, garbage: Garbage) {
        self.rows.clear();
        self.garbage = Some(garbage);
    }

    pub fn confine(&mut self, bytes: Range<u32>) {
        self.allowed = bytes.start..bytes.end.min(self.size);
    }

    #[inline(always)]
    pub(super) fn serve(
        &mut self,
        request: Request,
        offsets: &Lanes,
        mask: u64,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        let offset = offsets[lanes::first(mask)];
        let uniform = mask & offsets.mask(|other| other != offset) == 0;
        let dwords = request.bytes as usize / 4;
        if !uniform
            || !offset.is_multiple_of(4)
            || dwords == 0
            || matches!(request.action, Action::Atomic(_))
        {
            return self.serve_each(request, offsets, mask, rows);
        }
        self.reach(offset, request.bytes)?;
        for (stored, row) in self.rows[offset as usize / 4..][..dwords]
            .iter_mut()
            .zip(rows)
        {
            match request.action {
                Action::Store => stored.merge(row, mask),
                _ => row.merge(stored, mask),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn serve_each(
        &mut self,
        request: Request,
        offsets: &Lanes,
        mask: u64,
        rows: &mut [Lanes],
    ) -> Result<(), FaultKind> {
        for lane in lanes::active(mask) {
            self.reach(offsets[lane], request.bytes)?;
            for (index, row) in rows
                .iter_mut()
                .take(request.bytes.div_ceil(4) as usize)
                .enumerate()
            {
                // A dword that is not aligned lies in two rows. `reach` leaves one to spare.
                let (at, shift) = (offsets[lane] as usize / 4 + index, 8 * (offsets[lane] % 4));
                let field = (u64::MAX >> (64 - 8 * request.bytes.min(4))) << shift;
                let old = lanes::join(self.rows[at][lane], self.rows[at + 1][lane]);
                match request.action {
                    Action::Load => row[lane] = ((old & field) >> shift) as u32,
                    Action::Store => {
                        let new = old & !field | u64::from(row[lane]) << shift & field;
                        [self.rows[at][lane], self.rows[at + 1][lane]] = lanes::split(new);
                    }
                    Action::Atomic(_) => return Err(FaultKind::PrivateAtomic),
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn reach(&mut self, offset: u32, bytes: u32) -> Result<(), FaultKind> {
        let end = offset
            .checked_add(bytes)
            .filter(|end| self.allowed.start <= offset && *end <= self.allowed.end);
        let end = end.ok_or(FaultKind::Private {
            offset: (offset as i32).into(),
            size: self.allowed.len() as u32,
        })?;
        let rows = end.div_ceil(4) as usize + 1;
        if rows > self.rows.len() {
            self.grow(rows);
        }
        Ok(())
    }

    #[inline(never)]
    fn grow(&mut self, rows: usize) {
        let before = self.rows.len();
        self.rows.resize(rows, Lanes::ZERO);
        if let Some(garbage) = &mut self.garbage {
            garbage.fill(&mut self.rows[before..]);
        }
    }
}
