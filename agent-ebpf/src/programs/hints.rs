//! Tells at once that a process is not followed. Asking the hash map would slow every write.
//!
//! Each slot holds nothing, the id of the only followed process that falls into it, or for good
//! the mark of several.

use crate::kernel::opaque;
use crate::maps::value;

const SLOTS: u32 = 1 << 14;
/// A global, which unlike a map takes no lookup.
static mut HINTS: [u32; SLOTS as usize] = [0; _];

const NONE: u32 = 0;
const SEVERAL: u32 = u32::MAX;

#[inline(always)]
fn slot(process: u32) -> Option<&'static mut u32> {
    value(Some((&raw mut HINTS).cast::<u32>().wrapping_add((process % SLOTS) as usize)))
}

/// Nearly every slot is empty, so that is tested first. `opaque` keeps the compiler from merging the tests.
#[inline(always)]
pub fn may_be_followed(process: u32) -> bool {
    slot(process).is_some_and(|slot| *slot != NONE && (opaque(slot) == process || *slot == SEVERAL))
}

#[inline(always)]
pub fn add(process: u32) {
    if let Some(slot) = slot(process) {
        *slot = if *slot == NONE || *slot == process { process } else { SEVERAL };
    }
}

#[inline(always)]
pub fn remove(process: u32) {
    if let Some(slot) = slot(process).filter(|slot| **slot == process) {
        *slot = NONE;
    }
}
