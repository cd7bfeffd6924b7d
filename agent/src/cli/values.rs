//! Flags' values, as people type them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use k8s_openapi::jiff::{Timestamp, civil, tz::Offset};
use mountscope_core::input::workload::{Object, ObjectKind};

use crate::event_log::event_time;

const DEFAULT_PORT: u16 = 9847;

/// `30s`, `1m30s`, `1.5 min`, or a bare number of seconds.
pub fn duration_or_zero(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_hours(24 * 7);
    let text = text.trim().to_ascii_lowercase();
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match bare.or_else(|| humantime::parse_duration(&text).ok()) {
        Some(duration) if duration > LONGEST => Err("must be at most 7 days".to_owned()),
        Some(duration) => Ok(duration),
        None => Err("not a duration such as 500ms, 30s or 1m30s".to_owned()),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    Some(duration_or_zero(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "must be more than zero".to_owned())
}

/// `host:port`, `:port` for every interface, a port alone for loopback, or an IP address alone.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let on = |ip: Ipv4Addr, port: &str| port.parse().ok().map(|port| SocketAddr::from((ip, port)));
    let without_port = || {
        text.trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .ok()
            .map(|ip| SocketAddr::from((ip, DEFAULT_PORT)))
    };
    let by_name = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on(Ipv4Addr::LOCALHOST, text)
        .or_else(|| on(Ipv4Addr::UNSPECIFIED, text.strip_prefix(':')?))
        .or_else(without_port)
        .or_else(by_name)
        .ok_or_else(|| "not an address such as 127.0.0.1:9847, [::]:9847, :9847 or 9847".to_owned())
}

/// Absolute, and without a trailing slash. It need not exist yet.
pub fn path(text: &str) -> Result<String, String> {
    let absolute: std::path::PathBuf =
        std::path::absolute(text).map_err(|error| error.to_string())?.components().collect();
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| "the working directory's name is not UTF-8".to_owned())
}

pub fn socket_pattern(text: &str) -> Result<String, String> {
    // As plugins' own flags spell it.
    let pattern =
        path(text.strip_prefix("unix://").or(text.strip_prefix("unix:")).unwrap_or(text))?;
    glob::Pattern::new(&pattern).map_err(|error| format!("not a path or a glob: {}", error.msg))?;
    // That would walk into every volume below.
    if pattern.contains("**") {
        return Err("** is not allowed: give one * for each level".to_owned());
    }
    Ok(pattern)
}

pub fn driver(text: &str) -> Result<String, String> {
    mountscope_core::csi::valid_driver_name(text.trim().as_bytes())
        .ok_or_else(|| "not a CSI driver's name, such as ebs.csi.aws.com".to_owned())
}

/// For an item of a list, which is empty after a trailing comma.
pub fn listed(
    parse: fn(&str) -> Result<String, String>,
) -> impl Fn(&str) -> Result<Option<String>, String> + Clone {
    move |text| Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()
}

/// It goes into URLs and field selectors.
pub fn object_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    match mountscope_core::remote::name::is_object_name(&name) {
        true => Ok(name),
        false => Err("not a name that Kubernetes allows".to_owned()),
    }
}

pub fn pod(text: &str) -> Result<Object, String> {
    let parts: Vec<String> = text.split('/').map(object_name).collect::<Result<_, _>>()?;
    let [namespace, name, uid] = parts.try_into().map_err(|_| "not NAMESPACE/NAME/UID")?;
    Ok(Object { kind: ObjectKind::Pod, namespace, name, uid })
}

/// A time in the events' own format.
pub fn since(text: &str) -> Result<String, String> {
    let text = text.trim();
    let ago = || {
        Timestamp::now()
            .checked_sub(humantime::parse_duration(&text.to_ascii_lowercase()).ok()?)
            .ok()
    };
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.trim_end_matches(" UTC").parse::<civil::DateTime>().ok()?)
            .ok()
    };
    let time = text.parse().ok().or_else(ago).or_else(in_utc);
    time.map(event_time).ok_or_else(|| {
        "not a duration such as 24h or 2d, or a time such as 2027-01-31T09:00:00Z".to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_taken_as_typed_or_refused() {
        for (text, millis) in [
            ("30s", 30_000),
            ("1m30s", 90_000),
            ("1.5 min", 90_000),
            ("2M", 120_000),
            (" 45 ", 45_000),
            ("250ms", 250),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "0", "0s", "-1s", "soon", "nan", "inf", "5 parsecs", "100y"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_are_taken_as_typed_or_refused() {
        for (text, meant) in [
            ("9000", "127.0.0.1:9000"),
            (":9000", "0.0.0.0:9000"),
            ("0.0.0.0", "0.0.0.0:9847"),
            ("::1", "[::1]:9847"),
            ("[::]:9000", "[::]:9000"),
            ("localhost:9000", "127.0.0.1:9000"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), meant);
        }
        for text in ["", "70000", "127.0.0.1:port", "127.0.0.1:"] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_taken_with_any_offset_and_else_as_utc() {
        for text in ["2027-01-31T01:00:00+01:00", "2027-01-31", "2027-01-31 00:00:00 UTC"] {
            assert_eq!(since(text).as_deref(), Ok("2027-01-31T00:00:00.000Z"));
        }
        assert!(since("2d").unwrap() < since("24H").unwrap() && since("lately").is_err());
    }

    #[test]
    fn a_socket_may_be_given_as_an_endpoint() {
        assert_eq!(
            socket_pattern("unix:///run//csi/./csi.sock").as_deref(),
            Ok("/run/csi/csi.sock")
        );
        assert!(
            socket_pattern("/run/[csi").is_err() && socket_pattern("/run/**/csi.sock").is_err()
        );
    }
}
