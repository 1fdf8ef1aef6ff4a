//! A machine's part: the clause of `START` that checks the stamp, and whether a live machine has it.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::Result;
use regex::Regex;

use crate::{
    model::{GroupName, MachineHook, MachineHooks, Stage},
    policy::{HostPattern, Policy},
    pool::{Pool, ad::quote},
};

/// A worker's clause. One worker's ad stands for other groups' too, so it names none.
pub const WORKER_PERMISSION: &str = "stringListMember(MY.UpdraftResourceGroup, TARGET.UpdraftAllowed) =?= true";

/// HTCondor's default `MAX_SLOT_TYPES` is 10.
const MOST_SLOT_STARTS: u32 = 16;

/// The group is spelt out, since whoever has `WRITE` on a startd can change its attributes. With no
/// job it is undefined and not false, which `IS_OWNER = START =?= false` would take for an owner.
fn permission(group: &str) -> String {
    format!("TARGET.UpdraftAllowed =?= undefined ? undefined : stringListMember(\"{group}\", TARGET.UpdraftAllowed)")
}

/// The broker sets the time, and the machine opens again by itself. A job's first group is its home.
fn way_for_owner(group: &str) -> String {
    format!(
        "UpdraftMakesWay = true\nSTARTD_ATTRS = $(STARTD_ATTRS) UpdraftMakesWay\n\
         STARTD_JOB_ATTRS = $(STARTD_JOB_ATTRS) UpdraftAllowed\n\
         UPDRAFT_PERMITS = ($(UPDRAFT_PERMITS)) && (TARGET.UpdraftAllowed =?= undefined ? undefined : \\\n  \
         split(TARGET.UpdraftAllowed, \",\")[0] == \"{group}\" || time() >= (MY.UpdraftOwnerOnlyUntil ?: 0))\n"
    )
}

/// `guests_make_way` is a condition, as HTCondor's configuration has them.
pub fn for_group(stage: Stage, group: &str, guests_make_way: &str) -> String {
    let start = (stage == Stage::Enforce).then(|| {
        // A slot, or a type of slot, may have a START of its own.
        let own = (1..=MOST_SLOT_STARTS).flat_map(|n| [format!("SLOT_TYPE_{n}_START"), format!("SLOT{n}_START")]);
        let own: String = own
            .map(|knob| format!("if defined {knob}\n  {knob} = ($({knob})) && ($(UPDRAFT_PERMITS))\nendif\n"))
            .collect();
        format!(
            "UPDRAFT_PERMITS = {}\nif {guests_make_way}\n{}endif\nSTART = ($(START)) && ($(UPDRAFT_PERMITS))\n{own}",
            permission(group),
            way_for_owner(group)
        )
    });
    format!(
        "UpdraftResourceGroup = \"{group}\"\nSTARTD_ATTRS = $(STARTD_ATTRS) UpdraftResourceGroup\n{}",
        start.unwrap_or_default()
    )
}

/// One file for every machine, which finds its group by its name when HTCondor reads it. Only the
/// ClassAd library's own functions exist by then, and `split` is not one.
pub fn by_host_name(policy: &Policy) -> String {
    let is_named = |patterns: &[HostPattern]| {
        let tests =
            HostPattern::regexes(patterns).map(|regex| format!("regexp(\"{regex}\", \"$(FULL_HOSTNAME)\", \"i\")"));
        format!("member(true, {{{}}})", tests.collect::<Vec<_>>().join(", \\\n    "))
    };
    let owners = || policy.groups_in_order().into_iter().filter(|(_, group)| !group.machines.is_empty());
    let making_way: Vec<_> = owners().filter(|(_, group)| group.guests_make_way).map(|(name, _)| quote(name)).collect();
    let owners: String =
        owners().map(|(name, group)| format!("  {} ? \"{name} \" : \"\", \\\n", is_named(&group.machines))).collect();
    format!(
        "UPDRAFT_OWNER = replace(\" .*\", strcat( \\\n{owners}  \"-\"), \"\")\n\
         UPDRAFT_IS_COVERED = \"$STRING(UPDRAFT_OWNER)\" != \"-\" && {}\n\
         UPDRAFT_MAKES_WAY = member(\"$STRING(UPDRAFT_OWNER)\", {{{}}})\n\
         if $INT(UPDRAFT_IS_COVERED)\n{}endif\n",
        policy.hook.machines.as_deref().map_or("true".into(), is_named),
        making_way.join(", "),
        for_group(policy.hook.stage, "$STRING(UPDRAFT_OWNER)", "$INT(UPDRAFT_MAKES_WAY)")
    )
}

/// The group to whose jobs this `START` is confined. `own` is the one that the machine advertises.
pub fn enforced_group(start: &str, own: Option<&str>) -> Option<GroupName> {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""([\w-]+)""#).expect("it is valid"));
    let is_same = |a: &str, b: &str| a.replace(' ', "").eq_ignore_ascii_case(&b.replace(' ', ""));
    conjuncts(start).into_iter().find_map(|clause| {
        let named = GROUP.captures(clause).and_then(|found| found.get(1)).map(|name| name.as_str());
        let own = own.filter(|_| is_same(clause, WORKER_PERMISSION));
        named.filter(|name| is_same(clause, &permission(name))).or(own).map(Into::into)
    })
}

/// The parts that must each be true for the expression to be.
fn conjuncts(expression: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:\\"|[^"])*"|=\?=|&&|\|\||[?()\[\]{}]"#).expect("it is valid"));
    let (mut parts, mut unsplit) = (Vec::new(), vec![expression]);
    while let Some(text) = unsplit.pop().map(str::trim) {
        let (mut depth, mut ands, mut is_either, mut first_close) = (0, Vec::new(), false, None);
        for token in TOKEN.find_iter(text) {
            match (token.as_str(), depth) {
                ("(" | "[" | "{", _) => depth += 1,
                (")" | "]" | "}", _) => {
                    depth -= 1;
                    first_close = first_close.or((depth == 0).then_some(token.end()));
                }
                ("&&", 0) => ands.push(token.range()),
                ("||" | "?", 0) => is_either = true,
                _ => {}
            }
        }
        if text.starts_with('(') && first_close == Some(text.len()) {
            unsplit.push(&text[1..text.len() - 1]);
        } else if is_either || ands.is_empty() {
            parts.push(text);
        } else {
            let starts = std::iter::once(0).chain(ands.iter().map(|and| and.end));
            let ends = ands.iter().map(|and| and.start).chain([text.len()]);
            unsplit.extend(starts.zip(ends).map(|(start, end)| &text[start..end]));
        }
    }
    parts
}

impl Pool {
    /// Every machine in the pool, or the one of this name.
    pub async fn machine_hooks(&self, host: Option<&str>) -> Result<MachineHooks> {
        let is_named = host.map_or("true".into(), |host| format!("Machine == {}", quote(host)));
        let constraint = format!("DynamicSlot =!= true && {is_named}");
        let ads =
            self.tools.query("condor_status", &[], &constraint, "Machine,Start,UpdraftResourceGroup,UpdraftBroker");
        let (mut machines, mut verdicts) = (MachineHooks::new(), BTreeMap::new());
        for ad in &ads.await? {
            let (start, group) = (ad.expression("Start").unwrap_or_default(), ad.text("UpdraftResourceGroup"));
            let verdict = verdicts.entry((start.to_owned(), group.clone()));
            let enforced = verdict.or_insert_with(|| enforced_group(start, group.as_deref())).clone();
            let slot =
                MachineHook { group: group.map(Into::into), enforced, is_worker: ad.text("UpdraftBroker").is_some() };
            let machine = machines.entry(ad.text("Machine").unwrap_or_default().to_lowercase()).or_insert(slot.clone());
            machine.enforced.take_if(|group| slot.enforced.as_ref() != Some(group));
        }
        Ok(machines)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_start_enforces_only_if_it_cannot_be_true_without_the_clause() {
        let cases = [
            ("(true) && (P)", true),
            ("((A || B) && (P)) && C =?= 1", true),
            ("(X == \"a) || \\\" (\") && (P)", true),
            ("((true) && (P)) || Owner == \"boss\"", false),
            ("A ? true : B && (P)", false),
            ("!(A && (P))", false),
            ("ifThenElse(A, true, B && (P))", false),
            ("(A) && (P) == false", false),
        ];
        for (start, enforces) in cases {
            let found = enforced_group(&start.replace('P', &permission("juno")), Some("dyw"));
            assert_eq!(found.as_deref(), enforces.then_some("juno"), "{start}");
        }
        assert_eq!(enforced_group(&format!("true && {WORKER_PERMISSION} && A"), Some("dyw")).as_deref(), Some("dyw"));
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_text_splits_into_parts_of_itself(text in r#"([()\[\]{}"\\?é a]|&&|\|\||=\?=){0,30}"#) {
            prop_assert!(conjuncts(&text).iter().all(|part| text.contains(part)));
        }
    }
}
