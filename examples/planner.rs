//! Times one pass of the planner on a full cloud whose borrowers must give way: `planner [SCALE]`.
//!
//! At scale 1 it has 1,000,000 idle jobs in 5,000 classes, 200 groups, 20 sites of 4 flavors and 50,000 workers.
//! A scale multiplies all but the sites and flavors.

use std::{collections::BTreeMap, fmt::Write as _, path::Path, time::Instant};

use updraft::{model::*, plan::*, policy::Policy};

const SITES: u64 = 20;
const FLAVORS: [u64; 4] = [2, 4, 8, 16];
const CLASSES_PER_GROUP: u64 = 25;

fn size(cpus: u64, memory: u64) -> Resources {
    Resources { cpus, memory, disk: 1024, gpus: 0 }
}

fn group(index: u64) -> GroupName {
    format!("experiment{index}").into()
}

/// Each group is guaranteed 80% of an even share. One in five holds nothing, and so takes a fifth of the cloud back.
fn policy(groups: u64, site_cpus: u64) -> Policy {
    let mut text = String::new();
    for site in 0..SITES {
        write!(
            text,
            "[site.s{site}]\nkind = 'openstack'\nimage = 'i'\nflavors = ['f']\nlimit = {{ cpus = {site_cpus} }}\n"
        )
        .ok();
    }
    for index in 0..groups {
        let guarantee = SITES * site_cpus * 4 / 5 / groups;
        write!(text, "[group.{}]\nguarantee = {{ cpus = {guarantee} }}\npriority = {}\n", group(index), index % 3).ok();
    }
    Policy::parse(&text, Path::new("/updraft.toml")).expect("it is valid")
}

fn offers(policy: &Policy, group: &GroupName) -> Vec<Offer> {
    let offer = |((index, site), cpus): ((usize, &SiteName), u64)| Offer {
        key: OfferKey { group: group.clone(), site: site.clone(), flavor: format!("c{cpus}").into() },
        kind: KindId(fingerprint([format!("{group} {site} {cpus}")])),
        charge: Usage::of_worker(size(cpus, 2048 * cpus)),
        room: Resources { disk: 1 << 20, ..size(cpus, 1950 * cpus) },
        unmeasured: None,
        seen: true,
        toll: Toll::default(),
        gates: vec![index],
    };
    policy.sites.keys().enumerate().flat_map(|site| FLAVORS.map(|cpus| (site, cpus))).map(offer).collect()
}

fn busy(offer: &Offer, random: &mut fastrand::Rng) -> Room {
    let worker = RoomWorker {
        name: Worker::intend(Worker::PREFIX, random.u64(..), offer.key.clone(), offer.room, "".into(), Timestamp(0))
            .name,
        offer: offer.key.clone(),
        charge: offer.charge,
        total: offer.room,
        kind: offer.kind,
        activity: Activity::Busy { had_its_turn: true },
        cost: Cost::Work { lost: random.u64(..100_000), is_capped: false, was_chosen: false },
        guests_priority: 0,
        is_only_reported: false,
        is_kept: false,
        was_just_wanted: false,
        hold: Hold::Loose,
        favour: Favour::default(),
        booted_for: Vec::new(),
    };
    let free = if random.u8(..10) == 0 { size(1, random.u64(..3000)) } else { Resources::NONE };
    Room { kind: offer.kind, free, slots: u64::MAX, worker: Some(worker), host: None }
}

fn main() {
    let scale: u64 = std::env::args().nth(1).map_or(1, |word| word.parse().expect("a number"));
    let (groups, workers, mut random) = (200 * scale, 50_000 * scale, fastrand::Rng::with_seed(1));
    let policy = policy(groups, workers / SITES * FLAVORS.iter().sum::<u64>() / 4);
    let offers: BTreeMap<_, _> = policy.groups.keys().map(|group| (group.clone(), offers(&policy, group))).collect();
    let classes = (0..groups * CLASSES_PER_GROUP).map(|class| {
        let (group, shape) =
            (group(class % groups), size([1, 1, 1, 2, 4, 8][random.usize(..6)], 512 * random.u64(1..16)));
        let group = offers[&group][0].key.group.clone();
        let fitting = offers[&group].iter().filter(|offer| shape.fits_in(offer.room));
        let matches: Matches = fitting.map(|offer| (offer.kind, random.u8(..10) > 0)).collect();
        (group, shape, matches)
    });
    let classes: Vec<_> = classes.collect();

    let mut snapshot = Snapshot { ledger: Ledger::new(&policy, []), offers: offers.clone(), ..Snapshot::default() };
    snapshot.gates =
        (0..SITES).map(|site| Gate { boots: 8, reason: Reason::Paced { site: format!("s{site}").into() } }).collect();
    for worker in 0..workers {
        let holder = std::iter::repeat_with(|| random.u64(..groups)).find(|index| index % 5 > 0).unwrap_or(1);
        let offer = &offers[&group(holder)][(worker % (4 * SITES)) as usize];
        snapshot.ledger.charge(&offer.key, offer.charge, Horizon::Now);
        snapshot.rooms.push(busy(offer, &mut random));
    }
    // As the core hands them over.
    snapshot.rooms.sort_by_cached_key(|room| room.worker.as_ref().map(|worker| worker.name.clone()));
    for (index, (group, shape, matches)) in classes.iter().enumerate() {
        let request = Request::for_workers(RequestId::Class(ClassId(index as u64)), group.clone(), 200);
        snapshot.requests.push(Request { shape: *shape, matches, age: (Timestamp(0), index), ..request });
    }

    let pass = |snapshot| {
        let began = Instant::now();
        let plan = plan(&policy, snapshot, Timestamp(0));
        (began.elapsed(), plan.takes.values().filter(|take| take.evicts).count(), plan.takes.len(), plan.claims.len())
    };
    let mut passes: Vec<_> = (0..if scale > 1 { 3 } else { 5 }).map(|_| pass(snapshot.clone())).collect();
    passes.sort();
    let (took, evicted, taken, promised) = passes[passes.len() / 2];
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok());
    println!(
        "scale {scale}: {took:.2?} a pass, {} MiB with its input; {taken} workers taken, {evicted} of them evicted, {promised} promised",
        peak.unwrap_or(0) >> 10
    );
}
