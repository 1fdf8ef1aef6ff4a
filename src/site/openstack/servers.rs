//! Nova's servers and limits, to and from our types. Only `id` and `status` are sure to be there.

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::catalog::Ids;
use crate::{model::*, policy::ServerSpec, site::redact::redact};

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

pub fn server(json: &Value, tag: &str) -> Option<Server> {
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
    let is_homeless = fault.as_ref().is_some_and(|fault| fault.starts_with("No valid host"));
    Some(Server {
        id: json["id"].as_str()?.into(),
        state,
        fault,
        is_homeless,
        mark: mark(&json["metadata"]).filter(|_| is_ours),
    })
}

fn mark(metadata: &Value) -> Option<Mark> {
    let field = |name| metadata[format!("updraft:{name}")].as_str();
    // Anyone in the project can edit metadata, and the name goes into commands and ClassAds.
    let name = field("worker").filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))?;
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
