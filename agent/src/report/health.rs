//! Whether the agent is alive and ready, and what it cannot see.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

#[derive(Default)]
pub struct Health {
    ready: AtomicBool,
    /// The first task that died.
    dead: watch::Sender<Option<&'static str>>,
    blind_spots: Mutex<BTreeMap<&'static str, Option<String>>>,
    remark: Mutex<Option<String>>,
}

/// Held by a task that must run for as long as the agent does. It is dropped by a panic too.
pub struct Vital(Arc<Health>, &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        self.0.dead.send_if_modified(|dead| dead.get_or_insert(self.1) == &self.1);
    }
}

impl Health {
    pub fn vital(self: &Arc<Self>, task: &'static str) -> Vital {
        Vital(self.clone(), task)
    }

    /// Runs a task that must never end.
    pub fn spawn(
        self: &Arc<Self>,
        task: &'static str,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let vital = self.vital(task);
        tokio::spawn(async move {
            let _vital = vital;
            work.await;
        });
    }

    pub fn dead_task(&self) -> Option<&'static str> {
        *self.dead.borrow()
    }

    pub async fn a_task_dies(&self) -> &'static str {
        let mut changes = self.dead.subscribe();
        changes.wait_for(Option::is_some).await.ok().and_then(|task| *task).unwrap_or_default()
    }

    pub fn set_ready(&self) {
        if !self.ready.swap(true, Relaxed) {
            tracing::info!("ready");
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed) && self.dead_task().is_none()
    }

    /// Logs one line when a blind spot opens and one when it closes, however often it is told.
    pub fn blind_spot(&self, reason: &'static str, what: Option<String>) {
        let before = self
            .blind_spots
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(reason, what.clone());
        match (before.flatten(), what) {
            (None, Some(what)) => tracing::warn!("{}", super::terminal::printable(&what)),
            (Some(_), None) => tracing::info!("no longer blind: {reason}"),
            _ => {}
        }
    }

    /// For what may be a mistake or may be meant. It is logged and is in `status`, and raises no alert.
    pub fn remark(&self, what: Option<String>) {
        let before = std::mem::replace(
            &mut *self.remark.lock().unwrap_or_else(PoisonError::into_inner),
            what.clone(),
        );
        if let Some(what) = what.filter(|_| before.is_none()) {
            tracing::warn!("{what}");
        }
    }

    /// The blind spots that are open, and the remark.
    pub fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let remark = self.remark.lock().unwrap_or_else(PoisonError::into_inner).clone();
        self.blind_spots().into_iter().filter_map(|(_, what)| what).chain(remark)
    }

    pub fn blind_spots(&self) -> Vec<(&'static str, Option<String>)> {
        self.blind_spots
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .into_iter()
            .collect()
    }
}
