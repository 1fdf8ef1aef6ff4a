//! What people and other brokers have done to a job, beside cancelling it.

use super::Broker;
use crate::{control::Note, model::*};

impl Broker {
    fn open_job(&self, id: &FiledId) -> Result<(&Filed, &ClusterJob), Refusal> {
        let (request, job) = self.find_job(id)?;
        if request.end.is_some() { Err(Refusal::Conflict(format!("{id} has ended"))) } else { Ok((request, job)) }
    }

    pub(in crate::control) fn pause_job(&mut self, id: &FiledId, is_paused: bool, by: &str) -> Result<(), Refusal> {
        let ((request, job), now) = (self.open_job(id)?, self.now);
        if job.is_paused != is_paused {
            self.save(request.clone(), Some(by), if is_paused { "paused" } else { "resumed" }.into());
            self.change_job(id, |job| {
                (job.is_paused, job.renewed) = (is_paused, now);
                job.shipments.values_mut().for_each(|shipment| shipment.was_paused = true);
            });
        }
        Ok(())
    }

    pub(in crate::control) fn rerun(&mut self, id: &FiledId, by: &str) -> Result<(), Refusal> {
        let ((request, job), now) = (self.open_job(id)?, self.now);
        if job.shipments.values().any(|shipment| shipment.is_untraceable) {
            self.save(request.clone(), Some(by), "its tasks whose launch was lost are to run again".into());
            self.change_job(id, |job| {
                let lost = job.shipments.extract_if(.., |_, shipment| shipment.is_untraceable);
                lost.for_each(|(_, shipment)| job.unsent.insert_all(&shipment.waiting));
                job.renewed = now;
            });
        }
        Ok(())
    }

    pub(in crate::control) fn withdraw(&mut self, id: &FiledId, tasks: &TaskSet) -> Result<(), Refusal> {
        let own = self.find_job(id)?.1.description.tasks();
        self.change_job(id, |job| {
            tasks.iter().filter(|&task| own.contains(task)).for_each(|task| job.wanted_back.insert(task..=task));
            job.give_back();
        });
        Ok(())
    }

    pub(in crate::control) fn delegate(&mut self, by: &str, proxy: Option<Proxy>) {
        if self.jobs.proxies.remove(by).is_none() && proxy.is_none() {
            return;
        }
        self.jobs.proxies.extend(proxy.as_ref().map(|proxy| (by.into(), proxy.expires)));
        let text = proxy
            .as_ref()
            .map_or("removed their proxy".into(), |it| format!("gave a proxy that lasts until {}", it.expires));
        self.effects.notes.push(Note::Change { kind: "proxy", group: None, subject: None, by: Some(by.into()), text });
        self.effects.writes.push(Write::Proxy(by.into(), proxy));
    }
}
