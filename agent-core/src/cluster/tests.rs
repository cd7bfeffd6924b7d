use super::*;
use crate::input::cluster::{Attachment, Claim, Node, Request, Work};
use strum::VariantArray;

const STALL_AFTER: Duration = Duration::from_secs(30);

fn listed() -> Cluster {
    let mut cluster = Cluster::new(STALL_AFTER);
    cluster.handle_view(ClusterView::Reachable(true));
    for table in Table::VARIANTS {
        cluster.handle_view(ClusterView::Listed(*table));
    }
    cluster
}

fn pending(name: &str) -> ClusterView {
    let work = Work::Populate { kind: "Import".into() };
    let request = Request { class: "c".into(), since: 0, work };
    let claim = Claim { request: Some(request.into()), ..Claim::default() };
    ClusterView::Claim { name: name.into(), claim: Some(claim) }
}

fn attached_to(node: &str) -> ClusterView {
    let attachment = Some(Attachment { node: node.into(), ..Attachment::default() });
    ClusterView::Attachment { pv: "pv".into(), name: "a".into(), attachment }
}

/// Goes to the next deadline, and gives the subjects that are then asked about.
fn next_asked(cluster: &mut Cluster) -> Vec<Subject> {
    cluster.advance(cluster.next_deadline().expect("a deadline").max(cluster.now));
    cluster.handle_deadline();
    let subject = |change| match change {
        Change::Output(Output::AskCluster(question)) => Some(question.subject),
        _ => None,
    };
    cluster.changes.drain(..).filter_map(subject).collect()
}

#[test]
fn a_cluster_in_which_nothing_waits_has_no_deadline() {
    let mut cluster = listed();
    let claim = Some(Claim { pv: "pv".into(), ..Claim::default() });
    let node = ClusterView::Node { name: "n".into(), node: Some(Node::default()) };
    for change in [node, ClusterView::Claim { name: "a/b".into(), claim }, attached_to("n")] {
        assert!(cluster.is_news(&change));
        cluster.handle_view(change.clone());
        assert!(!cluster.is_news(&change));
    }
    assert_eq!(cluster.next_deadline(), None);
}

#[test]
fn eight_are_asked_about_at_once_and_the_unexamined_go_first() {
    let mut cluster = listed();
    (0..9).for_each(|number| cluster.handle_view(pending(&format!("a/{number}"))));
    let asked = next_asked(&mut cluster);
    assert_eq!((asked.len(), cluster.undecided(), cluster.next_deadline()), (8, 9, None));

    let details = Some(Box::default());
    cluster.handle_view(ClusterView::Details { subject: asked[0].clone(), details });
    cluster.advance(cluster.now + ASK_AGAIN.1);
    assert_eq!(next_asked(&mut cluster), [Subject::Claim("a/8".into())]);
    assert_eq!(cluster.undecided(), 8);
}

#[test]
fn a_flood_of_claims_does_not_hold_up_another_namespace() {
    let mut cluster = listed();
    (0..100).for_each(|number| cluster.handle_view(pending(&format!("flood/{number}"))));
    cluster.handle_view(pending("shop/data"));
    assert!(next_asked(&mut cluster).contains(&Subject::Claim("shop/data".into())));
}

#[test]
fn a_failed_inquiry_is_made_again_after_a_pause() {
    let mut cluster = listed();
    cluster.handle_view(pending("a/b"));
    let (asked, failed_at) = (next_asked(&mut cluster), cluster.now);
    cluster.handle_view(ClusterView::Details { subject: asked[0].clone(), details: None });
    assert_eq!((next_asked(&mut cluster), cluster.undecided()), (asked, 1));
    assert!((ASK_AGAIN.0 / 2..=ASK_AGAIN.0).contains(&(cluster.now - failed_at)));
}

#[test]
fn a_deadline_moves_with_the_wall_clock() {
    let mut cluster = listed();
    cluster.handle_view(pending("a/b"));
    cluster.handle_clock(Calendar { at: cluster.now, unix_nanos: 20_000_000_000 });
    assert_eq!(cluster.next_deadline(), Some(cluster.now + Duration::from_secs(11)));
}

#[test]
fn a_node_that_did_not_fit_is_counted_and_not_taken_for_deleted() {
    let mut cluster = listed();
    for number in 0..=view::MAX_ROWS {
        cluster.handle_view(ClusterView::Node {
            name: number.to_string(),
            node: Some(Node::default()),
        });
    }
    cluster.handle_view(attached_to(&view::MAX_ROWS.to_string()));
    assert!(matches!(cluster.next_change(), Some(Change::Output(Output::Lost(Loss::Table)))));
    assert_eq!(cluster.next_deadline(), None);
}

#[test]
fn an_installed_driver_is_awaited_from_a_few_seconds_into_a_wait_until_that_is_overdue() {
    let mut cluster = listed();
    cluster.handle_view(ClusterView::Driver { name: "d".into(), exists: true });
    for provisioner in ["d", "invented"] {
        let work = Work::Provision { has_node: false, source: None };
        let request = Some(Request { class: "c".into(), since: 0, work }.into());
        let claim = Some(Claim { provisioner: provisioner.into(), request, ..Claim::default() });
        cluster.handle_view(ClusterView::Claim { name: format!("a/{provisioner}"), claim });
    }
    let awaited = |cluster: &Cluster, seconds| {
        Vec::from_iter(cluster.awaited_drivers(Moment::default() + Duration::from_secs(seconds)))
    };
    assert_eq!((awaited(&cluster, 2), awaited(&cluster, 9)), (vec![], vec!["d".to_owned()]));
    assert_eq!(next_asked(&mut cluster).len(), 2);
    assert_eq!(awaited(&cluster, 40), [""; 0]);
}
