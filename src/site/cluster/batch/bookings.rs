//! Makes and releases a scheduler's own reservations. Each is found by its name, so both are safe to repeat.

use anyhow::{Context, Result};

use super::{BatchCluster, Script};
use crate::model::BookingCall;

impl BatchCluster {
    pub(super) async fn make_or_release(
        &self,
        BookingCall { request, booking, span, .. }: &BookingCall,
    ) -> Result<Option<String>> {
        let calendar = self.scheduler()?.calendar().context("this scheduler has no reservations")?;
        let account = self.site.reserve_as.as_ref().context("the site has no `reserve_as`")?;
        let name = format!("updraft-{request}");
        let find_after = async |command: String| {
            let mut script = Script::new(&account.as_str().into());
            script.add(format!("{command} >&2"));
            script.ask(calendar.list());
            calendar.find(&self.shell.run(script).await?[0], &name)
        };
        match (find_after(":".into()).await?, span) {
            (None, &Some(span)) => {
                let made = find_after(calendar.reserve(&self.site, &name, booking, span)).await?;
                made.context("the scheduler does not list the reservation that it has granted").map(Some)
            }
            (Some(id), None) => find_after(calendar.release(&id)).await,
            (found, _) => Ok(found),
        }
    }
}
