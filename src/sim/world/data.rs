//! Catalogs and storage, and the hook's gate on jobs that name data.

use std::collections::BTreeMap;

use super::{JobSpec, World};
use crate::model::*;

#[derive(Default)]
pub struct Data {
    pub datasets: BTreeMap<DatasetName, Dataset>,
    /// In MiB, of each site's storage.
    pub free: BTreeMap<SiteName, u64>,
    /// What jobs have read from other sites than their own.
    pub bytes_moved: u64,
}

impl World {
    /// As the broker and the hook see it.
    pub(super) fn data_of<'s>(&self, spec: &'s JobSpec) -> Option<&'s JobData> {
        spec.data.as_deref().filter(|_| self.setup.policy.minds_data())
    }

    /// A job reads its datasets and writes its output as it starts.
    pub(super) fn use_data(&mut self, spec: &JobSpec, site: &SiteName) {
        let Some(JobData { needs: Ok(needs), .. }) = spec.data.as_deref() else { return };
        let missing: Option<u64> =
            needs.datasets.iter().map(|it| Some(self.data.datasets.get(it)?.missing_at(site))).sum();
        self.data.bytes_moved += missing.unwrap_or(0);
        let free = self.data.free.entry(site.clone()).or_default();
        let has_space = needs.output <= *free;
        *free = free.saturating_sub(needs.output);
        if !has_space || missing.is_none_or(|bytes| bytes > 0 && needs.locality == Locality::Require) {
            self.breaks(4, format!("a job has started at {site}, which lacks its data or its space"));
        }
    }

    pub(super) fn producers(&self, schedd: &ScheddName) -> Producers {
        let (mut producers, jobs) = (Producers::default(), &self.jobs);
        let classes = jobs.classes.iter().enumerate().filter(|_| self.setup.policy.has_storage());
        for (index, class) in classes.filter(|(_, class)| jobs.schedds[class.spec.schedd] == *schedd) {
            let Some(data @ JobData { needs: Ok(needs), .. }) = class.spec.data.as_deref() else { continue };
            let held = jobs.held.iter().filter(|&&job| jobs.all[job].class == index && jobs.all[job].place.is_none());
            let held = held.count();
            if let Some(site) = data.only_site().filter(|_| needs.output > 0) {
                let count = class.running + (class.idle.len() + held) as u64;
                *producers.booked.entry(site.clone()).or_default() += needs.output * count;
                producers.has_held |= held > 0;
            }
        }
        producers
    }

    pub(super) fn clear(&mut self, clearance: Clearance) {
        let (jobs, cleared) = match clearance {
            Clearance::Class { ad, count, sites, .. } => {
                let idle = &self.jobs.classes[ad.parse::<usize>().expect("the model has made it")].idle;
                (Vec::from_iter(idle.iter().copied().take(count.map_or(usize::MAX, |count| count as usize))), sites)
            }
            Clearance::RevokeHeld => {
                let is_off = |job: &usize| self.jobs.all[*job].place.is_none();
                (self.jobs.held.iter().copied().filter(is_off).collect(), Default::default())
            }
        };
        for job in jobs {
            let spec = self.jobs.class_of(job).spec.clone();
            let data = spec.data.as_deref().map(|data| JobData { cleared: cleared.clone(), ..data.clone() }.into());
            let class = self.class_for(&JobSpec { data, ..spec });
            self.jobs.move_to(job, class);
        }
        self.changes += 1;
    }
}
