//! What happened on a node before a fault, as facts with their times.

use super::fleet::Member;
use super::reach::SKEW;
use crate::api;
use crate::input::survey::{DriverReport, Machine};
use crate::time::date_of;
use crate::words::counted;

/// How long before a fault something still counts.
const RECENT: u64 = 24 * 3600;
/// What starts within this of a boot belongs to the boot.
const BOOT: u64 = 120;

/// Oldest first. With no `driver`, those of all. `began` is in seconds since 1970.
pub(super) fn before(member: &Member, driver: Option<&str>, began: u64) -> Vec<api::Change> {
    let Machine { kernel, booted, kubelet_started, .. } = &member.report.machine;
    let settled = booted.max(&member.joined) + BOOT;
    let mut facts = vec![(member.joined, "The node joined the cluster.".to_owned())];
    match &*member.report.previous_kernel {
        "" if *booted > member.joined && member.joined > 0 => {
            facts.push((*booted, "The node was rebooted.".to_owned()))
        }
        "" => facts.extend((member.joined == 0).then(|| (*booted, "The node booted.".to_owned()))),
        old => facts.push((
            *booted,
            format!("The node was rebooted, with the kernel {kernel} in place of {old}."),
        )),
    }
    facts.extend(
        (*kubelet_started > (booted + BOOT).max(member.joined + SKEW))
            .then(|| (*kubelet_started, "kubelet was restarted.".to_owned())),
    );
    let drivers = || {
        member.report.drivers.iter().filter(|(name, _)| driver.is_none_or(|driver| driver == *name))
    };
    for DriverReport { release, replaced_image, .. } in drivers().map(|(_, it)| &**it) {
        let (pod, image) = (&release.pod, &release.image);
        let came = match replaced_image {
            Some(old) if old == image => {
                Some(format!("A rollout replaced the plugin with {pod}, which has new settings."))
            }
            Some(old) => Some(format!(
                "A rollout replaced the plugin with {pod}, which has the image {image} in place of {old}."
            )),
            None => {
                (release.since > settled).then(|| format!("The plugin's pod {pod} was created."))
            }
        };
        facts.extend(came.map(|summary| (release.since, summary)));
        facts.push((
            release.restarted,
            format!(
                "A container of the plugin's pod {pod} ended. It has had {}.",
                counted(release.restarts as usize, "restart")
            ),
        ));
    }
    facts.retain(|(at, _)| *at > 0 && at + RECENT >= began);
    let worked = drivers().filter(|(_, it)| it.last_worked > 0);
    facts.extend(
        worked.map(|(name, it)| (it.last_worked, format!("{name} last mounted a volume here."))),
    );
    facts.sort();
    facts.into_iter().map(|(at, summary)| api::Change { time: date_of(at), summary }).collect()
}
