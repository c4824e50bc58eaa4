//! Totals by a name that the traced program chose, and of which it may have any number.

use std::collections::BTreeMap;

use wavetap_trace::Timing;

use crate::Totals;

/// What a name costs besides its text.
const ENTRY_BYTES: usize = 256;

/// Totals by group and name. Once the names fill their room, new ones share [`Named::OTHERS`].
#[derive(Clone, Debug)]
pub struct Named<G> {
    groups: BTreeMap<G, BTreeMap<String, Totals>>,
    room: usize,
}

impl<G: Ord> Named<G> {
    pub const OTHERS: &str = "(other names)";

    pub fn with_room(bytes: usize) -> Self {
        Self {
            groups: BTreeMap::new(),
            room: bytes,
        }
    }

    pub fn add(&mut self, group: G, name: &str, timing: Timing) {
        let names = self.groups.entry(group).or_default();
        if let Some(totals) = names.get_mut(name) {
            return totals.add(timing, 0);
        }
        let left = self.room.checked_sub(name.len() + ENTRY_BYTES);
        self.room = left.unwrap_or(0);
        let name = if left.is_some() { name } else { Self::OTHERS };
        names.entry(name.into()).or_default().add(timing, 0);
    }

    pub fn groups(&self) -> &BTreeMap<G, BTreeMap<String, Totals>> {
        &self.groups
    }
}

impl<G: Ord> Default for Named<G> {
    fn default() -> Self {
        Self::with_room(8 << 20)
    }
}
