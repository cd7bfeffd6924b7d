//! JSON over plain HTTP, to a server in the lab.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Request;

use crate::wait;

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    port: u16,
}

impl Client {
    pub fn new(port: u16) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        // Nomad answers only when the plugin has, which a test may delay.
        let config = config.timeout_global(Some(wait::patience() * 6));
        Self { agent: config.build().new_agent(), port }
    }

    /// `None` for 404. A reply that is not JSON comes as a string.
    pub fn try_send(&self, method: &str, path: &str, body: &Value) -> Result<Option<Value>> {
        let subtype = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request = Request::builder()
            .method(method)
            .uri(format!("http://127.0.0.1:{}{path}", self.port))
            .header("content-type", format!("application/{subtype}"))
            .body(if body.is_null() { String::new() } else { body.to_string() })?;
        let mut reply = self.agent.run(request).with_context(|| format!("{method} {path}"))?;
        let (status, text) = (reply.status(), reply.body_mut().read_to_string()?);
        if status == 404 {
            return Ok(None);
        }
        ensure!(status.is_success(), "{method} {path}: {status}: {text}");
        Ok(Some(serde_json::from_str(&text).unwrap_or(Value::String(text))))
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.try_send(method, path, body)?.with_context(|| format!("{method} {path}: not found"))
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.send("GET", path, &Value::Null)
    }
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty for anything but an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
