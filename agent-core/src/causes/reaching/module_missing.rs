//! A kernel module that the volume needs is not loaded, such as nvme-tcp, iscsi_tcp, rbd, nbd, dm-crypt or fuse. The summary
//! names it.
//!
//! - **Confirm:** `lsmod`; `modprobe -n -v MODULE`.
//! - **Fix:** Run `modprobe MODULE` on the node, and list it in `/etc/modules-load.d`.

use crate::causes::prelude::*;
use crate::causes::shared::modules::{control_device, wanted_module};

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(module_missing)).needs(modules)],
    yields_to: &[Cause::NodeServiceDown],
    can_be_taught: true,
    ..DEFAULT
};

fn modules(case: &Case, request: &mut FactsRequest) {
    request
        .modules
        .extend(wanted_module(case).map(|(name, _)| name).filter(|name| !name.is_empty()));
    request.devices.extend(control_device(case).map(|path| (path.to_owned(), None)));
}

fn module_missing(case: &Case) -> Option<Finding> {
    let (name, said) = wanted_module(case)?;
    let is_loaded = case.facts.has_module(&name);
    let (what, load) = match &*name {
        "" => {
            ("A kernel module that the volume needs".to_owned(), "Load it on the node".to_owned())
        }
        "nvme-fabrics" => (
            "The kernel module nvme-fabrics, which nvme-tcp depends on,".to_owned(),
            "Run modprobe nvme-tcp on the node (or nvme-rdma, if that is the transport)".to_owned(),
        ),
        _ => (
            format!("The kernel module {name}"),
            format!("Run modprobe {} on the node", argument(&name, "MODULE")),
        ),
    };
    let finding = Finding::new(
        format!("{what} is not loaded on this node."),
        format!(
            "{load}, and list it in /etc/modules-load.d so that it survives a reboot. If \
             modprobe does not find it, install the kernel's extra modules, or schedule the \
             workload only on nodes that have it."
        ),
    );
    let finding = finding.detail(said).confirmed_if(is_loaded == Some(false) && case.is_sure());
    Some(finding.only_possible_if(is_loaded == Some(true)))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.modules = vec![("nvme-fabrics".into(), !hit)];
        node.stage("v").reply(Code::INTERNAL, "open /dev/nvme-fabrics: no such file or directory");
        Some(DeviceMissing)
    }
}
