//! Admits jobs that are submitted together: all of them, or none.

use std::collections::{BTreeMap, BTreeSet};

use super::Broker;
use crate::model::*;

const MOST_TOGETHER: usize = 100;
/// Of a group's open jobs, as they are kept in the database.
const MOST_KEPT: MiB = MiB(1024);

/// Each comes after those that it names.
fn in_order(mut left: Vec<(usize, Submission)>) -> Result<Vec<(usize, Submission)>, Refusal> {
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let names = BTreeSet::from_iter(left.iter().filter_map(|(_, it)| it.description.name.clone()));
        let count = ordered.len();
        ordered.extend(left.extract_if(.., |(_, it)| it.filing.after.iter().all(|after| !names.contains(&*after.id))));
        if ordered.len() == count {
            let names = Vec::from_iter(names).join(", ");
            return Err(Refusal::Invalid(format!("these jobs wait in a circle, or for one: {names}")));
        }
    }
    Ok(ordered)
}

impl Broker {
    /// The ids are in the order of the submissions.
    pub(in crate::control) fn submit(
        &mut self,
        all: Vec<Submission>,
        who: &Principal,
    ) -> Result<Vec<FiledId>, Refusal> {
        let names = Vec::from_iter(all.iter().filter_map(|it| it.description.name.as_ref()));
        if !(1..=MOST_TOGETHER).contains(&all.len()) || BTreeSet::from_iter(&names).len() < names.len() {
            return Err(Refusal::Invalid(format!("submit 1 to {MOST_TOGETHER} jobs at once, and no two of one name")));
        }
        self.check_uploads(&all)?;
        let (mut ids, mut by_name) = (BTreeMap::new(), BTreeMap::<String, FiledId>::new());
        let mut admitted: Vec<(Filed, Submission)> = Vec::new();
        for (place, mut it) in in_order(all.into_iter().enumerate().collect())? {
            let named = it.filing.after.iter_mut().map(|after| &mut after.id).chain(&mut it.description.inputs_from);
            named.for_each(|id| *id = by_name.get(&**id).unwrap_or(id).clone());
            let name = it.description.name.clone();
            let of_job = |refusal| match (refusal, &name) {
                (Refusal::Invalid(why), Some(name)) => Refusal::Invalid(format!("job {name}: {why}")),
                (refusal, _) => refusal,
            };
            let id = match self.repeated(&it.filing, &who.name)? {
                Some(id) if self.find_job(&id).is_ok_and(|(_, job)| *job.description == it.description) => id,
                Some(id) => return Err(Refusal::Invalid(format!("this key was used for another job, {id}"))),
                None => {
                    let siblings = Vec::from_iter(admitted.iter().map(|(request, _)| request));
                    self.check_job(&it, who, &admitted).map_err(of_job)?;
                    let request = self.admit_filing(it.filing.clone(), &who.name, &siblings).map_err(of_job)?;
                    let request =
                        self.with_bookings(request, who.role(Some(&it.filing.group)), &siblings).map_err(of_job)?;
                    let id = request.id.clone();
                    admitted.push((request, it));
                    id
                }
            };
            by_name.extend(name.map(|name| (name, id.clone())));
            ids.insert(place, id);
        }
        for (request, Submission { description, uploads, .. }) in admitted {
            let job = std::sync::Arc::new(ClusterJob::new(request.id.clone(), description));
            self.effects.writes.push(Write::Job(job.clone()));
            self.effects.writes.extend((!uploads.is_empty()).then(|| Write::Uploads(job.id.clone(), uploads)));
            self.jobs.live.insert(job.id.clone());
            self.jobs.all.insert(job.id.clone(), job);
            let text = format!("submitted as a job of {}", request.filing);
            self.save(request, Some(&who.name), text);
        }
        Ok(ids.into_values().collect())
    }

    fn check_uploads(&self, all: &[Submission]) -> Result<(), Refusal> {
        for new in all.iter().filter(|it| !it.uploads.is_empty()) {
            let open = self.live_jobs().filter(|(it, _)| it.filing.group == new.filing.group && it.end.is_none());
            let sizes =
                open.flat_map(|(_, job)| job.description.uploads.values()).chain(new.description.uploads.values());
            if sizes.sum::<u64>() > MOST_KEPT.0 << 20 {
                let group = &new.filing.group;
                return Err(Refusal::Conflict(format!("{group}'s open jobs may have {MOST_KEPT} of uploads in all")));
            }
        }
        Ok(())
    }

    fn check_job(&self, it: &Submission, who: &Principal, siblings: &[(Filed, Submission)]) -> Result<(), Refusal> {
        let (Submission { filing, description, .. }, invalid) = (it, |why| Err(Refusal::Invalid(why)));
        let group = &filing.group;
        if !self.policy.groups.contains_key(group) {
            return invalid(format!("there is no group {group}"));
        }
        if let Some(site) = description.sites.iter().find(|site| self.policy.cluster(site).is_none()) {
            return invalid(format!("there is no cluster {site}"));
        }
        let logins = self.logins_for(filing, description, &who.name).map_err(Refusal::Never)?;
        let in_gfarm = description.gfarm_inputs.iter().filter_map(|path| path.rsplit('/').next());
        let mut inputs =
            Vec::from_iter(description.uploads.keys().map(|name| name.trim_end_matches('/')).chain(in_gfarm));
        for id in &description.inputs_from {
            let sibling =
                siblings.iter().find(|(request, _)| request.id == *id).map(|(request, it)| (request, &it.description));
            let earlier = self.find_job(id).ok().map(|(request, job)| (request, &*job.description));
            match sibling.or(earlier) {
                None => return invalid(format!("there is no job {id} to take inputs from")),
                Some((source, _)) if source.filing.group != *group || !who.controls(group, &source.by) => {
                    return Err(Refusal::Forbidden(format!("{id}'s outputs are another group's or another person's")));
                }
                Some((_, source)) if source.outputs.is_empty() => {
                    return invalid(format!("job {} names no outputs to take", source.name.as_deref().unwrap_or(id)));
                }
                Some((_, source)) => inputs.push(source.name.as_deref().unwrap_or(id)),
            }
        }
        inputs.sort_unstable();
        if let Some([name, _]) = inputs.array_windows().find(|[a, b]| a == b) {
            return invalid(format!("two of its inputs are named {name}"));
        }
        description.reservation.iter().try_for_each(|id| self.check_use_of_reservation(id, it, &logins))
    }
}
