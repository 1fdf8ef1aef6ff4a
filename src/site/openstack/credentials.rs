//! Finds a site's credentials in clouds.yaml or `OS_*`, where OpenStack's own clients would.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use osauth::CloudConfig;
use serde_yaml::{Mapping, Value};

pub fn load(cloud: Option<&str>, file: Option<&Path>, cacert: Option<&Path>) -> Result<CloudConfig> {
    let mut cloud = match cloud.map(str::to_owned).or_else(|| env::var("OS_CLOUD").ok()) {
        Some(name) => from_file(&name, &find_file(file)?)?,
        None => from_environment()?,
    };
    if let Some(path) = cacert {
        cloud.insert("cacert".into(), path.to_string_lossy().as_ref().into());
    }
    adapt(&mut cloud)?;
    // serde's message would quote the value, which may be the password.
    serde_yaml::from_value(cloud.into())
        .map_err(|_| anyhow!("the cloud's entry has a list or a table where text belongs"))
}

/// The library looks neither at `OS_CLIENT_CONFIG_FILE` nor at a path that it is given.
pub fn find_file(stated: Option<&Path>) -> Result<PathBuf> {
    let stated = stated.map(Into::into).or_else(|| env::var_os("OS_CLIENT_CONFIG_FILE").map(PathBuf::from));
    let usual = [
        Some(PathBuf::new()),
        env::home_dir().map(|home| home.join(".config/openstack")),
        Some("/etc/openstack".into()),
    ];
    stated
        .or_else(|| {
            usual.into_iter().flatten().map(|directory| directory.join("clouds.yaml")).find(|path| path.is_file())
        })
        .context("there is no clouds.yaml here, in ~/.config/openstack or in /etc/openstack; set `clouds_file`")
}

fn read(path: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut file: Value =
        serde_yaml::from_str(text.trim_start_matches('\u{feff}')).with_context(|| path.display().to_string())?;
    file.apply_merge()?;
    Ok(file)
}

pub fn cloud_names(path: &Path) -> Result<Vec<String>> {
    let file = read(path)?;
    Ok(file["clouds"]
        .as_mapping()
        .into_iter()
        .flat_map(Mapping::keys)
        .filter_map(|name| Some(name.as_str()?.into()))
        .collect())
}

fn from_file(name: &str, path: &Path) -> Result<Mapping> {
    let entry = |path: &Path, section: &str, name: &str| anyhow::Ok(read(path)?[section][name].clone());
    let beside = |file: &str, section, name| match path.with_file_name(file) {
        path if path.is_file() => entry(&path, section, name),
        _ => Ok(Value::Null),
    };
    let own = entry(path, "clouds", name)?;
    ensure!(own.is_mapping(), "{} has no cloud `{name}`", path.display());
    let profile = beside("clouds-public.yaml", "public-clouds", own["profile"].as_str().unwrap_or_default())?;
    let mut cloud = Mapping::new();
    [&profile, &own, &beside("secure.yaml", "clouds", name)?].into_iter().for_each(|layer| merge(&mut cloud, layer));
    Ok(cloud)
}

/// A password or an id may be all digits, so numbers become text.
fn merge(base: &mut Mapping, layer: &Value) {
    for (key, value) in layer.as_mapping().into_iter().flatten() {
        match (base.entry(key.clone()).or_insert_with(|| Mapping::new().into()), value) {
            (Value::Mapping(inner), Value::Mapping(_)) => merge(inner, value),
            (place, Value::Number(number)) => *place = number.to_string().into(),
            (place, _) => *place = value.clone(),
        }
    }
}

fn from_environment() -> Result<Mapping> {
    ensure!(
        env::var_os("OS_AUTH_URL").is_some(),
        "it has no credentials; set `cloud` to an entry of clouds.yaml, or export OS_*"
    );
    let mut cloud = serde_yaml::to_value(CloudConfig::from_env()?)?;
    cloud["auth"]["user_domain_id"] = env::var("OS_USER_DOMAIN_ID").map_or(Value::Null, Into::into);
    Ok(cloud.as_mapping().cloned().unwrap_or_default())
}

/// Brings spellings that OpenStack's clients accept to those that the library does.
fn adapt(cloud: &mut Mapping) -> Result<()> {
    let auth = cloud.get("auth").cloned().unwrap_or_default();
    let has = |key: &str| !auth[key].is_null();
    let auth_type = match cloud.get("auth_type").and_then(Value::as_str) {
        None if has("application_credential_secret") => "v3applicationcredential",
        Some("v3applicationcredential") => "v3applicationcredential",
        None | Some("password" | "v3password") => "password",
        Some(other) => bail!("auth_type {other} is not supported; use an application credential or a password"),
    };
    let is_other_domain = auth["user_domain_id"].as_str().is_some_and(|id| id != "default");
    ensure!(
        auth_type != "password" || !is_other_domain || has("user_domain_name"),
        "user_domain_id is not supported; give user_domain_name, or use an application credential"
    );
    cloud.insert("auth_type".into(), auth_type.into());
    Ok(())
}
