//! What the two hook sets share.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use mountscope_ebpf::record::syscall;

use crate::kernel::Address;
use crate::writes::Source;

/// Declares programs of one kind. Each counts its run and calls its handler with the context.
macro_rules! programs {
    ($kind:ident($context:ty) -> $wrapper:expr, returning $result:expr; $($name:ident: $hook:ident = $handler:expr;)*) => {$(
        #[aya_ebpf::macros::$kind]
        fn $name(context: $context) -> u32 {
            $crate::maps::count_run(mountscope_ebpf::hook::Hook::$hook);
            let address = $crate::kernel::Address(aya_ebpf::EbpfContext::as_ptr(&context) as u64);
            $crate::hooks::call($handler, $wrapper(address));
            $result
        }
    )*};
}
pub(crate) use programs;

#[inline(always)]
pub fn call<Context>(handler: impl FnOnce(Context) -> Option<()>, context: Context) {
    handler(context);
}

#[cfg(bpf_target_arch = "x86_64")]
mod abi {
    /// Offsets in `struct pt_regs`.
    pub const ARGUMENTS: [u64; 6] = [112, 104, 96, 56, 72, 64];
    pub const NUMBER: u64 = 120;

    pub const WRITE: u32 = 1;
    pub const WRITEV: u32 = 20;
    pub const SENDTO: u32 = 44;
    pub const SENDMSG: u32 = 46;
    pub const MOUNT: u32 = 165;
    pub const UMOUNT2: u32 = 166;
}

#[cfg(bpf_target_arch = "aarch64")]
mod abi {
    /// Offsets in `struct pt_regs`. The first is `orig_x0`, as x0 takes the result.
    pub const ARGUMENTS: [u64; 6] = [272, 8, 16, 24, 32, 40];
    pub const NUMBER: u64 = 280;

    pub const WRITE: u32 = 64;
    pub const WRITEV: u32 = 66;
    pub const SENDTO: u32 = 206;
    pub const SENDMSG: u32 = 211;
    pub const MOUNT: u32 = 40;
    pub const UMOUNT2: u32 = 39;
}

#[inline(always)]
pub fn mount_syscall(number: u32) -> Option<u64> {
    Some(match number {
        abi::MOUNT => syscall::MOUNT,
        abi::UMOUNT2 => syscall::UMOUNT2,
        428 => syscall::OPEN_TREE,
        429 => syscall::MOVE_MOUNT,
        430 => syscall::FSOPEN,
        431 => syscall::FSCONFIG,
        432 => syscall::FSMOUNT,
        433 => syscall::FSPICK,
        442 => syscall::MOUNT_SETATTR,
        _ => return None,
    })
}

/// The registers with which the current thread entered its syscall.
#[derive(Clone, Copy)]
pub struct Registers(pub Address);

impl Registers {
    /// Needs Linux 5.15. Deeper in the kernel a write is an `iov_iter`, whose layout has changed in
    /// almost every release; the syscall's arguments have not.
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the first helper gives the task that the second needs.
        Self(Address(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64))
    }

    #[inline(always)]
    fn number(self) -> Option<u32> {
        Address(self.0.0 + abi::NUMBER).load()
    }

    #[inline(always)]
    pub fn argument(self, index: usize) -> u64 {
        Address(self.0.0 + abi::ARGUMENTS[index]).load_or_zero()
    }

    #[inline(always)]
    pub fn arguments(self) -> [u64; 6] {
        [
            self.argument(0),
            self.argument(1),
            self.argument(2),
            self.argument(3),
            self.argument(4),
            self.argument(5),
        ]
    }

    /// Where the bytes are, if the syscall is one that writes.
    #[inline(always)]
    pub fn source(self) -> Option<Source> {
        let address = self.argument(1);
        match self.number()? {
            abi::WRITE | abi::SENDTO => Source::buffer(address),
            abi::WRITEV => Source::vector(address),
            abi::SENDMSG => Source::message(address),
            _ => None,
        }
    }
}
