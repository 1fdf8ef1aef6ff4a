//! The OpenStack adapter against sizes and faults that only a stand-in can have.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use updraft::{
    model::*,
    policy::{Identity, Policy, Recipe},
    site::{self, Cloud},
};

use crate::harness::stand_in::{self, StandIn};

fn open(stand_in: &StandIn) -> (Box<dyn Cloud>, Recipe) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("clouds.yaml"), stand_in.clouds_yaml()).unwrap();
    let text = stand_in::site("s", "'c1'") + "[group.g]";
    let policy = Arc::new(Policy::parse(&text, &directory.path().join("updraft.toml")).unwrap());
    let identity = Identity::new(Some("b".into()), "cm".into(), "lab".into());
    (
        site::open(&policy, &identity).unwrap().remove("s").unwrap(),
        Recipe::new(&policy, &identity, &"s".into(), &"g".into()),
    )
}

#[tokio::test]
async fn case_07_every_page_is_read_and_one_that_fails_declares_no_server_gone() {
    let stand_in = StandIn::start().await;
    let known: Vec<ServerId> =
        (0..2500).map(|_| stand_in.state().add(&json!({ "tags": ["updraft:b"] })).into()).collect();
    let (cloud, _) = open(&stand_in);
    stand_in.state().failing_pages = 1;
    assert!(cloud.read(&known, false).await.is_err());
    stand_in.state().calls.clear();
    let reading = cloud.read(&known, false).await.unwrap();
    assert_eq!(
        (reading.servers.len(), reading.gone.len(), stand_in.state().calls.len()),
        (2500, 0, 4),
        "calls go by pages"
    );
}

#[tokio::test]
async fn case_11_a_failed_build_whose_volume_was_never_attached_says_so() {
    let stand_in = StandIn::start().await;
    for (id, volumes) in [("a", json!([])), ("b", json!([{ "id": "v", "delete_on_termination": true }]))] {
        let fault = json!({ "message": "Build of instance aborted: Volume did not finish being created" });
        let server = json!({ "id": id, "status": "ERROR", "image": "", "fault": fault, "os-extended-volumes:volumes_attached": volumes });
        stand_in.state().servers.insert(id.into(), server);
    }
    let servers = open(&stand_in).0.read(&[], false).await.unwrap().servers;
    assert_eq!(
        Vec::from_iter(servers.iter().map(|server| server.fault.as_ref().unwrap().contains("may be left in Cinder"))),
        [true, false]
    );
}

#[tokio::test]
async fn case_18_short_tokens_are_renewed_ahead_and_a_revoked_one_fails_no_boot() {
    let stand_in = StandIn::start().await;
    stand_in.state().token_life = Duration::from_secs(300);
    let (cloud, recipe) = open(&stand_in);
    let size = cloud.catalog().await.unwrap().flavors["c1"];
    let create = async |number: u64| {
        let offer = OfferKey { group: "g".into(), site: "s".into(), flavor: "c1".into() };
        let worker = Worker::intend(Worker::PREFIX, number << 16, offer, size, "r".into(), Timestamp(0));
        cloud.create(&worker, &recipe, BootData::Script("".into())).await.unwrap().server
    };
    let before = std::mem::replace(&mut stand_in.state().token_life, Duration::from_secs(3600));
    let signed_in = stand_in.state().sign_ins;
    let first = create(1).await;
    assert_eq!(stand_in.state().sign_ins, signed_in + 1, "a token with {before:?} left is not used");

    stand_in.state().valid_tokens.clear();
    let known = [first, create(2).await];
    stand_in.state().valid_tokens.clear();
    let reading = cloud.read(&known, true).await.unwrap();
    assert_eq!((reading.servers.len(), reading.gone.len(), stand_in.state().sign_ins), (2, 0, signed_in + 3));
}
