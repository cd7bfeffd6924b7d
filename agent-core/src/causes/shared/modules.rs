//! The kernel module that a call needs.

use crate::causes::prelude::*;
use crate::filesystems::{is_fuse, known_filesystem};

/// A filesystem's module has a cause of its own.
pub fn is_transport(module: &str) -> bool {
    module == "fuse" || module == "zfs" || known_filesystem(module).is_none()
}

/// The module that the evidence points to, and the sentence that shows it.
pub fn wanted_module(case: &Case) -> Option<(String, Option<String>)> {
    let said = case.said(Sign::NoSuchModule);
    let args = case.fault.map_or(&[][..], |fault| fault.action.args());
    let has =
        |word: &str| args.iter().any(|arg| **arg == *word || arg.ends_with(&format!("={word}")));
    let fabric = ["tcp", "rdma", "fc"].into_iter().find(|word| has(word));
    let named = case.about(Sign::NoSuchModule).next();
    let tool = case.fault.map_or("", |fault| fault.name());
    let name = match (named, tool) {
        (Some("tcp"), "iscsiadm") => "iscsi_tcp".to_owned(),
        (Some("iser"), _) => "ib_iser".to_owned(),
        (Some("iSCSI" | "iscsi"), _) => "iscsi_tcp".to_owned(),
        (Some(target @ ("crypt" | "thin-pool" | "multipath" | "snapshot")), _) => {
            format!("dm-{target}")
        }
        (Some(transport @ ("tcp" | "rdma" | "fc")), _) => format!("nvme-{transport}"),
        (Some("nvme-fabrics"), _) => format!("nvme-{}", fabric.unwrap_or("fabrics")),
        (Some(name), _) => name.to_owned(),
        (None, "iscsiadm") if said.is_some() => "iscsi_tcp".to_owned(),
        // Its words for a module that is not loaded differ with each release, so the node is asked.
        (None, "nvme")
            if said.is_some() || has("connect") || has("connect-all") || has("discover") =>
        {
            format!("nvme-{}", fabric.unwrap_or("fabrics"))
        }
        (None, "modprobe") => args.iter().find(|arg| !arg.starts_with('-'))?.to_string(),
        _ if case.failed_with(&[Errno::ENODEV]) && is_fuse(case.fs_type()) => "fuse".to_owned(),
        _ if said.is_some() => String::new(),
        _ => return None,
    };
    is_transport(&name).then(|| (name, said.or_else(|| case.telling_line())))
}

/// The file through which a module is driven, if that is what could not be opened.
pub fn control_device<'a>(case: &Case<'a>) -> Option<&'static str> {
    let lacks = |path: &&str| case.about(Sign::NoSuchModule).any(|name| path[5..] == *name);
    ["/dev/nvme-fabrics", "/dev/fuse", "/dev/zfs"].into_iter().find(lacks)
}
