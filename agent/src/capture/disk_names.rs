//! Where the kernel's log calls a disk by another name than its mounts do.

use mountscope_core::evidence::Signal;
use mountscope_core::words::Text;

/// NVMe's native multipath has a hidden disk for each path: `nvme0c3n1` leads to `nvme0n1` through
/// controller 3. The name alone tells that, also of a path that is new or already gone.
fn namespace_of_path(name: &str) -> Option<String> {
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    let (controller, namespace) = rest.split_once('n')?;
    let are_numbers =
        [subsystem, controller, namespace].iter().all(|part| part.parse::<u32>().is_ok());
    are_numbers.then(|| format!("nvme{subsystem}n{namespace}"))
}

/// Names each disk in the signals of a line of the kernel's as its mounts name it.
///
/// The block layer logs no error for a request that NVMe hands to another path. So one that it logs
/// for a path has reached the volume.
pub fn as_mounted(signals: &mut [Signal]) {
    for signal in signals {
        if let Signal::About(_, name) = signal
            && let Some(disk) = namespace_of_path(name)
        {
            *name = Text::redacted(disk);
        }
    }
}

#[cfg(test)]
mod tests {
    use mountscope_core::evidence::Sign;
    use mountscope_core::input::observation::{Observation, Stamped};
    use mountscope_core::time::Moment;

    use super::*;
    use crate::capture::{Capture, Output};

    #[test]
    fn an_error_on_a_path_of_an_nvme_namespace_is_about_the_namespace() {
        for (logged, disk) in [("nvme2c17n10", "nvme2n10"), ("nvme2n1", "nvme2n1"), ("sdc", "sdc")]
        {
            for is_minimal in [false, true] {
                let mut capture = Capture::new(Vec::new(), is_minimal, Default::default());
                let line = format!(
                    "critical medium error, dev {logged}, sector 2048 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2"
                );
                capture.kernel_line(Moment(0), line.as_bytes());
                let Some(Output::Observed(Stamped {
                    what: Observation::KernelLine { signals, .. },
                    ..
                })) = capture.outputs().pop()
                else {
                    panic!("no line came of it");
                };
                let expected = Signal::About(Sign::TransferFailed, Text::redacted(disk));
                assert!(signals.iter().flatten().any(|signal| *signal == expected), "{signals:?}");
            }
        }
    }
}
