//! Shows on a terminal that an answer is on its way.

use std::io::{IsTerminal, Write, stderr};
use std::time::Duration;

const CLEAR_LINE: &str = "\r\x1b[K";

pub async fn with_progress<T>(work: impl Future<Output = T>) -> T {
    let is_shown =
        stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let (mut work, mut seconds) = (std::pin::pin!(work), 0);
    loop {
        if let Ok(answer) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            if is_shown && seconds > 0 {
                let _ = write!(stderr(), "{CLEAR_LINE}");
            }
            return answer;
        }
        seconds += 1;
        if is_shown {
            let _ = write!(stderr(), "{CLEAR_LINE}Waiting for the answer: {seconds} s");
        }
    }
}
