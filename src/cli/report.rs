//! The commands that only read: `why`, `plan`, `site list`, `events`, `usage` and `whoami`.

use anyhow::Result;
use reqwest::Method;

use super::{
    client::Client,
    print,
    status::{account, boots_table},
    table::{plain, table, whole},
};
use crate::{model::*, server::Page};

pub async fn why(client: &Client, subject: &str) -> Result<()> {
    client.show(&client.get(&["why", subject]).await?, |answer: &Explanation| plain(&answer.lines.join("\n")))
}

pub async fn whoami(client: &Client) -> Result<()> {
    client.show(&client.get(&["whoami"]).await?, |who: &Principal| {
        let groups = who.manages.union(&who.member_of).map(|group| {
            format!("a {} of {group}", label(&Principal { is_admin: false, ..who.clone() }.role(Some(group))))
        });
        let roles: Vec<_> = who.is_admin.then(|| "an admin".to_owned()).into_iter().chain(groups).collect();
        plain(&format!("{} is {}", who.name, if roles.is_empty() { "a viewer".into() } else { roles.join(", ") }))
    })
}

/// `before` has the entitlements to compare with.
pub fn outlook(outlook: &Outlook, before: Option<&Vec<GroupOutlook>>) -> String {
    let groups = outlook.groups.iter().map(|GroupOutlook { name, usage, entitlement }| {
        let old =
            before.into_iter().flatten().find(|old| old.name == *name && old.entitlement.cpus != entitlement.cpus);
        let was = old.map(|old| format!(" (was {})", old.entitlement.cpus)).unwrap_or_default();
        [name.to_string(), usage.cpus.to_string(), format!("{}{was}", entitlement.cpus)]
    });
    let steps = outlook.steps.iter().map(|PlannedStep { name, evicts, jobs, why }| {
        [if *evicts { "evict" } else { "drain" }.to_owned(), name.clone(), jobs.to_string(), why.clone()]
    });
    let sections = [
        table(["GROUP", "CPUS", "ENTITLEMENT"], groups, usize::MAX),
        boots_table("BOOT", &outlook.boots),
        boots_table("PROMISED", &outlook.promised),
        Some(whole(["STEP", "WHAT", "JOBS", "WHY"], steps, "Nothing is to be drained or evicted.")),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub async fn sites(client: &Client) -> Result<()> {
    client.show(&client.list("sites", &[]).await?, |sites: &Vec<SiteStatus>| {
        let rows = sites.iter().map(|site| {
            let [name, workers, cpus, memory, gpus] = account(&site.name, site.usage, site.capacity);
            [
                name,
                workers,
                cpus,
                memory,
                gpus,
                site.boot_seconds.map_or("-".into(), |time| roughly(seconds(time))),
                site.error.clone().unwrap_or("ok".into()),
            ]
        });
        let flavors = sites.iter().flat_map(|site| {
            site.flavors.iter().map(|FlavorStatus { name, size, price }| {
                [
                    site.name.to_string(),
                    name.to_string(),
                    size.to_string(),
                    price.map_or("-".into(), |price| price.to_string()),
                ]
            })
        });
        let storages = sites.iter().filter_map(|site| Some([site.name.to_string(), site.storage?.to_string()]));
        let clusters = sites.iter().filter_map(|site| {
            let (ClusterLoad { cpus, free_cpus, queued, .. }, tasks) = (site.load?, site.tasks.as_ref()?);
            let [cpus, free, queued] = [cpus, free_cpus, queued].map(|count| count.to_string());
            let ours = Vec::from_iter(tasks.iter().map(|(state, count)| format!("{count} {state}")));
            Some([site.name.to_string(), label(&site.cluster_kind), cpus, free, queued, ours.join(", ")])
        });
        let sites = whole(["SITE", "WORKERS", "CPUS", "MEMORY", "GPUS", "BOOT", "STATE"], rows, "There is no site.");
        [sites]
            .into_iter()
            .chain(table(["CLUSTER", "KIND", "CPUS", "FREE", "QUEUED", "OUR TASKS"], clusters, usize::MAX))
            .chain(table(["SITE", "FLAVOR", "SIZE", "PRICE"], flavors, usize::MAX))
            .chain(table(["SITE", "STORAGE"], storages, usize::MAX))
            .collect::<Vec<_>>()
            .join("\n\n")
    })
}

#[derive(clap::Args)]
pub struct Events {
    /// Go on printing them as they happen
    #[arg(long, short)]
    follow: bool,
    /// How many of the latest
    #[arg(long, short = 'n', default_value_t = 40)]
    limit: u64,
    #[arg(long)]
    group: Option<String>,
    /// A worker, a request, or a job as SCHEDD#ID
    #[arg(long)]
    subject: Option<String>,
}

pub fn entry_line(Entry { at, group, subject, by, text, .. }: &Entry) -> String {
    let about = subject.as_deref().or(group.as_deref()).map(|name| format!("{name}: ")).unwrap_or_default();
    plain(&format!("{at} {about}{text}{}", by.as_ref().map(|by| format!(" (by {by})")).unwrap_or_default()))
}

/// JSON is one object a line, so that it can be followed.
pub async fn events(client: &Client, Events { follow, limit, group, subject }: Events) -> Result<()> {
    let filters = [("group", group), ("subject", subject)];
    let show = |entry: &Entry| {
        print(if client.is_json() { serde_json::json!(entry).to_string() } else { entry_line(entry) });
        entry.number
    };
    let latest: Page<Entry> =
        client.json(client.request(Method::GET, &["events"]).query(&filters).query(&[("limit", limit)])).await?;
    let mut last = latest.items.iter().map(show).max().unwrap_or(0);
    if !follow {
        return Ok(());
    }
    loop {
        let request = client.request(Method::GET, &["events", "stream"]).query(&filters).header("Last-Event-ID", last);
        let (mut stream, mut unread) = (client.send(request).await?, Vec::new());
        while let Ok(Some(chunk)) = stream.chunk().await {
            unread.extend(chunk);
            let whole_lines = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            for data in String::from_utf8_lossy(unread.drain(..whole_lines).as_slice())
                .lines()
                .filter_map(|line| line.strip_prefix("data:"))
            {
                last = show(&serde_json::from_str(data)?);
            }
        }
        tokio::time::sleep(seconds(1)).await;
    }
}

#[derive(clap::Args)]
pub struct UsageOptions {
    /// The first day, as 2027-03-01 in UTC. The default is the first of this month
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// The last day. The default is today
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
    #[arg(long)]
    by: Option<Period>,
    #[arg(long)]
    group: Option<String>,
    #[arg(long)]
    site: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub async fn usage(client: &Client, UsageOptions { since, until, by, group, site, csv }: UsageOptions) -> Result<()> {
    let filters =
        [("since", since), ("until", until), ("by", by.as_ref().map(label)), ("group", group), ("site", site)];
    let rows: Vec<UsageRow> = client.list("usage", &filters).await?;
    if csv {
        return write_csv(&rows, std::io::stdout());
    }
    client.show(&rows, |rows| {
        let cells = rows.iter().map(|UsageRow { period, group, site, spent }| {
            let [held, used, lent, borrowed, lost, cost] = spent.values().map(|value| format!("{value:.2}"));
            [period.clone(), group.to_string(), site.to_string(), held, used, lent, borrowed, lost, cost]
        });
        whole(
            ["FROM", "GROUP", "SITE", "CORE-HOURS HELD", "USED", "LENT", "BORROWED", "LOST", "COST"],
            cells,
            "Nothing was used.",
        )
    })
}

fn write_csv(rows: &[UsageRow], out: impl std::io::Write) -> Result<()> {
    // A spreadsheet takes a cell that starts so for a formula.
    let as_text =
        |text: &str| if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() };
    let mut out = csv::Writer::from_writer(out);
    out.write_record(["period", "group", "site"].into_iter().chain(Spent::COLUMNS))?;
    for UsageRow { period, group, site, spent } in rows {
        out.write_record(
            [&**period, group, site].map(as_text).into_iter().chain(spent.values().map(|value| format!("{value:.6}"))),
        )?;
    }
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_holds_no_formula() {
        let row = UsageRow {
            period: "2027-01-01".into(),
            group: "=1+2".into(),
            site: "a,\"b".into(),
            spent: [1.5; 6].into(),
        };
        let mut text = Vec::new();
        write_csv(&[row], &mut text).unwrap();
        assert!(String::from_utf8(text).unwrap().contains("\n2027-01-01,'=1+2,\"a,\"\"b\",1.500000,"));
    }
}
