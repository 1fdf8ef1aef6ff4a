use proptest::prelude::*;

use super::*;
use crate::model::{Stamp, Submitter, minutes};

const SMALLEST: &str =
    "[site.main]\nkind = \"openstack\"\nimage = \"alma9\"\nflavors = [\"c4\"]\n\n[group.juno]\nmembers = [\"alice\"]\n";

fn parse(text: &str) -> Result<Policy, ConfigError> {
    Policy::parse(text, Path::new("/etc/updraft.toml"))
}

#[test]
fn one_site_and_one_group_is_a_complete_file() {
    let policy = parse(SMALLEST).unwrap();
    assert_eq!(policy.database, Database::Sqlite("/etc/updraft.db".into()));
    assert_eq!((policy.groups["juno"].idle_grace, policy.groups["juno"].limit), (IdleGrace::Auto, Usage::UNLIMITED));
    assert!(matches!(&policy.sites["main"].kind, SiteKind::OpenStack(site) if site.server.close_metadata));
}

#[test]
fn a_group_overrides_the_defaults_and_adds_to_their_setup() {
    let text = format!(
        "{SMALLEST}max_lifetime = '1h30m'\nstart = 'B'\n[defaults]\nmax_lifetime = '2d'\nlimit = {{ memory = '6TiB' }}\nstart = 'A'"
    );
    let juno = &parse(&text).unwrap().groups["juno"];
    assert_eq!(
        (juno.max_lifetime, juno.limit.memory, &juno.setup.start[..]),
        (minutes(90), 6 << 20, &["A".to_owned(), "B".into()][..])
    );
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let clean =
        format!("{SMALLEST}idle_grace = \"auto\"\nlimit = {{ cpus = 8, memory = 4096 }}\nscript = '''\na\nb\n'''\n");
    let typed = clean
        .replace("openstack", "OpenStack")
        .replace("\"auto\"", "' Auto '")
        .replace("4096", "'4 gb'")
        .replace("= 8", "= '8'");
    assert_eq!(parse(&format!("\u{feff}# note\n{typed}").replace('\n', "\r\n")).unwrap(), parse(&clean).unwrap());
}

#[test]
fn a_mistake_is_named_with_its_line_its_key_and_what_to_do() {
    let cases = [
        ("idle_grase = '1m'", "8: group.juno.idle_grase: unknown key; did you mean `idle_grace`?"),
        ("limit = { CPU = 1 }", "8: group.juno.limit.CPU: unknown key; did you mean `cpus`?"),
        ("limit = { cores = 1 }", "8: group.juno.limit.cores: unknown key; use one of: cpus, memory, gpus, workers"),
        ("limit = 100", "8: group.juno.limit: invalid type: integer `100`, expected a table such as { cpus = 100 }"),
        ("limit = { cpus = -1 }", "8: group.juno.limit.cpus: `-1` is not a whole number"),
        ("limit = { memory = '4X' }", "8: group.juno.limit.memory: `4X` is not a size; write it like \"4GiB\""),
        ("max_lifetime = 90", "8: group.juno.max_lifetime: `90` is not a duration; write it like \"90s\""),
        ("max_lifetime = 2d", "8: max_lifetime: string values must be quoted"),
        ("runs_on = ['jumo']", "8: group.juno.runs_on: there is no group `jumo`; did you mean `juno`?"),
        (
            "min_workers = 3\nlimit = { workers = 2 }",
            "8: group.juno.min_workers: is more than the group's limit allows",
        ),
        (
            "attributes = { UpdraftReady = true }",
            "8: group.juno.attributes.UpdraftReady: attributes that start with Updraft",
        ),
        (
            "guarantee = { cpus = 9 }\nlimit = { cpus = 8 }",
            "8: group.juno.guarantee: is more than the group's limit of 8 CPUs",
        ),
        ("lend = { gpus = 1 }", "8: group.juno.lend: only what is guaranteed"),
        ("weight = 0", "8: group.juno.weight: `0` is not a number from 0.001"),
        ("preemption = 'evicts'", "8: group.juno.preemption: `evicts` is not known; did you mean `evict`?"),
        (
            "guarantee = { cpus = 1 }\n[group.x]\nrestartable = false\nruns_on = ['x', 'juno']",
            "11: group.x.runs_on: work that is not restartable cannot be a guest of juno",
        ),
        (
            "budget = { core_hours = 1, per = 'Moth' }",
            "8: group.juno.budget.per: `moth` is not known; did you mean `month`?",
        ),
        ("[api]\ntls_cert = 'c'", "9: api.tls_cert: give both"),
        (
            "[api.issuer.x]\nurl = 'http://iam.example.org'\naudiences = ['a']",
            "9: api.issuer.x.url: expected an https://",
        ),
        ("[group.JUNO]", "6: group.juno: HTCondor ignores case"),
        ("[group.'a b']", "8: group.a b: \"a b\" is not a name"),
        ("[group.x]\nmembers = ['a,b']", "9: group.x.members: \"a,b\" is not a user, user@domain or @group"),
        ("[group.x]\nmembers = ['zoë']", "9: group.x.members: \"zoë\" is not a user"),
        ("machines = ['n[01-20]']", "8: group.juno.machines: \"n[01-20]\" is not a host name pattern; brackets"),
        ("accounting_groups = ['cms.*']", "8: group.juno.accounting_groups: \"cms.*\" is not an accounting group"),
        ("[group.x]\naccounting_groups = ['Juno']", "9: group.x.accounting_groups: juno is already [group.juno]'s"),
        ("[hook]\nstage = 'enforced'", "9: hook.stage: `enforced` is not known; did you mean `enforce`?"),
        ("[hook]\nfallback_group = 'jun'", "9: hook.fallback_group: there is no group `jun`; did you mean `juno`?"),
        (
            "[group.x]\nruns_on = ['juno']\nmin_workers = 1",
            "10: group.x.min_workers: x uses juno's workers; set this in [group.juno]",
        ),
        ("[defaults]\nmembers = []", "9: defaults.members: move this key into a [group.NAME] table"),
        ("[sites.x]", "8: sites: unknown key; did you mean `site`?"),
        ("[site.x]\nkind = 'openstak'", "9: site.x.kind: `openstak` is not known; did you mean `openstack`?"),
        ("[site.x]\nkind = 'local'", "8: site.x: add the key `flavors`"),
        ("[site.x]\nkind = 'openstack'\nflavors = ['a']", "8: site.x: add the key `image`"),
        ("[site.x]\nkind = 'local'\nflavors = ['a']", "8: site.x.limit: a local site has no quota"),
        (
            "[site.x]\nkind = 'local'\nflavors = ['a']\nimage = 'i'",
            "11: site.x.image: only an openstack site has this key",
        ),
    ];
    for (addition, expected) in cases {
        let message = parse(&format!("{SMALLEST}{addition}\n")).unwrap_err().to_string();
        assert!(message.starts_with(&format!("/etc/updraft.toml:{expected}")), "{addition}\n{message}");
    }
}

#[test]
fn plain_http_is_only_for_loopback_or_a_proxy() {
    let open = |api| {
        parse(&format!("listen = '0.0.0.0:80'\n[api]\n{api}\n{SMALLEST}")).map(drop).map_err(|error| error.to_string())
    };
    assert!(open("").unwrap_err().contains("1: listen: plain HTTP off loopback"));
    assert_eq!([open("behind_proxy = true"), open("tls_cert = 'c'\ntls_key = 'k'")], [Ok(()), Ok(())]);
}

#[test]
fn the_socket_is_found_also_in_a_broken_file() {
    for top in ["", "database = 'sqlite:/var/u.db' # x\r\n", "socket = 'run/s'\n"] {
        let expected = parse(&format!("{top}{SMALLEST}")).unwrap().api.socket;
        assert_eq!(socket_in(&format!("\u{feff}{top}oops = \n[group"), Path::new("/etc/updraft.toml")), expected);
    }
}

#[test]
fn guarantees_may_not_pass_the_sites_limits() {
    let text =
        SMALLEST.replace("image", "limit = { cpus = 10 }\nimage") + "guarantee = { cpus = 6 }\n[group.x]\nguarantee = ";
    assert!(parse(&format!("{text}{{ cpus = 4, gpus = 9 }}")).is_ok());
    let message = parse(&format!("{text}{{ cpus = 5 }}")).unwrap_err().to_string();
    assert!(
        message
            .ends_with("11: group.x.guarantee: brings the guarantees to 11 CPUs, and the sites' limits allow 10 CPUs")
    );
}

#[test]
fn a_job_gets_the_group_that_it_asks_for_or_else_its_owners_first() {
    let text = "[hook]\nfallback_group = 'rest'\naccounting_groups = ['short']\n[group.rest]\n\
                [group.zeta]\nmembers = ['@staff']\naccounting_groups = ['group_z']\n\
                [group.alpha]\nmembers = ['alice', 'bob@Far.org']\naccounting_groups = ['group_z.Alpha']";
    let roster = Roster::new(&parse(text).unwrap(), &[("staff".into(), ["alice".into(), "bob".into()].into())].into());
    // The user, accounting_group, AccountingGroup and the present stamp; then the group.
    let cases = [
        "alice@lab - - - zeta",
        "alice@lab ALPHA - zeta alpha",
        "alice@lab rest - zeta -",
        "alice@lab - - alpha alpha",
        "alice@lab - - rest zeta",
        "alice@lab nice-user - - zeta",
        "alice@lab short.x - - zeta",
        "alice@lab group_z.alpha.mc - - alpha",
        "alice@lab group_z.alphas - - zeta",
        "alice@lab - group_z.alpha.alice - alpha",
        "alice@lab - alpha.alice - alpha",
        "bob@lab - group_z.alpha.bob - zeta",
        "bob@lab alpha - - -",
        "bob@far.org alpha - - alpha",
        "bob@far.org - - - zeta",
        "eve@lab - - - rest",
        "eve@lab zeta - - -",
    ];
    for case in cases {
        let words: Vec<_> = case.split([' ', '@']).map(|word| (word != "-").then(|| word.to_owned())).collect();
        let [owner, domain, asked, accounting, stamp, expected] = words.try_into().unwrap();
        let stamp = stamp.map(|group| Stamp { group, ..Stamp::default() });
        let job = Submitter { owner: owner.unwrap(), domain: domain.unwrap(), asked, accounting, stamp };
        assert_eq!(roster.group_for(&job).map(ToString::to_string), expected, "{case}");
    }
}

#[test]
fn the_manual_describes_every_key_and_its_examples_are_valid() {
    let manual = include_str!("../../docs/configuration.md");
    let keys =
        include_str!("file.rs").lines().filter_map(|line| Some(line.strip_prefix("    pub ")?.split_once(':')?.0));
    for key in keys.map(|key| key.trim_start_matches("r#")) {
        assert!([format!("`{key}`"), format!("[{key}")].iter().any(|mention| manual.contains(mention)), "{key}");
    }
    for page in [
        manual,
        include_str!("../../docs/setup.md"),
        include_str!("../../docs/hook.md"),
        include_str!("../../docs/sharing.md"),
        include_str!("../../docs/api.md"),
        include_str!("../../docs/data.md"),
        include_str!("../../docs/clusters.md"),
        include_str!("../../docs/grid.md"),
        include_str!("../../README.md"),
    ] {
        let examples: Vec<_> = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        assert!(!examples.is_empty());
        examples.into_iter().for_each(|example| _ = parse(example).unwrap());
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn no_edit_of_a_file_causes_a_panic(edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, r#"[\[\]{}=.,'"\n@a-z0-9é -]{0,4}"#), 1..4)) {
        let mut text: Vec<char> = format!("{SMALLEST}limit = {{ memory = '4.5G' }}\nidle_grace = '1h30m'\nruns_on = ['juno']").chars().collect();
        for (place, removed, inserted) in edits {
            let start = place.index(text.len());
            text.splice(start..(start + removed).min(text.len()), inserted.chars());
        }
        let text = String::from_iter(text);
        if let Err(error) = parse(&text) {
            prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
        }
    }

    #[test]
    fn no_size_or_duration_causes_a_panic(text in r"[-+0-9. ]{0,25}[a-zA-ZİK]{0,3}|\PC{0,8}") {
        prop_assert!(text.parse::<MiB>().is_ok_and(|size| size.0 <= 1 << 40) || text.parse::<MiB>().is_err());
        prop_assert!(crate::model::parse_duration(&text).map_or(true, |span| span <= crate::model::days(3653)));
    }
}
