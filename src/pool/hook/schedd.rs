//! A schedd's part: its map of users, and the transforms that stamp jobs from it.
//!
//! These are the rules of `Roster`, as ClassAd expressions. Whatever a user writes, a stamp is only
//! ever text that came out of the map. A transform's body is parsed anew for each job but its
//! `REQUIREMENTS` only once, so whatever few jobs need has a transform of its own.

use std::{cmp::Reverse, fmt::Write};

use crate::{
    model::{HookState, MACHINES, Stage, fingerprint},
    policy::{Member, Policy, Roster},
    pool::{ad::Ad, worker_files::verbatim},
};

/// What a schedd's ad says about its hook.
pub const ADVERTISED: &str = "UpdraftHook,UpdraftHookLists";
/// The lists that the hook adds to, each with an entry of its own.
const LISTS: [(&str, &str); 4] = [
    ("SCHEDD_CLASSAD_USER_MAP_NAMES", "Updraft"),
    ("JOB_TRANSFORM_NAMES", "Updraft"),
    ("PROTECTED_JOB_ATTRS", "UpdraftAllowed"),
    ("SUBMIT_REQUIREMENT_NAMES", "Updraft"),
];
/// On a worker a job cannot shorten its retirement, which would make a fence evict it.
pub const RETIREMENT: &str = "TARGET.UpdraftWorker =?= true ? undefined : MY.UpdraftRetirement";
const RUNS_ON: &str = r#"userMap("Updraft.+runs_on", UpdraftGroup) ?: """#;

/// The longest lease on a worker, in seconds, so that a job runs again soon after its VM is lost.
pub const LEASE: u64 = 300;

pub fn lease(own: &str) -> String {
    format!("MachineAttrUpdraftLease0 ?: {own}")
}

/// The settings that must still have the hook's entry once all configuration is read.
pub fn lists(stage: Stage) -> &'static [(&'static str, &'static str)] {
    match stage {
        Stage::Audit => &[],
        Stage::Stamp => &LISTS[..3],
        Stage::Enforce => &LISTS,
    }
}

pub fn has_entry(list: &str, entry: &str) -> bool {
    list.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case(entry))
}

/// One file holds several tables, told apart by the first column, so that all change in one step.
pub fn map(roster: &Roster) -> String {
    let mut map = format!("+about digest {}\n", roster.digest());
    for (user, groups) in &roster.users {
        let name = user.name.replace('\\', r"\\").replace('"', "\\\"");
        writeln!(map, "{} \"{name}\" {}", user.domain.as_deref().unwrap_or("*"), groups.join(",")).ok();
    }
    map.extend(roster.fallback.iter().map(|group| format!("* /./ {group}\n")));
    map.extend(roster.runs_on.iter().map(|(group, allowed)| format!("+runs_on {group} {allowed}\n")));
    let stands_for = roster.accounting.iter().map(|(name, group)| (name, group.as_deref().unwrap_or("*")));
    map.extend(stands_for.map(|(name, group)| format!("+group {name} {group}\n")));
    // Expressions are tried one by one for each job, so there are few, and the longest name comes first.
    let mut names: Vec<_> = roster.accounting.keys().collect();
    names.sort_by_key(|name| Reverse(name.len()));
    for chunk in names.chunks(100) {
        let either = chunk.iter().map(|name| name.replace('.', "[.]")).collect::<Vec<_>>().join("|");
        writeln!(map, r#"+prefix /^({either})(?:[.][^"]*)?$/ \1"#).ok();
    }
    map
}

/// The owner's groups. Given a preferred one, it is that if the owner has it, else the first, else "".
fn groups_of_owner(by_domain: bool, preferred: Option<&str>) -> String {
    let domain = r#"strcat("Updraft.", toLower(splitUserName(User)[1]))"#;
    match (by_domain, preferred) {
        (false, None) => "userMap(\"Updraft\", Owner)".into(),
        (true, None) => format!("(userMap({domain}, Owner) ?: {})", groups_of_owner(false, None)),
        (false, Some(name)) => format!("userMap(\"Updraft\", Owner, {name}, \"\")"),
        (true, Some(name)) => format!("userMap({domain}, Owner, {name}, {})", groups_of_owner(false, preferred)),
    }
}

/// The group that one of the site's accounting names stands for, or `*` if it is open to all.
fn site_accounting(name: &str) -> String {
    format!(r#"userMap("Updraft.+group", userMap("Updraft.+prefix", toLower({name})))"#)
}

/// Whether an attribute is this very text, and not an expression that gives it for now.
fn is_literally(attribute: &str, text: &str) -> String {
    format!(r#"unparse({attribute}) == strcat("\"", {text}, "\"")"#)
}

/// True, in a schedd, of a job whose stamp its map does not bear out.
pub fn unfounded_stamp() -> String {
    let is_member = format!("stringListMember(UpdraftGroup, {} ?: \"\")", groups_of_owner(true, None));
    format!("({} && (UpdraftGroup == \"\" || {is_member})) =!= true", is_literally("UpdraftAllowed", RUNS_ON))
}

/// True, in a schedd, if the map that it has loaded is not this one.
pub fn other_map(digest: &str) -> String {
    format!("userMap(\"Updraft.+about\", \"digest\") =!= \"{digest}\"")
}

fn transform(why: &str, name: &str, lines: &[&str]) -> String {
    format!(
        "\n# {why}\nJOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) {name}\nJOB_TRANSFORM_{name} @=end\n  {}\n@end\n",
        lines.join("\n  ")
    )
}

fn stamping(by_domain: bool) -> String {
    let named = site_accounting("AcctGroup ?: AccountingGroup");
    let preferred = format!("{named} ?: (AcctGroup ?: split(AccountingGroup, \".\")[0])");
    let asked = site_accounting("AcctGroup");
    let is_granted =
        format!("(AcctGroup ?: \"\") == \"\" || AcctGroup == UpdraftGroup || member({asked}, {{UpdraftGroup, \"*\"}})");
    let allowed = format!("EVALSET UpdraftAllowed {RUNS_ON}");
    [
        "SCHEDD_CLASSAD_USER_MAP_NAMES = $(SCHEDD_CLASSAD_USER_MAP_NAMES) Updraft\n\
         PROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) UpdraftGroup UpdraftAllowed\n"
            .to_owned(),
        transform(
            "Stamps each job with its group, and with the groups whose machines it may use.",
            "Updraft",
            &[
                // Through a macro, as an EVALSET that a user's expression makes fail would leave a forgery.
                &format!("EVALMACRO updraft_group {}", groups_of_owner(by_domain, Some("AcctGroup"))),
                "SET UpdraftGroup \"$(updraft_group)\"",
                &allowed,
            ],
        ),
        transform(
            "The same for a job with one of the site's accounting names, or only +AccountingGroup.",
            "UpdraftNamed",
            &[
                "REQUIREMENTS (AcctGroup ?: AccountingGroup) != UpdraftGroup",
                &format!("EVALSET UpdraftGroup {}", groups_of_owner(by_domain, Some(&preferred))),
                &allowed,
            ],
        ),
        transform(
            "A job that asks for a group that is not its owner's gets none.",
            "UpdraftForeign",
            &[&format!("REQUIREMENTS ({is_granted}) =!= true"), "SET UpdraftGroup \"\"", "SET UpdraftAllowed \"\""],
        ),
    ]
    .concat()
}

fn enforcing(by_domain: bool) -> String {
    let is_other =
        |name| format!("unparse(AccountingGroup) != \"\" && ({}) =!= true", is_literally("AccountingGroup", name));
    let is_the_sites = format!("member({}, {{UpdraftGroup, \"*\"}})", site_accounting("AccountingGroup"));
    let own = groups_of_owner(by_domain, None);
    // It has no `?:`, which HTCondor 23.9 turns into an error when it prepares this for the negotiator.
    let group_now = groups_of_owner(by_domain, Some("JOB.UpdraftGroup"))
        .replace("Owner", "JOB.Owner")
        .replace("(User)", "(JOB.User)");
    [
        transform(
            "An accounting name is fixed at submit.",
            "UpdraftFix",
            &[&format!("REQUIREMENTS {}", is_other("AccountingGroup")), "EVALSET AccountingGroup AccountingGroup"],
        ),
        transform(
            "Unless it is one of the site's own for the job's group, it is GROUP.OWNER.",
            "UpdraftAccount",
            &[
                &format!(
                    "REQUIREMENTS AccountingGroup =!= undefined && {} && {is_the_sites} =!= true",
                    is_other("UpdraftGroup, \".\", Owner")
                ),
                "EVALSET AcctGroup UpdraftGroup",
                "EVALSET AcctGroupUser Owner",
                "EVALSET AccountingGroup strcat(UpdraftGroup, \".\", Owner)",
            ],
        ),
        format!(
            "PROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) AcctGroup AcctGroupUser AccountingGroup\n\n\
             SUBMIT_REQUIREMENT_NAMES = $(SUBMIT_REQUIREMENT_NAMES) Updraft\n\
             SUBMIT_REQUIREMENT_Updraft = UpdraftGroup != \"\"\n\
             SUBMIT_REQUIREMENT_Updraft_REASON = strcat(Owner, \" may submit for: \", {own} ?: \"no group\")\n\n\
             # Importing a job, and a user's own transform on eviction, can change protected attributes.\n\
             # So each match is also checked against the map.\n\
             START_VANILLA_UNIVERSE = ($(START_VANILLA_UNIVERSE:true)) && (JOB.Owner =?= undefined ? undefined : \\\n  \
             SLOT.UpdraftResourceGroup =?= undefined || \\\n  \
             stringListMember(SLOT.UpdraftResourceGroup, userMap(\"Updraft.+runs_on\", {group_now})))\n"
        ),
    ]
    .concat()
}

/// On any other machine, these leave a job its own values.
fn for_workers() -> String {
    [
        transform(
            "On updraft's workers, and only there, a long lease is cut to the worker's.",
            "UpdraftLease",
            &[
                &format!("REQUIREMENTS JobLeaseDuration > {LEASE} && unparse(JobLeaseDuration) == string(JobLeaseDuration + 0)"),
                &format!("SET JobLeaseDuration {}", lease("$(MY.JobLeaseDuration)")),
            ],
        ),
        transform(
            "On updraft's workers, and only there, a job cannot shorten its retirement.",
            "UpdraftRetirement",
            &[
                "REQUIREMENTS unparse(MaxJobRetirementTime) != \"\"",
                "EVALMACRO updraft_is_own !regexp(\"UpdraftRetirement\", unparse(MaxJobRetirementTime))",
                "if $(updraft_is_own)",
                "  COPY MaxJobRetirementTime UpdraftRetirement",
                "endif",
                &format!("SET MaxJobRetirementTime {RETIREMENT}"),
            ],
        ),
        "SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) UpdraftLease\n\
         PROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) MaxJobRetirementTime JobLeaseDuration\n"
            .to_owned(),
    ]
    .concat()
}

/// It has no `?:` either.
fn for_data() -> String {
    let site = format!("ifThenElse(TARGET.UpdraftSite =?= undefined, \"{MACHINES}\", TARGET.UpdraftSite)");
    transform(
        "A job that names datasets or an output matches only at the sites that the broker clears it for.",
        "UpdraftData",
        &[
            "REQUIREMENTS (UpdraftDatasets =!= undefined || UpdraftOutput =!= undefined) \
             && member(JobUniverse, {5, 10, 13}) && UpdraftGroup != \"\" \
             && !regexp(\"UpdraftIsCleared\", unparse(Requirements))",
            "COPY Requirements UpdraftRequirements",
            "SET UpdraftSites \"\"",
            &format!("SET UpdraftIsCleared stringListMember({site}, MY.UpdraftSites)"),
            "SET Requirements MY.UpdraftRequirements && MY.UpdraftIsCleared",
        ],
    )
}

/// All that does not depend on who the users are, or on where the map is.
fn rules(policy: &Policy) -> String {
    let mut members = policy.groups.values().flat_map(|group| &group.members);
    let by_domain = members.any(|member| matches!(member, Member::User(user) if user.domain.is_some()));
    let (stamps, enforces) = (policy.hook.stage >= Stage::Stamp, policy.hook.stage == Stage::Enforce);
    let parts = [
        stamps.then(|| stamping(by_domain)),
        enforces.then(|| enforcing(by_domain)),
        (stamps && policy.has_workers()).then(for_workers),
        (stamps && policy.minds_data()).then(for_data),
    ];
    parts.into_iter().flatten().collect()
}

fn rules_id(policy: &Policy) -> String {
    format!("{:016x}", fingerprint([rules(policy)]))
}

pub fn configuration(policy: &Policy, roster: &Roster, map_path: &str) -> String {
    let stage = policy.hook.stage;
    let lists: String = lists(stage).iter().map(|(knob, _)| format!("$({knob});")).collect();
    format!(
        "UpdraftHook = \"{stage} {} {}\"\nUpdraftHookLists = \"{lists}\"\n\
         SCHEDD_ATTRS = $(SCHEDD_ATTRS) UpdraftHook UpdraftHookLists\n\n\
         CLASSAD_USER_MAPFILE_Updraft = {}\n{}",
        rules_id(policy),
        roster.digest(),
        verbatim(map_path),
        rules(policy)
    )
}

pub fn state(policy: &Policy, schedd: &Ad) -> HookState {
    let hook = schedd.text("UpdraftHook").unwrap_or_default();
    let &[stage, rules, map] = &hook.split(' ').collect::<Vec<_>>()[..] else { return HookState::Missing };
    let lists = schedd.text("UpdraftHookLists").unwrap_or_default();
    let mut lists = lists.split_terminator(';').zip(LISTS);
    match lists.find(|(list, (_, entry))| !has_entry(list, entry)) {
        Some((_, (knob, _))) => HookState::Overridden(knob),
        None => HookState::Installed {
            stamps: stage.parse().is_ok_and(|stage: Stage| stage >= Stage::Stamp),
            is_current: rules == rules_id(policy),
            map: map.to_owned(),
        },
    }
}
