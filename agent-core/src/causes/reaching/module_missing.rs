//! A kernel module that the volume needs is not loaded, such as nvme-tcp, iscsi_tcp, rbd, nbd, dm-crypt or fuse. The summary
//! names it.
//!
//! - **Confirm:** `lsmod`; `modprobe -n -v MODULE`.
//! - **Fix:** Run `modprobe MODULE` on the node, and list it in `/etc/modules-load.d`.

use crate::causes::prelude::*;
use crate::causes::shared::modules::{control_device, wanted_module};
use crate::input::survey::Need;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Standing(not_loaded)), rule(Test::Failed(module_missing)).needs(modules)],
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
    // Only the node's state speaks for it then, and not against a reason that was given.
    let has_other_reason = case.error_points_elsewhere()
        // A transport that is not there gives EINVAL, so EIO comes from one that is.
        || [Sign::Unreachable, Sign::Unauthorized, Sign::AlreadyDone, Sign::NoSuchProgram, Sign::IoError]
            .into_iter()
            .any(|sign| case.shown(sign).is_some());
    let is_hinted = case.said(Sign::NoSuchModule).is_some()
        || case.fault.is_none_or(|fault| fault.name() != "nvme");
    if !is_hinted && (is_loaded != Some(false) || has_other_reason || !case.lines.is_empty()) {
        return None;
    }
    let (what, module) = match &*name {
        "" => ("A kernel module that the volume needs".to_owned(), ""),
        "nvme-fabrics" => {
            ("The kernel module nvme-fabrics, which nvme-tcp depends on,".to_owned(), "nvme-tcp")
        }
        _ => (format!("The kernel module {name}"), &*name),
    };
    let finding = Finding::new(format!("{what} is not loaded on this node."), load(module));
    let finding = finding.detail(said).confirmed_if(is_loaded == Some(false) && case.is_sure());
    Some(finding.only_possible_if(is_loaded == Some(true)))
}

fn not_loaded(standing: &Standing) -> Option<Finding> {
    let (name, asker, is_sure) =
        standing.lacks(|need| if let Need::Module(name) = need { Some(name) } else { None })?;
    Some(
        Finding::new(
            format!("The kernel module {name}, which {asker}, is not loaded."),
            load(name),
        )
        .confirmed_if(is_sure),
    )
}

fn load(module: &str) -> Remedy {
    let module = argument(module, "MODULE");
    remedy![
        change(
            "If the node lacks the module, install the kernel's extra modules, or schedule the \
                 workload only on nodes that have it. Load it on the node."
        )
        .run(sh!("modprobe {}", module)),
        change("Have it loaded at each boot.")
            .run(sh!("echo {} >> /etc/modules-load.d/storage.conf", module)),
    ]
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
