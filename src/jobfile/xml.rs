//! Between GT4's XML job description and jobs' attributes.

use anyhow::{Result, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::{
    Loss,
    attributes::{Attributes, Item, is_extension, variable},
};

const NAMESPACE: &str = "http://www.globus.org/namespaces/2004/10/gram/job/description";
const MOST_NODES: u32 = 20_000;

/// Each pair's attribute, the element that holds all, its own, and those of its parts.
const PAIRS: [(&str, Option<&str>, &str, [&str; 2]); 4] = [
    ("environment", None, "environment", ["name", "value"]),
    ("file_stage_in", Some("fileStageIn"), "transfer", ["sourceUrl", "destinationUrl"]),
    ("file_stage_out", Some("fileStageOut"), "transfer", ["sourceUrl", "destinationUrl"]),
    ("on", None, "on", ["site", "cpus"]),
];
/// The others whose names differ by more than case and underscores, or that are written.
const NAMES: [(&str, &str); 4] =
    [("arguments", "argument"), ("max_wall_time", "maxWallTime"), ("max_memory", "maxMemory"), ("job_type", "jobType")];

fn children<'d>(node: Node<'d, 'd>) -> impl Iterator<Item = Node<'d, 'd>> {
    node.children().filter(Node::is_element)
}

fn is(node: &Node<'_, '_>, name: &str) -> bool {
    node.tag_name().name().eq_ignore_ascii_case(name)
}

/// A document type is refused, so no entity is ever expanded.
pub fn read(text: &str, losses: &mut Vec<Loss>) -> Result<Vec<Attributes>> {
    let options = ParsingOptions { allow_dtd: false, nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text.trim_start(), options)?;
    let (root, is_job) = (document.root_element(), |node: &Node<'_, '_>| is(node, "job"));
    let mut attributes_of = |node| {
        let mut all = Attributes::new();
        children(node).filter(|it| !is_job(it)).try_for_each(|child| add(child, &mut all, losses)).map(|()| all)
    };
    match root.tag_name().name() {
        "job" => Ok(vec![attributes_of(root)?]),
        "multiJob" => {
            // Its own elements hold for each job that lacks them.
            let defaults = attributes_of(root)?;
            let jobs = children(root).filter(is_job).map(|job| {
                let own = attributes_of(job)?;
                Ok(defaults
                    .iter()
                    .filter(|(name, _)| own.iter().all(|(its, _)| its != name))
                    .chain(&own)
                    .cloned()
                    .collect())
            });
            ensure!(
                children(root).filter(is_job).count() * defaults.len() <= MOST_NODES as usize,
                "it has too many jobs"
            );
            jobs.collect()
        }
        other => bail!("its root is `{other:.40}`, and neither `job` nor `multiJob`"),
    }
}

fn add(element: Node<'_, '_>, all: &mut Attributes, losses: &mut Vec<Loss>) -> Result<()> {
    let name = element.tag_name().name();
    let mut text = |node: Node<'_, '_>| {
        let text = String::from_iter(node.children().filter(Node::is_text).filter_map(|it| it.text()));
        // An argument's or a value's spaces are its own.
        let text = if is(&node, "argument") || is(&node, "value") { &*text } else { text.trim() };
        let text =
            text.replace("${GLOBUS_USER_HOME}", &variable("HOME")).replace("${GLOBUS_USER_NAME}", &variable("LOGNAME"));
        let unknown = text.split("${GLOBUS_").skip(1).filter_map(|rest| rest.split_once('}'));
        losses.extend(
            unknown.map(|(name, _)| Loss { what: format!("the variable ${{GLOBUS_{name:.40}}}"), is_harmless: false }),
        );
        text
    };
    if let Some((attribute, outer, _, parts)) =
        PAIRS.into_iter().find(|(_, outer, own, _)| is(&element, outer.unwrap_or(own)))
    {
        let pairs =
            if outer.is_some() { children(element).filter(|it| is(it, "transfer")).collect() } else { vec![element] };
        for pair in pairs {
            let found = parts.map(|part| children(pair).find(|it| is(it, part)).map(&mut text));
            let [Some(first), Some(second)] = found else { bail!("<{name}> needs <{}> and <{}>", parts[0], parts[1]) };
            all.push((attribute.into(), vec![Item::List(vec![first, second])]));
        }
    } else if is(&element, "extensions") {
        children(element).filter(|it| !is(it, "extensions")).try_for_each(|it| add(it, all, losses))?;
    } else {
        let attribute = NAMES.into_iter().find(|(_, its)| is(&element, its)).map_or(name, |(attribute, _)| attribute);
        all.push((attribute.into(), vec![Item::Text(text(element))]));
    }
    Ok(())
}

fn element(name: &str, text: &str) -> Result<String> {
    ensure!(!text.contains(|c| c < ' ' && !"\t\n\r".contains(c)), "XML cannot hold the control character in `{name}`");
    Ok(format!("<{name}>{}</{name}>", maud::html! { (text) }.into_string().replace('\r', "&#13;")))
}

fn lines_of(name: &str, items: &[Item]) -> Result<Vec<String>> {
    let pair = PAIRS.into_iter().find(|(attribute, ..)| *attribute == name);
    let lines = items.iter().map(|item| match (item, pair) {
        (Item::List(texts), Some((_, _, own, parts))) => {
            let parts = parts.iter().zip(texts).map(|(part, text)| element(part, text));
            Ok(format!("<{own}>{}</{own}>", parts.collect::<Result<String>>()?))
        }
        (Item::Text(text), _) => {
            element(NAMES.into_iter().find(|(its, _)| *its == name).map_or(name, |(_, its)| its), text)
        }
        (Item::List(_), None) => bail!("`{name}` has no form in XML"),
    });
    Ok(within(pair.and_then(|(_, outer, ..)| outer), lines.collect::<Result<_>>()?))
}

fn within(outer: Option<&str>, lines: Vec<String>) -> Vec<String> {
    let Some(outer) = outer.filter(|_| !lines.is_empty()) else { return lines };
    [format!("<{outer}>")]
        .into_iter()
        .chain(lines.iter().map(|line| format!("  {line}")))
        .chain([format!("</{outer}>")])
        .collect()
}

pub fn write(jobs: Vec<Attributes>) -> Result<String> {
    let mut all = Vec::new();
    for job in &jobs {
        let [mut lines, mut extensions] = [Vec::new(), Vec::new()];
        for (name, items) in job {
            if is_extension(name) { &mut extensions } else { &mut lines }.extend(lines_of(name, items)?);
        }
        all.extend(within(Some("job"), [lines, within(Some("extensions"), extensions)].concat()));
    }
    let text = within((jobs.len() > 1).then_some("multiJob"), all).join("\n");
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n",
        text.replacen('>', &format!(" xmlns=\"{NAMESPACE}\">"), 1)
    ))
}
