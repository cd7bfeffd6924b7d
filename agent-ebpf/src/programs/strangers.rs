//! Tells at once that a socket is not captured. Finding that out takes six reads of kernel memory or more.
//!
//! The first send on a connection decides, and leaves the socket's address in a slot. The address must be
//! forgotten before another socket can send from it. The agent voids all slots by beginning a new era.

use crate::kernel::Address;
use crate::maps::{ERA, STRANGER_SLOTS, STRANGERS, value};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Stranger {
    address: u64,
    era: u64,
}

#[inline(always)]
fn slot(socket: Address) -> Option<&'static mut Stranger> {
    value(STRANGERS.get_ptr_mut((socket.0 >> 6) as u32 % STRANGER_SLOTS))
}

/// Runs `capture` unless that has said lately that the socket is not captured.
#[inline(always)]
pub fn unless_known(socket: Address, capture: impl FnOnce() -> bool) -> Option<()> {
    let (slot, era) = (slot(socket)?, *value(ERA.get_ptr_mut(0))?);
    if (slot.address != socket.0 || slot.era != era) && !capture() {
        *slot = Stranger { address: socket.0, era };
    }
    Some(())
}

#[inline(always)]
pub fn forget(socket: Address) -> Option<()> {
    slot(socket).filter(|slot| slot.address == socket.0).map(|slot| slot.address = 0)
}
