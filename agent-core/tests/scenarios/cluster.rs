//! The engine of `mountscope cluster`, on a scripted API.

use std::time::Duration;

use mountscope_core::api::Event;
use mountscope_core::engine::Engine;
use mountscope_core::input::cluster::{
    Attachment, Claim, Class, ClusterView, Details, Node, ObjectEvent, Pod, Question, Reason,
    Request, Stage, Table, Work,
};
use mountscope_core::input::observation::{Observation, Settings, Stamped};
use mountscope_core::output::Output;
use mountscope_core::time::Moment;
use strum::VariantArray;

use crate::node::text;

const NOTHING: [&str; 0] = [];

struct Api {
    engine: Engine,
    now: Moment,
    /// What it answers about any subject.
    details: Details,
    events: Vec<Event>,
    /// What each Kubernetes Event is on, and for a note also the node that it names.
    posts: Vec<String>,
}

impl Api {
    /// It has the nodes `a` and `b`, and both clocks are at zero.
    fn new() -> Self {
        let engine = Engine::new(Settings::new(String::new(), Duration::from_secs(30), false));
        let (now, details) = Default::default();
        let mut api = Self { engine, now, details, events: Vec::new(), posts: Vec::new() };
        api.show(ClusterView::Reachable(true)).node("a", true).node("b", true);
        api.class(Class::default()).show(ClusterView::Driver { name: "d".into(), exists: true });
        for table in Table::VARIANTS {
            api.show(ClusterView::Listed(*table));
        }
        api
    }

    fn see(&mut self, what: Observation) -> &mut Self {
        self.engine.handle(Stamped { at: self.now, what });
        for output in self.engine.outputs() {
            match output {
                Output::Event { event, .. } => self.events.push(*event),
                Output::Post(post) => self.posts.push(post.object.name),
                Output::HeldElsewhere { pod, node, .. } => {
                    self.posts.push(format!("{} held by {node}", pod.name))
                }
                Output::AskCluster(question) => self.answer(*question),
                _ => {}
            }
        }
        self
    }

    fn answer(&mut self, Question { subject, .. }: Question) {
        self.show(ClusterView::Details { subject, details: Some(self.details.clone().into()) });
    }

    fn class(&mut self, class: Class) -> &mut Self {
        self.show(ClusterView::Class {
            name: "c".into(),
            class: Some(Class { provisioner: "d".into(), ..class }),
        })
    }

    fn show(&mut self, view: ClusterView) -> &mut Self {
        self.see(Observation::Cluster { view: view.into() })
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(due) = self.engine.next_timer().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.see(Observation::Tick);
        }
        self.now = end;
        self
    }

    fn seconds(&self) -> u64 {
        (self.now - Moment::default()).as_secs()
    }

    fn node(&mut self, name: &str, exists: bool) -> &mut Self {
        self.show(ClusterView::Node { name: name.into(), node: exists.then(Node::default) })
    }

    fn set_claim(&mut self, claim: Option<Claim>) -> &mut Self {
        self.show(ClusterView::Claim { name: "shop/data".into(), claim })
    }

    fn request(&mut self, work: Work) -> &mut Self {
        let pv = if matches!(work, Work::Resize { .. }) { "pv" } else { "" }.to_owned();
        let request = Request { class: "c".into(), since: self.seconds(), work };
        self.set_claim(Some(Claim { pv, request: Some(request.into()), ..bound() }))
    }

    fn provision(&mut self) -> &mut Self {
        self.request(Work::Provision { has_node: false, source: None })
    }

    fn resize(&mut self, allows_expansion: bool) -> &mut Self {
        self.class(Class { allows_expansion, ..Class::default() });
        self.request(Work::Resize { capacity: "1Gi".into(), asked: "2Gi".into() })
    }

    fn post(&mut self, reason: Reason, message: &str) -> &mut Self {
        let event = ObjectEvent { reason, message: text(message), source: String::new() };
        self.details.events.insert(0, event);
        self
    }

    fn attach(&mut self, node: &str, is_deleted: bool) -> &mut Self {
        let deleted = is_deleted.then(|| self.seconds());
        let attachment = Some(Attachment {
            driver: "d".into(),
            node: node.into(),
            deleted,
            ..Attachment::default()
        });
        self.show(ClusterView::Attachment {
            pv: "pv".into(),
            name: format!("to-{node}"),
            attachment,
        })
    }

    fn detach(&mut self, node: &str) -> &mut Self {
        let name = format!("to-{node}");
        self.show(ClusterView::Attachment { pv: "pv".into(), name, attachment: None })
    }

    fn schedule_pod(&mut self, node: &str) -> &mut Self {
        let (claims, since) = (vec!["data".into()], self.seconds());
        let pod = Some(Pod {
            uid: "p".into(),
            node: node.into(),
            claims,
            stage: Stage::Waiting { since },
        });
        self.show(ClusterView::Pod { name: "shop/web".into(), pod })
    }

    /// Each line's cause, or for an end its reason. Reminders are left out.
    fn told(&self) -> Vec<&str> {
        let mut told = Vec::new();
        for event in &self.events {
            told.push(if event.reason.is_empty() { &*event.cause } else { &*event.reason });
        }
        told.dedup();
        told
    }
}

fn bound() -> Claim {
    Claim { uid: "u".into(), pv: "pv".into(), provisioner: "d".into(), ..Claim::default() }
}

#[test]
fn a_claim_is_stalled_only_once_its_provisioner_has_had_its_time() {
    let mut api = Api::new();
    api.set_claim(Some(Claim { pv: String::new(), ..bound() })).wait(60);
    assert_eq!(api.provision().wait(30).told(), NOTHING);
    assert_eq!(
        api.post(Reason::ProvisioningFailed, "no room").wait(1).told(),
        ["provisioning_stalled"]
    );
    assert!(api.events[0].summary.contains("is failing with \"no room\""));
    assert_eq!(api.posts, ["data"]);
    assert_eq!(api.set_claim(Some(bound())).told()[1], "succeeded");
}

#[test]
fn a_claim_that_is_asked_for_again_has_not_ceased_to_wait() {
    let mut api = Api::new();
    api.provision().wait(40).request(Work::Provision { has_node: true, source: None }).wait(60);
    assert_eq!(api.told(), ["provisioning_stalled"]);
}

#[test]
fn a_claim_that_is_deleted_or_replaced_has_not_succeeded() {
    let (deleted, namesake) = (
        Claim { deletion: Some(Box::default()), ..bound() },
        Claim { uid: "new".into(), ..bound() },
    );
    for end in [None, Some(deleted), Some(namesake)] {
        let mut api = Api::new();
        assert_eq!(
            api.resize(true).wait(40).set_claim(end).told(),
            ["resize_stalled", "workload_gone"]
        );
    }
}

#[test]
fn a_claim_that_is_handed_back_to_the_scheduler_waits_for_no_provisioner() {
    let mut api = Api::new();
    api.class(Class { waits_for_consumer: true, ..Class::default() });
    assert_eq!(api.provision().wait(60).told(), NOTHING);
    api.request(Work::Provision { has_node: true, source: None }).wait(40);
    assert_eq!(api.provision().wait(40).told(), ["provisioning_stalled", "cleared"]);
}

#[test]
fn a_populators_claim_is_stalled_only_if_there_is_no_populator() {
    let mut api = Api::new();
    assert_eq!(api.request(Work::Populate { kind: "Import".into() }).wait(3600).told(), NOTHING);
    api.post(Reason::UnrecognizedDataSourceKind, "").wait(300);
    assert!(api.events[0].summary.contains("no volume populator"));
    api.details.events.clear();
    assert_eq!(api.wait(600).told(), ["provisioning_stalled"]);
    assert_eq!(api.set_claim(Some(bound())).told()[1], "succeeded");
}

#[test]
fn a_resize_is_stalled_if_its_class_allows_one_and_quotes_no_earlier_failure() {
    let mut api = Api::new();
    assert_eq!(api.resize(false).wait(60).told(), NOTHING);
    api.post(Reason::VolumeResizeFailed, "no room").post(Reason::VolumeResizeSuccessful, "");
    assert_eq!(api.resize(true).wait(40).told(), ["resize_stalled"]);
    assert!(api.events[0].summary.contains("has posted no event"));
    // The claim is as short as it was.
    api.class(Class::default());
    assert_eq!(api.wait(600).told(), ["resize_stalled"]);
    assert_eq!(api.set_claim(Some(bound())).told()[1], "succeeded");
}

#[test]
fn a_resize_has_not_succeeded_when_only_the_controllers_part_has() {
    let (mut api, short) = (Api::new(), Some(Claim { is_short: true, ..bound() }));
    assert_eq!(api.resize(true).wait(40).set_claim(short).told(), ["resize_stalled", "cleared"]);
}

#[test]
fn a_detachment_is_stalled_once_it_has_had_its_time_and_names_the_pod_that_comes_later() {
    let mut api = Api::new();
    assert_eq!(api.set_claim(Some(bound())).attach("a", true).wait(30).told(), NOTHING);
    assert_eq!(api.wait(1).told(), ["detach_stalled"]);
    api.schedule_pod("b").wait(0);
    assert_eq!(api.posts, ["to-a", "web"]);
    assert_eq!(api.detach("a").told(), ["detach_stalled", "succeeded"]);
}

#[test]
fn an_attachment_is_an_orphan_only_while_its_node_has_been_gone_for_long() {
    let mut api = Api::new();
    api.attach("a", false).wait(60).node("a", false).wait(20).node("a", true).wait(60);
    assert_eq!(api.node("a", false).wait(30).told(), NOTHING);
    assert_eq!(api.wait(1).node("a", true).told(), ["attachment_orphaned", "cleared"]);
}

#[test]
fn a_pod_is_told_once_which_node_has_its_volume_unless_its_own_has_it_too() {
    let mut api = Api::new();
    api.schedule_pod("b").set_claim(Some(bound())).attach("a", false).attach("b", false).wait(60);
    assert_eq!(api.posts, NOTHING);
    api.detach("b").wait(60).attach("a", false).wait(10);
    assert_eq!(api.posts, ["web held by a"]);
    // The API server forgets an Event after an hour.
    assert_eq!(api.wait(50 * 60).posts, ["web held by a"; 2]);
}

#[test]
fn nothing_opens_or_ends_while_the_api_is_away_or_a_list_is_incomplete() {
    let outage = (ClusterView::Reachable(false), ClusterView::Reachable(true));
    let list = |table| (ClusterView::Listing(table), ClusterView::Listed(table));
    for (begin, end) in [outage, list(Table::Claims), list(Table::Attachments), list(Table::Nodes)]
    {
        let mut api = Api::new();
        api.provision().wait(40).show(begin).set_claim(None).attach("a", true).wait(3600);
        assert_eq!(api.told(), ["provisioning_stalled"]);
        assert_eq!(api.show(end).wait(2).told()[1..], ["detach_stalled", "workload_gone"]);
    }
}
