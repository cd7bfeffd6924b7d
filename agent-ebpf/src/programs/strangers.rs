//! Tells at once that a socket is not captured. Finding that out takes six reads of kernel memory or more.
//!
//! The first send on a connection decides, and leaves the socket's address in a slot. The address must be
//! forgotten before another socket can send from it. The agent voids all slots by beginning a new era.

use crate::kernel::{Address, opaque};
use crate::maps::value;

const SLOTS: u64 = 1 << 12;
/// Globals, which unlike maps take no lookup. The agent writes a section as a whole, so the era has its own.
static mut STRANGERS: [Stranger; SLOTS as usize] = [Stranger { address: 0, era: 0 }; _];
#[unsafe(link_section = ".data.era")]
#[unsafe(no_mangle)]
static ERA: u64 = 0;

#[repr(C)]
#[derive(Clone, Copy)]
struct Stranger {
    address: u64,
    era: u64,
}

#[inline(always)]
fn slot(socket: Address) -> Option<&'static mut Stranger> {
    value(Some(
        (&raw mut STRANGERS).cast::<Stranger>().wrapping_add(((socket.0 >> 6) % SLOTS) as usize),
    ))
}

#[inline(always)]
pub fn is_known(socket: Address) -> bool {
    slot(socket).is_some_and(|slot| slot.address == socket.0 && slot.era == opaque(&ERA))
}

/// Runs `capture` unless that has said lately that the socket is not captured.
#[inline(always)]
pub fn unless_known(socket: Address, capture: impl FnOnce() -> bool) -> Option<()> {
    if !is_known(socket) {
        // Read first, so that an era which begins meanwhile voids the answer.
        let era = opaque(&ERA);
        if !capture() {
            *slot(socket)? = Stranger { address: socket.0, era };
        }
    }
    Some(())
}

#[inline(always)]
pub fn forget(socket: Address) -> Option<()> {
    slot(socket).filter(|slot| slot.address == socket.0).map(|slot| slot.address = 0)
}
