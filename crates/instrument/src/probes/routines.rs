//! Long code that is stored once, and called from many sites.

use std::collections::HashMap;
use std::hash::Hash;

use crate::emit::code::{Code, Label, s2};

/// A key says what a routine does, and in which registers.
pub struct Routines<K> {
    indices: HashMap<K, usize>,
    routines: Vec<Routine<K>>,
}

struct Routine<K> {
    key: K,
    start: Label,
    callers: Vec<Label>,
}

impl<K> Default for Routines<K> {
    fn default() -> Self {
        Routines {
            indices: HashMap::new(),
            routines: Vec::new(),
        }
    }
}

impl<K: Copy + Eq + Hash> Routines<K> {
    pub fn call(&mut self, code: &mut Code, link: u8, key: K) {
        let index = *self.indices.entry(key).or_insert_with(|| {
            self.routines.push(Routine {
                key,
                start: code.label(),
                callers: Vec::new(),
            });
            self.routines.len() - 1
        });
        code.call(s2(link), self.routines[index].start);
        self.routines[index].callers.push(code.here());
    }

    /// `body` is given the places that it returns to.
    pub fn write(self, code: &mut Code, mut body: impl FnMut(&mut Code, K, &[Label])) {
        code.begin(Default::default());
        for routine in self.routines {
            code.bind(routine.start);
            body(code, routine.key, &routine.callers);
        }
    }
}
