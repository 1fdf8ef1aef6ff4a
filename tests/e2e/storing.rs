//! The store's queries on both databases, and moving between them.

use updraft::{
    model::*,
    policy::Database,
    store::{EventFilter, Session, Store, Verdict},
};

use crate::harness::{postgres::Postgres, *};

fn entry(number: u64, at: Timestamp, subject: Option<&str>) -> Write {
    let (kind, text) = ("test".into(), "it\0's".into());
    Write::Entry(Entry {
        number,
        at,
        kind,
        group: subject.map(Into::into),
        subject: subject.map(Into::into),
        by: None,
        text,
    })
}

async fn exercise(database: Database) {
    let (mut first, mut second) = (Session::open(&database).await.unwrap(), Session::open(&database).await.unwrap());
    let (store, broker, now) = (Store::new(&database).unwrap(), BrokerName::from("b"), Timestamp(1 << 41));
    let free = first.lease().await.unwrap();
    let (term, held) = first.claim(&free, &broker, "one").await.unwrap().unwrap();
    assert!(second.claim(&free, &broker, "two").await.unwrap().is_none(), "only one wins");

    let offer = OfferKey { group: "juno".into(), site: "main".into(), flavor: "c1".into() };
    let worker = Worker::intend("w", 1, offer.clone(), Resources::NONE, "r".into(), now);
    let failure = Failure {
        at: Timestamp(1),
        worker: worker.name.clone(),
        offer,
        cause: Departure::Lost,
        fault: None,
        request_id: None,
        console: None,
    };
    let spent = |day| Write::Spent((day, "juno".into(), "main".into()), [1.5; 6].into());
    let writes = [
        Write::Worker(worker.clone()),
        Write::Gone(Worker { created: Timestamp(-2000), ..worker.clone() }, Timestamp(1)),
        Write::Failure(failure),
        spent(Day(1)),
        spent(Day::of(now)),
        spent(Day::of(now)),
        entry(1, Timestamp(1), None),
        entry(2, now, Some("a\0b")),
    ];
    for _ in 0..2 {
        assert_eq!(
            first.write(term, 1, &writes).await.unwrap(),
            Verdict::Stored,
            "a batch whose answer was lost counts once"
        );
    }
    let stored = second.load(now).await.unwrap();
    assert_eq!(
        (stored.workers, stored.last_entry, Vec::from_iter(stored.held.into_values())),
        (vec![worker.clone()], 2, vec![3.0])
    );
    let filter = EventFilter { group: Some("a\0b".into()), subject: Some("a\0b".into()) };
    assert_eq!(store.events(&filter, Some(0), 10).await.unwrap()[0].text, "it\0's");
    assert!(second.claim(&held, &broker, "two").await.unwrap().is_none(), "a lease that was renewed is not taken");

    let sizes = async || {
        let (events, usage) = (
            store.events(&EventFilter::default(), None, 10).await.unwrap(),
            store.usage(Day(0), Day::of(now)).await.unwrap(),
        );
        let (gone, failed) =
            (store.gone_worker(&worker.name).await.unwrap(), store.failure(&worker.name).await.unwrap());
        (events.len(), usage.len(), gone.is_some(), failed.is_some())
    };
    assert_eq!(sizes().await, (2, 2, true, true));
    let stay = Stay { group: worker.offer.group.clone(), steps: 2..4, usage: worker.charge() };
    assert_eq!(store.past_stays(Timestamp(-3500), seconds(1)).await.unwrap(), [stay]);
    first.write(term, 2, &[Write::Prune(Timestamp(2), Day(2))]).await.unwrap();
    assert_eq!(sizes().await, (1, 1, false, false));

    let lapsed = second.lease().await.unwrap();
    second.claim(&lapsed, &broker, "two").await.unwrap().unwrap();
    assert_eq!(first.write(term, 3, &[Write::Forget(worker.name.clone())]).await.unwrap(), Verdict::Deposed);
    assert_eq!(second.load(now).await.unwrap().workers.len(), 1);
}

#[tokio::test]
async fn each_query_does_the_same_on_sqlite_and_postgres() {
    let (directory, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    exercise(Database::Sqlite(directory.path().join("u.db"))).await;
    exercise(Database::Postgres(postgres.lab(&["url"]).parse().unwrap())).await;
}

#[test]
fn a_move_to_postgres_and_a_backup_of_it_keep_workers_evictions_requests_and_tokens() {
    let postgres = Postgres::start();
    let policy =
        format!("{}[defaults]\nidle_grace = '1s'\nmin_runtime = '0s'\n{GROUPS}priority = 1\n", local_site(SMALL, 2));
    let mut world = World::new(&policy, "");
    world.serve();
    world.cli(ROOT, "token create ci --role viewer", 0);
    world.submit_gated(ALICE, "queue");
    wait_until("the job to run", || world.running().len() == 1);
    world.cli(ROOT, "request add --group dyw --cpus 2 --for 1h", 0);
    wait_until("the eviction", || !world.status().evictions.is_empty());
    world.kill();

    let sqlite = world.path("updraft.db").display().to_string();
    world.configure(&format!("{}{policy}", postgres.key()));
    world.cli(ROOT, &format!("database restore {sqlite}"), 0);
    assert_says(&world.cli(ROOT, &format!("database restore {sqlite}"), 1), &["has been used"]);
    world.serve();
    wait_until("the request to be filled", || world.cli(ROOT, "request list", 0).contains("filled"));
    assert_says(&world.cli(ROOT, "why 1.0", 0), &["evicted at", "waiting to run again"]);

    let backup = world.path("backup.db").display().to_string();
    world.cli(ROOT, &format!("database backup {backup}"), 0);
    assert_says(&world.cli(ROOT, &format!("database backup {backup}"), 1), &["exists"]);
    world.kill();
    postgres.lab(&["sql", "UPDATE _sqlx_migrations SET version = 99"]);
    assert_says(&world.cli(ROOT, "serve", 1), &["schema 99", "upgrade updraft"]);

    world.configure(&format!("database = 'sqlite:restored.db'\n{policy}"));
    world.cli(ROOT, &format!("database restore {backup}"), 0);
    world.serve();
    assert_says(&world.cli(ROOT, "token list", 0), &["ci"]);
    let requests: Vec<RequestStatus> = world.json(ROOT, "request list");
    world.cli(ROOT, &format!("request cancel {}", requests[0].request.id), 0);
    world.open_gate();
    world.history(1, "Owner");
    world.wait_until_empty();
    assert_eq!((label(&world.status().evictions[0].state), world.boots()), ("rematched".into(), 3));
}
