//! The Kubernetes API, with objects as plain JSON.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::access::ADMIN_KUBECONFIG;
use crate::lab::http::{Client, items, text};
use crate::lab::{Lab, eventually};
use crate::process::Process;

const PROXY_PORT: u16 = 8001;

/// The address of an object, which need not exist.
#[derive(Clone, Debug)]
pub struct Object {
    api_version: String,
    pub kind: String,
    /// Empty for an object of the whole cluster.
    pub namespace: String,
    pub name: String,
}

impl Object {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] =
            [api_version, kind, namespace, name].map(Into::into);
        Self { api_version, kind, namespace, name }
    }

    fn of(manifest: &Value) -> Self {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| text(&manifest[key]));
        let [namespace, name] = ["namespace", "name"].map(|key| text(&manifest["metadata"][key]));
        Self::new(api_version, kind, namespace, name)
    }

    /// As `namespace/name`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn collection(&self) -> String {
        let Self { api_version, kind, namespace, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let scope =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let plural = if kind.ends_with('s') { "es" } else { "s" };
        format!("/{root}/{api_version}{scope}/{}{plural}", kind.to_lowercase())
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }
}

#[derive(Clone)]
pub struct Api(Client);

impl Api {
    /// `kubectl proxy` does the TLS, and a request costs far less than a run of kubectl.
    pub(super) fn through_proxy(lab: &Lab) -> Result<(Self, Process)> {
        let args = ["proxy", "--kubeconfig", ADMIN_KUBECONFIG, "--port", &PROXY_PORT.to_string()];
        Ok((Self(Client::new(PROXY_PORT)), lab.spawn("kubectl", &args)?))
    }

    pub(super) fn is_ready(&self) -> bool {
        self.0.get("/readyz").is_ok()
    }

    pub fn create(&self, manifest: &Value) -> Result<Object> {
        self.0
            .send("POST", &Object::of(manifest).collection(), manifest)
            .map(|made| Object::of(&made))
    }

    pub fn get(&self, object: &Object) -> Result<Option<Value>> {
        self.0.try_send("GET", &object.path(), &Value::Null)
    }

    pub fn uid(&self, object: &Object) -> Result<String> {
        Ok(text(&self.0.get(&object.path())?["metadata"]["uid"]).into())
    }

    /// An empty namespace means all.
    pub fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        let list = self.0.get(&Object::new(api_version, kind, namespace, "").collection())?;
        Ok(items(&list["items"]).to_vec())
    }

    /// Those of all namespaces that have the label.
    pub(super) fn list_labelled(
        &self,
        api_version: &str,
        kind: &str,
        label: &str,
    ) -> Result<Vec<Value>> {
        let path = format!(
            "{}?labelSelector={label}",
            Object::new(api_version, kind, "", "").collection()
        );
        Ok(items(&self.0.get(&path)?["items"]).to_vec())
    }

    pub(super) fn allows(&self, user: &str, verb: &str, resource: &str) -> Result<bool> {
        let spec =
            json!({"user": user, "resourceAttributes": {"verb": verb, "resource": resource}});
        let review = self.0.send(
            "POST",
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &json!({"spec": spec}),
        )?;
        Ok(review["status"]["allowed"] == true)
    }

    pub fn patch(&self, object: &Object, change: &Value) -> Result<()> {
        self.0.send("PATCH", &object.path(), change).map(drop)
    }

    pub fn patch_status(&self, object: &Object, status: &Value) -> Result<()> {
        let path = format!("{}/status", object.path());
        self.0.send("PATCH", &path, &json!({"status": status})).map(drop)
    }

    /// Only asks: the object stays until its kubelet and its finalizers let go.
    pub fn delete(&self, object: &Object) -> Result<()> {
        self.0.send("DELETE", &object.path(), &Value::Null).map(drop)
    }

    /// Does not wait for a kubelet.
    pub fn force_delete(&self, pod: &Object) -> Result<()> {
        self.0.send("DELETE", &pod.path(), &json!({"gracePeriodSeconds": 0})).map(drop)
    }

    pub(super) fn token(&self, account: &Object) -> Result<String> {
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self.0.send("POST", &format!("{}/token", account.path()), &request)?;
        Ok(text(&reply["status"]["token"]).into())
    }

    /// Waits until the object exists and is as `wanted`.
    pub fn await_state(
        &self,
        object: &Object,
        state: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let what = format!("{} {} to be {state}", object.kind, object.name);
        eventually::some(&what, || Ok(self.get(object)?.filter(&wanted)))
            .with_context(|| self.recent_history(object))
    }

    pub fn await_gone(&self, object: &Object) -> Result<()> {
        let what = format!("{} {} to go", object.kind, object.name);
        eventually::holds(&what, || Ok(self.get(object)?.is_none()))
    }

    /// The Events on the object that have this reason.
    pub fn events(&self, object: &Object, reason: &str) -> Result<Vec<Value>> {
        let mut events = self.all_events(object)?;
        events.retain(|event| event["reason"] == reason);
        Ok(events)
    }

    /// Waits for an Event whose message has `part`.
    pub fn await_event(&self, object: &Object, reason: &str, part: &str) -> Result<Value> {
        let what = format!("an Event {reason} with {part:?} on {} {}", object.kind, object.name);
        let says = |event: &Value| text(&event["message"]).contains(part);
        eventually::some(&what, || Ok(self.events(object, reason)?.into_iter().find(says)))
            .with_context(|| self.recent_history(object))
    }

    fn all_events(&self, Object { kind, namespace, name, .. }: &Object) -> Result<Vec<Value>> {
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        let selector = format!("involvedObject.kind={kind},involvedObject.name={name}");
        let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector={selector}");
        Ok(items(&self.0.get(&path)?["items"]).to_vec())
    }

    fn recent_history(&self, object: &Object) -> String {
        let events = self.all_events(object).unwrap_or_default();
        let line =
            |event: &Value| format!("{}: {}", text(&event["reason"]), text(&event["message"]));
        format!("its Events are {:#?}", events.iter().map(line).collect::<Vec<_>>())
    }
}
