//! Nova's servers and limits, to and from our types. Only `id` and `status` are sure to be there.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::catalog::Ids;
use crate::{model::*, policy::ServerSpec, site::redact::redact};

const LEFT_VOLUME: &str = " (its boot volume may be left in Cinder, unattached)";

pub fn tag(broker: &BrokerName) -> String {
    format!("updraft:{broker}")
}

pub fn create_body(worker: &Worker, spec: &ServerSpec, ids: &Ids, tag: &str, script: &SecretString) -> Value {
    let Worker { name, offer, recipe, size, created, .. } = worker;
    let mut server = json!({
        "name": name,
        "flavorRef": ids.flavor,
        "networks": ids.network.as_ref().map_or(json!("auto"), |id| json!([{ "uuid": id }])),
        "user_data": STANDARD.encode(script.expose_secret()),
        "tags": [tag],
        "metadata": {
            "updraft:worker": name,
            "updraft:group": offer.group,
            "updraft:site": offer.site,
            "updraft:flavor": offer.flavor,
            "updraft:recipe": recipe,
            "updraft:size": json!(size).to_string(),
            "updraft:created": created.0.to_string(),
        },
    });
    let mut volume = spec.volume_gib.map(|size| {
        json!({
            "boot_index": 0, "source_type": "image", "uuid": ids.image,
            "destination_type": "volume", "volume_size": size, "delete_on_termination": true,
        })
    });
    volume.iter_mut().zip(&spec.volume_type).for_each(|(volume, name)| volume["volume_type"] = json!(name));
    let groups: Vec<_> = spec.security_groups.iter().map(|name| json!({ "name": name })).collect();
    let optional = [
        ("imageRef", json!(volume.is_none().then_some(&ids.image))),
        ("block_device_mapping_v2", json!(volume.map(|volume| [volume]))),
        ("security_groups", json!((!groups.is_empty()).then_some(groups))),
        ("key_name", json!(spec.key_pair)),
        ("availability_zone", json!(spec.availability_zone)),
        ("config_drive", json!(spec.config_drive.then_some(true))),
    ];
    for (key, value) in optional.into_iter().filter(|(_, value)| !value.is_null()) {
        server[key] = value;
    }
    json!({ "server": server })
}

/// `sites` are all that the configuration has, as two may share a project.
pub fn server(json: &Value, tag: &str, site: &SiteName, sites: &BTreeSet<SiteName>) -> Option<Server> {
    let state = match json["status"].as_str().unwrap_or("UNKNOWN") {
        "BUILD" => ServerState::Building,
        "ACTIVE" => ServerState::Running,
        "SHUTOFF" | "SOFT_DELETED" => ServerState::Off,
        "ERROR" => ServerState::Failed,
        other => ServerState::Other(redact(other)),
    };
    // Nova's own filter ignores case, and an old one ignores the filter.
    let is_ours = json["tags"].as_array().is_some_and(|tags| tags.iter().any(|own| own == tag));
    let fault = json["fault"]["message"].as_str().map(redact);
    // Nova deletes only a volume that it has attached, and one that it made cannot be told from others' in Cinder.
    let lacks_volume = json["image"] == "" && json["os-extended-volumes:volumes_attached"] == json!([]);
    let warning = if lacks_volume && state == ServerState::Failed { LEFT_VOLUME } else { "" };
    let fault = fault.map(|fault| if fault.starts_with("No valid host") { fault } else { fault + warning });
    let is_homeless = fault.as_ref().is_some_and(|fault| fault.starts_with("No valid host"));
    let is_unborn = json.get("OS-SRV-USG:launched_at").is_some_and(Value::is_null);
    let id = json["id"].as_str()?;
    let mut mark = is_ours.then(|| mark(&json["metadata"]).unwrap_or_else(|| stray(json, id, site)));
    // Its site has been renamed, and the store that knew of it is lost.
    mark.iter_mut().filter(|mark| !sites.contains(&mark.offer.site)).for_each(|mark| mark.offer.site = site.clone());
    Some(Server {
        id: id.into(),
        state,
        fault,
        is_unborn,
        built_in: built_in(json),
        is_homeless,
        mark: mark.filter(|mark| mark.offer.site == *site),
    })
}

/// Both times are in UTC, and only `created` says so.
fn built_in(json: &Value) -> Option<std::time::Duration> {
    let time = |key: &str| json[key].as_str()?.trim_end_matches('Z').parse::<jiff::civil::DateTime>().ok();
    time("OS-SRV-USG:launched_at")?.duration_since(time("created")?).try_into().ok()
}

/// Anyone in the project can edit names and metadata, and a worker's name goes into commands and ClassAds.
fn is_plain(name: &&str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

fn stray(json: &Value, id: &str, site: &SiteName) -> Mark {
    let name = json["name"].as_str().filter(|name| is_plain(name) && name.starts_with(Worker::PREFIX));
    let name = name.map_or_else(|| format!("stray-{:016x}", fingerprint([id])), Into::into);
    let [cpus, memory] = ["vcpus", "ram"].map(|key| json["flavor"][key].as_u64().unwrap_or(0));
    let created = json["created"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let created = Timestamp(created.map_or(0, |time| time.as_millisecond()));
    Mark::of_stray(name.into(), site.clone(), Resources { cpus, memory, ..Resources::NONE }, created)
}

fn mark(metadata: &Value) -> Option<Mark> {
    let field = |name| metadata[format!("updraft:{name}")].as_str();
    let name = field("worker").filter(is_plain)?;
    Some(Mark {
        name: name.into(),
        offer: OfferKey { group: field("group")?.into(), site: field("site")?.into(), flavor: field("flavor")?.into() },
        recipe: field("recipe")?.into(),
        size: serde_json::from_str(field("size")?).ok()?,
        created: Timestamp(field("created")?.parse().ok()?),
    })
}

pub fn quota(json: &Value) -> Option<Quota> {
    // -1 is unlimited.
    let number =
        |name| json["limits"]["absolute"][name].as_i64().map(|number| u64::try_from(number).unwrap_or(u64::MAX));
    let usage = |[workers, cpus, memory]: [&'static str; 3], gpus| {
        Some(Usage { workers: number(workers)?, cpus: number(cpus)?, memory: number(memory)?, gpus })
    };
    Some(Quota {
        limit: usage(["maxTotalInstances", "maxTotalCores", "maxTotalRAMSize"], u64::MAX)?,
        used: usage(["totalInstancesUsed", "totalCoresUsed", "totalRAMUsed"], 0)?,
    })
}
