//! Notices when the schedd on this host writes to its queue, which costs that schedd nothing.

use std::{path::PathBuf, time::Duration};

use tokio::{sync::mpsc, time::sleep};

use crate::model::ScheddName;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// With no schedd here, or no right to its spool.
const LOOK_AGAIN: Duration = Duration::from_secs(60);

pub async fn watch(schedd: ScheddName, log: PathBuf, touches: mpsc::Sender<ScheddName>) {
    let mut last = None;
    loop {
        let now = tokio::fs::metadata(&log).await.ok().map(|file| (file.len(), file.modified().ok()));
        if now.is_some() && now != last && touches.send(schedd.clone()).await.is_err() {
            return;
        }
        // The file is missing for a moment when the schedd rewrites it.
        sleep(if now.or(last).is_some() { LOOK_EVERY } else { LOOK_AGAIN }).await;
        last = now.or(last);
    }
}
